package actors

import (
	"cmp"
	"context"
	"slices"
)

// A tiny op whose memory and stream are idle takes less time to run than to
// record and queue. So it is delivered to its stream's actor during admission,
// under the scheduler's lock. No other op can be admitted before it ends, which
// leaves nothing to record.

const (
	// tinyBytes bounds the bytes that such an op reads and writes.
	tinyBytes = 64 << 10
	// tinyReplay bounds a replay that is run that way, where each step counts for at least opBytes.
	tinyReplay   = 256 << 10
	successBatch = 32
)

func (t *traits) tiny() bool {
	return t.small && t.bytes <= tinyBytes && !t.far && !t.aliased && len(t.work.Moves) > 0
}

// ready reports whether an op on b would wait for nothing and meet no mark. It needs the scheduler's lock.
func (b *buffer) ready() bool {
	if b.space == nil {
		return true
	}
	b.space.catchUp()
	return b.refs > 0 && !b.fresh && b.space.quiet() && !b.space.marks.any.Load() && b.memory.Load() != nil
}

// available reports whether the stream can take a tiny op at once. It stays so while the scheduler's lock is held.
func (s *Stream) available() bool { return s.device.plainCPU && !s.mailbox.busy.Load() }

// launchAtOnce is runMoves for a tiny task, whose memory is bound and whose back end catches its own panics.
func (s *Stream) launchAtOnce(t *task) error {
	moves := t.work.Moves
	if len(moves) > 1 {
		return s.runMoves(t)
	}
	s.job.Moves = slices.Grow(s.job.Moves, 1)[:1]
	m := &s.job.Moves[0]
	m.Transfer, m.To = &moves[0].Transfer, bufferOf(moves[0].To).memory.Load()
	if from := moves[0].From; from != nil {
		m.From = bufferOf(from).memory.Load()
	}
	_, err := s.backend.Launch(&s.job)
	m.Transfer, m.To, m.From, s.job.Moves = nil, nil, nil, s.job.Moves[:0]
	return err
}

// runAtOnce has the actor of an available stream run a task.
func (s *Stream) runAtOnce(t *task) error {
	t.atOnce, t.direct = true, true
	s.mailbox.invoker.InvokeUserMessage(t)
	err := t.err
	t.atOnce, t.err = false, nil
	if err == nil {
		s.ranAtOnce++
	}
	return err
}

// tryAtOnce runs and recycles a valid task and returns its future, or else
// returns nil. An op that fails here is left to fail again in the usual way.
func (q *submitter) tryAtOnce(t *task, within scope) *Completion {
	s, stream := q.sched, q.stream
	if !t.tiny() || t.span != nil || (stream != nil && !stream.available()) || t.ctx.Err() != nil {
		return nil
	}
	s.mu.Lock()
	ok := s.accepts(within.run)
	for i := 0; ok && i < len(t.work.Accesses); i++ {
		ok = bufferOf(t.work.Accesses[i].Storage).ready()
	}
	if ok && stream == nil {
		stream = s.homeOf(&t.traits).pick(nil)
	}
	if !ok || !stream.available() || stream.runAtOnce(t) != nil {
		s.mu.Unlock()
		return nil
	}
	f := s.nextSuccess()
	s.mu.Unlock()
	t.recycle()
	return f
}

// succeeded is the promise of every op that has ended by the time it is admitted.
var succeeded = Resolved(0, nil).promise

// nextSuccess returns a future of its own for such an op. They are allocated many at a time. It needs s.mu.
func (s *Scheduler) nextSuccess() *Completion {
	if s.successesLeft == 0 {
		s.successes = new([successBatch]Completion)
		for i := range s.successes {
			s.successes[i].promise = succeeded
		}
		s.successesLeft = successBatch
	}
	s.successesLeft--
	return &s.successes[s.successesLeft]
}

// tryAtOnce runs a whole tiny pipeline, if it can, and returns its first error.
func (p *pipeline) tryAtOnce(ctx context.Context, within scope) (ran bool, err error) {
	s := p.sched
	if !p.tiny || s.recorder.Wants(ctx) || ctx.Err() != nil {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, lane := range p.lanes {
		if !lane.stream.available() {
			return false, nil
		}
	}
	for _, b := range p.buffers {
		if !b.ready() {
			return false, nil
		}
	}
	if !s.accepts(within.run) {
		return false, nil
	}
	t := taskPool.Get().(*task)
	defer t.recycle()
	for i := range p.steps {
		step := &p.steps[i]
		t.name, t.work, t.ticket = step.name, step.work, s.ticket+1
		var failure error
		if err != nil { // until then there are no marks
			failure = t.tainted()
		}
		if failure == nil {
			failure = step.stream.runAtOnce(t)
		}
		if failure != nil {
			failure = opError(step.name, failure)
			s.refuse(&step.traits, failure)
			err = cmp.Or(err, failure)
		} else if err != nil {
			t.unmark()
		}
	}
	return true, err
}
