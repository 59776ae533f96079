package tensor

import (
	"fmt"
	"math"
	"slices"
)

// Each function here takes a layout to a layout that reaches no position outside the first.

// Open stands for a slice bound that is left out, as in a[::-1].
const Open = math.MinInt

func (l Layout) slice(axis, start, stop, step int) (Layout, error) {
	axis, err := l.Axis(axis)
	if err != nil {
		return l, err
	}
	if step == 0 {
		return l, fmt.Errorf("%w: step 0 on axis %d", ErrView, axis)
	}
	size := l.Shape[axis]
	step = min(max(step, -maxExtent), maxExtent)
	bound := func(given, open int) int {
		if given == Open {
			return open
		}
		if given < 0 {
			given += size
		}
		if step < 0 {
			return min(max(given, -1), size-1)
		}
		return min(max(given, 0), size)
	}
	var count int
	if step > 0 {
		start = bound(start, 0)
		count = (bound(stop, size) - start + step - 1) / step
	} else {
		start = bound(start, size-1)
		count = (start - bound(stop, -1) - step - 1) / -step
	}
	l.Shape[axis] = max(count, 0)
	if count > 0 {
		l.Offset += start * l.Strides[axis]
	}
	if count > 1 {
		l.Strides[axis] *= step
	}
	return l, nil
}

func (l Layout) index(axis, index int) (Layout, error) {
	axis, err := l.Axis(axis)
	if err != nil {
		return l, err
	}
	if index, err = resolve("index", index, l.Shape[axis]); err != nil {
		return l, fmt.Errorf("%w elements on axis %d", err, axis)
	}
	out := Layout{Offset: l.Offset + index*l.Strides[axis]}
	for i := range l.Rank {
		if i != axis {
			out.push(l.Shape[i], l.Strides[i])
		}
	}
	return out, nil
}

func (l Layout) unsqueeze(axis int) (Layout, error) {
	if l.Rank == MaxRank {
		return l, fmt.Errorf("%w: rank %d is above the limit of %d", ErrShape, l.Rank+1, MaxRank)
	}
	l.Rank++
	axis, err := l.Axis(axis)
	if err != nil {
		return l, err
	}
	copy(l.Shape[axis+1:], l.Shape[axis:])
	copy(l.Strides[axis+1:], l.Strides[axis:])
	l.Shape[axis], l.Strides[axis] = 1, 0
	return l, nil
}

// unitAxis resolves an axis that must have size 1.
func (l *Layout) unitAxis(axis int) (int, error) {
	axis, err := l.Axis(axis)
	if err == nil && l.Shape[axis] != 1 {
		err = fmt.Errorf("%w: axis %d has size %d, not 1", ErrView, axis, l.Shape[axis])
	}
	return axis, err
}

func (l Layout) permute(axes []int) (Layout, error) {
	if len(axes) != l.Rank {
		return l, fmt.Errorf("%w: %d axes given for rank %d", ErrView, len(axes), l.Rank)
	}
	out := Layout{Offset: l.Offset}
	var seen [MaxRank]bool
	for _, given := range axes {
		axis, err := l.Axis(given)
		if err != nil {
			return l, err
		}
		if seen[axis] {
			return l, fmt.Errorf("%w: axis %d is repeated", ErrView, axis)
		}
		seen[axis] = true
		out.push(l.Shape[axis], l.Strides[axis])
	}
	return out, nil
}

func (l Layout) broadcast(shape []int) (Layout, error) {
	out, err := denseLayout(shape)
	if err != nil {
		return l, err
	}
	added := out.Rank - l.Rank
	if added < 0 {
		return l, fmt.Errorf("%w: cannot broadcast to %v, which has fewer axes", ErrShape, out.sizes())
	}
	out.Offset, out.Strides = l.Offset, [MaxRank]int{}
	for axis, size := range l.Shape[:l.Rank] {
		switch size {
		case shape[added+axis]:
			out.Strides[added+axis] = l.Strides[axis]
		case 1:
		default:
			return l, fmt.Errorf("%w: cannot broadcast to %v: axis %d has size %d, not 1 or %d",
				ErrShape, out.sizes(), axis, size, shape[added+axis])
		}
	}
	return out, nil
}

// shapeFor returns the dense layout of count elements, working out a size of -1.
func shapeFor(count int, shape []int) (Layout, error) {
	var room [MaxRank]int
	sizes := append(room[:0], shape...)
	open := slices.Index(sizes, -1)
	if open >= 0 {
		sizes[open] = 1
	}
	l, err := denseLayout(sizes)
	if err == nil && open >= 0 && l.Len() > 0 {
		sizes[open] = count / l.Len()
		l, err = denseLayout(sizes)
	} else if err == nil && open >= 0 {
		return l, fmt.Errorf("%w: -1 is ambiguous beside a size of 0", ErrShape)
	}
	if err == nil && l.Len() != count {
		err = fmt.Errorf("%w: %d elements do not make shape %v", ErrShape, count, slices.Clone(shape))
	}
	return l, err
}

func (l Layout) view(shape []int) (Layout, error) {
	out, err := shapeFor(l.Len(), shape)
	out.Offset = l.Offset
	if err != nil || l.Len() == 0 {
		return out, err
	}
	// Walking inward to outward, left elements at an even stride remain of the old axes taken so far.
	old, left, stride := l.Rank, 1, 1
	for axis := out.Rank - 1; axis >= 0; axis-- {
		size := out.Shape[axis]
		for left%size != 0 {
			old--
			switch {
			case l.Shape[old] == 1:
			case left == 1:
				stride = l.Strides[old]
			case l.Strides[old] != left*stride:
				return l, fmt.Errorf("%w: no strides give shape %v, because axis %d does not continue the next; materialize first",
					ErrView, out.sizes(), old)
			}
			left *= l.Shape[old]
		}
		out.Strides[axis] = stride
		left, stride = left/size, stride*size
	}
	return out, nil
}
