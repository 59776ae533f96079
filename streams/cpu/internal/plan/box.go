package plan

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

// layout places the elements of a tile in a memory or a buffer.
type layout struct {
	offset, width int
	strides       [tensor.MaxRank]int
	// padding is the bytes in each Lane of a buffer that hold no element, and may be overwritten.
	padding int
	// lead is the bytes of that padding that come before the elements, and may be read.
	lead int
	// final is set for the transfer's destination.
	final bool
	// spread is set for a buffer that has a scale for each element.
	spread bool
}

// tile is the extent of a part of a transfer along each of its axes.
type tile []ops.Axis

func (t tile) len() int {
	n := 1
	for _, a := range t {
		n *= a.N
	}
	return n
}

// order lists the axes from the closest-packed on one side to the farthest. Broadcast axes come last.
func (t tile) order(side ops.Side) []int {
	order := []int{0, 1, 2, 3, 4, 5, 6, 7}[:len(t)]
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(uint(abs(t[a].Stride(side))-1), uint(abs(t[b].Stride(side))-1))
	})
	return order
}

// memory returns the layout of one side of the transfer.
func (t tile) memory(side ops.Side, width int) layout {
	l := layout{width: width, final: side == ops.DstSide}
	for i, a := range t {
		l.strides[i] = a.Stride(side)
	}
	return l
}

// packed returns the layout of a dense buffer whose elements are in the address order of one side.
func (t tile) packed(side ops.Side, width int) layout { return t.buffer(side, width, false) }

// padded is like packed, but gives a whole Lane to the closest-packed axes that fit one.
func (t tile) padded(side ops.Side, width int) layout {
	l := t.buffer(side, width, true)
	l.offset, l.lead = l.offset+l.padding, l.padding
	return l
}

func (t tile) buffer(side ops.Side, width int, pad bool) layout {
	l, size := layout{width: width}, width
	for _, i := range t.order(side) {
		if pad && size > max(width, kernel.Lane/4) && size < kernel.Lane && size*t[i].N > kernel.Lane {
			l.padding, size = kernel.Lane-size, kernel.Lane
		}
		l.strides[i] = size
		if t[i].Stride(side) < 0 {
			l.strides[i], l.offset = -size, l.offset+(t[i].N-1)*size
		}
		size *= t[i].N
	}
	return l
}

// box is a tile between two layouts, with its axes ordered and merged as in an [ops.Transfer].
type box struct {
	axes           []kernel.Loop
	dst, src, coef int
	// width is the bytes in an element of the destination, and padding is that of its layout.
	width, padding int
	// lead is that of the source's layout.
	lead int
	// streaming is set if the destination is memory that is too large for the
	// cache, and aligned if each tile also starts on a line there.
	streaming, aligned bool
}

// between makes the box for a tile. Only an op on single elements may not widen them.
func (c *compiler) between(t tile, to, from layout, mode ops.Mode, coef *layout) box {
	n := ops.Transfer{Mode: mode, Rank: len(t), Align: ops.MaxWidth}
	n.Dst, n.Src, n.DstWidth, n.SrcWidth = to.offset, from.offset, to.width, from.width
	for i, a := range t {
		n.Axes[i] = ops.Axis{N: a.N, Dst: to.strides[i], Src: from.strides[i]}
		if coef != nil {
			n.Axes[i].Coef, n.Coef = coef.strides[i], coef.offset
		}
	}
	n.Normalize()
	b := box{axes: make([]kernel.Loop, n.Rank), dst: n.Dst, src: n.Src, coef: n.Coef, width: n.DstWidth, padding: to.padding, lead: from.lead}
	for i := range b.axes {
		b.axes[i] = kernel.Loop(n.Axes[i])
	}
	b.streaming = to.final && c.streaming
	b.aligned = b.streaming && c.aligned
	return b
}

// run splits b into the elements that are adjacent on both sides, and the loops around them.
func (b *box) run(srcWidth int) (n int, loops []kernel.Loop) {
	if a := b.axes[0]; a.Dst == b.width && a.Src == srcWidth {
		return a.N, b.axes[1:]
	}
	return 1, b.axes
}

func (b *box) bytes() int { return cells(b.axes) * b.width }

// wholeLines reports whether a kernel may stream a cell that starts at b.dst, given the cell's other offsets and sizes.
func (b *box) wholeLines(loops []kernel.Loop, sizes int) bool {
	for _, l := range loops {
		if l.N > 1 {
			sizes |= l.Dst
		}
	}
	return b.aligned && (sizes|b.dst)%kernel.Line == 0
}

func cells(loops []kernel.Loop) int {
	n := 1
	for _, l := range loops {
		n *= l.N
	}
	return n
}

func abs(n int) int { return max(n, -n) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
