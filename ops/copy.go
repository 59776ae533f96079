package ops

import (
	"fmt"

	"github.com/sluice/sluice/tensor"
)

// Copy copies Src, broadcast to Dst's shape, bit for bit. The dtypes must match.
type Copy struct {
	Dst, Src tensor.Tensor
}

// Name returns "copy".
func (Copy) Name() string { return "copy" }

// Lower implements [Command].
func (op Copy) Lower(w *Work) error { return w.copy(&op.Dst, &op.Src) }

func (w *Work) copy(dst, src *tensor.Tensor) error {
	if err := w.declarePair(dst, src); err != nil {
		return err
	}
	if err := sameMeaning(dst, src); err != nil {
		return err
	}
	return w.transfer(dst, src, nil, nil)
}

func (w *Work) declarePair(dst, src *tensor.Tensor) error {
	if err := w.declare(dst, true); err != nil {
		return err
	}
	return w.declare(src, false)
}

// sameMeaning checks that src's bits mean the same in dst.
func sameMeaning(dst, src *tensor.Tensor) error {
	if dst.DType() != src.DType() {
		return fmt.Errorf("%w: dst is %v and src is %v; use cast to convert", tensor.ErrDType, dst.DType(), src.DType())
	}
	if dst.Scales() == nil || src.Scales() == nil {
		return nil
	}
	spread := *src
	for spread.Rank() > dst.Rank() {
		spread = spread.Squeeze(0)
	}
	if spread = spread.Broadcast(dst.Shape()...); spread.Err() == nil && !dst.Scales().Equal(spread.Scales()) {
		return fmt.Errorf("%w: dst and src are quantized with different scales", tensor.ErrDType)
	}
	return nil
}

// Cast copies Src, broadcast to Dst's shape, and converts it to Dst's dtype in
// the same pass, by the rules of [tensor.Scalar.Convert].
//
// A quantized Src is dequantized: its scheme gives the scale and bias, unless
// Dst has the same dtype. To convert the stored values instead, Bitcast it first.
type Cast struct {
	Dst, Src tensor.Tensor
	// With Scale or Bias, each element becomes src*scale + bias first. Each holds
	// no value, one value, or one for each position along Dst's Axis.
	Scale, Bias []float64
	Axis        int
}

// Name returns "cast".
func (Cast) Name() string { return "cast" }

// Lower implements [Command].
func (op Cast) Lower(w *Work) error {
	err := w.declarePair(&op.Dst, &op.Src)
	var scales *tensor.Scales
	switch scaled, quantized := len(op.Scale)+len(op.Bias) > 0, op.Src.Scales() != nil; {
	case err != nil:
	case scaled && quantized:
		err = fmt.Errorf("%w: src is quantized, and so has its own scale and bias", ErrInvalid)
	case scaled:
		scales, err = tensor.NewScales(op.Dst, op.Scale, op.Bias, op.Axis)
	case quantized && op.Dst.DType() == op.Src.DType():
		err = sameMeaning(&op.Dst, &op.Src)
	default:
		scales = op.Src.Scales()
	}
	if err != nil {
		return err
	}
	return w.transfer(&op.Dst, &op.Src, scales, nil)
}

// Dequantize is the [Cast] that applies the scheme of a quantized Src.
type Dequantize struct {
	Dst, Src tensor.Tensor
}

// Name returns "dequantize".
func (Dequantize) Name() string { return "dequantize" }

// Lower implements [Command].
func (op Dequantize) Lower(w *Work) error {
	err := w.declarePair(&op.Dst, &op.Src)
	if err == nil && op.Src.Scales() == nil {
		err = fmt.Errorf("%w: src %v is not quantized", tensor.ErrDType, op.Src)
	}
	if err != nil {
		return err
	}
	return w.transfer(&op.Dst, &op.Src, op.Src.Scales(), nil)
}

// Materialize makes a new contiguous tensor that has the values of the view
// Src. The caller owns the result.
type Materialize struct {
	Src tensor.Tensor
	// DType converts the values if it is set.
	DType tensor.DType
	// Kind is the kind of the new memory, by default that of the stream's device.
	Kind tensor.Kind
}

// Name returns "materialize".
func (Materialize) Name() string { return "materialize" }

// Output describes the result, or carries the op's error.
func (op Materialize) Output() tensor.Tensor {
	if op.DType != 0 {
		return op.Src.DenseAs(op.DType)
	}
	return op.Src.Dense()
}

// LowerInto is like [Command.Lower], given Output's layout over new memory.
func (op Materialize) LowerInto(w *Work, out tensor.Tensor) error {
	return Cast{Dst: out, Src: op.Src}.Lower(w)
}
