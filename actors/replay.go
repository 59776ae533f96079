package actors

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

// replay is one execution of a prepared pipeline.
type replay struct {
	result   *Completion
	lanes    atomic.Int32 // the streams that have steps left
	endSpan  func(error)
	claiming sync.Once
	claimed  bool

	mu     sync.Mutex
	err    error
	ticket uint64 // of the step that gave err
}

func (r *replay) fail(ticket uint64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil || ticket < r.ticket {
		r.err, r.ticket = err, ticket
	}
}

func (r *replay) leave() {
	if r.lanes.Add(-1) == 0 {
		r.endSpan(r.err)
		if r.claim() {
			r.result.promise.resolve(r.err)
		}
	}
}

// claim reports whether the replay, rather than a cancellation, is to resolve the result.
func (r *replay) claim() bool {
	r.claiming.Do(func() { r.claimed = r.result.promise.start() })
	return r.claimed
}

// Replay admits all the steps, with no other op between them, and resolves when
// they have ended, to the error of the first that failed. It waits until each
// of its streams has room for one op, and may then overfill them.
func (p *Prepared) Replay(ctx context.Context) *Completion {
	defer runtime.KeepAlive(p)
	return p.pipeline.replay(ctx)
}

func (p *pipeline) replay(ctx context.Context) *Completion {
	s, within, r := p.sched, scopeOf(ctx), &replay{result: newFuture[struct{}]()}
	r.result.promise.ctx = ctx
	within.run.adopt(r.result.promise)
	ran, err := p.tryAtOnce(ctx, within)
	if ran {
		r.result.promise.cancel(err)
		return r.result
	}
	r.lanes.Store(int32(len(p.lanes)) + 1)
	defer r.leave()
	ctx, r.endSpan = s.recorder.StartRun(ctx, p.name)
	var spans []*tracing.Op
	if s.recorder.Wants(ctx) {
		for i := range p.steps {
			spans = append(spans, s.recorder.StartOp(ctx, p.steps[i].name))
		}
	}

	var wake startList
	s.mu.Lock()
	switch err = p.awaitTurn(ctx, within); {
	case err == nil && spans == nil && p.undisturbed():
		p.admitAsPlanned(ctx, r, &wake)
	case err == nil:
		p.admitEach(ctx, r, spans, &wake)
	default:
		err = opError(p.name, err)
		for i := range p.steps {
			s.refuse(&p.steps[i].traits, err)
		}
	}
	s.mu.Unlock()
	wake.start()
	if err != nil {
		for _, span := range spans {
			if span != nil {
				span.End(0, err)
			}
		}
		r.err = err
		r.lanes.Store(1)
	}
	return r.result
}

// awaitTurn returns when the pipeline can be admitted, or why it cannot. It needs the scheduler's lock.
func (p *pipeline) awaitTurn(ctx context.Context, within scope) error {
	for i := 0; p.sched.accepts(within.run); i++ {
		if i == len(p.lanes) {
			for _, b := range p.buffers {
				if b.refs == 0 {
					return tensor.ErrFreed
				}
			}
			return nil
		}
		if stream := p.lanes[i].stream; stream.full() {
			if err := p.sched.awaitRoom(ctx, stream, within); err != nil {
				return err
			}
			i = -1
		}
	}
	return ErrClosed
}

// undisturbed reports whether the steps can conflict only with each other and with the replay before.
func (p *pipeline) undisturbed() bool {
	if p.linked {
		return true
	}
	for _, b := range p.buffers {
		if b.space.catchUp(); b.fresh || b.memory.Load() == nil || !b.space.quiet() {
			return false
		}
	}
	return true
}

func (p *pipeline) newTask(ctx context.Context, r *replay, i int) *task {
	t := taskPool.Get().(*task)
	t.traits, t.ctx, t.replay = p.steps[i].traits, ctx, r
	return t
}

func (p *pipeline) admitAsPlanned(ctx context.Context, r *replay, wake *startList) {
	s, n := p.sched, len(p.steps)
	base := s.ticket + 1
	s.ticket += uint64(n)
	for _, lane := range p.lanes {
		var first, last *task
		for _, i := range lane.steps {
			step, t := &p.steps[i], p.newTask(ctx, r, i)
			t.ticket, t.direct = base+uint64(i), step.direct
			for _, j := range step.after {
				if j >= 0 {
					t.after = append(t.after, fence{stream: p.steps[j].stream, ticket: base + uint64(j)})
				} else if p.linked {
					t.after = append(t.after, fence{stream: p.steps[n+j].stream, ticket: p.tickets(n + j)})
				}
			}
			if first == nil {
				first = t
			} else {
				last.next = t
			}
			last = t
		}
		last.endsReplay = true
		lane.stream.enqueue(first, last, len(lane.steps), wake)
	}
	p.link(base, false)
}

func (p *pipeline) tickets(i int) uint64 { return p.base + uint64(i) }

func (p *pipeline) admitEach(ctx context.Context, r *replay, spans []*tracing.Op, wake *startList) {
	s := p.sched
	base, ends := s.ticket+1, map[int]bool{}
	for _, lane := range p.lanes {
		ends[lane.steps[len(lane.steps)-1]] = true
	}
	for i := range p.steps {
		t := p.newTask(ctx, r, i)
		if t.endsReplay = ends[i]; spans != nil {
			t.span = spans[i]
		}
		t.findConflicts()
		s.admit(t, p.steps[i].stream, wake)
	}
	if s.ticket+1 == base+uint64(len(p.steps)) { // else zeroing has taken tickets in between
		p.link(base, true)
	}
}

func (p *pipeline) link(base uint64, recorded bool) {
	if !p.linked {
		for _, b := range p.buffers {
			b.space.replayed = p
		}
	}
	p.base, p.linked, p.recorded = base, true, recorded
}

// catchUp brings the space's conflict table up to date. It needs the scheduler's lock.
func (sp *space) catchUp() {
	if sp.replayed != nil {
		sp.replayed.unlink()
	}
}

func (p *pipeline) unlink() {
	p.linked = false
	for _, b := range p.buffers {
		b.space.replayed = nil
	}
	if p.recorded {
		return
	}
	for i := range p.steps {
		if f := (fence{stream: p.steps[i].stream, ticket: p.tickets(i)}); !f.done() {
			p.steps[i].record(f, true)
		}
	}
}
