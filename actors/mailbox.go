package actors

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/sluice/sluice/ops"
)

// Request is an op with a context, to send to a stream's PID. An op may also be sent by itself.
type Request struct {
	Ctx context.Context
	Op  ops.Op
}

// Reply answers an op that was sent to a stream's PID with a sender, once the op has ended.
type Reply struct {
	Op ops.Op
	// Value is as for [Scheduler.Submit].
	Value any
	Err   error
}

// mailbox is a stream's queue, and its actor's mailbox. It differs from
// protoactor's own in two ways. It admits an op on the sender's goroutine,
// since by Receive the order between two streams is lost. And it holds a
// message back until its dependencies are met, so the actor never blocks on them.
type mailbox struct {
	stream  *Stream
	invoker actor.MessageInvoker
	// system serializes system messages. Those that get through touch nothing that ops do.
	system   sync.Mutex
	stopping bool

	wantRoom atomic.Bool

	mu         sync.Mutex
	head, tail *task
	// busy is set while a goroutine serves the stream, or it is parked. It may be read without mu.
	busy atomic.Bool
	// taken is the future of the task that left the queue last.
	taken      *promise
	room, idle chan struct{}
}

// PostUserMessage admits an op. A full queue refuses it, because an actor must not block.
func (m *mailbox) PostUserMessage(message any) {
	_, body, sender := actor.UnwrapEnvelope(message)
	var request Request
	switch body := body.(type) {
	case Request:
		request = body
	case *Request:
		if body != nil {
			request = *body
		}
	case ops.Op:
		request.Op = body
	}
	ctx := failFast
	if request.Ctx != nil {
		ctx = FailFast(request.Ctx)
	}
	var result *Future[any]
	if request.Op == nil {
		result = Resolved[any](nil, fmt.Errorf("%w: a stream does not take a %T", ops.ErrInvalid, body))
	} else {
		result = m.stream.Submit(ctx, request.Op)
	}
	if sender != nil {
		result.promise.subscribe(func() {
			value, err := result.Await(ctx)
			send(m.stream.sched.system, sender, Reply{request.Op, value, err})
		})
	}
}

var failFast = FailFast(context.Background())

// PostSystemMessage ignores attempts to stop, suspend or restart the actor, which would lose ops.
func (m *mailbox) PostSystemMessage(message any) {
	m.system.Lock()
	defer m.system.Unlock()
	switch message.(type) {
	case *actor.Started, *actor.Watch, *actor.Unwatch:
		m.invoker.InvokeSystemMessage(message)
	case *actor.Stop:
		if m.stopping {
			m.invoker.InvokeSystemMessage(message)
		}
	}
}

func (m *mailbox) RegisterHandlers(invoker actor.MessageInvoker, _ actor.Dispatcher) {
	m.invoker = invoker
}

func (m *mailbox) Start() {}

func (m *mailbox) UserMessageCount() int {
	m.stream.sched.mu.Lock()
	defer m.stream.sched.mu.Unlock()
	return m.stream.queued()
}

// queued counts the unfinished ops. It needs the scheduler's lock, as do full and enqueue.
func (s *Stream) queued() int { return s.admitted - int(s.retired.Load()) }

func (s *Stream) full() bool { return s.queued() >= s.sched.config.QueueDepth }

// enqueue appends a chain of n tasks. If the stream was idle, it is now up to wake to serve it.
func (s *Stream) enqueue(first, last *task, n int, wake *startList) {
	s.admitted, s.lastTicket = s.admitted+n, last.ticket
	m := &s.mailbox
	m.mu.Lock()
	if m.head == nil {
		m.head = first
	} else {
		m.tail.next = first
	}
	m.tail = last
	if !m.busy.Load() {
		m.busy.Store(true)
		s.current = m.pop()
		wake.push(s)
	}
	m.mu.Unlock()
}

// pop needs m.mu and a task in the queue.
func (m *mailbox) pop() *task {
	t := m.head
	m.head, m.taken, t.next = t.next, t.future(), nil
	return t
}

// take returns the next task. If there is none, the stream becomes idle.
func (m *mailbox) take() *task {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.head != nil {
		return m.pop()
	}
	m.taken, m.tail = nil, nil
	m.busy.Store(false)
	if m.idle != nil {
		close(m.idle)
		m.idle = nil
	}
	return nil
}

// takeIf returns the next task if there is one and it passes a test.
func (m *mailbox) takeIf(test func(*task) bool) *task {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.head == nil || !test(m.head) {
		return nil
	}
	return m.pop()
}

// putBack returns tasks to the front of the queue.
func (m *mailbox) putBack(tasks []*task) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, t := range slices.Backward(tasks) {
		if m.head == nil {
			m.tail = t
		}
		t.next, m.head = m.head, t
	}
}

// awaitIdle blocks until the stream has launched or dropped everything. Nothing more may be admitted.
func (s *Stream) awaitIdle() {
	m, idle := &s.mailbox, make(chan struct{})
	m.mu.Lock()
	busy := m.busy.Load()
	m.idle = idle
	m.mu.Unlock()
	if busy {
		<-idle
	}
}

// askForRoom returns a channel that the next offerRoom closes.
func (s *Stream) askForRoom() <-chan struct{} {
	m := &s.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.room == nil {
		m.room = make(chan struct{})
	}
	m.wantRoom.Store(true)
	return m.room
}

// offerRoom wakes the blocked submitters. A stream calls it whenever it may not end another op soon.
func (s *Stream) offerRoom() {
	m := &s.mailbox
	if !m.wantRoom.Load() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.room != nil {
		close(m.room)
		m.room = nil
	}
	m.wantRoom.Store(false)
}

// cancelQueued resolves the futures of the ops that have not been launched. The ops keep their places.
func (s *Stream) cancelQueued(err error) {
	m := &s.mailbox
	m.mu.Lock()
	promises := []*promise{m.taken}
	for t := m.head; t != nil; t = t.next {
		promises = append(promises, t.future())
	}
	m.mu.Unlock()
	for _, p := range promises {
		if p != nil {
			p.cancel(err)
		}
	}
}
