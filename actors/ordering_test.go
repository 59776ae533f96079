package actors_test

import (
	"context"
	"sync"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

func TestColumnShardsRunAtTheSameTime(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		matrix := r.AllocIn(pinned, tensor.F32, 512, 512)
		var inside sync.WaitGroup
		inside.Add(2)
		meet := func(context.Context) error { inside.Done(); inside.Wait(); return nil }
		r.ok(r.Stream(0).Do(ctx, writing(meet, matrix.Shard(1, 0, 2))), r.Stream(1).Do(ctx, writing(meet, matrix.Shard(1, 1, 2))))
	})
}

func TestConflictsWaitAndNothingElseDoes(t *testing.T) {
	onEach(t, actors.Config{Streams: 5}, func(r rig) {
		x, y := r.arange(4, 4), r.arange(4, 4)
		release := r.stall(0)
		r.Stream(0).Copy(ctx, x.Shard(1, 0, 2), y.Shard(1, 1, 2))
		r.Stream(0).Do(ctx, ops.CopyBlocks{Dst: x.Select(1, 2), Src: y.Select(1, 3), From: []int{0, 0}, To: []int{0, 3}})

		free := r.Stream(1)
		r.ok(free.PrintSample(ctx, y, 0, 16), free.Fill(ctx, x.Select(1, 3), tensor.Int(-1)), free.PrintSample(ctx, x, 6, 2))
		r.ok(free.Do(ctx, ops.CopyBlocks{Dst: x.Select(1, 2), Src: y.Select(1, 3), From: []int{1, 2}, To: []int{2, 1}}))

		reader := r.Stream(2).PrintSample(ctx, x, 0, 2)
		overwriter := r.Stream(3).Fill(ctx, x.Index(3, 1), tensor.Int(50))
		clobberer := r.Stream(4).FillZero(ctx, y)
		r.ok(free.FillZero(ctx, r.Alloc(tensor.U8, 1)))
		r.unresolved(reader)
		r.unresolved(overwriter)
		r.unresolved(clobberer)
		release()
		if sample, err := reader.Await(ctx); err != nil || sample.String() != "2 3" {
			r.t.Errorf("the reader saw %v, %v", sample, err)
		}
		r.holds(x, 2, 3, 3, -1, 6, 7, 11, -1, 10, 11, 7, -1, 14, 50, 3, -1)
	})
}

func TestZeroingDoesNotTieShardsTogether(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		old := r.Alloc(tensor.I32, 512, 512)
		r.ok(r.Fill(ctx, old, tensor.Int(9)))
		r.is(old.Free(), nil)
		x := r.Alloc(tensor.I32, 512, 512)
		release := r.stall(0)
		r.Stream(0).Fill(ctx, x.Select(1, 0), tensor.Int(1))
		r.ok(r.Stream(1).Fill(ctx, x.Select(1, 1), tensor.Int(2)))
		release()
		r.holds(x.Index(511).Slice(0, 0, 4), 1, 2, 0, 0)
	})
}

func TestTheSchedulerPicksAroundAStalledStream(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		x := r.arange(8)
		r.stall(0)
		r.Stream(0).FillZero(ctx, x)
		for range 10 {
			r.PrintSample(ctx, x, 0, 1)
		}
		r.holds(r.arange(2), 0, 1)
	})
}

// Each of many columns, rows and whole reads must find exactly its own conflicts.
func TestManyLiveAccesses(t *testing.T) {
	const n = 20_000
	r := start(t, actors.Config{QueueDepth: 4 * n})
	for axis, shape := range [][]int{{n, 2}, {2, n}} {
		x, sink := r.Alloc(tensor.I32, shape...), r.Alloc(tensor.I32, shape...)
		release := r.stall(0)
		for i := 0; i < n; i += 2 {
			r.Stream(0).Fill(ctx, x.Select(axis, i*7919%n), tensor.Int(1))
		}
		for i := 1; i < n; i += 2 {
			r.ok(r.Stream(1).Fill(ctx, x.Select(axis, i*7919%n), tensor.Int(2)))
		}
		for range 100 {
			r.Stream(2).Copy(ctx, sink, x)
			r.Stream(0).Fill(ctx, x.Select(axis, 0), tensor.Int(3))
		}
		last := r.Stream(3).Copy(ctx, sink, x)
		r.unresolved(last)
		release()
		r.holds(sink.Select(1-axis, 1).Slice(0, 0, 4), 3, 2, 1, 2)
	}
}

func TestDeviceWaitsForItselfAndFusesSmallOps(t *testing.T) {
	d := newAsyncDevice()
	r := start(t, actors.Config{}, d)
	x, y := r.arange(8, 2), r.arange(8, 2)
	release := r.stall(0)
	for i := range 8 {
		r.Stream(0).Copy(ctx, y.Index(i), x.Index(7-i))
	}
	r.Stream(0).Copy(ctx, x.Index(0), y.Index(1)) // depends on the run, so it must not join it
	d.hold.Lock()
	release()
	launched := make(chan struct{})
	r.Stream(1).Do(ctx, ops.Native{Reads: []tensor.Tensor{x}, Launch: func(context.Context, uintptr, []ops.Arg, []ops.Arg) error {
		close(launched)
		return nil
	}})
	<-launched // although nothing has run
	d.hold.Unlock()
	r.holds(x.Index(0), 12, 13)
	r.ok(r.Stream(1).FillZero(ctx, x))
	if d.widest.Load() != 8 || d.waits.Load() == 0 {
		t.Errorf("the widest launch had %d moves, and there were %d waits for events", d.widest.Load(), d.waits.Load())
	}
}

func TestASmallOpAllocatesOnlyItsFuture(t *testing.T) {
	if raceDetector {
		t.Skip("sync.Pool drops items under the race detector")
	}
	r := start(t, actors.Config{})
	x, y := r.arange(8, 8), r.arange(8, 8)
	if n := testing.AllocsPerRun(1000, func() { r.Copy(ctx, x, y.Permute(1, 0)) }); n > 1 {
		t.Errorf("%v allocations", n)
	}
}
