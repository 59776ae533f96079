// Package checkpoint splits a checkpoint for tensor parallelism and joins it
// again, as docs/checkpoints.md describes, through the public API.
//
// Every fault that the headers can show is reported before anything is written.
// Data passes through a few small buffers, so memory does not
// depend on the size of a tensor.
package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/tensor"
)

const (
	// DefaultMemory is the default of Options.Memory.
	DefaultMemory = 512 << 20

	// A slab is the part of a tensor that fills one buffer. The smallest stays in the cache between the read
	// and the writes. With many ranks it grows, to keep each rank's share worth an op.
	minSlab, maxSlab, slabShare = 1 << 20, 8 << 20, 64 << 10
	// stagingCost is what the back end needs for each stream, with the garbage collector's slack.
	stagingCost = 2 << 20
	// These are generous estimates of the rest: for the program, for a tensor, and for a tensor in each rank.
	programCost = 48 << 20
	entryCost   = 2 << 10
	offsetCost  = 16
	// buffersPerLane lets the reader run ahead of the writers.
	buffersPerLane = 2
	// slabsAhead is how many slabs wait on each stream, so that none runs dry.
	slabsAhead = 8
	// flushEvery is the bytes between flushes, for each output.
	flushEvery = 4 << 20
)

// Options are what Reshard and Merge have in common.
type Options struct {
	// Memory bounds the resident memory of the process, in bytes, by using fewer streams.
	Memory int
	// Progress, if set, is told how many of the model's bytes have been written.
	Progress func(done, total int)

	slab int // the size of a slab, which only tests set
}

// Summary describes a finished job.
type Summary struct {
	Ways, Tensors, Split int
	// Bytes counts the data in all the outputs.
	Bytes int
	// Unconverted counts the tensors that kept their dtype only because sluice cannot use them.
	Unconverted int
}

// pump passes tensors through a ring of buffers. The first stream does all the
// reading, since the system reads ahead only while the reads of a file come in
// order. Meanwhile the others convert, rearrange and write the earlier slabs.
type pump struct {
	Options
	sched   *actors.Scheduler
	lanes   int
	buffers []tensor.Tensor
	outputs []*files.Output

	slabs                int
	queue                []slabInFlight
	done, flushed, total int
}

type slabInFlight struct {
	name  string
	bytes int
	ops   []*actors.Completion
}

func newPump(s *actors.Scheduler, o Options, entries, ways int) (*pump, error) {
	o.slab, o.Memory = cmp.Or(o.slab, min(max(ways*slabShare, minSlab), maxSlab)), cmp.Or(o.Memory, DefaultMemory)
	fixed, laneCost := programCost+entries*(entryCost+ways*offsetCost), buffersPerLane*o.slab+stagingCost
	lanes := min(s.Streams(), (o.Memory-fixed)/laneCost)
	if lanes < 1 {
		return nil, fmt.Errorf("a memory limit of %s is too low: with %d tensors, it takes at least %d MiB",
			humanize.IBytes(uint64(o.Memory)), entries, (fixed+laneCost)>>20+1)
	}
	return &pump{Options: o, sched: s, lanes: lanes}, nil
}

// run calls body under an orchestrator, and then commits the outputs.
func (p *pump) run(ctx context.Context, name string, body func(context.Context) error) error {
	for range buffersPerLane * p.lanes {
		buffer := p.sched.Alloc(tensor.U8, p.slab)
		if err := buffer.Err(); err != nil {
			return err
		}
		p.buffers = append(p.buffers, buffer)
	}
	var cause error // names the tensor, which the first error of the run does not
	err := p.sched.Run(ctx, name, func(ctx context.Context) error {
		if cause = body(ctx); cause == nil {
			cause = p.drain(ctx, 0)
		}
		if cause == nil {
			cause = files.Commit(ctx, p.outputs...)
		}
		return cause
	}).Wait(context.WithoutCancel(ctx))
	return cmp.Or(cause, err)
}

// close frees the buffers, and discards the outputs unless they were committed.
func (p *pump) close() {
	for _, buffer := range p.buffers {
		_ = buffer.Free() // it is live
	}
	for _, out := range p.outputs {
		out.Discard()
	}
}

// drain waits until no more than keep slabs are in flight.
func (p *pump) drain(ctx context.Context, keep int) error {
	for ; len(p.queue) > keep; p.queue = p.queue[1:] {
		oldest := p.queue[0]
		for _, op := range oldest.ops {
			if err := op.Wait(ctx); err != nil {
				return fmt.Errorf("tensor %q: %w", oldest.name, err)
			}
		}
		if p.done += oldest.bytes; p.done-p.flushed >= flushEvery*len(p.outputs) {
			p.flushed = p.done
			for _, out := range p.outputs {
				out.Flush()
			}
		}
		if p.Progress != nil {
			p.Progress(p.done, p.total)
		}
	}
	return nil
}

// pieces are disk tensors that make up one tensor: equal parts along an axis, or copies if that is whole.
type pieces struct {
	tensors []tensor.Tensor
	axis    int
}

// move copies a tensor from one set of pieces to another, and converts it to the dtype of the latter.
func (p *pump) move(ctx context.Context, name string, to, from pieces) error {
	for _, t := range slices.Concat(to.tensors, from.tensors) {
		if err := t.Err(); err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	shape, dtype := from.tensors[0].Shape(), from.tensors[0].DType()
	if from.axis != whole {
		shape[from.axis] *= len(from.tensors)
	}
	for b := range boxes(shape, p.slab/dtype.Size()) {
		if err := p.drain(ctx, slabsAhead*p.lanes); err != nil {
			return err
		}
		reader, writer := p.sched.Stream(0), p.sched.Stream(p.lanes-1-p.slabs%max(p.lanes-1, 1))
		slab := tensor.Describe(dtype, b.size...).In(p.buffers[p.slabs%len(p.buffers)].Storage())
		p.slabs++
		write := writer.Copy
		if to.tensors[0].DType() != dtype {
			write = writer.Cast
		}
		flight := slabInFlight{name: name, bytes: slab.Bytes()}
		for staged, stored := range from.within(b, slab) {
			flight.ops = append(flight.ops, reader.Copy(ctx, staged, stored))
		}
		for staged, stored := range to.within(b, slab) {
			flight.ops = append(flight.ops, write(ctx, stored, staged))
		}
		p.queue = append(p.queue, flight)
	}
	return nil
}

// within yields the part of each piece that lies in a box, after the matching part of the box's slab.
func (ps pieces) within(b box, slab tensor.Tensor) iter.Seq2[tensor.Tensor, tensor.Tensor] {
	return func(yield func(staged, stored tensor.Tensor) bool) {
		for i, stored := range ps.tensors {
			staged := slab
			for axis, start := range b.start {
				if axis == ps.axis {
					n := stored.Dim(axis)
					start -= i * n
					staged = slab.Slice(axis, max(-start, 0), max(n-start, 0))
				}
				stored = stored.Slice(axis, max(start, 0), max(start+b.size[axis], 0))
			}
			if stored.Len() > 0 && !yield(staged, stored) {
				return
			}
		}
	}
}

// box is a range on every axis.
type box struct{ start, size []int }

// boxes cuts a shape into stretches of its row-major order that have at most
// limit elements. A box is valid until the next is yielded.
func boxes(shape []int, limit int) iter.Seq[box] {
	return func(yield func(box) bool) {
		b, step := box{make([]int, len(shape)), make([]int, len(shape))}, make([]int, len(shape))
		for axis, room := len(shape)-1, limit; axis >= 0; axis-- {
			if shape[axis] == 0 {
				return
			}
			step[axis] = min(shape[axis], room)
			room = max(room/shape[axis], 1)
		}
		for {
			for axis := range shape {
				b.size[axis] = min(step[axis], shape[axis]-b.start[axis])
			}
			if !yield(b) {
				return
			}
			axis := len(shape) - 1
			for ; axis >= 0 && b.start[axis]+step[axis] >= shape[axis]; axis-- {
				b.start[axis] = 0
			}
			if axis < 0 {
				return
			}
			b.start[axis] += step[axis]
		}
	}
}
