package actors

import (
	"context"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// maxBlowUp bounds a host read that is larger than its storage, as that of a
// broadcast view can be, because Go cannot recover from a failed allocation.
const maxBlowUp = 1 << 30

// download submits a read into Go memory. Keep is given that memory before the op can end.
func (q *submitter) download(t *task, p *promise, op ops.PrintSample, err error, keep func([]byte)) {
	out := op.Output()
	if err == nil {
		err = out.Err()
	}
	switch storage := op.Src.Storage(); {
	case err != nil:
	case storage == nil:
		err = fmt.Errorf("src: %v: %w", op.Src, tensor.ErrNoStorage)
	case out.Bytes() > max(storage.Size, maxBlowUp):
		err = fmt.Errorf("%w: reading %d bytes from a storage of %d", streams.ErrOutOfMemory, out.Bytes(), storage.Size)
	default:
		words := make([]uint64, (out.Bytes()+7)/8) // aligned for every dtype
		data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), out.Bytes())
		keep(data)
		err = op.LowerInto(t.work, out.In(q.sched.private(data)))
	}
	_ = q.submit(t, p, err) // p has the error
}

// PrintSample resolves to count elements of src, from offset on in the view's row-major order.
func (q *submitter) PrintSample(ctx context.Context, src tensor.Tensor, offset, count int) *Future[ops.Sample] {
	return q.Sample(ctx, ops.PrintSample{Src: src, Offset: offset, Count: count})
}

// Sample is PrintSample with a choice of format, and an optional writer. With a
// writer, the future resolves after the line has been written.
func (q *submitter) Sample(ctx context.Context, op ops.PrintSample) *Future[ops.Sample] {
	f := &Future[ops.Sample]{value: ops.Sample{DType: op.Src.DType(), Hex: op.Hex}}
	result := f
	if op.Writer != nil {
		result = q.sched.printer.print(ctx, f, op.Writer)
	}
	q.download(q.sched.newTask(ctx, op.Name()), &f.promise, op, nil, func(data []byte) { f.value.Data = data })
	return result
}

// Read resolves to a copy of t's elements in row-major order, as they are after
// all ops admitted so far. T must match t's dtype. For a lease instead of a
// copy, see [Scheduler.Export].
func Read[T tensor.Element](ctx context.Context, s *Scheduler, t tensor.Tensor) *Future[[]T] {
	err := t.Err()
	if err == nil {
		err = tensor.CheckElement[T](t.DType())
	}
	f := new(Future[[]T])
	s.download(s.newTask(ctx, "read"), &f.promise, ops.PrintSample{Src: t, Count: t.Len()}, err, func(data []byte) {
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

// printer writes samples off the stream actors, in order for each writer.
type printer struct {
	mu   sync.Mutex
	last map[any]*promise // by writer
}

// print returns a future that resolves like f, which must not have been submitted yet, once its line is written.
func (pr *printer) print(ctx context.Context, f *Future[ops.Sample], w io.Writer) *Future[ops.Sample] {
	printed := derived[ops.Sample](nil)
	printed.promise.start()
	scopeOf(ctx).run.adopt(&printed.promise)
	key := any(w)
	if !reflect.ValueOf(w).Comparable() {
		key = nil
	}
	pr.mu.Lock()
	previous := pr.last[key]
	pr.last[key] = &printed.promise
	pr.mu.Unlock()

	write := func() {
		go guard(func() error {
			if printed.value = f.value; f.promise.err != nil {
				return f.promise.err
			}
			_, err := fmt.Fprintln(w, f.value)
			return err
		}, func(err error) {
			pr.mu.Lock()
			if pr.last[key] == &printed.promise {
				delete(pr.last, key)
			}
			pr.mu.Unlock()
			printed.promise.resolve(err)
		})
	}
	f.promise.ctx = ctx
	f.promise.subscribe(func() {
		if previous == nil {
			write()
		} else {
			previous.subscribe(write)
		}
	})
	return printed
}

// flush waits for the lines that are due.
func (pr *printer) flush() {
	pr.mu.Lock()
	last := slices.Collect(maps.Values(pr.last))
	pr.mu.Unlock()
	for _, p := range last {
		<-p.done()
	}
}
