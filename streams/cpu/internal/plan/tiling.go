package plan

import (
	"math/bits"
	"os"
	"slices"
	"strconv"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

func Knob(name string, v int) int {
	if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return n
	}
	return v
}

var (
	dstRun     = Knob("DR", 256)
	raggedRun  = Knob("RR", 512)
	srcRun     = Knob("SR", 256)
	streamTile = Knob("ST", 4096)
	cacheTile  = Knob("CT", 16384)
	orderKnob  = Knob("OR", 1)
	aheadKnob  = Knob("AH", 1)
)

// chooseTile returns the extents of a tile that has long enough runs on both
// sides. It is the union of the closest-packed axes of each, so at most two of its axes are partial.
func (c *compiler) chooseTile(all tile, dstWidth, srcWidth, widest int) tile {
	size := cacheTile
	if c.streaming {
		size = streamTile
	}
	t := slices.Clone(all)
	if t.len()*widest <= size {
		return t
	}
	for i := range t {
		t[i].N = 1
	}
	run := dstRun
	if c.streaming && !c.aligned {
		run = raggedRun
	}
	t.reach(all, ops.DstSide, dstWidth, run)
	t.reach(all, ops.SrcSide, srcWidth, srcRun)
	for i := range t {
		if short := ceilDiv(size, t.len()*widest); short > 1 {
			t.extend(all, i, t[i].N*short)
		}
	}
	return t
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

// sweep is a loop over tiles.
type sweep struct {
	kernel.Loop
	// edge is the bit that the last step sets in the number of the tile's shape, if its extent differs.
	edge int
}

// sweeps returns the loops over tiles, innermost first, and the shapes that the tiles have.
func sweeps(all, t tile) (loops []sweep, shapes []tile) {
	shapes = []tile{t}
	side := ops.DstSide
	if orderKnob == 1 {
		side = ops.SrcSide
	}
	steps := slices.Clone(t)
	for i, a := range t {
		steps[i] = ops.Axis{N: (all[i].N + a.N/2) / a.N, Dst: a.N * a.Dst, Src: a.N * a.Src, Coef: a.N * a.Coef * coefWidth}
	}
	for _, i := range steps.order(side) {
		s := sweep{Loop: kernel.Loop(steps[i])}
		if s.N == 1 {
			continue
		}
		// The last tile is from a half to one and a half times as long as the others.
		if last := all[i].N - (s.N-1)*t[i].N; last != t[i].N {
			s.edge = len(shapes)
			for _, shape := range shapes {
				shape = slices.Clone(shape)
				shape[i].N = last
				shapes = append(shapes, shape)
			}
		}
		loops = append(loops, s)
	}
	return loops, shapes
}
