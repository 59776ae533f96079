package actors

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"sync"

	"github.com/sluice/sluice/ops"
)

// printer writes samples off the stream actors, in order for each writer.
type printer struct {
	sched *Scheduler

	mu     sync.Mutex
	queues map[any]*lineQueue // by writer
}

// lineQueue is the lines that are due to one writer. It holds as many as a stream holds ops.
type lineQueue struct {
	key   any
	slots chan struct{}
	// The printer's lock guards these.
	users int
	last  *promise // resolves when the latest line has had its turn
}

// reserve returns a writer's queue, with room taken for one line.
func (pr *printer) reserve(ctx context.Context, w io.Writer) (*lineQueue, error) {
	s, key := pr.sched, any(w)
	if !reflect.ValueOf(w).Comparable() {
		key = nil
	}
	pr.mu.Lock()
	q := pr.queues[key]
	if q == nil {
		q = &lineQueue{key: key, slots: make(chan struct{}, s.config.QueueDepth), last: succeeded}
		pr.queues[key] = q
	}
	q.users++
	pr.mu.Unlock()

	select {
	case q.slots <- struct{}{}:
		return q, nil
	default:
	}
	err := fmt.Errorf("%w: %d lines wait for the writer", ErrQueueFull, cap(q.slots))
	if !scopeOf(ctx).failFast && !insideOp(ctx) {
		select {
		case q.slots <- struct{}{}:
			return q, nil
		case <-s.lifetime.Done():
			err = ErrClosed
		case <-ctx.Done():
			err = fmt.Errorf("%w: %w", err, dropped(ctx))
		}
	}
	pr.leave(q)
	return nil, err
}

func (pr *printer) leave(q *lineQueue) {
	pr.mu.Lock()
	defer pr.mu.Unlock()
	if q.users--; q.users == 0 {
		delete(pr.queues, q.key)
	}
}

// print takes a place in the writer's order, and then calls submit. Its result
// resolves like submit's, once the line is written.
func (pr *printer) print(ctx context.Context, op ops.PrintSample, submit func() *Future[ops.Sample]) *Future[ops.Sample] {
	printed, turn := derived[ops.Sample](nil), new(promise)
	p := printed.promise
	p.ctx = ctx
	scopeOf(ctx).run.adopt(p)
	q, err := pr.reserve(ctx, op.Writer)
	if err != nil {
		p.cancel(opError(op.Name(), err))
		return printed
	}
	pr.mu.Lock()
	previous := q.last
	q.last = turn
	pr.mu.Unlock()
	unwatch := context.AfterFunc(pr.sched.lifetime, func() { p.cancel(ErrClosed) })

	sample, mine := submit(), false
	write := func() error {
		if mine = p.start(); !mine {
			return nil
		}
		if ctx.Err() != nil {
			return dropped(ctx)
		}
		printed.value = sample.value
		_, err := fmt.Fprintln(op.Writer, sample.value)
		return err
	}
	written := func(err error) {
		unwatch()
		<-q.slots
		if mine {
			p.resolve(err)
		}
		pr.leave(q)
		turn.resolve(nil)
	}
	sample.promise.subscribe(func() {
		if err := sample.promise.err; err != nil {
			p.cancel(err)
		}
		previous.subscribe(func() { go guard(func() error { return callCustom(write) }, written) })
	})
	return printed
}

// flush waits for the lines that are due.
func (pr *printer) flush() {
	pr.mu.Lock()
	var turns []*promise
	for _, q := range pr.queues {
		turns = append(turns, q.last)
	}
	pr.mu.Unlock()
	for _, turn := range turns {
		<-turn.done()
	}
}
