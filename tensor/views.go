package tensor

import "fmt"

// apply makes a view. A quantized tensor's scales have a layout of the same
// shape, so the same function keeps them in step.
func (t Tensor) apply(name string, view func(Layout) (Layout, error)) Tensor {
	if t.Err() != nil {
		return t
	}
	l, err := view(t.layout)
	out := build(t.dtype, l, err)
	if out.err != nil {
		return Failed(fmt.Errorf("%s of %v: %w", name, t, out.err))
	}
	out.storage = t.storage
	if t.scales != nil {
		scales := *t.scales
		if scales.Layout, err = view(scales.Layout); err != nil {
			return Failed(fmt.Errorf("%s of %v: %w: it merges the quantized axis with another", name, t, ErrView))
		}
		out.scales = &scales
	}
	return out
}

// Slice keeps start up to stop on one axis, as NumPy's start:stop does.
// Negative bounds count from the end, and bounds clamp to the axis.
func (t Tensor) Slice(axis, start, stop int) Tensor { return t.SliceStep(axis, start, stop, 1) }

// SliceStep is NumPy's start:stop:step on one axis. The step may be negative,
// and either bound may be [Open].
func (t Tensor) SliceStep(axis, start, stop, step int) Tensor {
	return t.apply("slice", func(l Layout) (Layout, error) { return l.slice(axis, start, stop, step) })
}

// Flip reverses one axis.
func (t Tensor) Flip(axis int) Tensor {
	return t.apply("flip", func(l Layout) (Layout, error) { return l.slice(axis, Open, Open, -1) })
}

// Select picks one position on an axis, and removes that axis.
func (t Tensor) Select(axis, index int) Tensor {
	return t.apply("index", func(l Layout) (Layout, error) { return l.index(axis, index) })
}

// Index picks a position on each of the leading axes, as NumPy's a[i, j] does.
func (t Tensor) Index(indices ...int) Tensor {
	if len(indices) > t.layout.Rank && t.Err() == nil {
		return Failed(fmt.Errorf("index of %v: %w: %d indices for rank %d", t, ErrView, len(indices), t.layout.Rank))
	}
	for axis := len(indices) - 1; axis >= 0; axis-- {
		t = t.Select(axis, indices[axis])
	}
	return t
}

// Permute reorders the axes: axis i of the result is axis axes[i] of t.
func (t Tensor) Permute(axes ...int) Tensor {
	return t.apply("permute", func(l Layout) (Layout, error) { return l.permute(axes) })
}

// View reshapes without a copy. One size may be -1, which takes what is left.
// It carries an error where no strides can express the shape.
func (t Tensor) View(shape ...int) Tensor {
	return t.apply("view", func(l Layout) (Layout, error) { return l.view(shape) })
}

// Broadcast is NumPy's broadcast_to. The result can be read or filled, but not copied into.
func (t Tensor) Broadcast(shape ...int) Tensor {
	return t.apply("broadcast", func(l Layout) (Layout, error) { return l.broadcast(shape) })
}

// Repeat stretches an axis of size 1 to count, without a copy.
func (t Tensor) Repeat(axis, count int) Tensor {
	return t.apply("repeat", func(l Layout) (Layout, error) {
		axis, err := l.unitAxis(axis)
		if err != nil {
			return l, err
		}
		shape := l.Shape
		shape[axis] = count
		return l.broadcast(shape[:l.Rank])
	})
}

// Squeeze removes an axis of size 1.
func (t Tensor) Squeeze(axis int) Tensor {
	return t.apply("squeeze", func(l Layout) (Layout, error) {
		axis, err := l.unitAxis(axis)
		if err != nil {
			return l, err
		}
		return l.index(axis, 0)
	})
}

// Unsqueeze inserts an axis of size 1, which becomes the given axis of the result.
func (t Tensor) Unsqueeze(axis int) Tensor {
	return t.apply("unsqueeze", func(l Layout) (Layout, error) { return l.unsqueeze(axis) })
}

// Bitcast reads the same bytes as another dtype. Between dtypes of different
// sizes the last axis must be dense, and it grows or shrinks to match.
func (t Tensor) Bitcast(dtype DType) Tensor {
	if t.Err() != nil {
		return t
	}
	from, to := t.dtype.Size(), dtype.Size()
	l, err := t.layout, error(nil)
	if dtype.Valid() && from != to {
		l, err = l.rescale(from, to)
	}
	out := build(dtype, l, err)
	if out.err != nil {
		return Failed(fmt.Errorf("bitcast of %v to %v: %w", t, dtype, out.err))
	}
	out.storage = t.storage
	return out
}

// rescale recounts a layout of from-byte elements in to-byte elements.
func (l Layout) rescale(from, to int) (Layout, error) {
	last := l.Rank - 1
	if last < 0 || (l.Strides[last] != 1 && l.Shape[last] > 1) {
		return l, fmt.Errorf("%w: it needs a dense last axis", ErrView)
	}
	left := 0
	recount := func(n *int) {
		left |= *n * from % to
		*n = *n * from / to
	}
	recount(&l.Offset)
	recount(&l.Shape[last])
	for axis := range last {
		if l.Shape[axis] > 1 {
			recount(&l.Strides[axis])
		}
	}
	l.Strides[last] = 1
	if left != 0 {
		return l, fmt.Errorf("%w: its rows do not start and end on multiples of %d bytes", ErrView, to)
	}
	return l, nil
}
