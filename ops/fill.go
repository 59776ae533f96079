package ops

import "github.com/sluice/sluice/tensor"

// FillZero sets every element of Dst to zero.
type FillZero struct {
	Dst tensor.Tensor
}

// Name returns "fill_zero".
func (FillZero) Name() string { return "fill_zero" }

// Lower implements [Command].
func (op FillZero) Lower(w *Work) error { return w.set(&op.Dst, tensor.Scalar{}) }

// Fill sets every element of Dst to Value, which Dst's dtype must be able to hold.
type Fill struct {
	Dst   tensor.Tensor
	Value tensor.Scalar
}

// Name returns "fill".
func (Fill) Name() string { return "fill" }

// Lower implements [Command].
func (op Fill) Lower(w *Work) error { return w.set(&op.Dst, op.Value) }

func (w *Work) set(dst *tensor.Tensor, value tensor.Scalar) error {
	err := w.declare(dst, true)
	if err == nil {
		value, err = fit(value, dst.DType())
	}
	if err == nil {
		w.fill(dst, value)
	}
	return err
}

// fit converts a fill value. The zero Scalar is zero in any dtype.
func fit(value tensor.Scalar, dtype tensor.DType) (tensor.Scalar, error) {
	if value == (tensor.Scalar{}) {
		return value, nil
	}
	return value.Fit(dtype)
}
