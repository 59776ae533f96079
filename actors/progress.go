package actors

import (
	"container/heap"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/tracing"
)

// Every admitted op gets a ticket, a number that rises in the order of
// admission. A stream ends its ops in order, so one number says how far it is.

// fence names an op by its stream and ticket.
type fence struct {
	stream *Stream
	ticket uint64
	span   *tracing.Op
}

func (f *fence) done() bool { return f.stream.completed.reached(f.ticket) }

// fences holds at most one fence for each stream: the latest.
type fences []fence

func (fs *fences) add(f fence) {
	for i := range *fs {
		if have := &(*fs)[i]; have.stream == f.stream {
			if have.ticket < f.ticket {
				*have = f
			}
			return
		}
	}
	*fs = append(*fs, f)
}

// prune forgets finished ops, and reports whether none is left.
func (fs *fences) prune() bool {
	for len(*fs) > 0 && (*fs)[len(*fs)-1].done() {
		*fs = (*fs)[:len(*fs)-1]
	}
	return len(*fs) == 0
}

// unfinished returns a copy without the finished ops.
func (fs fences) unfinished() fences {
	return slices.DeleteFunc(slices.Clone(fs), func(f fence) bool { return f.done() })
}

// progress is the ticket up to which a stream has come, and who waits for more.
type progress struct {
	at      atomic.Uint64
	nearest atomic.Uint64 // the least ticket watched, or 0

	mu       sync.Mutex
	watchers watcherHeap
}

// watcher is a parked stream to resume, or a function to call that does not block.
type watcher struct {
	ticket uint64
	stream *Stream
	call   func()
}

func (p *progress) reached(ticket uint64) bool { return p.at.Load() >= ticket }

// watch registers w and returns true, unless its ticket has been reached.
func (p *progress) watch(w watcher) bool {
	if p.reached(w.ticket) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// Either advance sees nearest, or the check below sees at.
	p.nearest.Store(min(w.ticket, p.watchers.least()))
	if p.reached(w.ticket) {
		return false
	}
	p.watchers = append(p.watchers, w)
	heap.Fix(&p.watchers, len(p.watchers)-1)
	return true
}

// block waits for a ticket. No actor may call it.
func (p *progress) block(ticket uint64) {
	if p.reached(ticket) {
		return
	}
	done := make(chan struct{})
	if p.watch(watcher{ticket: ticket, call: func() { close(done) }}) {
		<-done
	}
}

// advance moves to a ticket, and appends the streams that the caller must now resume.
func (p *progress) advance(ticket uint64, woken *[]*Stream) {
	p.at.Store(ticket)
	for nearest := p.nearest.Load(); nearest != 0 && nearest <= ticket; nearest = p.nearest.Load() {
		var w watcher
		p.mu.Lock()
		if p.watchers.least() <= ticket {
			w = p.watchers[0]
			heap.Pop(&p.watchers)
		}
		p.nearest.Store(p.watchers.least())
		p.mu.Unlock()
		if w.stream != nil {
			*woken = append(*woken, w.stream)
		} else if w.call != nil {
			w.call()
		}
	}
}

// watcherHeap passes no element through an interface, which would allocate.
type watcherHeap []watcher

func (h watcherHeap) Len() int           { return len(h) }
func (h watcherHeap) Less(i, j int) bool { return h[i].ticket < h[j].ticket }
func (h watcherHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *watcherHeap) Push(w any)        { *h = append(*h, w.(watcher)) }

func (h *watcherHeap) Pop() any {
	*h = slices.Delete(*h, len(*h)-1, len(*h))
	return nil
}

func (h watcherHeap) least() uint64 {
	if len(h) == 0 {
		return math.MaxUint64
	}
	return h[0].ticket
}
