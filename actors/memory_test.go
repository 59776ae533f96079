package actors_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

func TestCopiesBetweenAllPlacesOnAnyStream(t *testing.T) {
	for name, open := range backends {
		t.Run(name, func(t *testing.T) {
			r := start(t, actors.Config{UrgentStreams: 1}, open(t), open(t), newAsyncDevice(), cpu.New())
			places := []tensor.Place{{}, {Device: 1}, {Device: 2}, {Device: 3}, pinned, host, disk}
			for i, from := range places {
				for j, to := range places {
					src, dst := r.AllocIn(from, tensor.I32, 2, 3), r.AllocIn(to, tensor.F32, 3, 2)
					r.Copy(ctx, src, r.arange(2, 3))
					r.UrgentStream((i+j)%4, 0).Cast(ctx, dst, src.Permute(1, 0))
					r.StreamOn(i%4, 1).Copy(ctx, dst, dst.Flip(0))
					r.Cast(ctx, src, dst.View(2, 3))
					r.holds(src, 2, 5, 1, 4, 0, 3)
				}
			}
		})
	}
}

func TestTheMemoryLimitCountsOnPendingFrees(t *testing.T) {
	onEach(t, actors.Config{MemoryLimit: 4096, PinnedLimit: 100}, func(r rig) {
		r.is(r.AllocIn(pinned, tensor.U8, 101).Err(), streams.ErrOutOfMemory)
		a, b := r.arange(512), r.arange(512)
		r.is(r.Alloc(tensor.U8, 1).Err(), streams.ErrOutOfMemory)
		release := r.stall(0)
		old := r.Stream(0).PrintSample(ctx, a, 511, 1)
		r.is(a.Free(), nil)
		r.is(r.Alloc(tensor.I32, 1024).Err(), streams.ErrOutOfMemory)
		r.is(b.Free(), nil)

		big := r.Alloc(tensor.I32, 1024)
		r.is(big.Err(), nil)
		r.is(r.Alloc(tensor.U8, 1).Err(), streams.ErrOutOfMemory)
		filled := r.Stream(1).Fill(ctx, big.Index(0), tensor.Int(3))
		r.unresolved(filled)
		release()
		r.holds(big.SliceStep(0, 0, 1024, 511), 3, 0, 0)
		if sample, _ := old.Await(ctx); sample.String() != "511" {
			r.t.Errorf("the freed tensor read as %v", sample)
		}
	})
}

func TestAStreamReusesWhatItHasFreed(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		src, out := r.arange(100, 16), r.arange(100, 16)
		before := r.inUse(tensor.Device)
		release := r.stall(0)
		for i := range 100 {
			row, _ := r.Stream(0).Materialize(ctx, src.Index(i).Flip(0))
			r.Stream(0).Copy(ctx, out.Index(i), row)
			r.is(row.Free(), nil)
		}
		if grown := r.inUse(tensor.Device) - before; grown != 64 {
			r.t.Errorf("100 queued rows take %d bytes", grown)
		}
		release()
		r.holds(out.Select(1, 0).SliceStep(0, 0, 100, 49), 15, 799, 1583)
	})
}

type signalWriter chan string

func (w signalWriter) Write(line []byte) (int, error) { w <- string(line); return len(line), nil }

func TestTheCollectorCatchesAForgottenFree(t *testing.T) {
	logged := make(signalWriter, 1)
	r := start(t, actors.Config{Logger: slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	prepared, err := r.Prepare("holds it too", actors.Step{Op: ops.FillZero{Dst: r.Alloc(tensor.U8, 1<<20)}})
	r.is(err, nil)
	r.ok(prepared.Replay(ctx), prepared.Replay(ctx))
	for len(logged) == 0 {
		runtime.GC()
	}
	if r.inUse(tensor.Device) != 0 {
		t.Error(<-logged, "but its memory is still in use")
	}
}

func TestWrapsOfTheSameMemoryAreAliases(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		data := []int32{0, 1, 2, 3}
		path := filepath.Join(r.t.TempDir(), "data")
		r.is(os.WriteFile(path, unsafe.Slice((*byte)(unsafe.Pointer(&data[0])), 16), 0o600), nil)
		inFile := func(offset int64) tensor.Tensor {
			file, err := os.OpenFile(path, os.O_RDWR, 0)
			r.is(err, nil)
			return r.WrapMemory(actors.Foreign{Place: disk, File: file, Offset: offset, Size: 12, Release: func() { file.Close() }}, tensor.Describe(tensor.I32, 3))
		}
		owned := r.AllocIn(host, tensor.I32, 4)
		r.Copy(ctx, owned, r.arange(4))
		lease, err := r.Export(ctx, owned).Await(ctx)
		r.is(err, nil)
		defer lease.Release()
		leased, err := ops.Elements[int32](lease.Arg)
		r.is(err, nil)

		for _, pair := range [][2]tensor.Tensor{
			{actors.Wrap(r.Scheduler, data[:3]), actors.Wrap(r.Scheduler, data[1:])},
			{inFile(0), inFile(4)},
			{owned.Slice(0, 0, 3), actors.Wrap(r.Scheduler, leased[1:])},
		} {
			release := r.stall(0)
			r.Stream(0).Copy(ctx, pair[1], pair[0].Flip(0))
			read := r.Stream(1).PrintSample(ctx, pair[0], 0, 3)
			release()
			if sample, err := read.Await(ctx); err != nil || sample.String() != "0 2 1" {
				r.t.Errorf("%v reads as %v, %v", pair[0], sample, err)
			}
		}
	})
}

func TestWrappedMemoryIsReleasedAfterItsOps(t *testing.T) {
	r := start(t, actors.Config{})
	data, released := make([]int32, 2), make(chan struct{})
	x := r.WrapMemory(actors.Foreign{Place: host, Pointer: unsafe.Pointer(&data[0]), Size: 8, Release: func() { close(released) }}, tensor.Describe(tensor.I32, 2))
	release := r.stall(0)
	r.Stream(0).Fill(ctx, x.Index(0), tensor.Int(7))
	r.Stream(0).FillZero(cancelled(), x.Index(1))
	r.is(x.Free(), nil)
	release()
	<-released
	r.holds(actors.Wrap(r.Scheduler, data), 7, 0) // the mark went with the tensor
}

func TestARefusedWriteLeavesReadOnlyMemoryReadable(t *testing.T) {
	r := start(t, actors.Config{})
	value := int32(5)
	x := r.WrapMemory(actors.Foreign{Place: host, Pointer: unsafe.Pointer(&value), Size: 4, ReadOnly: true}, tensor.Describe(tensor.I32))
	r.is(r.FillZero(ctx, x).Err(), actors.ErrReadOnly)
	r.holds(x, 5)
}

func TestAnExportOutlastsFreeAndClose(t *testing.T) {
	d := newAsyncDevice()
	r := start(t, actors.Config{}, d)
	x := r.AllocIn(pinned, tensor.I32, 2, 4)
	r.Copy(ctx, x, r.arange(2, 4))
	r.is(r.Export(cancelled(), x).Wait(ctx), cancelled().Err())
	lease, err := r.Export(ctx, x.Index(1).Flip(0)).Await(ctx)
	r.is(err, nil)
	if x.IsSoleHolder() || lease.Size != 16 || lease.Address != lease.Start+12 || lease.Kind != tensor.Pinned || lease.Device.Name != "async" {
		t.Errorf("got %+v", lease)
	}
	r.is(x.Free(), nil)
	r.is(r.Close(ctx), nil)
	if values, err := ops.Buffer[int32](lease.Arg); err != nil || values[7] != 7 || d.live.Load() != 1 {
		t.Errorf("got %v, %v, with %d buffers", values, err, d.live.Load())
	}
	lease.Release()
	if lease.Release(); d.live.Load() != 0 {
		t.Error("the memory was not freed")
	}
}

func TestOwnership(t *testing.T) {
	r := start(t, actors.Config{})
	x := r.arange(2, 3)
	turned, row := x.Permute(1, 0), x.Index(0)
	if x.Ownership() != tensor.Owned || turned.Ownership() != tensor.View || actors.Wrap(r.Scheduler, []bool{true}).Ownership() != tensor.External ||
		!turned.CoversStorage() || row.CoversStorage() || row.Broadcast(2, 3).CoversStorage() ||
		!x.CanTakeBroadcast(row) || row.CanTakeBroadcast(x) || row.Broadcast(2, 3).CanTakeBroadcast(x) {
		t.Error("a query is wrong")
	}
	same, _ := r.Contiguous(ctx, row)
	copied, _ := r.Contiguous(ctx, turned)
	if same.Storage() != x.Storage() || x.IsSoleHolder() || x.CanTakeBroadcast(row) || !copied.IsSoleHolder() {
		t.Error("Contiguous must share only what is contiguous")
	}
	r.is(x.Free(), nil)
	r.holds(same, 0, 1, 2)
	r.holds(copied, 0, 3, 1, 4, 2, 5)
}

func TestContainers(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		var model tensor.Container
		model.Set("w", r.arange(2, 2).Shard(1, 1, 2))
		model.Set("later", tensor.Describe(tensor.I32, 3))
		moved, done := r.MoveAll(ctx, host, &model)
		r.ok(done)
		r.is(r.read(model.Get("w")).Err(), tensor.ErrFreed)
		if info, _ := moved.Get("w").ShardInfo(); info.Offset != 1 || moved.Get("later").Storage() != nil || moved.Get("w").Storage().Place != host {
			r.t.Errorf("moved to %v and %v", moved.Get("w"), moved.Get("later"))
		}
		full, err := r.AllocAll(tensor.Place{}, moved)
		r.is(err, nil)
		r.ok(r.CopyAll(ctx, full, moved), r.ZeroAll(ctx, moved))
		r.holds(full.Get("w"), 1, 3)
		r.holds(full.Get("later"), 0, 0, 0)
		r.holds(moved.Get("w"), 0, 0)
		r.says(r.ZeroAll(ctx, &model).Wait(ctx), `tensor "w"`)
	})
}

func TestPromisedMemoryIsKept(t *testing.T) {
	onEach(t, actors.Config{MemoryLimit: 8192}, func(r rig) {
		other, old := r.Alloc(tensor.I32, 1024), r.arange(1024)
		release := r.stall(0)
		r.Stream(0).FillZero(ctx, old)
		r.is(old.Free(), nil)
		a, b := r.Alloc(tensor.U8, 2050), r.Alloc(tensor.U8, 2046)
		_, late := r.Stream(0).Materialize(ctx, other)
		r.is(late.Err(), streams.ErrOutOfMemory)
		first, second := r.Stream(1).FillZero(ctx, a.Index(0)), r.Stream(2).FillZero(ctx, b)
		r.ok(r.Stream(3).FillZero(ctx, b.Slice(0, 0, 0)), r.Stream(3).Fill(ctx, other.Index(0), tensor.Int(1)))
		r.ok(r.Stream(3).Copy(ctx, other, other.Flip(0))) // its scratch memory does not fit on the device
		release()
		r.ok(first, second)
		r.holds(other.Index(-1), 1)
		runtime.KeepAlive([]tensor.Tensor{a, b})
	})
}

func TestAnEmptyViewExposesNoMemory(t *testing.T) {
	r := start(t, actors.Config{})
	lease, err := r.Export(ctx, r.Alloc(tensor.I32, 16).Slice(0, 0, 0)).Await(ctx)
	r.is(err, nil)
	if lease.Release(); lease.Storage != nil || lease.Size != 0 {
		t.Errorf("got %+v", lease)
	}
}

func TestFreeDoesNotRaceTheCollector(t *testing.T) {
	r := start(t, actors.Config{})
	var stop atomic.Bool
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			for !stop.Load() {
				if err := r.Alloc(tensor.U8, 64).Free(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range 10 {
		runtime.GC()
	}
	stop.Store(true)
	all.Wait()
}

type slowAlloc struct {
	streams.Device
	gate chan struct{}
}

func (d slowAlloc) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	if size >= 1<<20 {
		d.gate <- struct{}{}
		<-d.gate
	}
	return d.Device.Alloc(kind, size)
}

func TestASlowAllocatorHoldsUpNobodyElse(t *testing.T) {
	d := slowAlloc{cpu.New(), make(chan struct{})}
	r := start(t, actors.Config{}, d)
	x := r.arange(2)
	go r.Alloc(tensor.U8, 1<<20)
	<-d.gate
	r.is(x.Free(), nil)
	r.holds(r.arange(2), 0, 1)
	close(d.gate)
}

func TestACastDequantizes(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		stored, _ := r.MaterializeAs(ctx, ops.Materialize{Src: r.arange(2, 2), DType: tensor.I8})
		q := stored.Quantized(tensor.Scheme{Scale: []float64{10, 100}, ZeroPoint: []float64{1}})
		kept, _ := r.Materialize(ctx, q.Permute(1, 0))
		values, _ := r.MaterializeAs(ctx, ops.Materialize{Src: kept, DType: tensor.I32})
		r.holds(values, -10, 100, 0, 200)
		r.is(r.Copy(ctx, kept, q.Unsqueeze(0)).Err(), tensor.ErrDType)
	})
}
