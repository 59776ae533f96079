package actors

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// space is a range of addresses in which ops can conflict: one buffer that the
// scheduler allocated, one file, or all wrapped memory.
type space struct {
	id uint64
	conflicts
	marks marks
	// replayed, if set, has been the last to touch the space, and may not have recorded that yet.
	replayed *pipeline
	// reached is set once the space has had a buffer that a GPU reaches.
	reached atomic.Bool
}

var lastSpace atomic.Uint64

func newSpace() *space { return &space{id: lastSpace.Add(1)} }

// buffer is the scheduler's side of a storage. It must not point to the
// storage, whose collection is what reveals a forgotten Free.
type buffer struct {
	sched  *Scheduler
	space  *space // nil for memory that only one op sees
	extent region.Run
	// far is the device that holds the buffer, if the host cannot touch it.
	far  *device
	kind tensor.Kind
	// aligned is set if a GPU reaches the buffer, and so needs its elements aligned.
	aligned  bool
	readOnly bool
	heap     *memoryHeap // nil unless the scheduler allocated the buffer
	// memory is nil while the allocation waits for earlier frees.
	memory  atomic.Pointer[streams.Memory]
	cleanup runtime.Cleanup

	// The scheduler's lock guards the rest.
	refs, exports int
	latest        fences // the last access from each stream
	fresh         bool   // no op has touched it, and it is yet to be zeroed
	stage         stage
	heir          bool   // another buffer has taken over the memory
	onRelease     func() // the user's callback for wrapped memory
	parent        *buffer
}

type stage uint8

const (
	held    stage = iota
	pending       // freed, with ops in flight
	released
)

func (b *buffer) size() int { return b.extent.End - b.extent.Start }

func (b *buffer) whole() region.Region { return region.Range(b.extent.Start, b.extent.End) }

// storage makes the public description of b, which starts with one reference.
func (b *buffer) storage(place tensor.Place) *tensor.Storage {
	b.refs, b.kind = 1, place.Kind
	if b.aligned {
		b.space.reached.Store(true)
	}
	return &tensor.Storage{Place: place, Size: b.size(), External: b.heap == nil, Space: b.space.id, Base: b.extent.Start, Owner: b}
}

// freeWhenLost has the garbage collector free b if the program drops the storage without doing so.
func (b *buffer) freeWhenLost(storage *tensor.Storage) {
	b.cleanup = runtime.AddCleanup(storage, func(b *buffer) {
		s := b.sched
		s.mu.Lock()
		forgotten := b.refs > 0
		b.refs = 0
		s.retire(b)
		s.mu.Unlock()
		if forgotten {
			s.config.Logger.Warn("sluice: a tensor was collected without Free", "bytes", b.size(), "kind", b.kind.String())
		}
	}, b)
}

// bufferOf returns the buffer behind a storage that was checked at admission.
func bufferOf(s *tensor.Storage) *buffer { return s.Owner.(*buffer) }

func (s *Scheduler) ownBuffer(storage *tensor.Storage) (*buffer, error) {
	if b, ok := storage.Owner.(*buffer); ok && b.sched == s {
		return b, nil
	}
	return nil, fmt.Errorf("a tensor %w", ErrForeign)
}

// Retain implements [tensor.Owner].
func (b *buffer) Retain() error {
	b.sched.mu.Lock()
	defer b.sched.mu.Unlock()
	if b.refs == 0 {
		return opError("retain", tensor.ErrFreed)
	}
	b.refs++
	return nil
}

// Free implements [tensor.Owner].
func (b *buffer) Free() error {
	s := b.sched
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case b.refs > 0:
		if b.refs--; b.refs == 0 {
			b.cleanup.Stop()
			s.retire(b)
		}
	case s.phase != shut: // Close frees everything, and a deferred Free may follow it
		return opError("free", tensor.ErrFreed)
	}
	return nil
}

// Holders implements [tensor.Owner].
func (b *buffer) Holders() int {
	b.sched.mu.Lock()
	defer b.sched.mu.Unlock()
	if b.refs == 0 {
		return 0
	}
	return b.refs + b.exports
}

// retire releases b once its ops have ended, if nobody holds it. It needs s.mu.
func (s *Scheduler) retire(b *buffer) {
	if b.refs+b.exports > 0 || b.stage != held {
		return
	}
	b.space.catchUp()
	b.stage = pending
	if b.heap != nil {
		b.heap.notePending(b)
	}
	s.releaseWhenIdle(b)
}

// releaseWhenIdle waits for b's ops one stream at a time. It needs s.mu.
func (s *Scheduler) releaseWhenIdle(b *buffer) {
	for !b.latest.prune() {
		last := b.latest[len(b.latest)-1]
		if last.stream.completed.watch(watcher{ticket: last.ticket, call: func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.releaseWhenIdle(b)
		}}) {
			return
		}
	}
	if b.stage == released {
		return
	}
	b.stage = released
	delete(s.buffers, b)
	if b.heap != nil {
		b.space.quiet()
		b.heap.takeBack(b)
	} else {
		s.unwrap(b)
	}
}

// freeAll frees every buffer of an idle scheduler.
func (s *Scheduler) freeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for b := range s.buffers {
		b.refs = 0
		b.cleanup.Stop()
		s.retire(b)
	}
	s.outside.tornDown = true
}

// abandon reports whether exports still hold buffers, the last of which must then close
// the devices. It follows the release callbacks, since one of those may end an export.
func (s *Scheduler) abandon() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outside.abandoned = len(s.buffers) > 0
	return s.outside.abandoned
}

// Alloc returns a contiguous tensor of zeros in the memory of the first device.
// Free it when it is no longer needed. On failure the tensor carries the error.
func (s *Scheduler) Alloc(dtype tensor.DType, shape ...int) tensor.Tensor {
	return s.AllocLike(tensor.Place{}, tensor.Describe(dtype, shape...))
}

// AllocIn is Alloc for any kind of memory on any device. Disk memory is a temporary file.
func (s *Scheduler) AllocIn(place tensor.Place, dtype tensor.DType, shape ...int) tensor.Tensor {
	return s.AllocLike(place, tensor.Describe(dtype, shape...))
}

// AllocLike is AllocIn with the dtype, shape, shard position and quantization of another tensor.
func (s *Scheduler) AllocLike(place tensor.Place, like tensor.Tensor) tensor.Tensor {
	t, b, err := s.describe(place, like.Dense())
	if err == nil {
		err = s.provide(b, t.Storage(), nil, nil)
	}
	if err != nil {
		return tensor.Failed(opError("alloc", err))
	}
	return t
}

// describe gives a dense tensor a buffer that has no memory yet.
func (s *Scheduler) describe(place tensor.Place, dense tensor.Tensor) (tensor.Tensor, *buffer, error) {
	d, err := s.device(place.Device)
	if err = errors.Join(dense.Err(), err); err != nil {
		return dense, nil, err
	}
	switch place.Kind {
	case tensor.Device, tensor.Pinned:
	case tensor.Host, tensor.Disk:
		d, place.Device = s.host, 0
	default:
		return dense, nil, fmt.Errorf("%w: memory of kind %v", errors.ErrUnsupported, place.Kind)
	}
	b := &buffer{sched: s, space: newSpace(), extent: region.Run{End: dense.Bytes()}, heap: d.heaps[place.Kind]}
	b.aligned = !d.info.OnHost
	if place.Kind == tensor.Device && !d.info.OnHost {
		b.far = d
	}
	return dense.In(b.storage(place)), b, nil
}

// private returns storage over data, for the use of one op.
func (s *Scheduler) private(data []byte) *tensor.Storage {
	memory := streams.HostMemory(data)
	b := &buffer{sched: s, extent: region.Run{End: len(data)}, kind: tensor.Host, refs: 1}
	b.memory.Store(memory)
	return &tensor.Storage{Place: tensor.Place{Kind: tensor.Host}, Size: len(data), Base: int(uintptr(memory.Ptr)), Owner: b}
}
