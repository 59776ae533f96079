package ops

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/tensor"
)

// CopyBlocks gathers and scatters along an axis: block From[i] of Src goes to
// block To[i] of Dst. It conflicts with other ops only on the blocks that it
// names. Negative indices count from the end, and To must have no repeats.
type CopyBlocks struct {
	Dst, Src tensor.Tensor
	// Layers are further pairs of tensors that take the same lists. Dst and Src
	// may be left out if there are any.
	Layers   []Layer
	Axis     int
	From, To []int
}

// Layer is one pair of tensors in a [CopyBlocks].
type Layer struct {
	Dst, Src tensor.Tensor
}

// Name returns "copy_blocks".
func (CopyBlocks) Name() string { return "copy_blocks" }

// Lower implements [Command].
func (op CopyBlocks) Lower(w *Work) error {
	var first error
	if len(op.Layers) == 0 || !op.Dst.IsZero() || !op.Src.IsZero() {
		first = op.lowerLayer(w, &op.Dst, &op.Src)
	}
	// Lowering goes on after an error, so that w lists the blocks of every layer.
	for i := range op.Layers {
		if err := op.lowerLayer(w, &op.Layers[i].Dst, &op.Layers[i].Src); err != nil && first == nil {
			first = fmt.Errorf("layer %d: %w", i, err)
		}
	}
	return first
}

func (op *CopyBlocks) lowerLayer(w *Work, dstAll, srcAll *tensor.Tensor) error {
	if err := w.open(dstAll, true); err != nil {
		return err
	}
	earlier := len(w.Accesses)
	blocks := &Blocks{}
	var err error
	if blocks.To, blocks.DstStep, err = w.touchBlocks(dstAll, op.Axis, op.To, true); err != nil {
		return fmt.Errorf("to: %w", err)
	}
	if err := w.open(srcAll, false); err != nil {
		return err
	}
	if blocks.From, blocks.SrcStep, err = w.touchBlocks(srcAll, op.Axis, op.From, false); err != nil {
		return fmt.Errorf("from: %w", err)
	}
	dst, src := firstBlock(dstAll, op.Axis), firstBlock(srcAll, op.Axis)
	switch {
	case len(op.From) != len(op.To):
		return fmt.Errorf("%w: from has %d indices and to has %d", ErrInvalid, len(op.From), len(op.To))
	case !sameShape(&dst, &src):
		return fmt.Errorf("%w: dst %v and src %v differ apart from axis %d", tensor.ErrShape, dstAll.Shape(), srcAll.Shape(), op.Axis)
	case dstAll.OverlapsItself():
		return fmt.Errorf("%w: %v", ErrSelfOverlap, *dstAll)
	case collides(&w.Accesses[earlier], w.Accesses[:earlier], true):
		return fmt.Errorf("%w: it shares blocks with an earlier layer", ErrSelfOverlap)
	}
	if err := op.checkBlocks(dstAll, srcAll, blocks); err != nil || len(op.To) == 0 {
		return err
	}
	return w.transfer(&dst, &src, nil, blocks)
}

func (op *CopyBlocks) checkBlocks(dst, src *tensor.Tensor, blocks *Blocks) error {
	sorted := slices.Clone(blocks.To)
	slices.Sort(sorted)
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return fmt.Errorf("%w: to repeats block %d", ErrSelfOverlap, sorted[i])
		}
	}
	if dst.Scales() == nil || src.Scales() == nil {
		return sameMeaning(dst, src)
	}
	for i := range blocks.To {
		to, from := dst.Select(op.Axis, blocks.To[i]), src.Select(op.Axis, blocks.From[i])
		if err := sameMeaning(&to, &from); err != nil {
			return err
		}
	}
	return nil
}

// firstBlock returns block 0 of t, without the axis. If there is none, it has only the shape.
func firstBlock(t *tensor.Tensor, axis int) tensor.Tensor {
	if t.Dim(axis) == 0 {
		shape := t.Shape()
		shape[(axis+len(shape))%len(shape)] = 1
		return tensor.Describe(t.DType(), shape...).Select(axis, 0)
	}
	return t.Select(axis, 0)
}

// touchBlocks records an access to the valid ones of the named blocks. It
// returns the resolved indices and the bytes between blocks.
func (w *Work) touchBlocks(t *tensor.Tensor, axis int, indices []int, write bool) (valid []int, step int, err error) {
	storage, dtype, l := tensor.Parts(t)
	if axis, err = l.Axis(axis); err != nil {
		w.touch(t, write)
		return nil, 0, fmt.Errorf("%v: %w", *t, err)
	}
	count := l.Shape[axis]
	step = l.Strides[axis] * dtype.Size()
	valid = make([]int, 0, len(indices))
	for _, index := range indices {
		switch {
		case index >= 0 && index < count:
			valid = append(valid, index)
		case index < 0 && index >= -count:
			valid = append(valid, index+count)
		case err == nil:
			err = fmt.Errorf("%w: block %d is out of range for axis %d of %v", tensor.ErrView, index, axis, *t)
		}
	}
	if len(valid) == 0 || t.Len() == 0 {
		w.access(storage, write).Region.Reset(0, 0)
	} else {
		block := t.Select(axis, 0)
		w.touch(&block, write).Pick(valid, step)
	}
	return valid, step, err
}
