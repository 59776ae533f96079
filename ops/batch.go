package ops

import (
	"fmt"

	"github.com/sluice/sluice/tensor"
)

// Concat lays Srcs end to end along an axis of Dst, which they must fill exactly.
type Concat struct {
	Dst  tensor.Tensor
	Srcs []tensor.Tensor
	Axis int
}

// Name returns "concat".
func (Concat) Name() string { return "concat" }

// Lower implements [Command].
func (op Concat) Lower(w *Work) error {
	if err := w.declareWhole(&op.Dst); err != nil {
		return err
	}
	dst := op.Dst.Layout()
	axis, err := dst.Axis(op.Axis)
	if err != nil {
		return fmt.Errorf("dst %v: %w", op.Dst, err)
	}
	at := 0
	for i := range op.Srcs {
		end := at + op.Srcs[i].Dim(axis)
		if err := w.place(op.Dst.Slice(axis, at, end), &op.Srcs[i]); err != nil {
			return fmt.Errorf("source %d, at %d on axis %d of dst %v: %w", i, at, axis, op.Dst.Shape(), err)
		}
		at = end
	}
	if at != dst.Shape[axis] {
		return fmt.Errorf("%w: the sources fill %d of axis %d of dst %v", tensor.ErrShape, at, axis, op.Dst.Shape())
	}
	return nil
}

// Pad assembles ragged rows into a batch. Dst has shape [len(Rows), length, ...]
// and each row has shape [n, ...] with n at most length. The rest is set to Value.
type Pad struct {
	Dst   tensor.Tensor
	Rows  []tensor.Tensor
	Value tensor.Scalar
	// Left puts the padding before each row, as decoder prompts need.
	Left bool
}

// Name returns "pad".
func (Pad) Name() string { return "pad" }

// Lower implements [Command].
func (op Pad) Lower(w *Work) error {
	if err := w.declareWhole(&op.Dst); err != nil {
		return err
	}
	dst := op.Dst.Layout()
	if dst.Rank < 2 || dst.Shape[0] != len(op.Rows) {
		return fmt.Errorf("%w: dst %v is not a batch of %d rows", tensor.ErrShape, op.Dst.Shape(), len(op.Rows))
	}
	value, err := fit(op.Value, op.Dst.DType())
	if err != nil {
		return err
	}
	for i := range op.Rows {
		slot, n, length := op.Dst.Index(i), op.Rows[i].Dim(0), dst.Shape[1]
		row, padding := slot.Slice(0, 0, n), slot.Slice(0, n, length)
		if op.Left && n <= length {
			row, padding = slot.Slice(0, length-n, length), slot.Slice(0, 0, length-n)
		}
		if err := w.place(row, &op.Rows[i]); err != nil {
			return fmt.Errorf("row %d of dst %v: %w", i, op.Dst.Shape(), err)
		}
		w.fill(&padding, value)
	}
	return nil
}

// declareWhole declares a destination that several moves write in parts.
func (w *Work) declareWhole(dst *tensor.Tensor) error {
	err := w.declare(dst, true)
	if err == nil && dst.OverlapsItself() {
		return selfOverlap(dst)
	}
	return err
}

// place copies from into a part of a declared destination that has exactly its shape.
func (w *Work) place(part tensor.Tensor, from *tensor.Tensor) error {
	if err := w.declare(from, false); err != nil {
		return err
	}
	if !sameShape(&part, from) {
		return fmt.Errorf("%w: %v does not fit the room of %v", tensor.ErrShape, from.Shape(), part.Shape())
	}
	if err := sameMeaning(&part, from); err != nil {
		return err
	}
	return w.transfer(&part, from, nil, nil)
}

func sameShape(a, b *tensor.Tensor) bool {
	_, _, first := tensor.Parts(a)
	_, _, second := tensor.Parts(b)
	return first.Rank == second.Rank && first.Shape == second.Shape
}
