package remote

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

var errFlaky = errors.New("the launch is refused")

// flaky is a CPU that refuses the launches that a test picks.
type flaky struct {
	streams.Device
	streams.Stream
	refuses func(*streams.Move) bool
}

func (d *flaky) NewStream(bool) (streams.Stream, error) { return d, nil }
func (d *flaky) Close() error                           { return nil }

func (d *flaky) Launch(job *streams.Job) (streams.Event, error) {
	if d.refuses(&job.Moves[0]) {
		return nil, errFlaky
	}
	return nil, cpu.Execute(job.Moves)
}

func onFlakyNode(t *testing.T, refuses func(*streams.Move) bool) *actors.Scheduler {
	config := actors.Config{Devices: []streams.Device{&flaky{Device: cpu.New(), refuses: refuses}}}
	return start(t, dial(t, serve(t, Config{Scheduler: config}).Addr()))
}

func flaked(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), errFlaky.Error()) {
		t.Fatalf("got %v, want %v", err, errFlaky)
	}
}

func TestOpFailsAloneInItsLaunch(t *testing.T) {
	const unlucky = 13
	s, ctx := onFlakyNode(t, func(m *streams.Move) bool { return m.Pattern[0] == unlucky }), t.Context()
	x, pair, stream, queued := upload(t, s, 0, 8), upload(t, s, 0, 2), s.Stream(0), make(chan struct{})
	stream.Do(ctx, ops.Func{Run: func(context.Context, []ops.Arg, []ops.Arg) error { <-queued; return nil }})
	before := stream.Do(ctx, ops.Concat{Dst: x.Slice(0, 0, 4), Srcs: []tensor.Tensor{pair, pair}})
	bad := stream.Fill(ctx, x.Slice(0, 4, 5), tensor.Int(unlucky))
	after := stream.Copy(ctx, x.Slice(0, 5, 7), actors.Wrap(s, []int32{8, 9}))
	close(queued)
	flaked(t, bad.Wait(ctx))
	ok(t, before.Wait(ctx))
	ok(t, after.Wait(ctx))
	holds(t, s, x.Slice(0, 0, 4), []int32{0, 1, 0, 1})
	holds(t, s, x.Slice(0, 5, 8), []int32{8, 9, 7})
	fails(t, actors.At[int32](ctx, s, x, 4).Wait(ctx), actors.ErrBadData)
}

func TestClearMarksAfterAFailureOnTheNode(t *testing.T) {
	var broken atomic.Bool
	s, ctx := onFlakyNode(t, func(*streams.Move) bool { return broken.Load() }), t.Context()
	for _, n := range []int{8, inlineBytes} { // in a message, and over a link
		x := upload(t, s, 0, n)
		broken.Store(true)
		flaked(t, s.Copy(ctx, x, actors.Wrap(s, make([]int32, n))).Wait(ctx))
		broken.Store(false)
		fails(t, actors.At[int32](ctx, s, x, 0).Wait(ctx), actors.ErrBadData)
		ok(t, s.Do(ctx, ops.ClearMarks{Dst: x.Slice(0, 0, n-1)}).Wait(ctx))
		holds(t, s, x.Slice(0, 0, n-1), counting(n-1))
		fails(t, actors.At[int32](ctx, s, x, n-1).Wait(ctx), actors.ErrBadData)
	}
}

// The node's own zeroing fails, so the memory still has the first client's data.
func TestFailuresUncoverNoOtherClientsData(t *testing.T) {
	var broken atomic.Bool
	device := &flaky{Device: cpu.New(), refuses: func(*streams.Move) bool { return broken.Load() }}
	n, ctx := serve(t, Config{Scheduler: actors.Config{Devices: []streams.Device{device}}}), t.Context()
	const size = 1 << 18
	first, second := start(t, dial(t, n.Addr())), start(t, dial(t, n.Addr()))
	upload(t, first, 0, size)
	ok(t, first.Close(ctx))
	for cached := false; !cached; runtime.Gosched() {
		cached = slices.ContainsFunc(n.Stats().Pools, func(p tracing.PoolState) bool { return p.Cached > 0 })
	}
	x := second.Alloc(tensor.I32, size)
	broken.Store(true)
	flaked(t, second.FillZero(ctx, x.Slice(0, 0, 1)).Wait(ctx))
	broken.Store(false)
	ok(t, second.Do(ctx, ops.ClearMarks{Dst: x}).Wait(ctx))
	flaked(t, actors.At[int32](ctx, second, x, 5).Wait(ctx))
}
