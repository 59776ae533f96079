package tensor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/region"
)

// Tensor is a typed, strided view of a storage. Pass it by value. The zero
// Tensor is not usable, and its Err says so.
type Tensor struct {
	storage *Storage
	err     error
	scales  *Scales
	dtype   DType
	shard   shardTag
	layout  Layout
}

var errZero = fmt.Errorf("%w: it is the zero Tensor", ErrNoStorage)

// Describe returns a contiguous tensor that has a dtype and a shape but no memory.
func Describe(dtype DType, shape ...int) Tensor {
	l, err := denseLayout(shape)
	return build(dtype, l, err)
}

// Strided returns a view of storage with explicit strides and offset, both in
// elements. It carries an error if any element lies outside the storage. With
// a nil storage it only describes the layout.
func Strided(storage *Storage, dtype DType, shape, strides []int, offset int) Tensor {
	l, err := stridedLayout(shape, strides, offset)
	return build(dtype, l, err).In(storage)
}

// Failed returns a tensor that carries err.
func Failed(err error) Tensor { return Tensor{err: err} }

func build(dtype DType, l Layout, err error) Tensor {
	if err != nil {
		return Failed(err)
	}
	if !dtype.Valid() {
		return Failed(fmt.Errorf("%w: %v", ErrDType, dtype))
	}
	if _, ok := product(l.Len(), dtype.Size()); !ok {
		return Failed(fmt.Errorf("%w: %v%v has more than 2^56 bytes", ErrOverflow, dtype, l.sizes()))
	}
	return Tensor{dtype: dtype, layout: l}
}

// In returns t's layout over another storage, checked against its bounds.
func (t Tensor) In(storage *Storage) Tensor {
	if t.Err() != nil {
		return t
	}
	if low, high := t.layout.Span(); storage != nil && (low < 0 || high > storage.Size/t.dtype.Size()) {
		return Failed(fmt.Errorf("%w: %v reaches elements %d to %d of a storage that has %d",
			ErrView, t, low, high-1, storage.Size/t.dtype.Size()))
	}
	t.storage = storage
	return t
}

// Dense describes a contiguous tensor without memory that has t's dtype,
// shape, shard position and quantization.
func (t Tensor) Dense() Tensor {
	if t.Err() != nil {
		return t
	}
	dense := Describe(t.dtype, t.layout.Shape[:t.layout.Rank]...)
	dense.shard, dense.scales = t.shard, t.scales
	return dense
}

// DenseAs is Dense with another dtype. A change of dtype drops the quantization.
func (t Tensor) DenseAs(dtype DType) Tensor {
	if t.Err() == nil && dtype != t.dtype {
		dense := Describe(dtype, t.layout.Shape[:t.layout.Rank]...)
		dense.shard = t.shard
		return dense
	}
	return t.Dense()
}

// Err returns the first error in the chain of views that made t.
func (t Tensor) Err() error {
	if t.IsZero() {
		return errZero
	}
	return t.err
}

// IsZero reports whether t is the zero Tensor.
func (t Tensor) IsZero() bool { return t.dtype == 0 && t.err == nil }

// DType returns the type of the elements.
func (t Tensor) DType() DType { return t.dtype }

// Layout returns the shape, strides and offset.
func (t Tensor) Layout() Layout { return t.layout }

// Parts takes a tensor apart without copying it, for lowering. The layout is t's own, and must not be changed.
func Parts(t *Tensor) (*Storage, DType, *Layout) { return t.storage, t.dtype, &t.layout }

// Rank returns the number of axes, which is 0 for a scalar.
func (t Tensor) Rank() int { return t.layout.Rank }

// Shape returns the size of each axis.
func (t Tensor) Shape() []int { return t.layout.sizes() }

// Strides returns the distance between neighbours on each axis, in elements.
func (t Tensor) Strides() []int { return slices.Clone(t.layout.Strides[:t.layout.Rank]) }

// Offset returns the position of the first element in the storage, in elements.
func (t Tensor) Offset() int { return t.layout.Offset }

// Dim returns the size of one axis, or 0 if there is no such axis.
func (t Tensor) Dim(axis int) int {
	axis, err := t.layout.Axis(axis)
	if err != nil {
		return 0
	}
	return t.layout.Shape[axis]
}

// Len returns the number of elements, or 0 if t carries an error.
func (t Tensor) Len() int {
	if t.dtype == 0 {
		return 0
	}
	return t.layout.Len()
}

// Bytes returns the size of a dense copy of t.
func (t Tensor) Bytes() int { return t.layout.Len() * t.dtype.Size() }

// IsContiguous reports whether t is dense and row-major. As in NumPy, the
// strides of size-1 axes do not count and an empty tensor is contiguous.
func (t Tensor) IsContiguous() bool { return t.dtype != 0 && t.layout.contiguous() }

// OverlapsItself reports whether two coordinates may name one element, as in a broadcast view.
func (t Tensor) OverlapsItself() bool {
	var dims [MaxRank]region.Dim
	for axis := range t.layout.Rank {
		dims[axis] = region.Dim{N: t.layout.Shape[axis], Stride: t.layout.Strides[axis]}
	}
	return t.Len() > 0 && region.Repeats(dims[:t.layout.Rank])
}

// String describes t without its values, as in "F32[3 4] strides [1 3] on device:0".
func (t Tensor) String() string {
	if err := t.Err(); err != nil {
		return fmt.Sprintf("invalid tensor (%v)", err)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%v%v", t.dtype, t.Shape())
	if !t.IsContiguous() {
		fmt.Fprintf(&b, " strides %v", t.Strides())
	}
	if t.layout.Offset != 0 {
		fmt.Fprintf(&b, " offset %d", t.layout.Offset)
	}
	if t.storage != nil {
		fmt.Fprintf(&b, " on %v", t.storage.Place)
	}
	return b.String()
}
