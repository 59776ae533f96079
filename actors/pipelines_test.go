package actors_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

func TestARunWaitsForAllItsSteps(t *testing.T) {
	onEach(t, actors.Config{QueueDepth: 2}, func(r rig) {
		x := r.arange(8)
		release := r.stall(0)
		steps := 0 // unguarded, since steps take turns
		run := r.Run(ctx, "count", func(ctx context.Context) error {
			first := r.Stream(0).PrintSample(ctx, x, 3, 1)
			for i := range 8 {
				actors.Then(ctx, first, func(ctx context.Context, s ops.Sample) (*actors.Completion, error) {
					steps++
					return r.Run(ctx, "nested", func(ctx context.Context) error {
						for range 5 {
							r.Stream(1).Fill(ctx, x.Index(i), s.At(0))
						}
						return nil
					}), nil
				})
			}
			steps++
			return nil
		})
		r.unresolved(run)
		release()
		if r.ok(run); steps != 9 {
			r.t.Errorf("%d steps ran", steps)
		}
		r.holds(x, 3, 3, 3, 3, 3, 3, 3, 3)
	})
}

func TestEndingARunDropsItsUnlaunchedSteps(t *testing.T) {
	r := start(t, actors.Config{})
	r.stall(0)
	for _, end := range []func(cancel context.CancelCauseFunc) error{
		func(cancel context.CancelCauseFunc) error { cancel(errInjected); return nil },
		func(context.CancelCauseFunc) error { return errInjected },
		func(context.CancelCauseFunc) error { panic(errInjected) },
	} {
		runCtx, cancel := context.WithCancelCause(ctx)
		var queued *actors.Completion
		var skipped *actors.Future[int]
		run := r.Run(runCtx, "doomed", func(ctx context.Context) error {
			queued = r.Stream(0).FillZero(ctx, r.Alloc(tensor.U8, 1))
			skipped = actors.Then(ctx, queued, func(context.Context, struct{}) (int, error) { return 1, nil })
			actors.Then(ctx, actors.Resolved(0, nil), func(context.Context, int) (int, error) { return 0, end(cancel) })
			return nil
		})
		r.is(run.Wait(ctx), errInjected)
		r.is(queued.Err(), context.Canceled, errInjected)
		r.is(skipped.Err(), errInjected)
		cancel(nil)
	}
}

func TestAStepCannotAwaitAnother(t *testing.T) {
	r := start(t, actors.Config{})
	r.is(r.Run(ctx, "knot", func(ctx context.Context) error {
		step := actors.Then(ctx, actors.Resolved(0, nil), func(context.Context, int) (int, error) { return 0, nil })
		if err := r.Close(ctx); !errors.Is(err, actors.ErrDeadlock) {
			return err
		}
		return actors.First(actors.All(step)).Wait(ctx)
	}).Wait(ctx), actors.ErrDeadlock)
}

func TestCombinators(t *testing.T) {
	r := start(t, actors.Config{})
	x := r.arange(2)
	release := r.stall(0)
	r.Stream(0).Fill(ctx, x.Index(0), tensor.Int(5))
	slow, quick := actors.At[int32](ctx, r.Scheduler, x, 0), actors.At[int32](ctx, r.Scheduler, x, 1)
	doubled := actors.Then(ctx, slow, func(_ context.Context, v int32) (int32, error) { return 2 * v, nil })
	all, failing := actors.All(doubled, quick), actors.All(slow, actors.Resolved[int32](0, errInjected))
	if first, err := actors.First(slow, quick).Await(ctx); first != 1 || err != nil {
		t.Errorf("First gives %v, %v", first, err)
	}
	r.is(slow.Wait(cancelled()), context.Canceled)
	r.unresolved(failing)
	release()
	if values, err := all.Await(ctx); !slices.Equal(values, []int32{10, 1}) || err != nil {
		t.Errorf("All gives %v, %v", values, err)
	}
	r.is(failing.Wait(ctx), errInjected)
	r.ok(actors.All[int]())
}

func TestSamplesAreWrittenInOrder(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		x := r.arange(2, 3, 4)
		var out strings.Builder
		release := r.stall(0)
		r.Stream(0).PrintSampleAs(ctx, ops.PrintSample{Src: x.Flip(2), Offset: 3, Count: 15, Writer: &out})
		r.Stream(1).PrintSampleAs(ctx, ops.PrintSample{Src: x, Offset: 24, Writer: &out})
		r.Stream(1).PrintSampleAs(ctx, ops.PrintSample{Src: x, Count: 25, Writer: &out})
		last := r.Stream(2).PrintSampleAs(ctx, ops.PrintSample{Src: x.Index(1, 2, 3), Count: 1, Hex: true, Writer: &out})
		release()
		if r.ok(last); out.String() != "0 7 6 5 4 11 10 9 8 15 14 13 12 19 18\n\n00000017\n" {
			r.t.Errorf("wrote %q", out.String())
		}
	})
}

func TestRawMessages(t *testing.T) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	inbox := make(chan any, 16)
	self := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		if _, lifecycle := c.Message().(*actor.Started); !lifecycle {
			inbox <- c.Message()
		}
	}))
	r := start(t, actors.Config{System: system, QueueDepth: 2}, newAsyncDevice())
	ask := func(stream int, message any) {
		system.Root.RequestWithCustomSender(r.Stream(stream).PID(), message, self)
	}
	reply := func() actors.Reply { return (<-inbox).(actors.Reply) }
	x := r.arange(3)

	release := r.stall(0)
	system.Root.Stop(r.Stream(0).PID())
	system.Root.Send(r.Stream(0).PID(), &ops.Fill{Dst: x.Index(0), Value: tensor.Int(9)})
	ask(1, actors.Request{Ctx: ctx, Op: ops.Materialize{Src: x.Slice(0, 0, 2).Flip(0)}})
	ask(0, ops.FillZero{Dst: x.Index(2)})
	r.is(reply().Err, actors.ErrQueueFull)
	ask(0, "hello")
	r.says(reply().Err, "string")
	release()
	r.holds(reply().Value.(tensor.Tensor), 1, 9)

	r.read(x.Index(1)).PipeTo(system, self)
	if result := (<-inbox).(actors.Result[[]int32]); result.Err != nil || result.Value[0] != 1 {
		t.Errorf("piped %+v", result)
	}
	r.is(r.Close(ctx), nil)
	if _, alive := system.ProcessRegistry.GetLocal(r.Stream(0).PID().Id); alive || system.IsStopped() {
		t.Error("Close must stop its own actors, and leave the system alone")
	}
}

func TestReplayIsOrderedLikeFreshOps(t *testing.T) {
	onEach(t, actors.Config{}, func(r rig) {
		x, spare := r.arange(3), r.Alloc(tensor.I32, 1)
		rotate, err := r.Prepare("rotate",
			actors.Step{Op: ops.Copy{Dst: spare, Src: x.Index(0)}, Stream: r.Stream(0)},
			actors.Step{Op: ops.Copy{Dst: x.Slice(0, 0, 2), Src: x.Slice(0, 1, 3)}, Stream: r.Stream(1)},
			actors.Step{Op: ops.Copy{Dst: x.Index(2), Src: spare}})
		r.is(err, nil)
		release := r.stall(1)
		for range 100 {
			rotate.Replay(ctx)
		}
		early := r.read(x)
		r.Stream(3).Fill(ctx, x.Index(0), tensor.Int(7))
		rotate.Replay(ctx)
		last := rotate.Replay(ctx)
		r.is(spare.Free(), nil)
		release()
		r.ok(last)
		if got, _ := early.Await(ctx); !slices.Equal(got, []int32{1, 2, 0}) {
			r.t.Errorf("after 100 turns: %v", got)
		}
		r.holds(x, 0, 7, 2)
		r.is(rotate.Replay(ctx).Err(), tensor.ErrFreed)
		r.is(r.read(x).Wait(ctx), actors.ErrBadData)

		_, err = r.Prepare("bad", actors.Step{Op: ops.FillZero{Dst: x}}, actors.Step{Op: ops.FillZero{Dst: x.Flip(1)}})
		r.says(err, "step 1: fill_zero")
	})
}

func TestACancelledRunAlwaysEnds(t *testing.T) {
	r := start(t, actors.Config{QueueDepth: 1 << 20})
	x, y := r.arange(64), r.arange(1)
	prepared, err := r.Prepare("stuck", actors.Step{Op: ops.FillZero{Dst: y}, Stream: r.Stream(0)})
	r.is(err, nil)
	r.stall(0)
	for range 300 {
		runCtx, cancel := context.WithCancel(ctx)
		var inner []*actors.Completion
		r.is(r.Run(runCtx, "outer", func(ctx context.Context) error {
			go cancel()
			for range 10 {
				inner = append(inner, r.Run(ctx, "inner", func(context.Context) error { return nil }))
				r.PrintSampleAs(ctx, ops.PrintSample{Src: x, Count: 64, Writer: io.Discard})
			}
			r.Stream(0).FillZero(ctx, y)
			prepared.Replay(ctx)
			return nil
		}).Wait(ctx), context.Canceled)
		for _, f := range inner {
			r.ok(f)
		}
	}
}

func TestAStuckWriterHoldsItsSubmitterBack(t *testing.T) {
	r := start(t, actors.Config{QueueDepth: 2})
	lines := make(signalWriter)
	op := ops.PrintSample{Src: r.arange(1), Count: 1, Writer: lines}
	opCtx, cancel := context.WithCancel(ctx)
	first, second := r.PrintSampleAs(ctx, op), r.PrintSampleAs(opCtx, op)
	r.is(r.PrintSampleAs(actors.FailFast(ctx), op).Err(), actors.ErrQueueFull)
	cancel()
	r.is(second.Wait(ctx), context.Canceled)
	if line := <-lines; line != "0\n" {
		t.Errorf("wrote %q", line)
	}
	r.ok(first)
}
