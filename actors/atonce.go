package actors

import "context"

// A tiny op whose memory and stream are idle takes less time to run than to
// record and queue. So it is delivered to its stream's actor during admission,
// under the scheduler's lock. No other op can be admitted before it ends, which
// leaves nothing to record.

const (
	// tinyBytes bounds the bytes that such an op reads and writes.
	tinyBytes = 16 << 10
	// tinyReplay bounds a replay that is run that way, where each step counts for at least opBytes.
	tinyReplay = 256 << 10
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

// tryAtOnce reports whether it has run and recycled a valid task. An op that
// fails here is left to fail again in the usual way.
func (q *submitter) tryAtOnce(t *task, within scope) bool {
	s, stream := q.sched, q.stream
	if !t.tiny() || t.span != nil || (stream != nil && !stream.available()) || t.ctx.Err() != nil {
		return false
	}
	s.mu.Lock()
	ok := s.accepts(within.run)
	for i := 0; ok && i < len(t.work.Accesses); i++ {
		ok = bufferOf(t.work.Accesses[i].Storage).ready()
	}
	if ok && stream == nil {
		stream = s.homeOf(&t.traits).pick(nil)
	}
	ok = ok && stream.available() && stream.runAtOnce(t) == nil
	s.mu.Unlock()
	if ok {
		t.recycle()
	}
	return ok
}

// tryAtOnce runs a whole tiny pipeline, if it can. After a step that fails it refuses the rest.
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
		if err == nil {
			t.name, t.work = step.name, step.work
			if err = step.stream.runAtOnce(t); err != nil {
				err = opError(step.name, err)
			}
		}
		if err != nil {
			s.refuse(&step.traits, err)
		}
	}
	return true, err
}
