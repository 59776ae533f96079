package ops

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/tensor"
)

var (
	// ErrSelfOverlap reports a destination that names one element twice.
	ErrSelfOverlap = errors.New("destination overlaps itself")
	// ErrInvalid reports an op that lacks a field or has a bad list.
	ErrInvalid = errors.New("invalid op")
)

// Op is a message that a stream takes: a [Command] or a [Producer].
type Op interface {
	// Name names the op in errors and spans.
	Name() string
}

// Command is an op on tensors that exist.
type Command interface {
	Op
	// Lower validates the op and adds it to w, which is empty. After an error,
	// w still lists what the op was to write, as far as that is known.
	Lower(w *Work) error
}

// Producer is an op whose result needs new memory.
type Producer interface {
	Op
	// Output describes the result, or carries the op's error.
	Output() tensor.Tensor
	// LowerInto is like [Command.Lower], given Output's layout over new memory.
	LowerInto(w *Work, out tensor.Tensor) error
}

// Access is a part of a storage that an op reads or writes. It may be empty.
type Access struct {
	Storage *tensor.Storage
	Write   bool
	// Region is in the coordinates of the storage's space.
	Region region.Region
}

// Move is a transfer between two storages. From is nil in Pattern mode.
type Move struct {
	To, From *tensor.Storage
	Transfer
}

// Work is a validated and lowered op.
type Work struct {
	// Accesses lists everything that the op touches.
	Accesses []Access
	// Moves write disjoint bytes, so they may run in any order unless Aliased.
	Moves []Move
	// Custom is set, instead of Moves, for a user's op.
	Custom *Custom
	// Describe asks lowering to list the op's tensors in Writes and Reads, for a trace.
	Describe      bool
	Writes, Reads []tensor.Tensor
}

// Reset empties w, keeping its capacity and none of its references.
func (w *Work) Reset() {
	for i := range w.Accesses {
		w.Accesses[i].Storage, w.Accesses[i].Region.Picks = nil, nil
	}
	for i := range w.Moves {
		m := &w.Moves[i]
		m.To, m.From = nil, nil
		if m.Blocks != nil || m.Scale != nil {
			m.Blocks, m.Scale, m.Bias = nil, nil, nil
		}
	}
	w.Accesses, w.Moves = w.Accesses[:0], w.Moves[:0]
	if w.Custom != nil || w.Describe {
		w.Custom, w.Describe, w.Writes, w.Reads = nil, false, nil, nil
	}
}

// Aliased reports whether the op may read a byte that it writes.
func (w *Work) Aliased() bool {
	for i := range w.Accesses {
		if a := &w.Accesses[i]; a.Write && collides(a, w.Accesses, false) {
			return true
		}
	}
	return false
}

// collides reports whether a overlaps one of the writes, or one of the reads, among others.
func collides(a *Access, others []Access, writes bool) bool {
	for i := range others {
		if b := &others[i]; b.Write == writes && b.Storage.Space == a.Storage.Space && b.Region.Overlaps(&a.Region) {
			return true
		}
	}
	return false
}

// Add appends a move that is already lowered, with its accesses.
func (w *Work) Add(m *Move) {
	*extend(&w.Moves) = *m
	m.Footprint(&w.access(m.To, true).Region, DstSide, m.To.Base)
	if m.From != nil {
		m.Footprint(&w.access(m.From, false).Region, SrcSide, m.From.Base)
	}
}

// extend lengthens a list by one element, without clearing it.
func extend[T any](list *[]T) *T {
	n := len(*list)
	if n == cap(*list) {
		*list = slices.Grow(*list, 1)
	}
	*list = (*list)[:n+1]
	return &(*list)[n]
}

func (w *Work) access(s *tensor.Storage, write bool) *Access {
	a := extend(&w.Accesses)
	a.Storage, a.Write = s, write
	return a
}

// operand is a tensor taken apart for lowering.
type operand struct {
	storage *tensor.Storage
	dtype   tensor.DType
	tensor.Layout
}

func (o *operand) set(t *tensor.Tensor) {
	// One tuple assignment would copy the layout twice.
	o.Layout = t.Layout()
	o.storage = t.Storage()
	o.dtype = t.DType()
}

func (o *operand) shape() []int { return slices.Clone(o.Shape[:o.Rank]) }

// open validates a tensor and takes it apart.
func (w *Work) open(o *operand, t *tensor.Tensor, write bool) error {
	o.set(t)
	if o.storage == nil {
		role, err := "src", t.Err()
		if write {
			role = "dst"
		}
		if err == nil {
			err = fmt.Errorf("%v: %w", *t, tensor.ErrNoStorage)
		}
		return fmt.Errorf("%s: %w", role, err)
	}
	if w.Describe && write {
		w.Writes = append(w.Writes, *t)
	} else if w.Describe {
		w.Reads = append(w.Reads, *t)
	}
	return nil
}

// declare is open, and records that all of the tensor is accessed.
func (w *Work) declare(o *operand, t *tensor.Tensor, write bool) error {
	err := w.open(o, t, write)
	if err == nil {
		w.touch(o, write)
	}
	return err
}

// touch records an access to all of o.
func (w *Work) touch(o *operand, write bool) *region.Region {
	r, size := &w.access(o.storage, write).Region, o.dtype.Size()
	r.Reset(o.storage.Base+o.Offset*size, size)
	for axis := o.Rank - 1; axis >= 0; axis-- {
		if o.Shape[axis] == 0 {
			r.Reset(0, 0)
			break
		}
		r.Repeat(o.Shape[axis], o.Strides[axis]*size)
	}
	return r
}

// begin appends a move over the axes of dst, for the caller to complete and
// normalize. It returns nil if dst is empty.
func (w *Work) begin(dst *operand, mode Mode) *Move {
	if dst.Len() == 0 {
		return nil
	}
	m, size := extend(&w.Moves), dst.dtype.Size()
	m.To, m.Mode, m.Rank = dst.storage, mode, dst.Rank
	m.DstType, m.DstWidth, m.Dst = dst.dtype, size, dst.Offset*size
	m.SrcType, m.SrcWidth, m.Src, m.Coef = dst.dtype, size, 0, 0
	m.Align = alignment(dst.storage.Base)
	for i := range dst.Rank {
		axis := dst.Rank - 1 - i
		m.Axes[i] = Axis{N: dst.Shape[axis], Dst: dst.Strides[axis] * size}
	}
	return m
}

func alignment(address int) int {
	bits := address | MaxWidth
	return bits & -bits
}

// fill appends a move that writes value, which has dst's dtype, all over dst.
func (w *Work) fill(dst *operand, value tensor.Scalar) {
	m := w.begin(dst, Pattern)
	if m == nil {
		return
	}
	word := value.Bits()
	for bits := 8 * m.DstWidth; bits < 64; bits *= 2 {
		word |= word << bits
	}
	binary.LittleEndian.PutUint64(m.Pattern[:], word)
	binary.LittleEndian.PutUint64(m.Pattern[8:], word)
	m.Normalize()
}

// transfer appends a move from src, broadcast to dst's shape. Scales, if any,
// have the shape of either. Blocks, if any, repeat the move.
func (w *Work) transfer(dst, src *operand, scales *tensor.Scales, blocks *Blocks) error {
	if err := broadcasts(dst, src); err != nil {
		return err
	}
	mode := Bits
	if dst.dtype != src.dtype || scales != nil {
		mode = Convert
	}
	m := w.begin(dst, mode)
	if m == nil {
		return nil
	}
	size := src.dtype.Size()
	m.From, m.SrcType, m.SrcWidth, m.Src = src.storage, src.dtype, size, src.Offset*size
	m.Align = min(m.Align, alignment(src.storage.Base))
	for i := range min(src.Rank, dst.Rank) {
		if axis := src.Rank - 1 - i; src.Shape[axis] != 1 {
			m.Axes[i].Src = src.Strides[axis] * size
		}
	}
	if scales != nil {
		l := &scales.Layout
		m.Scale, m.Bias, m.Coef = scales.Scale, scales.Bias, l.Offset
		for i := range min(l.Rank, dst.Rank) {
			if axis := l.Rank - 1 - i; l.Shape[axis] != 1 {
				m.Axes[i].Coef = l.Strides[axis]
			}
		}
	}
	if blocks != nil {
		m.Blocks = blocks
	}
	m.Normalize()
	if m.WritesTwice() {
		return selfOverlap(dst)
	}
	return nil
}

func selfOverlap(dst *operand) error {
	return fmt.Errorf("%w: shape %v has strides %v", ErrSelfOverlap, dst.shape(), slices.Clone(dst.Strides[:dst.Rank]))
}

// broadcasts applies NumPy's rule for assignment, which also lets src have extra leading axes of size 1.
func broadcasts(dst, src *operand) error {
	for axis := range src.Rank {
		want := 1
		if at := axis + dst.Rank - src.Rank; at >= 0 {
			want = dst.Shape[at]
		}
		if size := src.Shape[axis]; size != 1 && size != want {
			return fmt.Errorf("%w: src %v does not broadcast to dst %v: its axis %d has size %d, not %d",
				tensor.ErrShape, src.shape(), dst.shape(), axis, size, want)
		}
	}
	return nil
}
