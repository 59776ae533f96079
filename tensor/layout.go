package tensor

import (
	"fmt"
	"math/bits"
	"slices"
)

// MaxRank is the greatest number of axes that a tensor may have.
const MaxRank = 8

// maxExtent bounds sizes, strides and spans, so that sums of them over all
// axes, in bytes, cannot overflow. It is 64 PiB of U8.
const maxExtent = 1 << 56

// Layout maps coordinates to positions in a storage, counted in elements:
// Offset plus the sum of each coordinate times its stride. Entries of Shape and
// Strides from Rank on are zero, so layouts can be compared with ==.
type Layout struct {
	Rank    int
	Offset  int
	Shape   [MaxRank]int
	Strides [MaxRank]int
}

// product multiplies two sizes that are not negative, and reports whether the result is within bounds.
func product(a, b int) (int, bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	return int(low), high == 0 && low <= maxExtent
}

// denseLayout returns the row-major layout of a shape.
func denseLayout(shape []int) (Layout, error) {
	l := Layout{Rank: len(shape)}
	if l.Rank > MaxRank {
		return Layout{}, fmt.Errorf("%w: rank %d is above the limit of %d", ErrShape, l.Rank, MaxRank)
	}
	stride := 1
	for axis, size := range slices.Backward(shape) {
		if size < 0 {
			return Layout{}, fmt.Errorf("%w: axis %d of %v is negative", ErrShape, axis, slices.Clone(shape))
		}
		l.Shape[axis], l.Strides[axis] = size, stride
		var ok bool
		if stride, ok = product(stride, max(size, 1)); !ok {
			return Layout{}, fmt.Errorf("%w: shape %v has more than 2^56 elements", ErrOverflow, slices.Clone(shape))
		}
	}
	return l, nil
}

// stridedLayout returns a layout whose span is known not to overflow.
func stridedLayout(shape, strides []int, offset int) (Layout, error) {
	l, err := denseLayout(shape)
	if err != nil {
		return l, err
	}
	if len(strides) != l.Rank {
		return l, fmt.Errorf("%w: %d strides for %d axes", ErrView, len(strides), l.Rank)
	}
	l.Offset = offset
	span := 0
	for axis, stride := range strides {
		reach, ok := product(max(stride, -stride), max(shape[axis]-1, 1))
		if shape[axis] > 1 {
			span += reach
		}
		if !ok || span > maxExtent {
			return l, fmt.Errorf("%w: stride %d on axis %d", ErrOverflow, stride, axis)
		}
		l.Strides[axis] = stride
	}
	if offset < 0 || offset > maxExtent {
		return l, fmt.Errorf("%w: offset %d", ErrView, offset)
	}
	return l, nil
}

// Len returns the number of elements.
func (l *Layout) Len() int {
	n := 1
	for _, size := range l.Shape[:l.Rank] {
		n *= size
	}
	return n
}

// Span returns the lowest position reached and one past the highest. They are
// equal for an empty layout.
func (l *Layout) Span() (low, high int) {
	if l.Len() == 0 {
		return 0, 0
	}
	low, high = l.Offset, l.Offset+1
	for axis, size := range l.Shape[:l.Rank] {
		reach := (size - 1) * l.Strides[axis]
		low, high = low+min(reach, 0), high+max(reach, 0)
	}
	return low, high
}

// contiguous follows NumPy: size-1 axes do not count, and an empty layout is contiguous.
func (l *Layout) contiguous() bool {
	want := 1
	for axis := l.Rank - 1; axis >= 0; axis-- {
		if l.Shape[axis] != 1 && l.Strides[axis] != want {
			return l.Len() == 0
		}
		want *= l.Shape[axis]
	}
	return true
}

// sizes returns a copy of the shape, so that formatting it does not move l to the heap.
func (l *Layout) sizes() []int { return append([]int{}, l.Shape[:l.Rank]...) }

// push appends an axis.
func (l *Layout) push(size, stride int) {
	l.Shape[l.Rank], l.Strides[l.Rank] = size, stride
	l.Rank++
}

// resolve turns a possibly negative position into one in [0, n).
func resolve(what string, position, n int) (int, error) {
	if position < -n || position >= n {
		return 0, fmt.Errorf("%w: %s %d is out of range for %d", ErrView, what, position, n)
	}
	if position < 0 {
		position += n
	}
	return position, nil
}

// Axis resolves an axis number, which counts from the end if it is negative.
func (l *Layout) Axis(axis int) (int, error) {
	resolved, err := resolve("axis", axis, l.Rank)
	if err != nil {
		return 0, fmt.Errorf("%w: there is no axis %d at rank %d", ErrView, axis, l.Rank)
	}
	return resolved, nil
}

// ContiguousStrides returns the row-major strides of a shape.
func ContiguousStrides(shape ...int) ([]int, error) {
	l, err := denseLayout(shape)
	return l.Strides[:l.Rank], err
}
