package actors

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// Future is an outcome that resolves once, for any number of waiters.
//
// It does not build on protoactor's future, which wakes only one waiter, can be
// overwritten by a second reply, and costs several microseconds.
type Future[T any] struct {
	value   T // written before the promise resolves
	promise *promise
}

// newFuture allocates a future together with its promise.
func newFuture[T any]() *Future[T] {
	both := new(struct {
		future  Future[T]
		promise promise
	})
	both.future.promise = &both.promise
	return &both.future
}

// Completion is the future of an op that has no value.
type Completion = Future[struct{}]

// Resolved returns a future that already has its outcome.
func Resolved[T any](value T, err error) *Future[T] {
	f := newFuture[T]()
	f.value = value
	f.promise.resolve(err)
	return f
}

// Await blocks until f resolves or ctx ends. The end of ctx stops only the
// wait; it is the op's own context that cancels the op.
func (f *Future[T]) Await(ctx context.Context) (T, error) {
	if err := f.promise.wait(ctx); err != nil {
		return *new(T), err
	}
	return f.value, nil
}

// Wait is Await without the value.
func (f *Future[T]) Wait(ctx context.Context) error { return f.promise.wait(ctx) }

// Done returns a channel that is closed when f has resolved.
func (f *Future[T]) Done() <-chan struct{} { return f.promise.done() }

// Err returns f's error without blocking, or nil if f has not resolved. An op
// that was refused has its error by the time that its submission returns.
func (f *Future[T]) Err() error {
	if p := f.promise; p.state.Load() == cancellable && p.ctx != nil && p.ctx.Err() != nil {
		p.cancel(dropped(p.ctx))
	}
	if f.promise.isResolved() {
		return f.promise.err
	}
	return nil
}

// Result is the message that [Future.PipeTo] sends.
type Result[T any] struct {
	// Future tells one result from another.
	Future *Future[T]
	Value  T
	Err    error
}

// PipeTo sends a [Result] to an actor when f resolves.
func (f *Future[T]) PipeTo(system *actor.ActorSystem, pid *actor.PID) {
	f.promise.subscribe(func() {
		value, err := f.Await(context.Background())
		send(system, pid, Result[T]{f, value, err})
	})
}

// send delivers a message from a stream's goroutine, which a faulty recipient must not take down.
func send(system *actor.ActorSystem, pid *actor.PID, message any) {
	defer catch(new(error))
	system.Root.Send(pid, message)
}

// dropped returns why ctx ended, matching both its error and its cause.
func dropped(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// derived returns a future for a combinator to resolve.
func derived[T any](needs *run) *Future[T] {
	f := newFuture[T]()
	f.promise.waiters.Store(&waiters{needs: needs})
	return f
}

// Then calls step with f's value, off the stream actors, and resolves to what
// it returns. If f fails, or ctx ends first, step is skipped and the result
// fails too. Within [Scheduler.Run], step is a step of that run.
func Then[T, U any](ctx context.Context, f *Future[T], step func(ctx context.Context, value T) (U, error)) *Future[U] {
	r := scopeOf(ctx).run
	next := derived[U](r)
	p := next.promise
	p.ctx = ctx
	if !r.adopt(p) {
		r = nil
	}
	f.promise.subscribeUnless(p, func() {
		switch {
		case f.promise.err != nil:
			p.cancel(f.promise.err)
		case p.start():
			r.schedule(p, func() (err error) {
				if ctx.Err() != nil {
					return dropped(ctx)
				}
				next.value, err = step(ctx, f.value)
				return err
			})
		}
	})
	return next
}

func anyNeeds[T any](futures []*Future[T]) *run {
	for _, f := range futures {
		if r := f.promise.needs(); r != nil && !f.promise.isResolved() {
			return r
		}
	}
	return nil
}

// All resolves when all the futures have, to their values or else to the first error in the list.
func All[T any](futures ...*Future[T]) *Future[[]T] {
	all := derived[[]T](anyNeeds(futures))
	all.value = make([]T, len(futures))
	errs := make([]error, len(futures))
	var left atomic.Int64
	left.Store(int64(len(futures)) + 1)
	arrive := func() {
		if left.Add(-1) > 0 {
			return
		}
		for _, err := range errs {
			if err != nil {
				all.promise.resolve(err)
				return
			}
		}
		all.promise.resolve(nil)
	}
	for i, f := range futures {
		f.promise.subscribe(func() {
			all.value[i], errs[i] = f.value, f.promise.err
			arrive()
		})
	}
	arrive()
	return all
}

// First resolves to the outcome of whichever future resolves first. The others go on.
func First[T any](first *Future[T], others ...*Future[T]) *Future[T] {
	futures, needs := append([]*Future[T]{first}, others...), first.promise.needs()
	if slices.ContainsFunc(others, func(f *Future[T]) bool { return f.promise.needs() != needs }) {
		needs = nil
	}
	winner := derived[T](needs)
	for _, f := range futures {
		f.promise.subscribeUnless(winner.promise, func() {
			if winner.promise.start() {
				winner.value = f.value
				winner.promise.resolve(f.promise.err)
			}
		})
	}
	return winner
}

// mapped resolves to what convert, which must not block, makes of f's value.
func mapped[T, U any](f *Future[T], convert func(T) U) *Future[U] {
	out := derived[U](f.promise.needs())
	f.promise.subscribe(func() {
		if f.promise.err == nil {
			out.value = convert(f.value)
		}
		out.promise.resolve(f.promise.err)
	})
	return out
}
