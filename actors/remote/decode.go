package remote

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

const (
	// maxExtent bounds every offset, and every product of a count and a stride,
	// so that no sum of them overflows. It also stands for the size of memory elsewhere.
	maxExtent = 1 << 54
	// maxRewrite bounds what a fill that overlaps itself writes beyond the size of its memory.
	maxRewrite = 256 << 20
)

// decode makes t the transfer that m describes, between memories of the given
// sizes. It believes nothing: without an error, t has every invariant of
// [ops.Transfer] and stays within both memories.
func decode(t *ops.Transfer, m *wire.Move, dstSize, srcSize int) error {
	*t = ops.Transfer{}
	if err := decodeElement(t, m); err != nil {
		return err
	}
	if err := decodeLoops(t, m); err != nil {
		return err
	}
	written, ok := product(t.DstWidth, t.BlockCount())
	for i := 0; ok && i < t.Rank; i++ {
		written, ok = product(written, t.Axes[i].N)
	}
	if !ok {
		return fmt.Errorf("%w: the move has too many elements", tensor.ErrOverflow)
	}

	dst, src, coef := reach{width: t.DstWidth}, reach{width: t.SrcWidth}, reach{width: 1}
	dst.shift(1, 1, t.Dst)
	src.shift(1, 1, t.Src)
	coef.shift(1, 1, t.Coef)
	for _, a := range t.Axes[:t.Rank] {
		dst.shift(0, a.N-1, a.Dst)
		src.shift(0, a.N-1, a.Src)
		coef.shift(0, a.N-1, a.Coef)
	}
	if b := t.Blocks; b != nil {
		dst.shift(slices.Min(b.To), slices.Max(b.To), b.DstStep)
		src.shift(slices.Min(b.From), slices.Max(b.From), b.SrcStep)
	}
	err := dst.within("dst", dstSize)
	if err == nil && t.Mode != ops.Pattern {
		err = src.within("src", srcSize)
	}
	if err == nil && t.Scale != nil {
		err = coef.within("the scales", len(t.Scale))
	}
	if err != nil {
		return err
	}

	t.Normalize()
	switch {
	case t.Blocks != nil && t.Rank == tensor.MaxRank:
		return fmt.Errorf("%w: blocks of %d axes", ops.ErrInvalid, t.Rank)
	case t.Mode == ops.Pattern && written > dstSize+maxRewrite:
		return fmt.Errorf("%w: a fill of %d bytes in a memory of %d", ops.ErrSelfOverlap, written, dstSize)
	case t.Mode != ops.Pattern && (t.WritesTwice() || blocksCollide(t)):
		return ops.ErrSelfOverlap
	}
	return nil
}

func decodeElement(t *ops.Transfer, m *wire.Move) error {
	t.Mode, t.DstType, t.SrcType = ops.Mode(m.GetMode()), tensor.DType(m.GetDstType()), tensor.DType(m.GetSrcType())
	t.DstWidth, t.SrcWidth, t.Align = int(m.GetDstWidth()), int(m.GetSrcWidth()), int(m.GetAlign())
	converts := t.Mode == ops.Convert
	switch {
	case m.GetMode() > uint32(ops.Convert):
		return fmt.Errorf("%w: mode %d", ops.ErrInvalid, m.GetMode())
	case max(m.GetDstType(), m.GetSrcType()) > 0xFF || !t.DstType.Valid() || !t.SrcType.Valid():
		return fmt.Errorf("%w: numbers %d and %d", tensor.ErrDType, m.GetDstType(), m.GetSrcType())
	case !isWidth(t.DstWidth) || !isWidth(t.SrcWidth) || !isWidth(t.Align),
		converts && (t.DstWidth != t.DstType.Size() || t.SrcWidth != t.SrcType.Size()),
		!converts && t.DstWidth != t.SrcWidth:
		return fmt.Errorf("%w: widths %d and %d and alignment %d, for %v and %v", ops.ErrInvalid, t.DstWidth, t.SrcWidth, t.Align, t.DstType, t.SrcType)
	case len(m.GetScale()) != len(m.GetBias()) || len(m.GetScale()) > maxList || (len(m.GetScale()) > 0 && !converts):
		return fmt.Errorf("%w: %d scales and %d biases in mode %d", ops.ErrInvalid, len(m.GetScale()), len(m.GetBias()), t.Mode)
	case t.Mode == ops.Pattern && len(m.GetPattern()) != t.DstWidth:
		return fmt.Errorf("%w: a pattern of %d bytes for elements of %d", ops.ErrInvalid, len(m.GetPattern()), t.DstWidth)
	case t.Mode == ops.Pattern:
		for at := 0; at < ops.MaxWidth; at += t.DstWidth {
			copy(t.Pattern[at:], m.GetPattern())
		}
	case len(m.GetScale()) > 0:
		t.Scale, t.Bias, t.Coef = m.GetScale(), m.GetBias(), int(m.GetCoef())
	case t.DstType == t.SrcType:
		t.Mode = ops.Bits
	}
	return nil
}

func isWidth(n int) bool { return n > 0 && n <= ops.MaxWidth && n&(n-1) == 0 }

func decodeLoops(t *ops.Transfer, m *wire.Move) error {
	axes := m.GetAxes()
	if t.Rank = len(axes) / 4; t.Rank == 0 || t.Rank > tensor.MaxRank || len(axes)%4 != 0 {
		return fmt.Errorf("%w: %d numbers for the axes", tensor.ErrShape, len(axes))
	}
	if t.Dst = int(m.GetDst()); t.Mode != ops.Pattern {
		t.Src = int(m.GetSrc())
	}
	for i := range t.Rank {
		a := &t.Axes[i]
		if a.N, a.Dst = int(axes[4*i]), int(axes[4*i+1]); a.N < 1 {
			return fmt.Errorf("%w: axis %d has %d steps", tensor.ErrShape, i, a.N)
		}
		if t.Mode != ops.Pattern {
			a.Src = int(axes[4*i+2])
		}
		if t.Scale != nil {
			a.Coef = int(axes[4*i+3])
		}
	}
	to, from := m.GetToBlocks(), m.GetFromBlocks()
	switch {
	case len(to) == 0 && len(from) == 0:
		return nil
	case len(to) != len(from) || len(to) > maxList || t.Mode != ops.Bits:
		return fmt.Errorf("%w: %d blocks from %d in mode %d", ops.ErrInvalid, len(to), len(from), t.Mode)
	case min(slices.Min(to), slices.Min(from)) < 0:
		return fmt.Errorf("%w: a block has a negative index", tensor.ErrView)
	}
	t.Blocks = &ops.Blocks{To: convert[int](to), From: convert[int](from), DstStep: int(m.GetDstStep()), SrcStep: int(m.GetSrcStep())}
	return nil
}

// product multiplies a count by a stride, and reports whether both and the result are within maxExtent.
func product(count, stride int) (int, bool) {
	size := uint64(max(stride, -stride))
	high, low := bits.Mul64(uint64(count), size)
	return count * stride, high == 0 && max(low, size, uint64(count)) <= maxExtent
}

// reach is the lowest and the highest offset of an element on one side of a move.
type reach struct {
	width, low, high     int
	overflow, misaligned bool
}

// shift adds any multiple of a stride from first to last, where 0 <= first <= last.
func (r *reach) shift(first, last, stride int) {
	far, ok := product(last, stride)
	r.low, r.high = r.low+min(first*stride, far), r.high+max(first*stride, far)
	r.overflow, r.misaligned = r.overflow || !ok, r.misaligned || stride&(r.width-1) != 0
}

func (r *reach) within(side string, size int) error {
	switch {
	case r.overflow:
		return fmt.Errorf("%w: the offsets of %s", tensor.ErrOverflow, side)
	case r.misaligned:
		return fmt.Errorf("%w: an offset or a stride of %s is no multiple of its %d-byte elements", tensor.ErrView, side, r.width)
	case r.low < 0 || r.high+r.width > size:
		return fmt.Errorf("%w: %s reaches from %d to %d, outside its storage of %d", tensor.ErrView, side, r.low, r.high+r.width, size)
	}
	return nil
}

// blocksCollide reports whether two of the destination's blocks may share a byte.
func blocksCollide(t *ops.Transfer) bool {
	if t.BlockCount() == 1 {
		return false
	}
	to := slices.Clone(t.Blocks.To)
	slices.Sort(to)
	dims := make([]region.Dim, 0, tensor.MaxRank)
	for _, a := range t.Axes[:t.Rank] {
		dims = append(dims, region.Dim{N: a.N, Stride: a.Dst})
	}
	dims = append(dims, region.Dim{N: to[len(to)-1] - to[0] + 1, Stride: t.Blocks.DstStep})
	return len(slices.Compact(to)) < len(t.Blocks.To) || region.Repeats(dims)
}
