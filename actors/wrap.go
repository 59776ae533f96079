package actors

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// outside tracks memory that others can reach too, so that tensors which were
// made separately over the same bytes are ordered as aliases. The scheduler's lock guards it.
type outside struct {
	pointers *space
	files    []*fileSpace
	exported map[*buffer]struct{}
	// tornDown is set once Close has freed all buffers, and abandoned if exports then kept the devices open.
	tornDown, abandoned bool
}

type fileSpace struct {
	info  fs.FileInfo
	space *space
	users int
}

// Wrap returns a host tensor over data, without a copy. Without a shape it is a
// vector. The caller must not touch elements that unfinished ops use.
func Wrap[T tensor.Element](s *Scheduler, data []T, shape ...int) tensor.Tensor {
	dtype := tensor.DTypeOf[T]()
	t := s.WrapMemory(Foreign{
		Place:   tensor.Place{Kind: tensor.Host},
		Pointer: unsafe.Pointer(unsafe.SliceData(data)), // also keeps data alive
		Size:    len(data) * dtype.Size(),
	}, tensor.Describe(dtype, len(data)))
	if len(shape) == 0 || t.Err() != nil {
		return t
	}
	shaped := t.View(shape...)
	if shaped.Err() != nil {
		_ = t.Free() // t is valid, so this cannot fail
	}
	return shaped
}

// Foreign is memory that somebody else allocated.
type Foreign struct {
	Place tensor.Place
	// Pointer is the first byte of memory that the host can touch, and Address that of a GPU's memory.
	Pointer unsafe.Pointer
	Address uintptr
	// File and Offset locate Disk memory. The file must stay open until Release.
	File   *os.File
	Offset int64
	// Size is in bytes.
	Size int
	// ReadOnly has ops that would write the memory refused with [ErrReadOnly].
	ReadOnly bool
	// Release, if set, is called once, on a goroutine of its own, after the last
	// Free and the last op. It must not wait for a scheduler, and is not called if wrapping fails.
	Release func()
}

// WrapMemory returns a tensor over foreign memory, without a copy. The layout
// comes from [tensor.Describe] or [tensor.Strided]. Tensors that wrap the same
// bytes are ordered as aliases of each other.
func (s *Scheduler) WrapMemory(f Foreign, layout tensor.Tensor) tensor.Tensor {
	t, err := s.wrap(f, layout)
	if err != nil {
		return tensor.Failed(opError("wrap", err))
	}
	return t
}

// WrapFile returns a disk tensor whose storage starts at a byte offset in a
// file. Ops read and write only the ranges that they need. The file must stay
// open until they have ended; use WrapMemory for a callback.
func (s *Scheduler) WrapFile(file *os.File, offset int64, layout tensor.Tensor) tensor.Tensor {
	l := layout.Layout()
	_, end := l.Span()
	return s.WrapMemory(Foreign{Place: tensor.Place{Kind: tensor.Disk}, File: file, Offset: offset, Size: end * layout.DType().Size()}, layout)
}

func (s *Scheduler) wrap(f Foreign, layout tensor.Tensor) (t tensor.Tensor, err error) {
	if err := layout.In(&tensor.Storage{Size: f.Size}).Err(); err != nil {
		return t, err
	}
	b := &buffer{sched: s, onRelease: f.Release, readOnly: f.ReadOnly}
	info, err := s.locate(b, &f, layout.DType())
	if err != nil {
		return t, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase == shut {
		return t, ErrClosed
	}
	if info != nil {
		b.space = s.outside.enterFile(info)
	} else {
		s.outside.enterMemory(b)
	}
	s.clearUnshared(b) // a mark that has widened may lie on bytes that nobody wrapped
	s.buffers[b] = struct{}{}
	storage := b.storage(f.Place)
	b.freeWhenLost(storage)
	return layout.In(storage), nil
}

// locate validates foreign memory, and sets b's memory and extent.
func (s *Scheduler) locate(b *buffer, f *Foreign, dtype tensor.DType) (info fs.FileInfo, err error) {
	d, err := s.device(f.Place.Device)
	if err != nil {
		return nil, err
	}
	m := &streams.Memory{Kind: f.Place.Kind, Device: d.backend, Size: f.Size}
	start := 0
	switch kind := f.Place.Kind; {
	case kind == tensor.Disk:
		m.Device, m.File, m.FileOffset, start = s.host.backend, f.File, f.Offset, int(f.Offset)
		if info, err = f.File.Stat(); err != nil {
			return nil, err
		}
	case kind == tensor.Device && !d.info.OnHost:
		if d.info.Backend == "remote" {
			return nil, fmt.Errorf("%w: addresses on %s", errors.ErrUnsupported, d.info.Name)
		}
		b.far, m.Address, start = d, f.Address, int(f.Address)
	case kind == tensor.Host:
		m.Device = s.host.backend
		fallthrough
	case kind < tensor.Host:
		m.Ptr, m.Address, start = f.Pointer, uintptr(f.Pointer), int(uintptr(f.Pointer))
	default:
		return nil, fmt.Errorf("%w: memory of kind %v", errors.ErrUnsupported, kind)
	}
	switch {
	case f.Size < 0 || start < 0 || f.Size > math.MaxInt64/4-start:
		return nil, fmt.Errorf("%w: %d bytes at %d", tensor.ErrOverflow, f.Size, start)
	case info == nil && start == 0 && f.Size > 0:
		return nil, fmt.Errorf("%w: no address is given for %v memory on %s", tensor.ErrNoStorage, m.Kind, d.info.Name)
	}
	b.extent, b.aligned = region.Run{Start: start, End: start + f.Size}, m.Kind <= tensor.Pinned && !d.info.OnHost
	if b.aligned && start%dtype.Size() != 0 {
		return nil, fmt.Errorf("%w: address %#x is not aligned for %v", tensor.ErrView, start, dtype)
	}
	b.memory.Store(m)
	return info, nil
}

func (o *outside) enterFile(info fs.FileInfo) *space {
	i := slices.IndexFunc(o.files, func(f *fileSpace) bool { return os.SameFile(f.info, info) })
	if i < 0 {
		i, o.files = len(o.files), append(o.files, &fileSpace{info: info, space: newSpace()})
	}
	o.files[i].users++
	return o.files[i].space
}

// enterMemory puts b in the space of the exported buffer that it lies in, if there is one.
func (o *outside) enterMemory(b *buffer) {
	for parent := range o.exported {
		m := parent.memory.Load()
		if m == nil || parent.heap == nil {
			continue
		}
		if at := b.extent.Start - int(m.Address); at >= 0 && at+b.size() <= parent.size() && b.size() > 0 {
			b.parent, b.space, b.extent = parent, parent.space, region.Run{Start: at, End: at + b.size()}
			parent.exports++
			return
		}
	}
	if o.pointers == nil {
		o.pointers = newSpace()
	}
	b.space = o.pointers
}

// unwrap lets go of wrapped memory that no op uses any more. It needs s.mu.
func (s *Scheduler) unwrap(b *buffer) {
	o := &s.outside
	b.memory.Store(nil)
	if i := slices.IndexFunc(o.files, func(f *fileSpace) bool { return f.space == b.space }); i >= 0 {
		if o.files[i].users--; o.files[i].users == 0 {
			o.files = slices.Delete(o.files, i, i+1)
		}
	}
	if s.clearUnshared(b); b.parent != nil {
		s.unexport(b.parent)
	}
	if release := b.onRelease; release != nil {
		call := func() {
			guard(func() error { return callCustom(func() error { release(); return nil }) }, func(err error) {
				if err != nil {
					s.config.Logger.Error("sluice: a release callback failed", "error", err)
				}
			})
		}
		if o.tornDown {
			go call()
		} else {
			s.background.Go(call)
		}
	}
}

// clearUnshared clears the marks on the bytes of b that no other tensor wraps,
// since the next memory at those addresses has nothing to do with them.
func (s *Scheduler) clearUnshared(b *buffer) {
	if whole := b.whole(); b.parent != nil || !b.space.marks.any.Load() || b.space.marks.cause(&whole, math.MaxUint64, false) == nil {
		return
	}
	alone := region.Runs{b.extent}
	for other := range s.buffers {
		if other.space == b.space && other.size() > 0 && other.extent.Start < b.extent.End && other.extent.End > b.extent.Start {
			alone = alone.Minus(region.Runs{other.extent})
		}
	}
	for _, run := range alone {
		r := region.Range(run.Start, run.End)
		b.space.marks.clear(&r, math.MaxUint64)
	}
}
