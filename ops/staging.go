package ops

import (
	"cmp"
	"iter"
	"slices"
)

// Pieces cuts t into transfers that together do the same, each with at most
// limit bytes of elements on either side. The cuts keep the longest possible
// runs on the sides named; naming both gives tiles. A piece is valid until the
// next one is yielded.
func (t *Transfer) Pieces(limit int, runs ...Side) iter.Seq[*Transfer] {
	return func(yield func(*Transfer) bool) { cut(*t, max(limit, MaxWidth), runs, yield) }
}

func cut(t Transfer, limit int, runs []Side, yield func(*Transfer) bool) bool {
	if t.Len()*t.BlockCount()*max(t.DstWidth, t.SrcWidth) <= limit {
		piece := t
		piece.Normalize()
		return yield(&piece)
	}
	rest := t
	if n := t.BlockCount(); n > 1 {
		b := t.Blocks
		t.Blocks = &Blocks{b.From[:n/2], b.To[:n/2], b.SrcStep, b.DstStep}
		rest.Blocks = &Blocks{b.From[n/2:], b.To[n/2:], b.SrcStep, b.DstStep}
	} else {
		i := t.coarsest(runs)
		a := t.Axes[i]
		half := a.N / 2
		if rounded := half &^ 63; rounded > 0 {
			half = rounded // keeps the pieces aligned
		}
		t.Axes[i].N, rest.Axes[i].N = half, a.N-half
		rest.Dst, rest.Src, rest.Coef = t.Dst+half*a.Dst, t.Src+half*a.Src, t.Coef+half*a.Coef
	}
	return cut(t, limit, runs, yield) && cut(rest, limit, runs, yield)
}

// coarsest returns the axis whose halving leaves the longest runs on the given sides.
func (t *Transfer) coarsest(sides []Side) int {
	best, longest := 0, -1
	for i, a := range t.Axes[:t.Rank] {
		extent := a.N * a.Dst
		for k, side := range sides {
			if e := a.N * abs(a.Stride(side)); k == 0 || e < extent {
				extent = e
			}
		}
		if a.N > 1 && extent > longest {
			best, longest = i, extent
		}
	}
	return best
}

// Through routes t, which must not be in Pattern mode, through size bytes of
// staging memory that start at offset at, a multiple of MaxWidth. Running in
// and then out does what t does. The half that touches the plain side only
// moves bits, with staging packed in that side's address order; the other half
// rearranges and converts.
func (t *Transfer) Through(plain Side, at int) (in, out Transfer, size int) {
	in, out = *t, *t
	in.Dst, out.Src = at, at
	bitsOnly, width, dtype := &out, t.DstWidth, t.DstType
	if plain == SrcSide {
		bitsOnly, width, dtype = &in, t.SrcWidth, t.SrcType
	}
	bitsOnly.Mode, bitsOnly.Scale, bitsOnly.Bias, bitsOnly.Coef = Bits, nil, nil, 0
	bitsOnly.DstWidth, bitsOnly.SrcWidth, bitsOnly.DstType, bitsOnly.SrcType = width, width, dtype, dtype

	order := []int{0, 1, 2, 3, 4, 5, 6, 7}[:t.Rank]
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(abs(t.Axes[a].Stride(plain)), abs(t.Axes[b].Stride(plain)))
	})
	size = width
	for _, i := range order {
		n, stride := t.Axes[i].N, size
		switch s := t.Axes[i].Stride(plain); {
		case s == 0: // a broadcast source is staged once
			n, stride, in.Axes[i].N = 1, 0, 1
		case s < 0:
			stride = -size
			in.Dst, out.Src = in.Dst+(n-1)*size, out.Src+(n-1)*size
		}
		in.Axes[i].Dst, out.Axes[i].Src, bitsOnly.Axes[i].Coef = stride, stride, 0
		size *= n
	}
	if b := t.Blocks; b != nil {
		slots := make([]int, len(b.To))
		for i := range slots {
			slots[i] = i
		}
		in.Blocks, out.Blocks = &Blocks{b.From, slots, b.SrcStep, size}, &Blocks{slots, b.To, size, b.DstStep}
		size *= len(slots)
	}
	in.Normalize()
	out.Normalize()
	return in, out, size
}
