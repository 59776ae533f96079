package ops

import (
	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/tensor"
)

// MaxWidth is the most bytes that lowering joins into one element.
const MaxWidth = 16

// Mode says what happens to each element of a transfer.
type Mode uint8

const (
	// Bits moves each element unchanged.
	Bits Mode = iota
	// Pattern writes Transfer.Pattern to each element. There is no source.
	Pattern
	// Convert follows [tensor.Scalar.Convert], or ConvertScaled if Transfer.Scale is set.
	Convert
)

// Class says how the two layouts of a transfer relate. A Pattern transfer's source counts as dense.
type Class uint8

const (
	// Contiguous has one axis, dense and ascending on both sides.
	Contiguous Class = iota
	// Rows has more axes, the first of which is dense and ascending on both sides.
	Rows
	// Transpose has a source that is closest-packed along Transfer.Cross, which is not the first axis.
	Transpose
	// General has a first axis that is stepped, reversed or broadcast.
	General
)

func (c Class) String() string { return [...]string{"contiguous", "rows", "transpose", "general"}[c] }

// Axis is one loop of a transfer.
type Axis struct {
	// N is the number of steps.
	N int
	// Dst and Src are strides in bytes. Dst is positive.
	Dst, Src int
	// Coef is the stride in Transfer.Scale and Transfer.Bias.
	Coef int
}

// Blocks repeats a transfer once for each i, with its source moved by
// From[i]*SrcStep bytes and its destination by To[i]*DstStep. The lists have
// the same length, which is not 0. Blocks occur only in Bits mode.
type Blocks struct {
	From, To         []int
	SrcStep, DstStep int
}

// Transfer is the lowered form of every built-in op: a nest of loops over two
// layouts. It is never empty. Its destination shares no byte with its source,
// and overlaps itself only in Pattern mode. Back ends must not change it.
type Transfer struct {
	Mode  Mode
	Class Class
	// DstType and SrcType are the dtypes of the tensors. Only Convert needs them.
	DstType, SrcType tensor.DType
	// Rank is the number of axes, at least 1. Only a lone axis has N == 1.
	Rank int
	// Cross is the axis with the smallest source stride other than 0, or 0 if there is none.
	Cross int
	// DstWidth and SrcWidth are the bytes in one element. Outside Convert mode
	// they are equal, and are widened up to MaxWidth as far as the alignment of
	// every address allows. They divide all strides and offsets on their side.
	DstWidth, SrcWidth int
	// Dst and Src are the byte offsets of the first element in each memory.
	Dst, Src int
	// Align is the greatest power of two, up to MaxWidth, that divides the addresses of both memories.
	Align  int
	Blocks *Blocks
	// Axes go from innermost to outermost, by ascending destination stride.
	// Neighbours that can be merged are.
	Axes [tensor.MaxRank]Axis
	// Pattern is the element of Pattern mode, repeated to fill the array.
	Pattern [MaxWidth]byte
	// Scale and Bias are both nil or both set. Coef is the first element's position in them.
	Scale, Bias []float64
	Coef        int
}

// Len returns the number of (widened) elements in one block.
func (t *Transfer) Len() int {
	n := 1
	for i := range t.Rank {
		n *= t.Axes[i].N
	}
	return n
}

// BlockCount returns how many times the loops run, which is 1 without Blocks.
func (t *Transfer) BlockCount() int {
	if t.Blocks == nil {
		return 1
	}
	return len(t.Blocks.To)
}

// Block returns the byte offsets of the first element of block i.
func (t *Transfer) Block(i int) (dst, src int) {
	if b := t.Blocks; b != nil {
		return t.Dst + b.To[i]*b.DstStep, t.Src + b.From[i]*b.SrcStep
	}
	return t.Dst, t.Src
}

// Bytes returns the bytes read plus the bytes written.
func (t *Transfer) Bytes() int {
	width := t.DstWidth
	if t.Mode != Pattern {
		width += t.SrcWidth
	}
	return t.Len() * t.BlockCount() * width
}

// Side names one end of a transfer.
type Side uint8

// The two sides.
const (
	DstSide Side = iota
	SrcSide
)

// Stride returns the stride of a on one side.
func (a Axis) Stride(side Side) int {
	if side == DstSide {
		return a.Dst
	}
	return a.Src
}

// Footprint sets r to the bytes that one side touches, in a memory that starts at base.
func (t *Transfer) Footprint(r *region.Region, side Side, base int) {
	if side == DstSide {
		r.Reset(base+t.Dst, t.DstWidth)
	} else {
		r.Reset(base+t.Src, t.SrcWidth)
	}
	for i := range t.Rank {
		r.Repeat(t.Axes[i].N, t.Axes[i].Stride(side))
	}
	switch b := t.Blocks; {
	case b == nil:
	case side == DstSide:
		r.Pick(b.To, b.DstStep)
	default:
		r.Pick(b.From, b.SrcStep)
	}
}
