package plan

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

// Sizes are in bytes.
const (
	// dstRun and srcRun are the runs that a tile should have on each side.
	dstRun, srcRun = 4 * kernel.Line, 4 * kernel.Line
	// A tile has at least cachedTile bytes, and gives up run length beyond largeTile.
	cachedTile, largeTile = 16 << 10, 32 << 10
	// Smaller tiles keep reads and streaming writes in flight together, above all if they take several passes.
	streamedTile, stagedTile = 8 << 10, 4 << 10
	// LongRun is the least run that needs no tiling, and bulkTile is a tile of such runs.
	LongRun, bulkTile = 2 << 10, 64 << 10
)

// divide chooses the tile, and returns it with its seam. It sets c.fed, unless
// runs are so long that the processor prefetches them better by itself.
func (c *compiler) divide(all tile, widest int) (t tile, seam int) {
	c.fed = (c.tier >= Far || c.streaming) && c.Vector > 0
	run := 0 // the bytes that are adjacent on both sides
	if a := all[0]; a.Dst == int(c.dstWidth) && (c.mode == ops.Pattern || a.Src == int(c.srcWidth)) {
		run = a.N * widest
	}
	longRuns := run >= LongRun && (c.mode != ops.Convert || len(chain(c.Set, c.to, c.from, c.scaled)) == 1 && !c.scaled)
	if longRuns && (!c.streaming || c.mode == ops.Pattern || (c.mode == ops.Bits && run >= bulkTile)) {
		c.fed = false
		return c.cut(all, bulkTile, widest)
	}
	t, seam = c.cut(all, cachedTile, widest)
	if !c.streaming || (longRuns && c.mode == ops.Bits) {
		return t, seam
	}
	if way, _ := c.plan(firstShape(t, seam), seam); len(way.route) == 1 {
		return c.cut(all, streamedTile, widest)
	}
	return c.cut(all, stagedTile, widest)
}

// cut chooses a tile of at least size bytes, sets c.aligned for it, and returns it with its seam.
func (c *compiler) cut(all tile, size, widest int) (t tile, seam int) {
	width := int(c.dstWidth)
	c.aligned = c.startAligned
	t = c.chooseTile(all, size, srcRun, widest)
	if c.aligned = c.aligned && t.startsOnLines(all, width); !c.streaming || c.aligned || c.mode == ops.Pattern {
		return t, -1
	}
	// The tile goes through a buffer, which should fit the first level of cache.
	t = c.chooseTile(all, size, min(srcRun, kernel.Line*int(c.srcWidth)), widest)
	return t, t.seam(all, width)
}

// chooseTile returns the extents of a tile that has long enough runs on both
// sides. It is the union of the closest-packed axes of each, so few of its axes are partial.
func (c *compiler) chooseTile(all tile, size, srcRun, widest int) tile {
	t := slices.Clone(all)
	if t.len()*widest <= size {
		return t
	}
	for dstRun := dstRun; ; {
		for i := range t {
			t[i].N = 1
		}
		t.reach(all, ops.DstSide, int(c.dstWidth), dstRun)
		t.reach(all, ops.SrcSide, int(c.srcWidth), srcRun)
		if t.len()*widest <= largeTile || dstRun <= 2*kernel.Line {
			break
		}
		if srcRun > kernel.Line {
			srcRun /= 2
		} else {
			dstRun /= 2
		}
	}
	// Streaming stores of whole lines do not mind where they go, so the source gets the longer runs.
	side := ops.DstSide
	if c.streaming && c.aligned {
		side = ops.SrcSide
	}
	for _, i := range t.order(side) {
		if short := ceilDiv(size, t.len()*widest); short > 1 {
			t.extend(all, i, t[i].N*short)
		}
	}
	return t
}

// Footprint estimates the bytes of cache that a transfer takes, which includes short gaps between its elements.
func Footprint(t *ops.Transfer) int {
	all := tile(t.Axes[:t.Rank])
	size := all.footprint(ops.DstSide, t.DstWidth)
	if t.Mode != ops.Pattern {
		size += all.footprint(ops.SrcSide, t.SrcWidth)
	}
	return size * t.BlockCount()
}

// footprint counts each run with the gaps that lie within its lines.
func (t tile) footprint(side ops.Side, width int) int {
	run, runs := width, t.len()
	for i, joined := 0, 0; i < len(t); i++ {
		if stride := abs(t[i].Stride(side)); joined&(1<<i) == 0 && stride < run+kernel.Line {
			run, runs, joined = run+(t[i].N-1)*stride, runs/t[i].N, joined|1<<i
			i = -1 // the longer run may reach an axis that was too far
		}
	}
	return runs * max(run, kernel.Line)
}

// reach extends t until it has a run of so many bytes on one side, or the run breaks off.
func (t tile) reach(all tile, side ops.Side, width, run int) {
	span := width
	for _, i := range t.order(side) {
		stride := abs(all[i].Stride(side))
		if span >= run || stride == 0 || stride > span+kernel.Line {
			return
		}
		n := ceilDiv(run, stride)
		if whole := kernel.Line / min(stride&-stride, kernel.Line); whole*stride <= 4*run {
			n = max(n, whole) // ends on a line
		}
		if t.extend(all, i, n); t[i].N < all[i].N {
			return
		}
		span += (all[i].N - 1) * stride
	}
}

// extend makes an axis at least n long: a power of two, or all of it if little would be left.
func (t tile) extend(all tile, i, n int) {
	n = max(t[i].N, 1<<bits.Len(uint(n-1)))
	if 2*all[i].N < 3*n {
		n = all[i].N
	}
	t[i].N = n
}

// thrashes reports whether a transpose writes rows that compete for a few sets of the cache.
func (t tile) thrashes() bool {
	cross := t[t.order(ops.SrcSide)[0]]
	return cross.N >= 16 && cross.Dst%(32*kernel.Line) == 0
}

// run returns how many of t's axes make one dense run of the destination, and its bytes.
func (t tile) run(width int) (axes, size int) {
	for size = width; axes < len(t) && t[axes].Dst == size; axes++ {
		size *= t[axes].N
	}
	return axes, size
}

// startsOnLines reports whether each run of each tile is a whole number of lines from the first.
func (t tile) startsOnLines(all tile, width int) bool {
	dense, _ := t.run(width)
	for i, a := range t {
		if (i >= dense && a.Dst%kernel.Line != 0) || (a.N < all[i].N && a.N*a.Dst%kernel.Line != 0) {
			return false
		}
	}
	return true
}

// seam returns the axis along which tiles cut a dense run of the destination, or -1.
//
// If the cuts fall inside lines, those lines cannot be streamed, and each costs as
// much as several that can. So a tile then reaches a little into the next, and
// takes over the line between them.
func (t tile) seam(all tile, width int) int {
	dense, size := t.run(width)
	for i, a := range t[:dense] {
		if a.N < all[i].N {
			if size < 2*kernel.Line || a.Dst > size/4 {
				break // too much to do twice
			}
			return i
		}
	}
	return -1
}

// shape is a kind of tile.
type shape struct {
	tile
	// If the tile lies on a seam, shared says so. It leaves out its head unless it is
	// the first, and unless it is the last, reaches extra steps into the next.
	shared, skipHead bool
	extra            int
}

func firstShape(t tile, seam int) shape {
	if seam < 0 {
		return shape{tile: t}
	}
	return shape{tile: t, shared: true, extra: ceilDiv(kernel.Line, t[seam].Dst)}
}

// reaching returns the tile with its extra steps.
func (s shape) reaching(seam int) tile {
	t := slices.Clone(s.tile)
	if s.shared {
		t[seam].N += s.extra
	}
	return t
}

// sweep is a loop over tiles.
type sweep struct {
	kernel.Loop
	// The number of a tile's shape is a sum over the sweeps: of 0 at the first step, then middle, then last.
	middle, last int
}

func (s *sweep) shapeAt(step int) int {
	switch step {
	case 0:
		return 0
	case s.N - 1:
		return s.last
	}
	return s.middle
}

// sweeps returns the loops over tiles, which mostly follow the source, and the shapes that the tiles have.
func sweeps(all, t tile, seam int, spread, streaming bool) (loops []sweep, shapes []shape) {
	shapes = []shape{firstShape(t, seam)}
	steps := slices.Clone(t)
	for i, a := range t {
		// The last tile is from a half to one and a half times as long as the others.
		steps[i] = ops.Axis{N: (all[i].N + a.N/2) / a.N, Dst: a.N * a.Dst, Src: a.N * a.Src, Coef: a.N * a.Coef * coefWidth}
	}
	order := steps.order(ops.SrcSide)
	if !streaming {
		// Workers divide the outermost loop. If they wrote parts of the same rows, each one's
		// prefetcher would take lines from the other.
		last := len(steps) - 1
		for last > 0 && steps[last].N == 1 {
			last--
		}
		order = append(slices.DeleteFunc(order, func(i int) bool { return i == last }), last)
	}
	if spread { // tiles that have the same scales follow each other
		slices.SortStableFunc(order, func(a, b int) int { return min(abs(t[a].Coef), 1) - min(abs(t[b].Coef), 1) })
	}
	for _, i := range order {
		s, firsts := sweep{Loop: kernel.Loop(steps[i])}, shapes
		if s.N == 1 {
			continue
		}
		vary := func(n int, last bool) int {
			for _, v := range firsts {
				v.tile = slices.Clone(v.tile)
				if v.tile[i].N = n; i == seam {
					if v.skipHead = true; last {
						v.extra = 0
					}
				}
				shapes = append(shapes, v)
			}
			return len(shapes) - len(firsts)
		}
		if i == seam && s.N > 2 {
			s.middle = vary(t[i].N, false)
		}
		if n := all[i].N - (s.N-1)*t[i].N; n != t[i].N || i == seam {
			s.last = vary(n, true)
		}
		loops = append(loops, s)
	}
	return loops, shapes
}
