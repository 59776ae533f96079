package actors_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

var (
	stressOps  = flag.Int("stress.ops", 30_000, "ops for each back end in TestStress")
	stressSeed = flag.Uint64("stress.seed", 1, "seed of TestStress")
)

const (
	side       = 6 // buffers are side x side
	submitters = 8
	roundOps   = 2000
)

// cell is the model of one element.
type cell struct {
	value int32
	bad   bool
}

// logged is a submitted op. The model applies it once its outcome is known.
type logged struct {
	what     string
	dst, src []*cell // src is nil for a fill, and dst for a read
	value    int32
	outcome  func() ([]int32, error)
}

// domain is some tensors, with a lock that makes their log the order of admission.
type domain struct {
	mu       sync.Mutex
	tensors  []tensor.Tensor
	cells    map[*tensor.Storage][]cell
	log      []logged
	prepared *actors.Prepared
	steps    []logged
}

type stress struct {
	rig
	faults, closing bool
	fromDriver      func(error) bool
	counts          struct{ done, failed atomic.Int64 }
}

func (d *domain) adopt(t tensor.Tensor) tensor.Tensor {
	d.cells[t.Storage()] = make([]cell, t.Len())
	return t
}

func (d *domain) cellsOf(t tensor.Tensor) (cells []*cell) {
	l := t.Layout()
	for i := range l.Shape[0] {
		for j := range l.Shape[1] {
			cells = append(cells, &d.cells[t.Storage()][l.Offset+i*l.Strides[0]+j*l.Strides[1]])
		}
	}
	return cells
}

// view returns a random view of a random tensor, with a given shape.
func (d *domain) view(rng *rand.Rand, rows, cols int) tensor.Tensor {
	t := d.tensors[rng.IntN(len(d.tensors))]
	if rng.IntN(3) == 0 {
		t = t.Permute(1, 0)
	}
	for axis, n := range []int{rows, cols} {
		step := 1 + rng.IntN(2)*min(1, side/(2*n))
		from := rng.IntN(side - (n-1)*step)
		if t = t.SliceStep(axis, from, from+(n-1)*step+1, step); rng.IntN(4) == 0 {
			t = t.Flip(axis)
		}
	}
	return t
}

func (s *stress) alloc(rng *rand.Rand) tensor.Tensor {
	place := []tensor.Place{{}, {}, {}, pinned, host}[rng.IntN(5)]
	return s.AllocIn(place, tensor.I32, side, side)
}

func (s *stress) newDomain(rng *rand.Rand) *domain {
	d := &domain{cells: map[*tensor.Storage][]cell{}}
	for range 3 {
		d.tensors = append(d.tensors, d.adopt(s.alloc(rng)))
	}
	return d
}

func errorOf(f waiter) func() ([]int32, error) {
	return func() ([]int32, error) { return nil, f.Wait(ctx) }
}

// command returns a random op and its model.
func (s *stress) command(rng *rand.Rand, d *domain, faults bool) (ops.Command, logged) {
	rows, cols := 1+rng.IntN(side), 1+rng.IntN(side)
	dst, src, value := d.view(rng, rows, cols), d.view(rng, rows, cols), rng.Int32()
	switch kind := rng.IntN(10); {
	case kind < 4:
		return ops.Fill{Dst: dst, Value: tensor.Int(int64(value))}, logged{what: "fill", dst: d.cellsOf(dst), value: value}
	case kind == 4:
		op, l := ops.CopyBlocks{Dst: dst, Src: src, To: rng.Perm(rows)[:1+rng.IntN(rows)]}, logged{what: "copy_blocks"}
		for i, to := range op.To {
			op.From = append(op.From, rng.IntN(rows))
			l.dst = append(l.dst, d.cellsOf(dst.Slice(0, to, to+1))...)
			l.src = append(l.src, d.cellsOf(src.Slice(0, op.From[i], op.From[i]+1))...)
		}
		return op, l
	case kind == 5 && dst.Storage().Place.Kind != tensor.Device:
		fate := rng.IntN(20)
		return ops.Func{Writes: []tensor.Tensor{dst}, Run: func(_ context.Context, _, writes []ops.Arg) error {
			buffer, err := ops.Buffer[int32](writes[0])
			for i, l := 0, dst.Layout(); i < rows*cols; i++ {
				buffer[l.Offset+i/cols*l.Strides[0]+i%cols*l.Strides[1]] = value
				runtime.Gosched()
				if faults && fate == 0 {
					panic(errInjected)
				} else if faults && fate == 1 {
					return errInjected
				}
			}
			return err
		}}, logged{what: "func", dst: d.cellsOf(dst), value: value}
	}
	return ops.Copy{Dst: dst, Src: src}, logged{what: "copy", dst: d.cellsOf(dst), src: d.cellsOf(src)}
}

// step submits one random thing.
func (s *stress) step(rng *rand.Rand, d *domain) {
	d.mu.Lock()
	defer d.mu.Unlock()
	opCtx, stream := ctx, s.Stream(rng.IntN(s.Streams()))
	if s.faults && rng.IntN(25) == 0 {
		var cancel context.CancelFunc
		opCtx, cancel = context.WithCancel(ctx)
		defer func() { go cancel() }()
	} else if s.faults && rng.IntN(10) == 0 {
		opCtx = actors.FailFast(ctx)
	}
	victim := rng.IntN(len(d.tensors))
	replace := func(t tensor.Tensor) {
		if t.Err() == nil {
			_ = d.tensors[victim].Free() // a failure shows as a leak
			d.tensors[victim], d.prepared = d.adopt(t), nil
		}
	}
	switch kind := rng.IntN(100); {
	case kind < 1:
		replace(s.alloc(rng))
	case kind < 3:
		src := d.view(rng, side, side)
		out, f := stream.Materialize(opCtx, src)
		l := logged{what: "materialize", src: d.cellsOf(src), outcome: errorOf(f)}
		if replace(out); out.Err() == nil {
			l.dst = d.cellsOf(out)
		}
		d.log = append(d.log, l)
	case kind < 20:
		src := d.view(rng, 1+rng.IntN(3), 1+rng.IntN(3))
		f := actors.Read[int32](opCtx, s.Scheduler, src)
		d.log = append(d.log, logged{what: "read", src: d.cellsOf(src), outcome: func() ([]int32, error) { return f.Await(ctx) }})
	case kind < 30 && !s.faults: // a replay does not say which of its steps failed
		s.replay(rng, d)
	default:
		op, l := s.command(rng, d, s.faults)
		if kind < 50 {
			l.outcome = errorOf(s.Do(opCtx, op))
		} else {
			l.outcome = errorOf(stream.Do(opCtx, op))
		}
		d.log = append(d.log, l)
	}
}

func (s *stress) replay(rng *rand.Rand, d *domain) {
	if d.prepared == nil {
		steps := make([]actors.Step, 1+rng.IntN(5))
		d.steps = make([]logged, len(steps))
		for i := range steps {
			if steps[i].Op, d.steps[i] = s.command(rng, d, false); rng.IntN(4) > 0 {
				steps[i].Stream = s.Stream(rng.IntN(s.Streams()))
			}
		}
		var err error
		if d.prepared, err = s.Prepare("random", steps...); err != nil {
			panic(err)
		}
	}
	for range 1 + rng.IntN(3) {
		outcome := errorOf(d.prepared.Replay(ctx))
		for _, l := range d.steps {
			l.outcome = outcome
			d.log = append(d.log, l)
		}
	}
}

// settle applies the log to the model, one op at a time, and checks each outcome against it.
func (s *stress) settle(d *domain) error {
	for i, l := range d.log {
		got, err := l.outcome()
		var want []int32
		for _, c := range l.src {
			want = append(want, c.value)
		}
		readsBad := slices.ContainsFunc(l.src, func(c *cell) bool { return c.bad })
		switch {
		case err == nil && readsBad:
			return fmt.Errorf("op %d, %s, passed bad data as good", i, l.what)
		case err == nil && l.what == "read" && !slices.Equal(got, want):
			return fmt.Errorf("op %d read %v, want %v", i, got, want)
		case err != nil && (!s.faults || !s.expected(err)):
			return fmt.Errorf("op %d: %w", i, err)
		case errors.Is(err, actors.ErrBadData) && !readsBad && !s.closing: // a flood of refusals merges marks, and a driver may fail to zero
			return fmt.Errorf("op %d, %s, read only good data: %w", i, l.what, err)
		}
		for k, c := range l.dst {
			if *c = (cell{l.value, err != nil}); l.src != nil {
				c.value = want[k]
			}
		}
		if s.counts.done.Add(1); err != nil {
			s.counts.failed.Add(1)
		}
	}
	d.log = nil
	for storage := range d.cells {
		if !slices.ContainsFunc(d.tensors, func(t tensor.Tensor) bool { return t.Storage() == storage }) {
			delete(d.cells, storage)
		}
	}
	return nil
}

// driverFaults make a back end's driver fail at random until the test ends, and recognise those errors.
var driverFaults = map[string]func(testing.TB) func(error) bool{}

func (s *stress) expected(err error) bool {
	if s.fromDriver != nil && s.fromDriver(err) {
		return true
	}
	return slices.ContainsFunc([]error{errInjected, context.Canceled, actors.ErrQueueFull, actors.ErrClosed}, func(kind error) bool { return errors.Is(err, kind) })
}

// round has every submitter work on its own tensors and on shared ones, and may close the scheduler meanwhile.
func (s *stress) round(seed uint64, closing bool) {
	s.closing = closing
	rng := rand.New(rand.NewPCG(*stressSeed, seed))
	domains := []*domain{s.newDomain(rng)}
	for range submitters {
		domains = append(domains, s.newDomain(rng))
	}
	var all sync.WaitGroup
	for i, own := range domains[1:] {
		rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
		all.Go(func() {
			for n := range roundOps / submitters {
				if s.step(rng, []*domain{own, domains[0]}[rng.IntN(2)]); closing && i < 2 && n == 100 {
					_ = s.Close([]context.Context{ctx, cancelled()}[rng.IntN(2)]) // the rig closes it again, and checks
				}
			}
		})
	}
	all.Wait()
	for _, d := range domains {
		if err := s.settle(d); err != nil {
			s.t.Fatalf("round %d: %v", seed, err)
		}
		for _, t := range d.tensors {
			s.is(t.Free(), nil)
		}
	}
}

func newStress(t *testing.T, open func(testing.TB) streams.Device, seed uint64, faults bool) *stress {
	chance := &dice{rng: rand.New(rand.NewPCG(*stressSeed, seed))}
	device := &faulty{open(t), func(job *streams.Job) error {
		switch {
		case chance.oneIn(8):
			runtime.Gosched()
		case job.Moves[0].Op == "zero new memory": // the model has no such op
		case chance.oneIn(200):
			return errInjected
		case chance.oneIn(300):
			panic(errInjected)
		}
		return nil
	}}
	if !faults { // unwrapped, so that the CPU runs tiny ops at once
		return &stress{rig: start(t, actors.Config{QueueDepth: 16}, device.Device)}
	}
	return &stress{rig: start(t, actors.Config{QueueDepth: 16}, device), faults: faults}
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// Random programs from many goroutines must give what a one-at-a-time model does, with and without faults.
func TestStress(t *testing.T) {
	for name, open := range backends {
		t.Run(name, func(t *testing.T) {
			clean, rough := newStress(t, open, 0, false), newStress(t, open, 0, true)
			var early uint64
			rounds := uint64(max(*stressOps/roundOps/2, 3))
			for seed := range rounds {
				clean.round(seed, false)
				rough.round(seed, false)
				if seed%8 == 0 {
					t.Run("close", func(t *testing.T) {
						s := newStress(t, open, seed, true)
						if inject := driverFaults[name]; inject != nil {
							s.fromDriver = inject(t)
						}
						s.round(seed, true)
					})
				}
				if seed == 1 {
					early = liveHeap()
				}
			}
			late := liveHeap()
			done, failed := clean.counts.done.Load()+rough.counts.done.Load(), rough.counts.failed.Load()
			t.Logf("%d ops, of which %d failed; the heap went from %d to %d KiB", done, failed, early>>10, late>>10)
			if late > early+1<<20 || failed == 0 || failed > rough.counts.done.Load()*3/4 {
				t.Error("the heap grew, or the faults were too few or too many to tell anything")
			}
			for _, s := range []*stress{clean, rough} {
				if s.is(s.Close(ctx), nil); s.inUse(tensor.Device)+s.inUse(tensor.Pinned)+s.inUse(tensor.Host) != 0 {
					t.Errorf("memory leaked: %+v", s.Stats().Pools)
				}
			}
		})
	}
}
