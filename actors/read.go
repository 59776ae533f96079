package actors

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// largeRead is the size from which a host read first checks that there is room,
// because Go cannot recover from a failed allocation.
const largeRead = 16 << 20

// download submits a read into Go memory. Keep is given that memory before the op can end.
func (q *submitter) download(t *task, p *promise, op ops.PrintSample, err error, keep func([]byte)) {
	out := op.Output()
	if err == nil {
		err = out.Err()
	}
	if err == nil && op.Src.Storage() == nil {
		err = fmt.Errorf("src: %v: %w", op.Src, tensor.ErrNoStorage)
	}
	if err == nil && out.Bytes() >= largeRead {
		room := q.sched.AllocLike(tensor.Place{Kind: tensor.Host}, out)
		err = room.Err()
		room.Free()
	}
	if err == nil {
		words := make([]uint64, (out.Bytes()+7)/8) // aligned for every dtype
		data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), out.Bytes())
		keep(data)
		err = op.LowerInto(t.work, out.In(q.sched.private(data)))
	}
	_ = q.submit(t, p, err) // p has the error
}

// PrintSample resolves to count elements of src, from offset on in the view's row-major order.
func (q *submitter) PrintSample(ctx context.Context, src tensor.Tensor, offset, count int) *Future[ops.Sample] {
	return q.PrintSampleAs(ctx, ops.PrintSample{Src: src, Offset: offset, Count: count})
}

// PrintSampleAs is PrintSample with a choice of format, and an optional writer. With a
// writer, the future resolves after the line has been written.
func (q *submitter) PrintSampleAs(ctx context.Context, op ops.PrintSample) *Future[ops.Sample] {
	submit := func() *Future[ops.Sample] {
		f := newFuture[ops.Sample]()
		f.value = ops.Sample{DType: op.Src.DType(), Hex: op.Hex}
		q.download(q.sched.newTask(ctx, op.Name()), f.promise, op, nil, func(data []byte) { f.value.Data = data })
		return f
	}
	if op.Writer == nil {
		return submit()
	}
	return q.sched.printer.print(ctx, op, submit)
}

// Read resolves to a copy of t's elements in row-major order, as they are after
// all ops admitted so far. T must match t's dtype. For a lease instead of a
// copy, see [Scheduler.Export].
func Read[T tensor.Element](ctx context.Context, s *Scheduler, t tensor.Tensor) *Future[[]T] {
	err := t.Err()
	if err == nil {
		err = tensor.CheckElement[T](t.DType())
	}
	f := newFuture[[]T]()
	s.download(s.newTask(ctx, "read"), f.promise, ops.PrintSample{Src: t, Count: t.Len()}, err, func(data []byte) {
		f.value = unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), t.Len()) // data is aligned, and holds t.Len() of T
	})
	return f
}

// At is Read for the element at one index on each axis.
func At[T tensor.Element](ctx context.Context, s *Scheduler, t tensor.Tensor, indices ...int) *Future[T] {
	element := t.Index(indices...)
	if element.Rank() > 0 {
		element = tensor.Failed(fmt.Errorf("%w: %d indices for %v", tensor.ErrView, len(indices), t))
	}
	return mapped(Read[T](ctx, s, element), func(values []T) T { return values[0] })
}
