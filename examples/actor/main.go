// Command actor shows a service's own protoactor actor driving streams by
// message. It swaps the left and right halves of a matrix on three streams, and
// never blocks: ops go out as messages, and outcomes come back as messages.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// swapper serves one request, and stops.
type swapper struct {
	sched  *actors.Scheduler
	ctx    context.Context // the request's deadline and trace
	matrix tensor.Tensor
	answer func(ops.Sample, error)

	pending int // the messages that are yet to come
	sample  ops.Sample
	err     error
}

func (s *swapper) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *actor.Started:
		left, right := s.matrix.Shard(1, 0, 2), s.matrix.Shard(1, 1, 2)
		spare := s.sched.AllocLike(tensor.Place{}, left)
		defer spare.Free()
		// An op is admitted before its send returns, so these keep their order across the streams.
		for stream, op := range []ops.Op{ops.Copy{Dst: spare, Src: left}, ops.Copy{Dst: left, Src: right}, ops.Copy{Dst: right, Src: spare}} {
			c.Request(s.sched.Stream(stream).PID(), actors.Request{Ctx: s.ctx, Op: op})
			s.pending++
		}
		// Any future can be a message too. FailFast keeps a full queue from blocking the actor.
		s.sched.PrintSample(actors.FailFast(s.ctx), s.matrix, 0, s.matrix.Len()).PipeTo(c.ActorSystem(), c.Self())
		s.pending++
		return
	case actors.Reply:
		s.err = cmp.Or(s.err, message.Err)
	case actors.Result[ops.Sample]:
		s.sample, s.err = message.Value, cmp.Or(s.err, message.Err)
	default:
		return
	}
	if s.pending--; s.pending == 0 {
		s.answer(s.sample, s.err)
		c.Stop(c.Self())
	}
}

// swap prints a matrix with its halves swapped.
func swap(ctx context.Context, values []int32, rows, columns int) error {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	defer system.Shutdown()
	sched, err := actors.Start(actors.Config{System: system}) // the streams become actors of the service's system
	if err != nil {
		return err
	}
	defer sched.Close(ctx)
	matrix := actors.Wrap(sched, values, rows, columns)
	defer matrix.Free()

	done := make(chan error)
	system.Root.Spawn(actor.PropsFromProducer(func() actor.Actor {
		return &swapper{sched: sched, ctx: ctx, matrix: matrix, answer: func(sample ops.Sample, err error) {
			if err == nil {
				fmt.Println(sample)
			}
			done <- err
		}}
	}))
	return <-done
}

func main() {
	if err := swap(context.Background(), []int32{1, 2, 3, 4, 5, 6, 7, 8}, 2, 4); err != nil {
		log.Fatal(err)
	}
}
