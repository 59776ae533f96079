package kernels

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

const (
	vectorBytes  = 16
	sectorBytes  = 32 // the least that a GPU reads from its memory
	tileCapacity = 21 << 10
	// joinBelow is the size under which a destination run goes on along the second axis.
	joinBelow = 256
)

// box is the shape of a move's tiles, and how one lies in shared memory.
type box struct {
	*Move
	lanes  int                 // elements in a vector of the destination
	bySrc  [tensor.MaxRank]int // the axes, by the size of their source strides
	extent [tensor.MaxRank]int

	// lay derives the rest from extent.
	inRun      [tensor.MaxRank]bool // whether an axis lies within a source run
	shared     [tensor.MaxRank]int  // strides in shared memory
	runBytes   int
	origin     int // bytes from the start of a source run to its first element
	srcVectors int
	dstAligned bool // every destination run starts on a vector
	skew       int
}

func abs(n int) int { return max(n, -n) }

// joins reports whether the destination's runs go on along the second axis.
func (b *box) joins() bool {
	first := b.Axes[0].N * b.DstWidth
	return b.Rank > 1 && b.extent[0] == b.Axes[0].N && first < joinBelow && b.Axes[1].Dst == first
}

// runAxes returns the number of axes, from the first, that a destination run spans.
func (b *box) runAxes() int {
	if b.joins() {
		return 2
	}
	return 1
}

func (b *box) dstLength() int {
	if b.joins() {
		return b.extent[0] * b.extent[1]
	}
	return b.extent[0]
}

// grain returns the greatest power of two, up to limit, that divides the distance between any two runs of one side.
func (b *box) grain(side ops.Side, limit int, inRun func(axis int) bool) int {
	bits := limit
	for k, a := range b.Axes[:b.Rank] {
		if stride := a.Stride(side); !inRun(k) {
			bits |= stride
		} else if b.extent[k] < a.N {
			bits |= b.extent[k]*stride | (a.N-b.extent[k])*stride
		}
	}
	if b.Blocks != nil && side == ops.DstSide {
		bits |= b.Blocks.DstStep
	} else if b.Blocks != nil {
		bits |= b.Blocks.SrcStep
	}
	return bits & -bits
}

// lay places the box in shared memory, and reports whether the kernel can take it.
func (b *box) lay() bool {
	b.runBytes, b.origin = b.SrcWidth, 0
	for _, k := range b.bySrc[:b.Rank] {
		stride, steps := b.Axes[k].Src, b.extent[k]-1
		if b.inRun[k] = abs(stride) < b.runBytes+sectorBytes; b.inRun[k] {
			b.shared[k] = stride
			b.runBytes, b.origin = b.runBytes+steps*abs(stride), b.origin+steps*max(-stride, 0)
		}
	}
	grain := b.grain(ops.SrcSide, vectorBytes, func(k int) bool { return b.inRun[k] })
	lead := int(b.From+uint64(b.Src-b.origin))&(grain-1) + vectorBytes - grain
	b.srcVectors = ceilDiv(lead+b.runBytes, vectorBytes)
	vector, runAxes := b.lanes*b.DstWidth, b.runAxes()
	b.dstAligned = b.grain(ops.DstSide, vector, func(k int) bool { return k < runAxes }) == vector && (b.To+uint64(b.Dst))%uint64(vector) == 0

	size, srcRows, dstRows := b.srcVectors*vectorBytes, 0, 0
	b.skew = 0
	for k, a := range b.Axes[:b.Rank] {
		if b.extent[k] > 1 && k >= runAxes {
			dstRows++
		}
		if b.extent[k] == 1 || b.inRun[k] {
			continue
		}
		srcRows++
		pitch := size + (a.Src-size)&(vectorBytes-1)
		// Neighbouring lanes gather from rows that are a vector's length apart. If that is an
		// odd number of 16-byte units, eight lanes use all the banks.
		switch {
		case k > 0:
		case b.dstAligned && b.extent[0]%b.lanes == 0:
			b.skew = ^(b.lanes * pitch) & vectorBytes
		case pitch%(2*vectorBytes) == 0:
			pitch += vectorBytes
		}
		b.shared[k], size = pitch, b.extent[k]*pitch
		if k == 0 {
			size += b.extent[0] / b.lanes * b.skew
		}
	}
	return size+vectorBytes <= tileCapacity && max(srcRows, dstRows) <= maxRows
}

// choose picks a box of at most about limit elements. It doubles the shorter of the two
// sides' runs for as long as it can, so that both memories see long bursts.
func (b *box) choose(limit int) {
	for k := range b.Rank {
		b.bySrc[k], b.extent[k] = k, 1
	}
	slices.SortStableFunc(b.bySrc[:b.Rank], func(i, j int) int { return cmp.Compare(abs(b.Axes[i].Src), abs(b.Axes[j].Src)) })
	var closed [tensor.MaxRank]bool
	open := func(k int) bool { return !closed[k] && b.extent[k] < b.Axes[k].N }
	for elements := 1; ; {
		b.lay()
		k := b.next(open)
		if k < 0 {
			break
		}
		was, n := b.extent[k], b.Axes[k].N
		try := func(extent int) bool {
			b.extent[k] = extent
			return extent <= n && elements/was*extent <= limit+limit/4 && b.lay()
		}
		if (n >= 3*was || !try(n)) && !try(2*was) {
			b.extent[k], closed[k] = was, true
		}
		elements = elements / was * b.extent[k]
	}
	// Evening the tiles out keeps the overlap of the last one small.
	chosen, quantum := b.extent, vectorBytes/min(b.SrcWidth, b.DstWidth)
	for k, a := range b.Axes[:b.Rank] {
		even := ceilDiv(a.N, ceilDiv(a.N, b.extent[k]))
		if k < b.runAxes() || b.inRun[k] {
			even = ceilDiv(even, quantum) * quantum
		}
		b.extent[k] = min(b.extent[k], even)
	}
	if !b.lay() {
		b.extent = chosen
		b.lay()
	}
}

// next returns the axis to grow, or -1.
func (b *box) next(open func(axis int) bool) int {
	dst, src := b.runAxes()-1, -1
	if !open(dst) {
		dst = -1
	}
	for _, k := range slices.Backward(b.bySrc[:b.Rank]) {
		if open(k) && b.inRun[k] && b.Axes[k].Src != 0 {
			src = k
		}
	}
	if dst >= 0 && (src < 0 || b.dstLength()*b.DstWidth < b.runBytes) {
		return dst
	}
	for k := 0; src < 0 && k < b.Rank; k++ {
		if open(k) {
			src = k
		}
	}
	return src
}
