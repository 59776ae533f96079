package actors

import (
	"errors"
	"slices"
	"sync"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// memoryHeap puts a pool in stream order. Allocation never waits: a buffer that
// needs the memory of one whose ops are still in flight inherits those ops, and
// its own ops wait for them.
type memoryHeap struct {
	device *device
	kind   tensor.Kind
	pool   *streams.Pool
	// binding lets one stream at a time redeem a promise. It is taken before the scheduler's lock.
	binding sync.Mutex

	// The scheduler's lock guards the rest.
	pending int       // bytes of freed buffers whose ops are in flight
	recent  []*buffer // the latest pending buffers
}

const recentFrees = 16

// footprint is the memory that b holds, or has been promised.
func (b *buffer) footprint() int {
	if m := b.memory.Load(); m != nil {
		return m.Size
	}
	return b.size()
}

func (h *memoryHeap) notePending(b *buffer) {
	h.pending += b.footprint()
	if len(h.recent) == recentFrees {
		h.recent = slices.Delete(h.recent, 0, 1)
	}
	h.recent = append(h.recent, b)
}

func (h *memoryHeap) forget(b *buffer) {
	h.pending -= b.footprint()
	if i := slices.Index(h.recent, b); i >= 0 {
		h.recent = slices.Delete(h.recent, i, i+1)
	}
}

func (h *memoryHeap) takeBack(b *buffer) {
	if b.heir {
		return
	}
	h.forget(b)
	switch m := b.memory.Load(); {
	case m == nil:
		h.pool.Forgo(b.size())
	case m.File != nil: // removing a file takes too long to hold the lock
		b.sched.background.Go(func() { h.pool.Put(m) })
	case m.Size > 0:
		h.pool.Put(m)
	}
}

// inherit makes all ops on b wait for those of earlier buffers.
func (b *buffer) inherit(earlier fences) {
	whole := b.whole()
	b.space.inherit(&whole, earlier)
	b.latest = earlier
}

// reuse gives b the memory of a freed buffer that only one stream still uses,
// which costs an op on that stream no wait.
func (h *memoryHeap) reuse(b *buffer, stream *Stream) bool {
	if len(h.recent) == 0 || h.pool.Promised() > 0 { // the promises count on all that is pending
		return false
	}
	size := streams.BlockSize(b.size())
	for _, old := range slices.Backward(h.recent) {
		m := old.memory.Load()
		if m == nil || m.Size != size || m.Lost() || slices.ContainsFunc(old.latest, func(f fence) bool { return f.stream != stream && !f.done() }) {
			continue
		}
		h.forget(old)
		old.heir, b.fresh = true, true
		b.memory.Store(m)
		b.inherit(old.latest.unfinished())
		return true
	}
	return false
}

// provide gives a described buffer its memory, or a promise of it. The stream,
// if known, is the one that will write it first.
func (s *Scheduler) provide(b *buffer, storage *tensor.Storage, stream *Stream, r *run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Runs in progress allocate without a context, so draining allows it for all.
	if s.phase == shut || (stream != nil && !s.accepts(r)) {
		return ErrClosed
	}
	h := b.heap
	switch {
	case b.size() == 0:
		b.memory.Store(&streams.Memory{Kind: h.kind, Device: h.device.backend})
	case stream != nil && h.reuse(b, stream):
	default:
		m, err := s.fromPool(h.pool.Get, b.size())
		if errors.Is(err, streams.ErrOutOfMemory) && s.phase != shut {
			m, err = s.afterFrees(b, err)
		}
		if s.phase == shut {
			if m != nil {
				h.pool.Put(m)
			}
			return ErrClosed
		}
		if err != nil {
			return err
		}
		b.memory.Store(m)
		b.fresh = m == nil || !m.Zeroed
	}
	s.buffers[b] = struct{}{}
	b.freeWhenLost(storage)
	return nil
}

// fromPool lets go of s.mu while it allocates, since a driver can take milliseconds.
func (s *Scheduler) fromPool(get func(size int) (*streams.Memory, error), size int) (m *streams.Memory, err error) {
	s.allocating++
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		if s.allocating--; s.allocating == 0 && s.phase != open {
			s.changed.Broadcast()
		}
	}()
	defer catch(&err)
	return get(size)
}

// afterFrees handles a lack of memory. If the frees in flight may make room, it
// promises b its memory for when they have ended, and returns none.
func (s *Scheduler) afterFrees(b *buffer, lack error) (*streams.Memory, error) {
	h := b.heap
	earlier := s.collect(h)
	if len(earlier) == 0 { // frees may have ended since the first try
		return s.fromPool(h.pool.Get, b.size())
	}
	if !h.pool.Promise(b.size(), h.pending) {
		return nil, lack
	}
	b.inherit(earlier)
	return nil, nil
}

// collect releases the freed buffers of h whose ops have ended, and returns the ops of the others.
func (s *Scheduler) collect(h *memoryHeap) (inFlight fences) {
	if h.pending == 0 {
		return nil
	}
	for b := range s.buffers {
		if b.heap != h || b.stage != pending || b.heir {
			continue
		}
		left := b.latest.unfinished()
		if len(left) == 0 {
			s.releaseWhenIdle(b)
		}
		for _, f := range left {
			inFlight.add(f)
		}
	}
	return inFlight
}

// bind returns b's memory, and allocates it if it was only promised.
func (b *buffer) bind() (*streams.Memory, error) {
	if m := b.memory.Load(); m != nil {
		return m, nil
	}
	s, h := b.sched, b.heap
	h.binding.Lock()
	defer h.binding.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := b.memory.Load(); m != nil {
		return m, nil
	}
	s.collect(h)
	m, err := s.fromPool(h.pool.Redeem, b.size())
	if err != nil {
		return nil, err
	}
	if b.stage == pending {
		h.pending += m.Size - b.size()
	}
	b.memory.Store(m)
	return m, nil
}
