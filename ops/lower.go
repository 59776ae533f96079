package ops

import (
	"math/bits"

	"github.com/sluice/sluice/internal/region"
)

// Normalize establishes the invariants of [Transfer] on one whose axes are in
// any order and of any sign, and none of size 0: it drops, orders and merges
// axes, widens elements, and sets Class and Cross.
func (t *Transfer) Normalize() {
	t.order()
	t.merge()
	if t.Mode != Convert {
		t.widen()
	}
	if t.Rank == 0 {
		t.Rank, t.Axes[0] = 1, Axis{N: 1, Dst: t.DstWidth, Src: t.SrcWidth}
	}
	t.classify()
}

// order drops idle axes, makes the destination run forward, and sorts by its strides.
func (t *Transfer) order() {
	kept := 0
	for i := range t.Rank {
		a := t.Axes[i]
		if a.N == 1 || (t.Mode == Pattern && a.Dst == 0) {
			continue
		}
		if a.Dst < 0 {
			last := a.N - 1
			t.Dst, t.Src, t.Coef = t.Dst+last*a.Dst, t.Src+last*a.Src, t.Coef+last*a.Coef
			a.Dst, a.Src, a.Coef = -a.Dst, -a.Src, -a.Coef
		}
		at := kept
		for ; at > 0 && t.Axes[at-1].Dst > a.Dst; at-- {
			t.Axes[at] = t.Axes[at-1]
		}
		t.Axes[at] = a
		kept++
	}
	t.Rank = kept
}

func (t *Transfer) merge() {
	kept := min(t.Rank, 1)
	for i := 1; i < t.Rank; i++ {
		in, a := &t.Axes[kept-1], t.Axes[i]
		if a.Dst == in.N*in.Dst && a.Src == in.N*in.Src && a.Coef == in.N*in.Coef {
			in.N *= a.N
		} else {
			t.Axes[kept] = a
			kept++
		}
	}
	t.Rank = kept
}

// innerDense reports whether the first axis is dense and ascending on both sides.
func (t *Transfer) innerDense() bool {
	return t.Axes[0].Dst == t.DstWidth && (t.Mode == Pattern || t.Axes[0].Src == t.SrcWidth)
}

func (t *Transfer) widen() {
	if t.Rank == 0 || !t.innerDense() {
		return
	}
	run := t.Axes[0].N * t.DstWidth
	all := run | t.Dst | t.Src | t.Align | MaxWidth
	for i := 1; i < t.Rank; i++ {
		all |= t.Axes[i].Dst | t.Axes[i].Src
	}
	if t.Blocks != nil {
		all |= t.Blocks.DstStep | t.Blocks.SrcStep
	}
	width := max(all&-all, t.DstWidth)
	t.DstWidth, t.SrcWidth = width, width
	t.Axes[0].N, t.Axes[0].Dst = run>>bits.TrailingZeros(uint(width)), width
	if t.Mode == Bits {
		t.Axes[0].Src = width
	}
	if run == width {
		t.Rank = copy(t.Axes[:], t.Axes[1:t.Rank])
	}
}

func (t *Transfer) classify() {
	t.Cross = 0
	least := 0
	for i := range t.Rank {
		if stride := abs(t.Axes[i].Src); stride != 0 && (least == 0 || stride < least) {
			t.Cross, least = i, stride
		}
	}
	switch dense := t.innerDense(); {
	case dense && t.Rank == 1:
		t.Class = Contiguous
	case dense:
		t.Class = Rows
	case t.Cross != 0 && t.Axes[0].Src != 0:
		t.Class = Transpose
	default:
		t.Class = General
	}
}

// WritesTwice reports whether two elements of one block may share a destination.
func (t *Transfer) WritesTwice() bool {
	extent, nested := t.DstWidth, true
	for i := range t.Rank {
		nested = nested && t.Axes[i].Dst >= extent
		extent += (t.Axes[i].N - 1) * t.Axes[i].Dst
	}
	if nested {
		return false
	}
	var dims [len(t.Axes)]region.Dim
	for i := range t.Rank {
		dims[i] = region.Dim{N: t.Axes[i].N, Stride: t.Axes[i].Dst}
	}
	return region.Repeats(dims[:t.Rank])
}

func abs(n int) int { return max(n, -n) }
