package actors

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// The states of a promise, in order.
const (
	cancellable uint32 = iota
	started
	resolved
)

// promise is the untyped part of a future. Whoever moves it out of cancellable
// resolves it. Nothing is allocated for waiters until there is one.
type promise struct {
	state   atomic.Uint32
	err     error           // written before state becomes resolved
	ctx     context.Context // cancels the promise, if set; never changes
	run     *run            // counts the promise among its steps, if set
	waiters atomic.Pointer[waiters]
}

type waiters struct {
	// needs is the run that must execute a step before the promise can resolve.
	needs *run

	mu        sync.Mutex
	done      chan struct{}
	callbacks []callback
	unwatch   func() bool
}

// callback is a function to call on resolution. It may be forgotten once unless has resolved.
type callback struct {
	call   func()
	unless *promise
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// start claims the right to resolve p.
func (p *promise) start() bool { return p.state.CompareAndSwap(cancellable, started) }

// cancel resolves p unless it has started.
func (p *promise) cancel(err error) {
	if p.start() {
		p.resolve(err)
	}
}

func (p *promise) isResolved() bool { return p.state.Load() == resolved }

func (p *promise) resolve(err error) {
	if err != nil {
		p.err = err
	}
	p.state.Store(resolved)
	if w := p.waiters.Load(); w != nil {
		w.wake()
	}
	if p.run != nil {
		p.run.settle(err)
	}
}

func (w *waiters) wake() {
	w.mu.Lock()
	done, callbacks, unwatch := w.done, w.callbacks, w.unwatch
	w.done, w.callbacks, w.unwatch = nil, nil, nil
	w.mu.Unlock()
	if done != nil {
		close(done)
	}
	if unwatch != nil {
		unwatch()
	}
	for _, callback := range callbacks {
		callback.call()
	}
}

// lockWaiters returns p's waiters, locked, or nil if p has resolved. The first
// waiter makes the end of p's context resolve it at once; without any, that can
// wait until the op reaches the head of its stream.
func (p *promise) lockWaiters() *waiters {
	if p.isResolved() {
		return nil
	}
	if p.waiters.Load() == nil {
		p.waiters.CompareAndSwap(nil, &waiters{})
	}
	w := p.waiters.Load()
	w.mu.Lock()
	if p.isResolved() {
		w.mu.Unlock()
		return nil
	}
	if w.unwatch == nil && p.ctx != nil && p.ctx.Done() != nil && p.state.Load() == cancellable {
		w.unwatch = context.AfterFunc(p.ctx, func() { p.cancel(dropped(p.ctx)) })
	}
	return w
}

// subscribe calls f when p has resolved, on whichever goroutine that happens. It must not block.
func (p *promise) subscribe(f func()) { p.subscribeUnless(nil, f) }

// subscribeUnless is subscribe for a call that has no effect once other has resolved.
func (p *promise) subscribeUnless(other *promise, f func()) {
	w := p.lockWaiters()
	if w == nil {
		f()
		return
	}
	if len(w.callbacks) == cap(w.callbacks) {
		w.callbacks = slices.DeleteFunc(w.callbacks, func(c callback) bool { return c.unless != nil && c.unless.isResolved() })
		w.callbacks = slices.Grow(w.callbacks, len(w.callbacks))
	}
	w.callbacks = append(w.callbacks, callback{f, other})
	w.mu.Unlock()
}

func (p *promise) needs() *run {
	if w := p.waiters.Load(); w != nil {
		return w.needs
	}
	return nil
}

func (p *promise) done() <-chan struct{} {
	w := p.lockWaiters()
	if w == nil {
		return closedChannel
	}
	defer w.mu.Unlock()
	if w.done == nil {
		w.done = make(chan struct{})
	}
	return w.done
}

func (p *promise) wait(ctx context.Context) error {
	if p.isResolved() {
		return p.err
	}
	if r := p.needs(); insideOp(ctx) || (r != nil && r == scopeOf(ctx).run) {
		return ErrDeadlock
	}
	select {
	case <-p.done():
	case <-ctx.Done():
		if !p.isResolved() {
			return dropped(ctx)
		}
	}
	return p.err
}
