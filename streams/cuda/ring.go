//go:build cuda

package cuda

import (
	"slices"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// ringAlign is a cache line of the GPU.
const ringAlign = 128

// ring is pinned memory that one stream uses slot by slot. The host fills or
// empties one slot while the device works on the others.
type ring struct {
	stream    *stream
	memory    *streams.Memory // nil until first use
	slots     []slot
	slotBytes int
	current   int
	used      int // of the current slot
}

type slot struct {
	// fence, if set, follows the last of the stream's work on the slot.
	fence *event
	// unpack takes downloads from the slot to their places, after the fence.
	unpack []streams.Move
}

func (r *ring) fits(size int) bool { return r.used+size <= r.slotBytes }

// reserve returns the offset in memory of at most slotBytes that nothing else uses. Unless
// they fit the current slot, all work on earlier reservations must be in the stream.
func (r *ring) reserve(size int) (at int, err error) {
	if r.memory == nil {
		if r.memory, err = r.stream.device.Alloc(tensor.Pinned, len(r.slots)*r.slotBytes); err != nil {
			return 0, err
		}
	}
	if !r.fits(size) {
		if err := r.advance(); err != nil {
			return 0, err
		}
	}
	at = r.current*r.slotBytes + r.used
	r.used += (size + ringAlign - 1) &^ (ringAlign - 1)
	return at, nil
}

// advance fences the current slot, and waits until the next is free.
func (r *ring) advance() error {
	fence, err := r.stream.device.newEvent(false)
	if err != nil {
		return err
	}
	if err := fence.end.Record(r.stream.raw); err != nil {
		fence.Release()
		return err
	}
	r.slots[r.current].fence = fence
	r.current, r.used = (r.current+1)%len(r.slots), 0
	return r.slots[r.current].settle()
}

func (s *slot) settle() (err error) {
	if s.fence != nil {
		err = s.fence.synchronize()
		s.fence.Release()
		s.fence = nil
	}
	if err == nil && len(s.unpack) > 0 {
		err = cpu.Execute(s.unpack)
	}
	s.forget()
	return err
}

// unpackLater adds a move out of the latest reservation.
func (r *ring) unpackLater(m streams.Move) {
	s := &r.slots[r.current]
	s.unpack = append(s.unpack, m)
}

// drain finishes every download. It does not wait if there is none.
func (r *ring) drain() error {
	if !slices.ContainsFunc(r.slots, func(s slot) bool { return len(s.unpack) > 0 }) {
		return nil
	}
	err := r.advance()
	for i := 1; err == nil && i < len(r.slots); i++ {
		err = r.slots[(r.current+i)%len(r.slots)].settle()
	}
	return err
}

func (s *slot) forget() {
	clear(s.unpack)
	s.unpack = s.unpack[:0]
}

// forget drops the downloads that are not finished.
func (r *ring) forget() {
	for i := range r.slots {
		r.slots[i].forget()
	}
}

// release frees the ring of an idle stream.
func (r *ring) release() {
	for i := range r.slots {
		if s := &r.slots[i]; s.fence != nil {
			s.fence.Release()
			s.fence = nil
		}
	}
	if r.memory != nil {
		r.stream.device.Free(r.memory)
		r.memory = nil
	}
}
