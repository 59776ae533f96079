package actors_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

func TestAFailureReachesItsDependantsOnly(t *testing.T) {
	failures := map[string]func(context.Context) error{
		"injected fault":   func(context.Context) error { return errInjected },
		"panic: injected":  func(context.Context) error { panic(errInjected) },
		"goroutine exited": func(context.Context) error { runtime.Goexit(); return nil },
	}
	onEach(t, actors.Config{}, func(r rig) {
		for text, failure := range failures {
			for range 12 { // protoactor's own supervisor would stop the actor at the 11th
				bad, next := r.AllocIn(pinned, tensor.I32, 2, 2), r.arange(2, 2)
				failed := r.Stream(0).Do(ctx, writing(failure, bad.Select(1, 0)))
				r.Stream(1).Copy(ctx, next.Index(0), bad.Index(0))
				r.ok(r.Stream(0).Fill(ctx, bad.Select(1, 1), tensor.Int(5)))
				r.says(failed.Wait(ctx), text)
				r.is(r.read(next).Wait(ctx), actors.ErrBadData, failed.Err())
				r.holds(next.Index(1), 2, 3)

				r.Fill(ctx, bad.Index(0), tensor.Int(6))
				r.holds(bad.Index(0), 6, 6)
				r.is(r.read(bad).Wait(ctx), actors.ErrBadData)
				r.Fill(ctx, bad.Index(1, 0), tensor.Int(7))
				r.holds(bad, 6, 6, 7, 5)
			}
		}
	})
}

func TestARefusedOpIsMarkedInItsPlace(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		x := r.arange(2)
		release := r.stall(0)
		r.Stream(0).Fill(ctx, x, tensor.Int(4))
		before := r.read(x)
		r.is(r.Copy(ctx, x, r.arange(3)).Err(), tensor.ErrShape)
		after := r.read(x)
		release()
		r.ok(before)
		r.is(after.Wait(ctx), actors.ErrBadData, tensor.ErrShape)
		r.Do(ctx, ops.ClearMarks{Dst: x})
		r.holds(x, 4, 4)
	})
}

func TestManyMarksStayExact(t *testing.T) {
	r := start(t, actors.Config{})
	x := r.arange(1000)
	for i := 0; i < 1000; i += 2 {
		r.FillZero(cancelled(), x.Index(i))
	}
	for i := 0; i < 1000; i += 2 {
		r.is(r.read(x.Index(i)).Wait(ctx), actors.ErrBadData)
		r.holds(x.Index(i+1), int32(i+1))
	}
	r.FillZero(ctx, x.SliceStep(0, 0, 1000, 2))
	r.ok(r.read(x))
}

func TestAnEarlierOwnersDataNeverShows(t *testing.T) {
	var failing atomic.Bool
	r := start(t, actors.Config{}, &faulty{cpu.New(), func(*streams.Job) error {
		if failing.Load() {
			panic(errInjected)
		}
		return nil
	}})
	for _, broken := range []bool{false, true} {
		r.is(r.arange(4).Free(), nil)
		x := r.Alloc(tensor.I32, 4)
		failing.Store(broken)
		r.is(r.Fill(cancelled(), x, tensor.Int(1)).Wait(ctx), context.Canceled)
		cleared := r.Do(ctx, ops.ClearMarks{Dst: x}).Wait(ctx)
		failing.Store(false)
		if broken { // the memory could not be zeroed either
			r.is(cleared, actors.ErrBadData)
			r.FillZero(ctx, x)
		}
		r.holds(x, 0, 0, 0, 0)
	}
}

func TestALateFailureReachesWhatWasAlreadyLaunched(t *testing.T) {
	d := newAsyncDevice()
	var fail atomic.Bool
	d.failLate = func() bool { return fail.Swap(false) }
	r := start(t, actors.Config{}, d)
	x, y := r.arange(2), r.arange(2)
	fail.Store(true)
	r.Stream(0).FillZero(ctx, x)
	r.Stream(1).Copy(ctx, y, x)
	r.Stream(2).Fill(ctx, x, tensor.Int(1))
	r.is(r.read(y).Wait(ctx), actors.ErrBadData, errInjected)
	r.holds(x, 1, 1)
}

func TestALostDeviceFailsItsFuturesAtOnce(t *testing.T) {
	d := newAsyncDevice()
	r := start(t, actors.Config{}, d, cpu.New())
	x := r.arange(4)
	r.stall(1)
	queued := r.Stream(1).FillZero(ctx, x.Index(1))
	d.hold.Lock()
	running := r.Stream(0).FillZero(ctx, x.Index(0))
	r.is(r.Health(), nil)
	d.lose()
	d.hold.Unlock()
	r.is(running.Wait(ctx), streams.ErrDeviceLost)
	r.is(queued.Wait(ctx), streams.ErrDeviceLost)
	r.is(r.Health(), streams.ErrDeviceLost)
	r.holds(r.AllocIn(tensor.Place{Device: 1}, tensor.I32, 1), 0)
}

func TestBackPressure(t *testing.T) {
	onEach(t, actors.Config{QueueDepth: 2}, func(r rig) {
		x := r.arange(4)
		release := r.stall(0)
		s := r.Stream(0)
		s.FillZero(ctx, x.Index(0))
		r.is(s.FillZero(actors.FailFast(ctx), x.Index(1)).Err(), actors.ErrQueueFull)
		r.is(s.FillZero(cancelled(), x.Index(1)).Err(), actors.ErrQueueFull, context.Canceled)
		r.is(r.read(x.Index(1)).Wait(ctx), actors.ErrBadData, actors.ErrQueueFull)
		go release()
		for range 100 {
			s.Fill(ctx, x.Index(1), tensor.Int(8))
			if queued := r.Stats().Streams[0].Queued; queued > 2 {
				r.t.Fatalf("%d ops are queued", queued)
			}
		}
		r.holds(x, 0, 8, 2, 3)
	})
}

func TestACustomOpCannotWaitForAScheduler(t *testing.T) {
	r := start(t, actors.Config{QueueDepth: 2})
	x := r.arange(1)
	r.ok(r.Stream(0).Do(ctx, writing(func(opCtx context.Context) error {
		behind, fromGoroutine := r.Stream(0).FillZero(ctx, x), make(chan error)
		go func() { fromGoroutine <- behind.Wait(opCtx) }()
		for _, err := range []error{<-fromGoroutine, behind.Wait(ctx), r.Close(ctx), r.Stream(0).FillZero(ctx, x).Err()} {
			if !errors.Is(err, actors.ErrDeadlock) {
				return errors.Join(err, errors.New("want ErrDeadlock"))
			}
		}
		return nil
	})))
}

func TestBadInputIsAnError(t *testing.T) {
	r, other := start(t, actors.Config{}), start(t, actors.Config{})
	x, freed := r.arange(4), r.arange(4)
	r.is(freed.Free(), nil)
	_, materialized := r.Materialize(ctx, x.Flip(3))
	_, onNoStream := r.Stream(9).Materialize(ctx, x)
	for _, c := range []struct {
		err, kind error
		text      string
	}{
		{r.read(freed).Err(), tensor.ErrFreed, "read: src"},
		{r.PrintSample(ctx, freed, 0, 0).Err(), tensor.ErrFreed, "print_sample"},
		{freed.Free(), tensor.ErrFreed, "free"},
		{freed.Retain(), tensor.ErrFreed, "retain"},
		{other.FillZero(ctx, x).Err(), actors.ErrForeign, "fill_zero"},
		{r.FillZero(ctx, tensor.Tensor{}).Err(), tensor.ErrNoStorage, "dst"},
		{r.Do(ctx, (*ops.Copy)(nil)).Err(), ops.ErrInvalid, "nil"},
		{r.PrintSample(ctx, x, 3, 2).Err(), tensor.ErrView, "has 4"},
		{r.read(x.Broadcast(1<<40, 4)).Err(), streams.ErrOutOfMemory, "read"},
		{actors.Read[float32](ctx, r.Scheduler, x).Err(), tensor.ErrDType, "F32 elements of a tensor of I32"},
		{actors.At[int32](ctx, r.Scheduler, x).Err(), tensor.ErrView, "0 indices"},
		{materialized.Err(), tensor.ErrView, "materialize: flip"},
		{onNoStream.Err(), actors.ErrNoStream, "stream 9 of 4"},
		{r.Alloc(tensor.F32, 1<<40, 1<<40).Err(), tensor.ErrOverflow, "alloc"},
		{r.Alloc(tensor.U8, 1<<55).Err(), streams.ErrOutOfMemory, "alloc"},
		{r.AllocIn(tensor.Place{Device: 1}, tensor.F32).Err(), actors.ErrNoStream, "device 1"},
		{actors.Wrap(r.Scheduler, []int32{1}, 2).Err(), tensor.ErrShape, "1 elements"},
		{r.WrapFile(nil, 0, tensor.Describe(tensor.U8, 1)).Err(), os.ErrInvalid, "wrap"},
		{r.Do(ctx, ops.Native{Launch: func(context.Context, uintptr, []ops.Arg, []ops.Arg) error { return nil }}).Wait(ctx), errors.ErrUnsupported, "cpu"},
	} {
		r.is(c.err, c.kind)
		r.says(c.err, c.text)
	}
	r.holds(x, 0, 1, 2, 3)
	for _, config := range []actors.Config{{Streams: -1}, {Streams: actors.MaxStreams + 1}, {QueueDepth: -1}, {Devices: []streams.Device{nil}}} {
		if _, err := actors.Start(config); err == nil {
			t.Errorf("%+v is accepted", config)
		}
	}
}

func TestCloseDrains(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		x := r.arange(2)
		release := r.stall(0)
		r.Stream(0).FillZero(ctx, x)
		run := r.Run(ctx, "late", func(ctx context.Context) error {
			actors.Then(ctx, r.read(x), func(ctx context.Context, _ []int32) (*actors.Completion, error) { return r.FillZero(ctx, x), nil })
			return nil
		})
		go func() {
			for r.Health() == nil {
				runtime.Gosched()
			}
			release()
		}()
		r.is(r.Close(ctx), nil)
		r.ok(run)
		r.is(r.FillZero(ctx, x).Err(), actors.ErrClosed)
		r.is(r.Alloc(tensor.U8, 1).Err(), actors.ErrClosed)
		r.is(r.Run(ctx, "later", nil).Err(), actors.ErrClosed)
		r.is(x.Free(), nil)
	})
}

func TestCloseCancelsWhenItsContextEnds(t *testing.T) {
	onEach(t, actors.Config{QueueDepth: 2}, func(r rig) {
		x := r.arange(2)
		release := r.stall(0)
		queued, parked := r.Stream(0).FillZero(ctx, x), r.Stream(1).FillZero(ctx, x)
		entered, blocked := make(chan struct{}), make(chan error)
		polite := r.Stream(2).Do(ctx, writing(func(ctx context.Context) error { close(entered); <-ctx.Done(); return context.Cause(ctx) }))
		go func() { blocked <- r.Stream(0).FillZero(ctx, x).Err() }()
		<-entered
		r.is(r.Close(cancelled()), context.Canceled)
		for _, err := range []error{queued.Wait(ctx), parked.Wait(ctx), polite.Wait(ctx), <-blocked} {
			r.is(err, actors.ErrClosed)
		}
		if r.inUse(tensor.Device) == 0 {
			r.t.Error("memory was released with an op still running")
		}
		release()
		if r.is(r.Close(ctx), nil); r.inUse(tensor.Device) != 0 {
			r.t.Error("memory was not released")
		}
	})
}

func TestARetryDoesNotHideALateFailureFromAnEarlierReader(t *testing.T) {
	d := newAsyncDevice()
	verdicts := make(chan bool)
	r := start(t, actors.Config{}, d)
	x, y := r.arange(4), r.arange(4)
	d.failLate = func() bool { return <-verdicts }
	launched := func(stream int) {
		done := make(chan struct{})
		r.Stream(stream).Do(ctx, ops.Native{Launch: func(context.Context, uintptr, []ops.Arg, []ops.Arg) error { close(done); return nil }})
		<-done
	}
	first, reader := r.Stream(0).Fill(ctx, x, tensor.Int(7)), r.Stream(1).Copy(ctx, y, x)
	launched(1)
	verdicts <- true
	r.is(first.Wait(ctx), errInjected)
	r.Stream(2).Fill(ctx, x, tensor.Int(9))
	launched(2)
	close(verdicts)
	r.is(reader.Wait(ctx), actors.ErrBadData, errInjected)
	r.holds(x, 9, 9, 9, 9)
}

func TestOneBadOpSparesThoseFusedWithIt(t *testing.T) {
	r := start(t, actors.Config{}, &faulty{newAsyncDevice(), func(job *streams.Job) error {
		if slices.ContainsFunc(job.Moves, func(m streams.Move) bool { return m.Op == "cast" }) {
			return errInjected
		}
		return nil
	}})
	x := r.arange(4)
	release := r.stall(0)
	before, bad, after := r.Stream(0).FillZero(ctx, x.Index(0)), r.Stream(0).Cast(ctx, x.Index(1), x.Index(2)), r.Stream(0).FillZero(ctx, x.Index(3))
	release()
	r.ok(before, after)
	r.is(bad.Wait(ctx), errInjected)
}

func TestTallShardsClearAMarkTogether(t *testing.T) {
	r := start(t, actors.Config{})
	x := r.Alloc(tensor.I32, 128256, 4)
	r.FillZero(cancelled(), x)
	for range 2 {
		r.Fill(ctx, x.Shard(1, 0, 2), tensor.Int(1))
	}
	r.holds(x.Index(9).Slice(0, 0, 2), 1, 1)
	r.is(r.read(x.Index(9)).Wait(ctx), actors.ErrBadData)
	r.FillZero(ctx, x.Shard(1, 1, 2))
	r.holds(x.Index(9), 1, 1, 0, 0)
}

func TestMarksDoNotReachTheNextMemoryAtAnAddress(t *testing.T) {
	r := start(t, actors.Config{})
	const n = 140_000
	heap := make([]int32, n+1000)
	a, b := actors.Wrap(r.Scheduler, heap[:n]), actors.Wrap(r.Scheduler, heap[n+500:])
	r.Fill(ctx, a.SliceStep(0, 0, n, 2), tensor.Float(0.5))
	for i := range 64 { // enough to widen the first mark over the gap
		r.Fill(ctx, b.Index(2*i), tensor.Float(0.5))
	}
	r.holds(actors.Wrap(r.Scheduler, heap[n+100:n+102]), 0, 0)
	r.is(a.Free(), nil)
	other := actors.Wrap(r.Scheduler, heap[:2])
	r.is(r.FillZero(ctx, a).Err(), tensor.ErrFreed)
	r.holds(other, 0, 0)
}
