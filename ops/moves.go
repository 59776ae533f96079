package ops

import (
	"encoding/binary"
	"fmt"

	"github.com/sluice/sluice/tensor"
)

// begin appends a move over the axes of dst, for the caller to complete and
// normalize. It returns nil if dst is empty.
func (w *Work) begin(to *tensor.Tensor, mode Mode) *Move {
	storage, dtype, dst := tensor.Parts(to)
	if dst.Len() == 0 {
		return nil
	}
	m, size := extend(&w.Moves), dtype.Size()
	m.To, m.Mode, m.Rank = storage, mode, dst.Rank
	m.DstType, m.DstWidth, m.Dst = dtype, size, dst.Offset*size
	m.SrcType, m.SrcWidth, m.Src, m.Coef = dtype, size, 0, 0
	m.Align = alignment(storage.Base)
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
func (w *Work) fill(dst *tensor.Tensor, value tensor.Scalar) {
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
func (w *Work) transfer(to, from *tensor.Tensor, scales *tensor.Scales, blocks *Blocks) error {
	_, dstType, dst := tensor.Parts(to)
	storage, dtype, src := tensor.Parts(from)
	if axis, want := misfit(dst, src); axis >= 0 {
		return fmt.Errorf("%w: src %v does not broadcast to dst %v: its axis %d has size %d, not %d",
			tensor.ErrShape, from.Shape(), to.Shape(), axis, src.Shape[axis], want)
	}
	mode := Bits
	if dstType != dtype || scales != nil {
		mode = Convert
	}
	m := w.begin(to, mode)
	if m == nil {
		return nil
	}
	size := dtype.Size()
	m.From, m.SrcType, m.SrcWidth, m.Src = storage, dtype, size, src.Offset*size
	m.Align = min(m.Align, alignment(storage.Base))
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
		return selfOverlap(to)
	}
	return nil
}

func selfOverlap(dst *tensor.Tensor) error {
	return fmt.Errorf("%w: shape %v has strides %v", ErrSelfOverlap, dst.Shape(), dst.Strides())
}

// misfit returns the first axis of src that does not broadcast to dst and the size that it needs, or -1.
// As in NumPy's assignment, src may have extra leading axes of size 1.
func misfit(dst, src *tensor.Layout) (axis, want int) {
	for axis := range src.Rank {
		want := 1
		if at := axis + dst.Rank - src.Rank; at >= 0 {
			want = dst.Shape[at]
		}
		if size := src.Shape[axis]; size != 1 && size != want {
			return axis, want
		}
	}
	return -1, 0
}
