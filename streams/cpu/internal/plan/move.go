package plan

import (
	"math/bits"
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

// passCost is the least that a pass costs for each line.
const passCost = 1.5

// mediumRun is the most bytes for which aligning the stores may not pay.
const mediumRun = 512

// bulkRun is the least bytes that repay the start of a bulk kernel.
const bulkRun = 8 << 10

// move finds the cheapest way to move a tile's bits: in one pass, or by way of
// buffers that are dense in the source's order, the destination's, or both.
func (c *compiler) move(t tile, to, from layout) route {
	direct := route{c.pass(t, to, from)}
	if c.draft || direct.cost() <= 2*(callCost+passCost*float64(t.len()*to.width)/kernel.Line) {
		return direct
	}
	early, late := t.packed(ops.SrcSide, to.width), t.packed(ops.DstSide, to.width)
	pack, unpack := c.pass(t, early, from), c.pass(t, to, late)
	if early == late {
		return cheapest(direct, route{pack, unpack})
	}
	return cheapest(direct,
		route{c.pass(t, late, from), unpack},
		route{pack, c.pass(t, to, early)},
		route{pack, c.pass(t, late, early), unpack},
		c.byPixels(t, to, from, unpack),
		c.byLanes(t, to, from, pack, unpack))
}

// byLanes is for a transpose that has less than a Lane in the rows of one side.
// It pads those rows in a buffer. Pack and unpack are the passes to and from dense buffers.
func (c *compiler) byLanes(t tile, to, from layout, pack, unpack stage) route {
	best := route{impossible}
	if c.Vector == 0 || to.width > 2 { // rows of wider elements take few shuffles
		return best
	}
	if early := t.padded(ops.SrcSide, to.width); early.padding > 0 {
		widen := c.pass(t, early, from)
		best = cheapest(
			route{widen, c.pass(t, to, early)},
			route{widen, c.pass(t, t.packed(ops.DstSide, to.width), early), unpack})
	}
	if late := t.padded(ops.DstSide, to.width); late.padding > 0 {
		narrow := c.pass(t, to, late)
		best = cheapest(best,
			route{c.pass(t, late, from), narrow},
			route{pack, c.pass(t, late, t.packed(ops.SrcSide, to.width)), narrow})
	}
	return best
}

// byPixels is for a tile whose innermost axes stay together, like a pixel's
// channels, in a Lane or less. It pads each pixel to a power of two, so that a
// transpose can take it as one element. Unpack is the pass from a dense buffer to the destination.
func (c *compiler) byPixels(t tile, to, from layout, unpack stage) route {
	axes, size := 0, 0
	for i, furthest, bytes := 0, 0, to.width; i < len(t); i++ {
		furthest, bytes = max(furthest, t.order(ops.SrcSide)[i]), bytes*t[i].N
		if furthest == i && bytes <= kernel.Lane {
			axes, size = i+1, bytes
		}
	}
	if axes == 0 || axes == len(t) {
		return route{impossible}
	}
	pixels, width := t[axes:], 1<<bits.Len(uint(size-1))
	early, late := pixels.packed(ops.SrcSide, width), pixels.packed(ops.DstSide, width)
	channels := func(l layout) layout {
		inside := t[:axes].packed(ops.DstSide, to.width)
		copy(inside.strides[axes:], l.strides[:])
		inside.offset, inside.padding = l.offset, kernel.Lane-kernel.Lane/width*size
		return inside
	}
	start := route{c.pass(t, channels(early), from), c.pass(pixels, late, early)}
	return cheapest(
		slices.Concat(start, route{c.pass(t, to, channels(late))}),
		slices.Concat(start, route{c.pass(t, t.packed(ops.DstSide, to.width), channels(late)), unpack}))
}

// pass finds the cheapest single pass that moves a tile's bits.
func (c *compiler) pass(t tile, to, from layout) stage {
	b := c.between(t, to, from, ops.Bits, nil)
	best := cheaper(c.runs(&b), c.transpose(&b))
	return cheaper(best, c.shuffle(&b, best.cost))
}

// runs copies each stretch that is adjacent on both sides. It can do any box.
func (c *compiler) runs(b *box) (s stage) {
	n, loops := b.run(b.width)
	size := n * b.width
	if size >= kernel.Line {
		long := c.long(b, c.Copy, c.BulkCopy, size, loops)
		if c.Medium == nil || size > mediumRun {
			return long
		}
		s.add(b, c.Medium, kernel.Args{N: size}, loops, 1+1.2*float64(ceilDiv(size, kernel.Line)), 1)
		s.misses(b, false)
		return cheaper(long, s)
	}
	cost := 1.3
	if size&(size-1) != 0 {
		cost = 2.2
	} else if size <= 8 && c.Window == kernel.Line && len(loops) > 0 && loops[0].Dst > size {
		cost = 0.9 // the rival is a masked store, which is slow for the few elements that it writes
	}
	s.add(b, c.Short(size), kernel.Args{N: size}, loops, cost, 0.25)
	s.misses(b, false)
	return s
}

func (c *compiler) long(b *box, run, bulk kernel.Func, size int, loops []kernel.Loop) (s stage) {
	stream := b.wholeLines(loops, size)
	if b.streaming && !stream && size/kernel.Line*missCost > partialCost {
		stream, s.cost = true, float64(cells(loops)*partialCost)
	}
	if bulk != nil && !c.streaming && size >= bulkRun {
		run = bulk
	}
	s.add(b, run, kernel.Args{N: size, Stream: stream}, loops, longCost(size), float64(size/kernel.Line))
	s.misses(b, stream)
	return s
}

func longCost(size int) float64 { return 3 + 1.1*float64(ceilDiv(size, kernel.Line)) }

// handOver streams a tile on a seam from memory that has the same runs: the lines that start in it, and no others.
func (c *compiler) handOver(s shape, seam int, from layout) stage {
	args := kernel.Args{N: s.tile[seam].N * s.tile[seam].Dst, Stream: true, SkipHead: s.skipHead, SkipTail: s.extra > 0}
	if args.SkipTail {
		args.N += kernel.Line - 1
	}
	var loops []kernel.Loop
	for i := seam + 1; i < len(s.tile); i++ {
		loops = append(loops, kernel.Loop{N: s.tile[i].N, Dst: s.tile[i].Dst, Src: from.strides[i]})
	}
	var flush stage
	flush.add(&box{}, c.Copy, args, loops, longCost(args.N), float64(args.N/kernel.Line))
	return flush
}

// fill finds the cheapest way to write a pattern all over a tile.
func (c *compiler) fill(t tile, to layout) stage {
	b := c.between(t, to, layout{width: to.width}, ops.Pattern, nil)
	if a := b.axes[0]; a.Dst == b.width && a.N*b.width >= kernel.Line {
		bulk := c.BulkFill
		if c.tier == Near {
			bulk = nil // the loop is faster within a core's own caches
		}
		return c.long(&b, c.Fill, bulk, a.N*b.width, b.axes[1:])
	} else if a.Dst == b.width {
		b.axes[0].Src = b.width // the pattern is longer than a short run
	}
	best := c.runs(&b)
	return cheaper(best, c.shuffle(&b, best.cost))
}

// transpose folds the axes that are dense in the destination into one side of a
// matrix, and those that are dense in the source, in either direction, into the other.
func (c *compiler) transpose(b *box) stage {
	log := bits.TrailingZeros(uint(b.width))
	if c.Lines[log] == nil {
		return impossible
	}
	var across []int
	for size := b.width; ; {
		next := -1
		for i, a := range b.axes[1:] {
			if abs(a.Src) == size {
				next = i + 1
			}
		}
		if next < 0 {
			break
		}
		across, size = append(across, next), size*b.axes[next].N
	}
	// An axis that would extend both sides can go to only one.
	best := impossible
	for n := len(across); n > 0; n-- {
		best = cheaper(best, c.matrix(*b, across[:n], log))
	}
	return best
}

func (c *compiler) matrix(b box, across []int, log int) stage {
	var down, along, loops []kernel.Loop
	taken := 0
	for _, i := range across {
		a := b.axes[i]
		if a.Src < 0 {
			b.dst, b.src, a.Dst = b.dst+(a.N-1)*a.Dst, b.src+(a.N-1)*a.Src, -a.Dst
		}
		along, taken = append(along, a), taken|1<<i
	}
	for i, a := range b.axes {
		switch {
		case taken&(1<<i) != 0:
		case a.Dst == cells(down)*b.width:
			down = append(down, a)
		default:
			loops = append(loops, a)
		}
	}
	n, m := cells(down), cells(along)
	// Padding takes part as rows that repeat the first. Those of the destination come
	// first, so that the true row overwrites them.
	moreRows, moreCols := 0, 0
	if n*b.width+b.padding == kernel.Lane {
		moreRows = b.padding / b.width
	}
	if m*b.width+b.lead == kernel.Lane {
		moreCols, b.src = b.lead/b.width, b.src-b.lead
	}
	n, m = n+moreRows, m+moreCols
	var args kernel.Args
	best := impossible
	try := func(run kernel.Func, dstSize, srcSize, beats int, cost float64) {
		if run == nil || n*b.width < dstSize || m*b.width < srcSize {
			return
		}
		if args.N == 0 {
			rows := append(offsets(down, ops.SrcSide), make([]int, moreRows)...)
			cols := slices.Insert(offsets(along, ops.DstSide), 0, make([]int, moreCols)...)
			args = kernel.Args{N: n, M: m, Rows: &rows[0], Cols: &cols[0]}
		}
		args.Stream = dstSize == kernel.Line && moreCols == 0 && b.wholeLines(loops, n*b.width) && b.wholeLines(along, 0)
		s := stage{method: transposes}
		blocks := ceilDiv(n*b.width, dstSize) * ceilDiv(m*b.width, srcSize)
		s.add(&b, run, args, loops, float64(blocks)*(3+cost/float64(b.width)), float64(blocks*beats))
		s.misses(&b, args.Stream)
		best = cheaper(best, s)
	}
	rounds := float64(4 - log)
	lineCost, laneCost := 5+2*rounds, 3+rounds
	if c.Vector > 0 {
		lineCost, laneCost = (2+rounds/2)*kernel.Line/float64(c.Vector), 1.2+rounds/3
	}
	try(c.Lines[log], kernel.Line, kernel.Line, 4, kernel.Line*lineCost)
	try(c.Lanes[log], kernel.Lane, kernel.Lane, 1, kernel.Lane*laneCost)
	for i, size := range []int{kernel.Line / 2, kernel.Line} {
		// The lanes of a strip share its shuffles, but each has a load or a store of its own.
		cost := kernel.Lane*laneCost + float64(size-kernel.Lane)
		try(c.Tall[i][log], size, kernel.Lane, 1, cost)
		try(c.Wide[i][log], kernel.Lane, size, 1, cost*1.05)
	}
	return best
}

// offsets lists where each step of some loops lies on one side, innermost first.
func offsets(loops []kernel.Loop, side ops.Side) []int {
	list := make([]int, 1, cells(loops))
	for _, l := range loops {
		inner, stride := list, ops.Axis(l).Stride(side)
		for i := 1; i < l.N; i++ {
			for _, offset := range inner {
				list = append(list, offset+i*stride)
			}
		}
	}
	return list
}
