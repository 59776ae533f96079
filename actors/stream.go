package actors

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tracing"
)

// Stream runs ops in order, as one protoactor actor. It is safe for concurrent use.
type Stream struct {
	submitter
	id      int // its position among all of the scheduler's streams
	lane    tracing.Lane
	device  *device
	backend streams.Stream
	pid     *actor.PID

	// The scheduler's lock guards these.
	admitted   int
	ranAtOnce  int
	lastTicket uint64

	mailbox mailbox

	// Only the goroutine that serves the stream touches these.
	current *task
	job     streams.Job
	woken   []*Stream

	// launched is kept only on devices that are Async.
	launched, completed progress
	retired             atomic.Int64
	flights             flights
	completer           sync.WaitGroup
}

func (s *Scheduler) newStream(d *device, number int, urgent bool) (*Stream, error) {
	backend, err := d.backend.NewStream(urgent)
	if err != nil {
		return nil, err
	}
	stream := &Stream{id: len(s.streams), lane: tracing.Lane{Device: d.info.Name, Stream: number, Urgent: urgent}, device: d, backend: backend}
	stream.submitter, stream.mailbox.stream = submitter{sched: s, stream: stream}, stream
	props := actor.PropsFromFunc(stream.receive, actor.WithMailbox(func() actor.Mailbox { return &stream.mailbox }))
	if stream.pid, err = s.system.Root.SpawnNamed(props, "sluice/stream"+s.system.ProcessRegistry.NextId()); err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	s.streams = append(s.streams, stream)
	return stream, nil
}

// PID returns the address of the stream's actor, or nil if there is no such
// stream. It takes any [ops.Op] or [Request], and answers a sender with a
// [Reply]. Only [Scheduler.Close] stops it.
func (s *Stream) PID() *actor.PID { return s.pid }

func (s *Stream) stop() error {
	s.mailbox.system.Lock()
	s.mailbox.stopping = true
	s.mailbox.system.Unlock()
	s.sched.system.Root.Stop(s.pid)
	return s.backend.Close()
}

// receive is the actor's behaviour. The task's dependencies are met.
func (s *Stream) receive(ctx actor.Context) {
	t, ok := ctx.Message().(*task)
	switch {
	case !ok:
	case t.atOnce:
		t.err = s.launchAtOnce(t)
	case t.err != nil:
		s.bury(t)
	case t.aliased && t.scratch == nil && !s.reserveScratch(t):
	case !t.alone && !s.approve(t):
	case t.work.Custom != nil:
		s.runCustom(t)
	case t.direct && s.device.info.Async:
		s.launchMoves(t)
	default:
		s.conclude(t, s.runMoves(t))
	}
}

// approve commits to launching a task. Otherwise the task stays current, dropped or to be looked at again.
func (s *Stream) approve(t *task) bool {
	taint := t.tainted()
	if taint != nil && t.direct && s.device.info.Async {
		// The mark may be that of a late failure, which a write that is still in flight will clear.
		t.direct, t.met = false, 0
		return false
	}
	if err := t.verdict(s, taint); err != nil {
		s.drop(t, err)
		return false
	}
	if t.span != nil {
		t.span.Ready()
	}
	return true
}

// conclude ends the current task, which has run to its end or has failed.
func (s *Stream) conclude(t *task, err error) {
	if err != nil {
		s.drop(t, err)
		return
	}
	t.unmark()
	s.pass(t)
}

// drop fails the current task. It stays current, because it still orders
// others: it is buried when everything that it was waiting for has ended.
func (s *Stream) drop(t *task, err error) {
	t.err, t.direct, t.met = s.blame(t, err), false, 0
	t.report(0, t.err)
}

// blame names the op in an error, and deals with what the error says about the device.
func (s *Stream) blame(t *task, err error) error {
	if p, ok := err.(*PanicError); ok { //nolint:errorlint // a wrapped panic has been logged by its own op
		s.sched.config.Logger.Error("sluice: an op panicked", "op", t.name, "panic", p)
	}
	for _, d := range s.sched.devices {
		s.sched.noticeLoss(d)
	}
	return opError(t.name, err)
}

func (s *Stream) bury(t *task) {
	stale := t.initializes != nil
	if stale && !t.zeroing {
		z := s.sched.zeroTask(t.initializes)
		z.direct = false
		stale = s.runMoves(z) != nil
		z.recycle()
	}
	t.mark(t.ticket, t.err, stale)
	s.pass(t)
}

// pass moves on from the current task, which nothing on the device is still working on.
func (s *Stream) pass(t *task) {
	s.current = nil
	ticket := t.ticket
	s.finish(t, 0, t.err, &s.woken)
	if s.device.info.Async {
		s.launched.advance(ticket, &s.woken)
	}
}

// finish publishes the end of a task.
func (s *Stream) finish(t *task, elapsed time.Duration, err error, woken *[]*Stream) {
	if t.scratch != nil {
		t.scratchPool.Put(t.scratch)
		t.scratch, t.scratchPool = nil, nil
	}
	t.endSpan(elapsed, err) // a dependant that starts must find it ended
	s.retired.Add(1)
	s.completed.advance(t.ticket, woken)
	t.report(elapsed, err)
	if t.endsReplay {
		t.replay.leave()
	}
	t.recycle()
}
