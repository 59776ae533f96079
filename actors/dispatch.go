package actors

import "runtime"

// A stream has no goroutine of its own. Whoever makes it runnable, by a
// submission or by ending an op that it was parked on, must see to it that one
// goroutine serves it until it is idle or parked again.
//
// Waking a thread costs more than a small op does. So the goroutine at hand
// serves small CPU ops itself, a submitter's included, and a chain of them that
// hops between streams stays on one core. Anything else gets a new goroutine.

const (
	// lendBytes bounds the work that a submitter does before it returns. An op counts for at least opBytes.
	lendBytes = 2 * smallBytes
	opBytes   = 2 << 10
	// patience is how many small ops a goroutine runs while other streams wait for it.
	patience = 64
)

// startList holds streams that are runnable and that nobody serves yet.
type startList struct {
	n       int
	streams [8]*Stream
}

func (l *startList) push(s *Stream) {
	if l.n == len(l.streams) {
		go s.serveAlone()
		return
	}
	l.streams[l.n] = s
	l.n++
}

// spill gives each stream a goroutine.
func (l *startList) spill() {
	for _, s := range l.streams[:l.n] {
		go s.serveAlone()
	}
	l.n = 0
}

// start serves the streams on behalf of a submitter.
func (l *startList) start() { l.serve(true) }

func (s *Stream) serveAlone() {
	var l startList
	l.push(s)
	l.serve(false)
}

// serve delivers ops until every stream on the list is idle or parked, or has been handed on.
func (l *startList) serve(lent bool) {
	budget := lendBytes
	for l.n > 0 {
		l.n--
		s := l.streams[l.n]
		for streak := 1; ; streak++ {
			if s.current == nil {
				next := s.mailbox.take()
				if next == nil {
					break
				}
				s.current = next
			}
			t := s.current
			if s.park(t) {
				break
			}
			quick := t.small && t.err == nil && !t.far && !s.device.info.Async
			if budget -= max(t.bytes, opBytes); lent && (!quick || budget < 0) {
				go s.serveAlone()
				break
			}
			if !quick || streak%patience == 0 {
				l.spill()
			}
			if !quick || streak%(4*patience) == 0 {
				s.offerRoom()
			}
			if budget < -256*lendBytes {
				budget = 0
				runtime.Gosched()
			}
			s.mailbox.invoker.InvokeUserMessage(t)
			for _, woken := range s.woken {
				l.push(woken)
			}
			s.woken = s.woken[:0]
		}
		s.offerRoom()
	}
}

// park reports whether t must wait, in which case the stream will be resumed
// by another goroutine, and the caller must leave it alone.
func (s *Stream) park(t *task) bool {
	s.noteHead(t)
	for ; t.met < len(t.after); t.met++ {
		f := &t.after[t.met]
		if s.awaited(t, f).watch(watcher{ticket: f.ticket, stream: s}) {
			return true
		}
	}
	return s.device.info.Async && !t.direct && s.completed.watch(watcher{ticket: s.launched.at.Load(), stream: s})
}

func (s *Stream) noteHead(t *task) {
	if t.span != nil && !t.seen {
		t.seen = true
		t.span.AtHead()
		for _, f := range t.after {
			if f.span != nil || (f.stream != s && !f.done()) {
				t.span.WaitsFor(f.span)
			}
		}
	}
}

// awaited returns the progress that must reach f before t may be launched.
// A device can wait by itself for what it has been given.
func (s *Stream) awaited(t *task, f *fence) *progress {
	if t.direct && s.device.info.Async && f.stream.device == s.device && !t.readsAlias() {
		return &f.stream.launched
	}
	return &f.stream.completed
}

// readsAlias reports whether the op reads host memory that a device may be writing through another tensor.
// The host does that read during the launch, which no event holds back.
func (t *traits) readsAlias() bool {
	for i := range t.work.Accesses {
		a := &t.work.Accesses[i]
		if b := bufferOf(a.Storage); !a.Write && !b.aligned && b.space != nil && b.space.reached.Load() {
			return true
		}
	}
	return false
}
