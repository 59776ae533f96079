package actors

import (
	"context"
	"fmt"
	"reflect"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// submitter has the op methods of a Scheduler, which leaves stream nil, and of a Stream.
type submitter struct {
	sched  *Scheduler
	stream *Stream
	err    error // why there is no such stream
}

// Do submits any op that has no result, such as [ops.CopyBlocks], [ops.Concat],
// [ops.Pad], a scaled [ops.Cast] or an [ops.Func].
//
// Like every op method it returns once the op is admitted. It blocks while the
// stream's queue is full, until ctx ends; see [FailFast].
func (q *submitter) Do(ctx context.Context, op ops.Command) *Completion {
	if isNil(op) {
		return Resolved(struct{}{}, errNilOp)
	}
	t := q.sched.newTask(ctx, op.Name())
	return q.send(t, t.lower(op))
}

var errNilOp = fmt.Errorf("%w: it is nil", ops.ErrInvalid)

func isNil(op ops.Op) bool {
	v := reflect.ValueOf(op)
	return op == nil || (v.Kind() == reflect.Pointer && v.IsNil())
}

func (t *traits) lower(op ops.Command) error {
	switch op.(type) {
	case ops.ClearMarks, *ops.ClearMarks:
		t.harmless = true
	}
	return op.Lower(t.work)
}

// Submit is Do for any op. Its future resolves to a [tensor.Tensor] for
// [ops.Materialize], an [ops.Sample] for [ops.PrintSample], and otherwise nil.
func (q *submitter) Submit(ctx context.Context, op ops.Op) *Future[any] {
	if isNil(op) {
		return Resolved[any](nil, errNilOp)
	}
	switch op := op.(type) {
	case ops.Command:
		f, t := newFuture[any](), q.sched.newTask(ctx, op.Name())
		_ = q.submit(t, f.promise, t.lower(op)) // f has the error
		return f
	case *ops.Materialize:
		return q.Submit(ctx, *op)
	case *ops.PrintSample:
		return q.Submit(ctx, *op)
	case ops.Materialize:
		out, done := q.MaterializeAs(ctx, op)
		done.promise.subscribe(func() {
			if done.promise.err != nil {
				_ = out.Free() // nobody else can; it fails only if there is nothing to free
			}
		})
		return mapped(done, func(struct{}) any { return out })
	case ops.PrintSample:
		return mapped(q.PrintSampleAs(ctx, op), func(s ops.Sample) any { return s })
	}
	return Resolved[any](nil, fmt.Errorf("%w: a stream does not take a %T", ops.ErrInvalid, op))
}

// FillZero sets every element of dst to zero.
func (q *submitter) FillZero(ctx context.Context, dst tensor.Tensor) *Completion {
	t := q.sched.newTask(ctx, ops.FillZero{}.Name())
	return q.send(t, ops.FillZero{Dst: dst}.Lower(t.work))
}

// Fill sets every element of dst to a value that its dtype can hold.
func (q *submitter) Fill(ctx context.Context, dst tensor.Tensor, value tensor.Scalar) *Completion {
	t := q.sched.newTask(ctx, ops.Fill{}.Name())
	return q.send(t, ops.Fill{Dst: dst, Value: value}.Lower(t.work))
}

// Copy copies src, broadcast to dst's shape, between any two kinds of memory. The dtypes must match.
func (q *submitter) Copy(ctx context.Context, dst, src tensor.Tensor) *Completion {
	t := q.sched.newTask(ctx, ops.Copy{}.Name())
	return q.send(t, ops.Copy{Dst: dst, Src: src}.Lower(t.work))
}

// Cast is a Copy that converts to dst's dtype.
func (q *submitter) Cast(ctx context.Context, dst, src tensor.Tensor) *Completion {
	t := q.sched.newTask(ctx, ops.Cast{}.Name())
	return q.send(t, ops.Cast{Dst: dst, Src: src}.Lower(t.work))
}

// Materialize returns a new contiguous tensor in device memory that has the
// values of the view src. Later ops may use it at once, and the caller frees
// it. If the op is refused, the tensor carries the error.
func (q *submitter) Materialize(ctx context.Context, src tensor.Tensor) (tensor.Tensor, *Completion) {
	return q.MaterializeAs(ctx, ops.Materialize{Src: src})
}

// MaterializeAs is Materialize with a choice of dtype and kind of memory.
func (q *submitter) MaterializeAs(ctx context.Context, op ops.Materialize) (tensor.Tensor, *Completion) {
	s, on := q.sched, *q
	t := s.newTask(ctx, op.Name())
	place := tensor.Place{Kind: op.Kind}
	if from := op.Src.Storage(); q.stream != nil {
		place.Device = q.stream.device.index
	} else if from != nil {
		place.Device = from.Place.Device
	}
	out, b, err := s.describe(place, op.Output())
	if err == nil {
		err = op.LowerInto(t.work, out)
	}
	if err == nil && q.err == nil {
		on.stream, err = s.streamFor(t, q.stream)
	}
	if err == nil && q.err == nil {
		err = s.provide(b, out.Storage(), on.stream, scopeOf(ctx).run)
	}
	provided, f := err == nil && q.err == nil, newFuture[struct{}]()
	if err := on.submit(t, f.promise, err); err != nil {
		if provided {
			_ = out.Free() // it has just been made, so this cannot fail
		}
		return tensor.Failed(err), f
	}
	return out, f
}

// streamFor settles a task's stream ahead of its admission.
func (s *Scheduler) streamFor(t *task, named *Stream) (*Stream, error) {
	if named != nil {
		return named, nil
	}
	seen := t.traits
	if err := s.inspect(&seen); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.findConflicts()
	return s.homeOf(&seen).pick(t.after), nil
}

// Contiguous returns src with one more reference if it is contiguous, and
// otherwise a contiguous copy in the same kind of memory. Either way the caller
// frees the result, and later ops may use it at once. The future tells only of the copy.
func (q *submitter) Contiguous(ctx context.Context, src tensor.Tensor) (tensor.Tensor, *Completion) {
	op := ops.Materialize{Src: src}
	if storage := src.Storage(); storage != nil {
		if op.Kind = storage.Place.Kind; src.IsContiguous() && src.Retain() == nil {
			return src, Resolved(struct{}{}, nil)
		}
	}
	return q.MaterializeAs(ctx, op)
}
