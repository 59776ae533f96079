package actors

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// submit admits a lowered task, or refuses it if err is set or anything else is
// wrong. It returns the reason for a refusal, which p has too.
func (q *submitter) submit(t *task, p *promise, err error) error {
	within := scopeOf(t.ctx)
	if err = q.vet(t, err); err == nil && q.tryAtOnce(t, within) != nil {
		p.resolve(nil)
		return nil
	}
	return q.queue(t, p, within, err)
}

// send is submit for a task that has no value.
func (q *submitter) send(t *task, err error) *Completion {
	within := scopeOf(t.ctx)
	if err = q.vet(t, err); err == nil {
		if f := q.tryAtOnce(t, within); f != nil {
			return f
		}
	}
	f := newFuture[struct{}]()
	_ = q.queue(t, f.promise, within, err) // f has the error
	return f
}

// vet completes the validation of a task whose lowering gave err.
func (q *submitter) vet(t *task, err error) error {
	switch {
	case err != nil:
		return err
	case q.err != nil:
		return q.err
	}
	return q.sched.inspect(&t.traits)
}

func (q *submitter) queue(t *task, p *promise, within scope, err error) error {
	s := q.sched
	t.promise, p.ctx = p, t.ctx
	within.run.adopt(p)
	var wake startList
	s.mu.Lock()
	for err == nil {
		if err = s.check(t, within); err != nil {
			break
		}
		t.findConflicts()
		stream := q.stream
		if stream == nil {
			stream = s.homeOf(&t.traits).pick(t.after)
		}
		if !stream.full() {
			s.admit(t, stream, &wake)
			s.mu.Unlock()
			wake.start()
			return nil
		}
		err = s.awaitRoom(t.ctx, stream, within)
	}
	err = opError(t.name, err)
	s.refuse(&t.traits, err)
	s.mu.Unlock()
	if !p.start() {
		t.promise = nil
	}
	t.report(0, err)
	t.recycle()
	return err
}

// refuse marks what a task was to write, in the place that it would have had in the order. It needs s.mu.
func (s *Scheduler) refuse(t *traits, err error) {
	s.ticket++
	// An op on a freed tensor has no claim on what is at its address now, and nothing could clear read-only memory.
	t.markIf(s.ticket, err, false, func(b *buffer) bool { return b.refs > 0 && !b.readOnly })
}

// check returns why a task cannot be admitted now, or nil. It needs s.mu.
func (s *Scheduler) check(t *task, within scope) error {
	if !s.accepts(within.run) {
		return ErrClosed
	}
	for i := range t.work.Accesses {
		if a := &t.work.Accesses[i]; bufferOf(a.Storage).refs == 0 {
			if a.Write {
				return fmt.Errorf("dst: %w", tensor.ErrFreed)
			}
			return fmt.Errorf("src: %w", tensor.ErrFreed)
		}
	}
	return nil
}

// findConflicts sets what the task would have to wait for. It needs the scheduler's lock.
func (t *task) findConflicts() {
	t.after = t.after[:0]
	for i := range t.work.Accesses {
		a := &t.work.Accesses[i]
		if sp := bufferOf(a.Storage).space; sp != nil {
			if sp.catchUp(); a.Region.Run > 0 {
				sp.find(&a.Region, a.Write, &t.after)
			}
		}
	}
}

func (s *Scheduler) homeOf(t *traits) *device {
	switch {
	case t.home != nil:
		return t.home
	case len(s.host.ordinary) > 0 && (t.work.Custom == nil || t.work.Custom.Run != nil):
		return s.host
	}
	return s.devices[0]
}

// pick chooses a stream for an op. One that has to wait anyway queues behind
// what it waits for, unless it can have an idle stream and leave another idle.
func (d *device) pick(after fences) *Stream {
	if current := d.ordinary[d.cursor]; len(after) == 0 && current.queued() == 0 {
		return current
	}
	var latest fence
	for _, f := range after {
		if f.stream.device == d && f.stream != d.zeroer && !f.stream.lane.Urgent && f.ticket > latest.ticket {
			latest = f
		}
	}
	if latest.stream != nil && latest.stream.lastTicket == latest.ticket {
		return latest.stream
	}
	best, least, idle := 0, -1, 0
	for i := range d.ordinary {
		at := (d.cursor + i) % len(d.ordinary)
		queued := d.ordinary[at].queued()
		if least < 0 || queued < least {
			best, least = at, queued
		}
		if queued == 0 {
			if idle++; idle == 2 || latest.stream == nil {
				break
			}
		}
	}
	if latest.stream != nil && idle < 2 {
		return latest.stream
	}
	d.cursor = best
	return d.ordinary[best]
}

// awaitRoom lets go of s.mu until a full stream may have room.
func (s *Scheduler) awaitRoom(ctx context.Context, stream *Stream, within scope) error {
	if within.failFast {
		return fmt.Errorf("%w: it holds %d ops", ErrQueueFull, s.config.QueueDepth)
	}
	room, closing := stream.askForRoom(), s.closing
	if !stream.full() {
		return nil
	}
	if s.phase != open {
		closing = nil // a run that may still submit is cancelled through its context
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	if insideOp(ctx) {
		return fmt.Errorf("%w, and %w", ErrQueueFull, ErrDeadlock)
	}
	select {
	case <-room:
	case <-closing:
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrQueueFull, dropped(ctx))
	}
	return nil
}

// admit records a placed task and queues it. It needs s.mu.
func (s *Scheduler) admit(t *task, stream *Stream, wake *startList) {
	t.direct = stream.takesDirectly(&t.traits)
	for i := range t.work.Accesses {
		b := bufferOf(t.work.Accesses[i].Storage)
		if b.fresh && t.work.Accesses[i].Region.Run > 0 {
			s.initialize(t, stream, t.work.Accesses[i].Storage, wake)
		}
		if b.memory.Load() == nil {
			t.direct = false // the frees that it waits for must really have ended
		}
	}
	s.ticket++
	t.ticket = s.ticket
	t.record(fence{stream, t.ticket, t.span}, len(t.after) > 0)
	if t.span != nil {
		t.span.Admitted(stream.lane, t.work)
	}
	stream.enqueue(t, t, 1, wake)
}

// record enters the op's accesses in the conflict tables. If it waits for no op, it covers none.
func (t *traits) record(f fence, waits bool) {
	for i := range t.work.Accesses {
		a := &t.work.Accesses[i]
		b := bufferOf(a.Storage)
		if b.space == nil {
			continue
		}
		if a.Region.Run > 0 {
			b.space.record(&a.Region, a.Write, waits, f)
		}
		b.latest.prune()
		b.latest.add(fence{stream: f.stream, ticket: f.ticket})
	}
}

// initialize sees to it that a new buffer reads as zeros, for the first task that touches it.
func (s *Scheduler) initialize(t *task, stream *Stream, storage *tensor.Storage, wake *startList) {
	b := bufferOf(storage)
	b.fresh = false
	if t.initializes == nil && t.overwrites(storage) {
		t.initializes = storage
		return
	}
	if m := b.memory.Load(); m != nil && m.Ptr != nil && b.size() <= smallBytes/4 && b.latest.prune() {
		clear(m.Bytes()[:b.size()])
		return
	}
	zeroer := b.heap.device.zeroer
	z := s.zeroTask(storage)
	if z.after = append(z.after, b.latest.unfinished()...); len(z.after) > 0 {
		zeroer = stream // parking the device's own would hold up all other new memory
	}
	t.after.add(fence{stream: zeroer, ticket: s.ticket + 1})
	s.admit(z, zeroer, wake)
}

// overwrites reports whether the op sets every byte of a storage without reading any.
func (t *traits) overwrites(storage *tensor.Storage) bool {
	covered := false
	for i := range t.work.Accesses {
		if a := &t.work.Accesses[i]; a.Storage == storage {
			if !a.Write {
				return false
			}
			covered = covered || a.Region.Run == storage.Size
		}
	}
	return covered && len(t.work.Moves) > 0
}

func (s *Scheduler) zeroTask(storage *tensor.Storage) *task {
	z := taskPool.Get().(*task)
	z.sched, z.ctx, z.name, z.work = s, context.Background(), "zero new memory", &z.own
	z.zeroing, z.initializes = true, storage
	// Neither step can fail, for all of a storage of this scheduler.
	_ = ops.FillZero{Dst: tensor.Describe(tensor.U8, storage.Size).In(storage)}.Lower(z.work)
	_ = s.inspect(&z.traits)
	return z
}
