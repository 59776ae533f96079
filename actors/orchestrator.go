package actors

import (
	"context"
	"slices"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// Run executes a pipeline under an orchestrator actor, with one future and one
// parent span.
//
// It calls body before it returns, so the ops that body submits are admitted by
// then. Ops, runs and [Then] steps that use the context given to body belong to
// the run. Its future resolves when all of them have, to the first error.
//
// Body and the steps execute one at a time, so they may share variables. A step
// may block on a full queue or await an op; it must not await another step. If
// ctx ends, or body or a step returns an error, the ops that have not been
// launched are dropped.
func (s *Scheduler) Run(ctx context.Context, name string, body func(ctx context.Context) error) *Completion {
	outer := scopeOf(ctx)
	r := &run{sched: s, open: 1, result: derived[struct{}](nil)}
	r.result.promise.start()
	outer.run.adopt(r.result.promise)
	ctx, r.endSpan = s.recorder.StartRun(ctx, name)
	ctx, r.cancel = context.WithCancelCause(ctx)
	err := s.register(r, outer)
	if err == nil {
		err = r.spawn()
	}
	if err != nil {
		r.finish(opError(name, err))
		return r.result
	}
	r.unwatch = context.AfterFunc(ctx, func() { r.dropSteps(dropped(ctx)) })
	outer.run = r
	guard(func() error { return body(outer.attach(ctx)) }, func(err error) { r.stepEnded(nil, err) })
	return r.result
}

// run is one execution of a pipeline.
type run struct {
	sched   *Scheduler
	pid     *actor.PID
	result  *Completion
	cancel  context.CancelCauseFunc
	unwatch func() bool
	endSpan func(error)

	mu    sync.Mutex
	open  int        // the body and the unresolved steps; the run ends when it reaches 0
	steps []*promise // includes all that are unresolved
	err   error
	// dropping is set once the context has ended.
	dropping error
}

func (s *Scheduler) register(r *run, outer scope) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.accepts(outer.run) {
		return ErrClosed
	}
	s.runs[r] = struct{}{}
	return nil
}

func (r *run) spawn() error {
	system := r.sched.system
	props := actor.PropsFromProducer(func() actor.Actor { return &orchestrator{run: r, busy: true} })
	var err error
	r.pid, err = system.Root.SpawnNamed(props, "sluice/run"+system.ProcessRegistry.NextId())
	return err
}

// adopt makes p a step of r, and reports whether r exists and has not ended.
func (r *run) adopt(p *promise) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	if r.open == 0 {
		r.mu.Unlock()
		return false
	}
	if len(r.steps) > 2*r.open+16 {
		r.steps = slices.DeleteFunc(r.steps, (*promise).isResolved)
	}
	p.run, r.steps = r, append(r.steps, p)
	r.open++
	dropping := r.dropping
	r.mu.Unlock()
	if dropping != nil {
		p.cancel(dropping)
	}
	return true
}

// settle counts the end of a step.
func (r *run) settle(err error) {
	r.mu.Lock()
	if r.err == nil {
		r.err = err
	}
	r.open--
	last := r.open == 0
	r.mu.Unlock()
	if last {
		r.sched.system.Root.Send(r.pid, allSettled{})
	}
}

func (r *run) dropSteps(err error) {
	r.mu.Lock()
	steps := slices.Clone(r.steps)
	r.dropping = err
	r.mu.Unlock()
	for _, p := range steps {
		p.cancel(err)
	}
}

// schedule has f resolve p, which has started: in its turn, or at once if r is nil.
func (r *run) schedule(p *promise, f func() error) {
	if r == nil {
		go guard(f, p.resolve)
		return
	}
	r.sched.system.Root.Send(r.pid, stepReady{p, f})
}

// stepEnded reports the end of the body, if p is nil, or of a step.
func (r *run) stepEnded(p *promise, err error) {
	// The run stays open until the lines below, so the actor is alive to take this.
	r.sched.system.Root.Send(r.pid, stepDone{})
	if err != nil {
		r.mu.Lock()
		if r.err == nil {
			r.err = err
		}
		r.mu.Unlock()
		r.cancel(err)
	}
	if p != nil {
		p.resolve(err)
	} else {
		r.settle(err)
	}
}

func (r *run) finish(err error) {
	r.cancel(nil)
	r.endSpan(err)
	r.result.promise.resolve(err)
	s := r.sched
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r)
	s.changed.Broadcast()
}

// The messages of an orchestrator.
type (
	stepReady struct {
		promise *promise
		call    func() error
	}
	stepDone   struct{}
	allSettled struct{}
)

// orchestrator is the actor of a run. It gives each step its turn on a
// goroutine of its own, so Receive never blocks, whatever the step does.
type orchestrator struct {
	run     *run
	busy    bool
	waiting []stepReady
}

func (o *orchestrator) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case stepReady:
		o.waiting = append(o.waiting, message)
	case stepDone:
		o.busy = false
	case allSettled:
		ctx.Stop(ctx.Self())
	case *actor.Stopped:
		o.run.unwatch()
		o.run.finish(o.run.err)
	}
	if !o.busy && len(o.waiting) > 0 {
		step := o.waiting[0]
		o.waiting[0] = stepReady{}
		o.busy, o.waiting = true, o.waiting[1:]
		go guard(step.call, func(err error) { o.run.stepEnded(step.promise, err) })
	}
}
