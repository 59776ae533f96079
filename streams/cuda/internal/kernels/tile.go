package kernels

import (
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

const (
	tileThreads = 128
	// A tile has about tileBytes of source, and no fewer than smallTileBytes if the move has them.
	tileBytes      = 16 << 10
	smallTileBytes = 2 << 10
)

type row struct {
	size    divisor
	shared  int32
	global  int64
	coef, _ int32
}

type tileParams struct {
	table          uint64
	head           head
	lowest, beyond uint64
	grid           [tensor.MaxRank]axis
	extent, last   [tensor.MaxRank]uint32

	srcRows               [3]row
	srcVectors            divisor
	srcBytes, loads, skew uint32

	dstRows                   [2]row
	dstVectors                divisor
	dstLength, stores, origin uint32

	inner                                          divisor
	innerShared, outerShared, innerCoef, outerCoef int32
	straddle                                       uint32
}

// Tiles reports whether a large move of this kind is faster in tiles than in a [Batch].
func Tiles(t *ops.Transfer) bool {
	first := t.Axes[0]
	run := first.N * t.DstWidth
	if t.Rank > 1 && t.Axes[1].Dst == run {
		run *= t.Axes[1].N
	}
	switch {
	case t.Mode == ops.Pattern || first.Dst != t.DstWidth || run < sectorBytes || t.Len()*t.DstWidth < smallTileBytes:
		return false
	case abs(t.Axes[t.Cross].Src) > sectorBytes:
		return false // no two elements share a sector
	}
	return t.Mode == ops.Convert || t.Class == ops.Transpose || t.DstWidth < 8
}

// Tiler plans launches of the tile kernels. The zero value is ready.
type Tiler struct {
	lists  lists
	params *tileParams
}

// Launch plans a move for which Tiles holds. It makes small moves into at least about `spread` tiles.
func (t *Tiler) Launch(m *Move, spread int) Launch {
	b := box{Move: m, lanes: vectorBytes / max(m.SrcWidth, m.DstWidth)}
	kernel := tileKernels + byWidth(m.DstWidth)
	switch {
	case m.Mode == ops.Convert:
		kernel, b.lanes = castKernels+4*byWidth(m.SrcWidth)+byWidth(m.DstWidth), min(b.lanes, 8)
	case m.DstWidth == 1 && (abs(m.Axes[0].Src) <= sectorBytes || m.Axes[0].N < b.lanes):
		// Lanes that gather bytes along a run share banks. Shorter vectors halve that.
		kernel, b.lanes = byteTileKernel, 8
	}
	width := max(m.SrcWidth, m.DstWidth/2)
	b.choose(min(max(m.Len()*m.BlockCount()*width/spread, smallTileBytes), tileBytes) / width)

	if t.params == nil {
		t.params = new(tileParams)
	}
	t.lists.reset()
	p := t.params
	*p = tileParams{head: t.lists.describe(m), lowest: m.From, beyond: m.From + uint64(m.FromSize)}
	t.lists.blocks = nil
	b.describeGrid(p)
	b.describeLoads(p)
	b.describeStores(p)
	return Launch{Kernel: kernel, Blocks: int(p.head.count), Threads: tileThreads, Params: unsafe.Pointer(p), Table: t.lists.bytes}
}

func (b *box) describeGrid(p *tileParams) {
	count := b.BlockCount()
	for k, a := range b.Axes[:b.Rank] {
		tiles := ceilDiv(a.N, b.extent[k])
		p.grid[k], p.extent[k], p.last[k] = newAxis(tiles, a), uint32(b.extent[k]), uint32(a.N-b.extent[k])
		count *= tiles
	}
	p.head.count, p.head.src, p.origin = uint32(count), p.head.src-uint64(b.origin), uint32(b.origin)
}

// rows describes the axes of the box along which one side's runs repeat, and returns the number of runs.
func (b *box) rows(rows []row, side ops.Side, inRun func(axis int) bool) uint32 {
	for i := range rows {
		rows[i].size = divideBy(1)
	}
	runs := 1
	for k, a := range b.Axes[:b.Rank] {
		if b.extent[k] > 1 && !inRun(k) {
			rows[0] = row{size: divideBy(b.extent[k]), shared: int32(b.shared[k]), global: int64(a.Stride(side)), coef: int32(a.Coef)}
			rows, runs = rows[1:], runs*b.extent[k]
		}
	}
	return uint32(runs)
}

func (b *box) describeLoads(p *tileParams) {
	p.srcVectors, p.srcBytes, p.skew = divideBy(b.srcVectors), uint32(b.runBytes), uint32(b.skew)
	p.loads = p.srcVectors.n * b.rows(p.srcRows[:], ops.SrcSide, func(k int) bool { return b.inRun[k] })
}

func (b *box) describeStores(p *tileParams) {
	reach := b.dstLength()
	if !b.dstAligned {
		reach += b.lanes - 1
	}
	p.dstVectors, p.dstLength = divideBy(ceilDiv(reach, b.lanes)), uint32(b.dstLength())
	p.stores = p.dstVectors.n * b.rows(p.dstRows[:], ops.DstSide, func(k int) bool { return k < b.runAxes() })
	p.inner, p.innerShared, p.innerCoef = divideBy(b.extent[0]), int32(b.shared[0]), int32(b.Axes[0].Coef)
	if b.dstLength() > b.extent[0] {
		p.outerShared, p.outerCoef = int32(b.shared[1]), int32(b.Axes[1].Coef)
		if !b.dstAligned || b.extent[0]%b.lanes != 0 {
			p.straddle = uint32(ceilDiv(1<<20, b.extent[0]))
		}
	}
	if p.head.scaling == scaleElements && p.innerCoef == 0 && (p.straddle == 0 || p.outerCoef == 0) {
		p.head.scaling = scaleVectors
	}
}
