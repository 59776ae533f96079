//go:build cuda

package cuda

import (
	"context"
	"errors"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// backToBack queues ops on a stream before it launches the first, so that each is likely to be launched
// while the one before is in flight.
func backToBack(stream *actors.Stream, submit func()) {
	queued := make(chan struct{})
	defer close(queued)
	stream.Do(ctx, ops.Func{Run: func(context.Context, []ops.Arg, []ops.Arg) error { <-queued; return nil }})
	submit()
}

// Pinned memory that has been to PyTorch and back is a host tensor, which the host packs during the launch.
func TestUploadFromHostAliasOfPinnedMemory(t *testing.T) {
	simcuda.Watch(t)
	sched := schedule(t, open(t, 0))
	src, dst := sched.Alloc(tensor.I32, 2), sched.Alloc(tensor.I32, 2)
	pinned := sched.AllocIn(tensor.Place{Kind: tensor.Pinned}, tensor.I32, 2)
	lease, err := sched.Export(ctx, pinned).Await(ctx)
	must(t, err)
	defer lease.Release()
	alias := actors.Wrap(sched, unsafe.Slice((*int32)(unsafe.Pointer(&lease.Storage[0])), 2))

	for i := range int32(60) {
		first, second := sched.Stream(0), sched.Stream(int(i%2))
		download, upload := ops.Copy{Dst: pinned, Src: src}, ops.Copy{Dst: dst, Src: alias}
		prepared, err := sched.Prepare("round trip", actors.Step{Op: download, Stream: first}, actors.Step{Op: upload, Stream: second})
		must(t, err)
		must(t, first.Fill(ctx, src, tensor.Int(int64(i))).Wait(ctx))
		if i%3 == 0 {
			prepared.Replay(ctx)
		} else {
			backToBack(first, func() {
				first.Do(ctx, download)
				second.Do(ctx, upload)
			})
		}
		holds(t, sched, dst, i, i)
	}
}

// The op takes scratch memory on the GPU, meets a mark that a write in flight will clear, and so runs move by move.
func TestOverlappingOpBehindClearingWrite(t *testing.T) {
	simcuda.Watch(t)
	sched := schedule(t, open(t, 0))
	stream, x, host := sched.Stream(0), sched.Alloc(tensor.I32, 3), actors.Wrap(sched, []int32{1})
	spoil := ops.Native{Writes: []tensor.Tensor{x}, Launch: func(context.Context, uintptr, []ops.Arg, []ops.Arg) error { return errors.New("spoilt") }}
	for range 30 {
		fails(t, stream.Do(ctx, spoil).Wait(ctx), nil, "spoilt")
		backToBack(stream, func() {
			stream.Fill(ctx, x, tensor.Int(7))
			stream.Do(ctx, ops.Concat{Dst: x, Srcs: []tensor.Tensor{host, x.Slice(0, 0, 2)}})
		})
		holds[int32](t, sched, x, 1, 7, 7)
	}
}

// A misaligned access would end the context for the whole process.
func TestKernelRefusesMisalignedBitcast(t *testing.T) {
	simcuda.Watch(t)
	d := open(t, 0)
	sched := schedule(t, d)
	lease, err := sched.Export(ctx, sched.Alloc(tensor.U8, 17)).Await(ctx)
	must(t, err)
	defer lease.Release()
	odd := sched.WrapMemory(actors.Foreign{Address: lease.Address + 1, Size: 16}, tensor.Describe(tensor.U8, 16)).Bitcast(tensor.F32)
	op := load(t, d, "axpy").Op(Config{}, Updates(sched.Alloc(tensor.F32, 4)), Reads(odd), Value(float32(1)))
	fails(t, sched.Do(ctx, op).Wait(ctx), tensor.ErrView, "not aligned")
	must(t, sched.Health())
}
