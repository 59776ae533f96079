package actors

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

// smallBytes bounds the bytes read and written by an op that takes less time
// than waking another thread would. A GPU fuses such ops into one launch.
const smallBytes = 256 << 10

// traits is what the scheduler works out about a lowered op, once.
type traits struct {
	sched *Scheduler
	name  string
	work  *ops.Work
	bytes int
	// home is the device whose streams suit the op, or nil if any does.
	home *device
	// far is set if the op touches memory that the host cannot.
	far bool
	// small ops are built in, brief, and touch no file.
	small   bool
	aliased bool
	// harmless ops change no byte, so their failure marks none.
	harmless bool
}

// task is an admitted op: the message in a stream's mailbox.
type task struct {
	traits
	next    *task
	ctx     context.Context
	promise *promise // nil for the steps of a replay, and for zeroing
	replay  *replay
	span    *tracing.Op
	ticket  uint64
	after   fences // the unfinished ops that it conflicts with
	met     int    // how many of those are known to be met
	// direct tasks go to the stream's back end in one piece. The others wait until
	// everything before them has ended, and then run to their own end.
	direct bool
	// initializes is a new buffer whose zeroing is up to this task.
	initializes *tensor.Storage
	atOnce      bool // the task is being run during its admission
	alone       bool // the task is approved, and a launch that it shared has failed
	zeroing     bool // the task is no user's op
	endsReplay  bool // the task is the last of its replay on its stream
	seen        bool // its span knows that it has reached the head of the queue
	err         error
	scratch     *streams.Memory
	scratchPool *streams.Pool

	own ops.Work
}

var taskPool = sync.Pool{New: func() any { return new(task) }}

// newTask returns a task whose work is empty.
func (s *Scheduler) newTask(ctx context.Context, name string) *task {
	t := taskPool.Get().(*task)
	t.sched, t.ctx, t.name, t.work = s, ctx, name, &t.own
	if s.recorder.Wants(ctx) {
		t.span = s.recorder.StartOp(ctx, name)
		t.own.Describe = t.span.Traced()
	}
	return t
}

func (t *task) recycle() {
	const keep = 512 // a rare giant op must not pin its lists
	if t.own.Reset(); cap(t.own.Moves) > keep || cap(t.own.Accesses) > keep {
		t.own = ops.Work{}
	}
	t.traits, t.ctx, t.promise, t.replay, t.span = traits{}, nil, nil, nil, nil
	t.after, t.met, t.seen, t.alone = t.after[:0], 0, false, false
	t.initializes, t.zeroing, t.endsReplay, t.err = nil, false, false, nil
	taskPool.Put(t)
}

// inspect completes the traits of a lowered op, and checks that its tensors are this scheduler's.
func (s *Scheduler) inspect(t *traits) error {
	w := t.work
	t.small = w.Custom == nil
	shared := len(w.Accesses) > 2 || (len(w.Accesses) == 2 && w.Accesses[0].Storage.Space == w.Accesses[1].Storage.Space)
	for i := range w.Accesses {
		a := &w.Accesses[i]
		b, err := s.ownBuffer(a.Storage)
		if err != nil {
			return err
		}
		if b.readOnly && a.Write && !t.harmless {
			return fmt.Errorf("dst: %w", ErrReadOnly)
		}
		t.small = t.small && b.kind != tensor.Disk
		if b.far != nil && !t.far {
			t.far, t.home = true, b.far
		} else if b.kind == tensor.Device && t.home == nil {
			t.home = s.devices[a.Storage.Place.Device]
		}
	}
	for i := range w.Moves {
		m := &w.Moves[i]
		t.bytes += m.Bytes()
		if t.far && (misaligned(m.To, m.DstWidth) || (m.From != nil && misaligned(m.From, m.SrcWidth))) {
			return fmt.Errorf("%w: wrapped memory is not aligned for its dtype", tensor.ErrView)
		}
	}
	t.small = t.small && t.bytes <= smallBytes
	t.aliased = len(w.Moves) > 0 && shared && w.Aliased()
	return nil
}

func misaligned(s *tensor.Storage, width int) bool { return bufferOf(s).aligned && s.Base%width != 0 }

// future returns the promise that cancelling the task resolves, or nil.
func (t *task) future() *promise {
	if t.replay != nil {
		return t.replay.result.promise
	}
	return t.promise
}

// verdict returns why the task must not be launched, or nil. Its future can then no longer be cancelled.
func (t *task) verdict(s *Stream, taint error) error {
	err := taint
	switch {
	case t.ctx.Err() != nil:
		err = dropped(t.ctx)
	case s.sched.lifetime.Err() != nil:
		err = ErrClosed
	case s.device.info.Async && err == nil:
		err = s.device.backend.Err()
	}
	if t.promise != nil && !t.promise.start() {
		<-t.promise.done() // whoever cancelled it is about to store the reason
		err, t.promise = t.promise.err, nil
	}
	if t.replay != nil && !t.replay.claim() {
		<-t.replay.result.Done()
		err = t.replay.result.promise.err
	}
	return err
}

// tainted returns an error if the task reads marked bytes, or leaves stale ones to a user's code.
func (t *task) tainted() error {
	for i := range t.work.Accesses {
		a := &t.work.Accesses[i]
		b := bufferOf(a.Storage)
		if b.space != nil && b.space.marks.any.Load() && (!a.Write || len(t.work.Moves) == 0) {
			if cause := b.space.marks.cause(&a.Region, t.ticket, a.Write); cause != nil {
				return badData{cause}
			}
		}
	}
	return nil
}

// badData passes the first cause on unchanged, however long the chain of failures.
type badData struct{ cause error }

func (e badData) Error() string   { return ErrBadData.Error() + ": " + e.cause.Error() }
func (e badData) Unwrap() []error { return []error{ErrBadData, e.cause} }

// mark records that the task's writes did not happen. Stale means that they may hold an earlier owner's data.
func (t *traits) mark(ticket uint64, err error, stale bool) {
	t.markIf(ticket, err, stale, func(*buffer) bool { return true })
}

func (t *traits) markIf(ticket uint64, err error, stale bool, test func(*buffer) bool) {
	if bad, ok := errors.AsType[badData](err); ok {
		err = bad.cause
	}
	for i := range t.work.Accesses {
		a := &t.work.Accesses[i]
		if b, ok := a.Storage.Owner.(*buffer); ok && a.Write && !t.harmless && a.Region.Run > 0 && b.space != nil && b.sched == t.sched && test(b) {
			b.space.marks.add(&a.Region, ticket, err, stale)
		}
	}
}

// unmark records that the task's writes happen.
func (t *task) unmark() {
	for i := range t.work.Accesses {
		a := &t.work.Accesses[i]
		if b := bufferOf(a.Storage); a.Write && b.space != nil && b.space.marks.any.Load() && !t.zeroing {
			b.space.marks.clear(&a.Region, t.ticket)
		}
	}
}

func (t *task) endSpan(elapsed time.Duration, err error) {
	if t.span != nil {
		t.span.End(elapsed, err)
		t.span = nil
	}
}

// report ends the task's span and resolves its future.
func (t *task) report(elapsed time.Duration, err error) {
	t.endSpan(elapsed, err)
	if t.promise != nil {
		t.promise.resolve(err)
		t.promise = nil
	}
	if t.replay != nil && err != nil {
		t.replay.fail(t.ticket, err)
	}
}
