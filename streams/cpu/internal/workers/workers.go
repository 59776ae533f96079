// Package workers shares the chunks of large jobs among the host's cores.
//
// The goroutine that submits a job works on it. Helpers join it while fewer than
// GOMAXPROCS goroutines are at work in the pool, and end soon after the work does.
package workers

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// turn is how long a goroutine works before it lets others have its processor.
	turn = 100 * time.Microsecond
	// linger is how long a helper, or a submitter whose last chunks are with
	// helpers, stays awake. Waking a thread takes about as long.
	linger = 50 * time.Microsecond
)

// Task is work in chunks that may run in any order, and at the same time.
type Task interface {
	// Chunk does one chunk, in a small fraction of a millisecond. It does not panic.
	Chunk(i int) error
}

// Pool is a set of helpers. Its zero value is ready for use.
type Pool struct {
	mu      sync.Mutex
	open    []*Job       // guarded by mu: jobs that may have chunks left, the urgent first
	working atomic.Int32 // submitters and helpers; changed under mu
	idle    int          // guarded by mu: helpers that linger
	limit   atomic.Int32 // GOMAXPROCS at the last submission
	urgent  atomic.Int32 // the urgent jobs in open
	posted  atomic.Uint32
}

// Job is the state of one call of Run. It can be used again afterwards.
type Job struct {
	task   Task
	urgent bool
	// Each goroutine starts in a lane of its own, so that it sweeps adjacent
	// memory, and the same memory when the job is repeated.
	lanes  []lane
	joined int // guarded by Pool.mu
	inside atomic.Int32
	left   chan struct{} // signalled by a guest that is the last to leave
	err    atomic.Pointer[error]
}

type lane struct {
	next atomic.Int64
	end  int64
	_    [48]byte // a cache line each
}

// Run does all of a task's chunks, or stops at the first error. No chunk is running when it returns.
func (p *Pool) Run(j *Job, task Task, chunks int, urgent bool) error {
	limit := runtime.GOMAXPROCS(0)
	j.reset(task, chunks, min(limit, chunks), urgent)
	p.post(j, limit)
	var t timeslice
	t.start()
	for at := 0; j.step(&at); {
		t.share(p)
		for !urgent && p.urgent.Load() > 0 {
			if other, lane := p.join(true); other != nil {
				p.visit(other, lane, &t, false)
			}
			t.share(p)
		}
	}
	p.close(j)
	if j.inside.Add(-1) > 0 {
		for start := time.Now(); len(j.left) == 0 && time.Since(start) < linger; {
			continue
		}
		<-j.left
	}
	p.mu.Lock()
	p.working.Add(-1)
	p.recruit()
	p.mu.Unlock()
	j.task = nil
	if err := j.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (j *Job) reset(task Task, chunks, lanes int, urgent bool) {
	if j.left == nil {
		j.left = make(chan struct{}, 1)
	}
	j.task, j.urgent, j.joined = task, urgent, 1
	j.lanes = slices.Grow(j.lanes[:0], lanes)[:lanes]
	for i := range j.lanes {
		j.lanes[i].next.Store(int64(i * chunks / lanes))
		j.lanes[i].end = int64((i + 1) * chunks / lanes)
	}
	j.inside.Store(1)
	j.err.Store(nil)
}

// step does a chunk from the given lane or a later one, and reports whether there was one.
func (j *Job) step(at *int) bool {
	for range j.lanes {
		l := &j.lanes[*at]
		if l.next.Load() < l.end && j.err.Load() == nil {
			if chunk := l.next.Add(1) - 1; chunk < l.end {
				if err := j.task.Chunk(int(chunk)); err != nil {
					j.fail(err)
				}
				return true
			}
		}
		*at = (*at + 1) % len(j.lanes)
	}
	return false
}

func (j *Job) fail(err error) { j.err.CompareAndSwap(nil, &err) }

func (p *Pool) post(j *Job, limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := len(p.open)
	if j.urgent {
		at = int(p.urgent.Add(1)) - 1
	}
	p.open = slices.Insert(p.open, at, j)
	p.limit.Store(int32(limit))
	p.working.Add(1)
	p.posted.Add(1)
	p.recruit()
}

// recruit starts the helpers that the open jobs have use for. The caller holds mu.
func (p *Pool) recruit() {
	wanted := -p.idle
	for _, j := range p.open {
		wanted += len(j.lanes) - int(j.inside.Load())
	}
	for ; wanted > 0 && p.working.Load() < p.limit.Load(); wanted-- {
		p.working.Add(1)
		p.idle++
		go p.help()
	}
}

// close stops others from joining a job that has no chunks left.
func (p *Pool) close(j *Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.open, j); i >= 0 {
		p.open = slices.Delete(p.open, i, i+1)
		if j.urgent {
			p.urgent.Add(-1)
		}
	}
}

// join enters the first open job, and returns it with the lane to start in.
func (p *Pool) join(onlyUrgent bool) (*Job, int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.enter(onlyUrgent)
}

func (p *Pool) enter(onlyUrgent bool) (*Job, int) {
	if len(p.open) == 0 || (onlyUrgent && !p.open[0].urgent) {
		return nil, 0
	}
	j := p.open[0]
	j.inside.Add(1)
	j.joined++
	return j, (j.joined - 1) % len(j.lanes)
}

// visit works on another goroutine's job until it has no chunks left. A helper
// also leaves for an urgent job, and when the pool has too many at work.
func (p *Pool) visit(j *Job, lane int, t *timeslice, helper bool) {
	for !helper || (p.working.Load() <= p.limit.Load() && (j.urgent || p.urgent.Load() == 0)) {
		if !j.step(&lane) {
			p.close(j)
			break
		}
		if t.over() {
			break // a guest never yields inside a job, whose submitter would have to wait
		}
	}
	if j.inside.Add(-1) == 0 {
		j.left <- struct{}{}
	}
}

func (p *Pool) help() {
	var t timeslice
	t.start()
	for expired := false; ; {
		p.mu.Lock()
		if p.working.Load() > p.limit.Load() || (expired && len(p.open) == 0) {
			p.working.Add(-1)
			p.idle--
			p.mu.Unlock()
			return
		}
		seen := p.posted.Load()
		j, lane := p.enter(false)
		if j != nil {
			p.idle--
		}
		p.mu.Unlock()
		if j == nil {
			expired = !p.await(seen)
			t.start()
			continue
		}
		p.visit(j, lane, &t, true)
		p.mu.Lock()
		p.idle++
		p.mu.Unlock()
		t.share(p)
		expired = false
	}
}

// await reports whether a job is posted before a helper has lingered long enough.
func (p *Pool) await(seen uint32) bool {
	for start := time.Now(); time.Since(start) < linger; runtime.Gosched() {
		if p.posted.Load() != seen {
			return true
		}
	}
	return false
}

// timeslice is one goroutine's turn on its processor.
type timeslice struct {
	began  time.Time
	length time.Duration
}

func (t *timeslice) start()     { t.began, t.length = time.Now(), turn }
func (t *timeslice) over() bool { return time.Since(t.began) >= t.length }

// share yields if the turn is over. Goroutines that never yield keep a processor
// for 10 ms, so after a long wait the next turn is longer, lest they starve the job.
func (t *timeslice) share(p *Pool) {
	if !t.over() {
		return
	}
	before := time.Now()
	runtime.Gosched()
	t.start()
	t.length = min(max(turn, t.began.Sub(before)/time.Duration(2*p.working.Load())), 50*turn)
}
