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

type tileParams struct {
	table                                          uint64
	head                                           head
	lowest, beyond                                 uint64
	grid                                           [tensor.MaxRank]axis
	extent, last                                   [tensor.MaxRank]uint32
	loads, stores                                  sweep
	srcBytes, dstLength, origin, skew              uint32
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
		if m.SrcWidth == 2 && m.DstWidth == 1 {
			b.lanes = 16
		}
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
	*p = tileParams{head: t.lists.describe(m)}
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

func (b *box) describeLoads(p *tileParams) {
	p.srcBytes, p.skew = uint32(b.runBytes), uint32(b.skew)
	rows := b.rows(&p.loads, ops.SrcSide, func(k int) bool { return b.inRun[k] })
	down := stride{quantum: multiple(vectorBytes, rows.Src), shared: int(p.loads.rows[0].shared), global: rows.Src}
	if b.skew != 0 {
		down.quantum = max(down.quantum, b.lanes)
	}
	p.loads.share(b.srcVectors, down, stride{quantum: 1, units: vectorBytes, shared: vectorBytes, global: vectorBytes})
	if p.loads.alongRun == 0 {
		p.loads.sharedStep += p.loads.step / int32(b.lanes) * int32(b.skew)
	}
	if end := b.From + uint64(b.FromSize); (b.From|end)%vectorBytes != 0 {
		p.lowest, p.beyond = b.From, end
	}
}

func (b *box) describeStores(p *tileParams) {
	inner, reach, vector := b.Axes[0], b.dstLength(), b.lanes*b.DstWidth
	p.dstLength, p.inner, p.innerShared, p.innerCoef = uint32(reach), divideBy(b.extent[0]), int32(b.shared[0]), int32(inner.Coef)
	along := stride{quantum: 1, units: b.lanes, shared: b.lanes*b.shared[0] + b.skew, coef: b.lanes * inner.Coef, global: vector}
	if reach > b.extent[0] {
		p.outerShared, p.outerCoef = int32(b.shared[1]), int32(b.Axes[1].Coef)
		if !b.dstAligned || b.extent[0]%b.lanes != 0 {
			p.straddle = uint32(ceilDiv(1<<20, b.extent[0]))
		}
		// A step along the run is a whole number of repeats, from a start that lies within it.
		along.quantum, along.per = 0, b.extent[0]
		along.shared, along.coef = b.lanes*b.shared[1], b.lanes*b.Axes[1].Coef
		if b.dstAligned {
			along.quantum = b.extent[0] / min(b.extent[0]&-b.extent[0], b.lanes)
		}
	}
	if !b.dstAligned {
		reach += b.lanes - 1
	}
	rows := b.rows(&p.stores, ops.DstSide, func(k int) bool { return k < b.runAxes() })
	down := stride{quantum: multiple(vector, rows.Dst), shared: int(p.stores.rows[0].shared), coef: rows.Coef, global: rows.Dst}
	p.stores.share(ceilDiv(reach, b.lanes), down, along)
	if p.head.scaling == scaleElements && p.innerCoef == 0 && (p.straddle == 0 || p.outerCoef == 0) {
		p.head.scaling = scaleVectors
	}
}

// multiple returns the fewest strides that are a multiple of size, a power of two.
func multiple(size, stride int) int {
	bits := stride | size
	return size / (bits & -bits)
}
