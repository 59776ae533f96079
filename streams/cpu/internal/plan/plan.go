// Package plan turns a transfer into calls of kernels.
//
// A plan cuts the transfer into tiles that have long runs on both sides and fit
// the first levels of cache. Each shape of tile gets the cheapest route from the
// source to the destination: one pass if a kernel can do it all, and otherwise
// several, through buffers. A plan depends on no address, and is
// shared by all goroutines.
package plan

import (
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

// Tier says where a job's data is expected to be, given its size.
type Tier uint8

const (
	// Near data fits a core's own caches.
	Near Tier = iota
	// Shared data fits the cache that the cores share.
	Shared
	// Far data is worth prefetching.
	Far
	// Memory data is also written past the caches, where whole lines allow.
	Memory
)

// Plan runs the transfers that share a key.
type Plan struct {
	// Name is a constant that names the method.
	Name string
	// Tiles is the number of tiles in each block of the transfer.
	Tiles int
	// Cycles estimates the time that a block takes if its data is at hand.
	Cycles int

	key      key
	axes     []ops.Axis
	sweeps   []sweep
	programs []program // by the number of the shape
	// buffer is the bytes in each buffer, or 0 if the plan needs no scratch memory.
	buffer int
	// lookahead is how many tiles ahead to prefetch, and feed is the most addresses for one. Both may be 0.
	lookahead, feed int
	// used counts the work that a draft has been given.
	draft bool
	used  atomic.Int64
}

// program does one tile. Setup depends only on the tile's shape and scales.
type program struct {
	setup, steps []step
	// reads and writes have an offset in each line that the tile has to fetch from the source and the destination.
	reads, writes []int
}

// step calls a kernel in loops beyond the kernel's own.
type step struct {
	run      kernel.Func
	args     kernel.Args
	loops    []kernel.Loop
	dst, src operand
	// The coefficients are at coef, in scale and in the place after it.
	scale       place
	coef        int
	cost, beats float64
	// By its end, the step is through the share until of a feed, at the share pace a beat.
	until, pace float64
}

type operand struct {
	place place
	at    int
}

// place is a memory that steps address.
type place uint8

const (
	destination place = iota
	source
	givenScale
	givenBias
	firstBuffer
	secondBuffer
	spreadScale
	spreadBias
	places
)

// compiler makes one plan.
type compiler struct {
	*kernel.Set
	key
	// draft leaves out shuffles and most routes through buffers.
	draft bool
	// fed is set if tiles prefetch.
	fed bool
	// aligned is set if every run of every tile starts on a line of the destination.
	streaming, aligned bool
	kernels            []link
}

func compile(set *kernel.Set, k key, axes []ops.Axis, draft bool) *Plan {
	all := tile(slices.Clone(axes))
	p := &Plan{key: k, axes: all, Tiles: 1, draft: draft}
	c := compiler{Set: set, key: k, draft: draft}
	c.streaming = set.Vector > 0 && (k.tier == Memory || ((k.tier == Far || (k.tier == Shared && k.startAligned)) && all.thrashes()))
	if k.mode == ops.Convert && !k.scaled && keepsLowBytes(k.to, k.from) {
		c.mode = ops.Bits
	}
	widest := int(max(k.dstWidth, k.srcWidth))
	if c.mode == ops.Convert {
		widest = max(widest, tensor.F32.Size())
	}
	t, seam := c.divide(all, widest)
	var shapes []shape
	p.sweeps, shapes = sweeps(all, t, seam, c.spreads(t), c.streaming)
	for _, s := range p.sweeps {
		p.Tiles *= s.N
	}
	var methods method
	for i, s := range shapes {
		way, elements := c.plan(s, seam)
		if i == 0 {
			p.Cycles = int(way.route.cost() * float64(all.len()) / float64(t.len()))
		}
		if len(way.route) > 1 || way.spread != nil {
			p.buffer = max(p.buffer, ceilDiv(elements*max(widest, coefWidth), kernel.Line)*kernel.Line)
		}
		for _, s := range way.route {
			methods |= s.method
		}
		program := way.program()
		if c.fed {
			p.feed = max(p.feed, c.addFeed(&program, s, seam, p.sweeps))
		}
		p.programs = append(p.programs, program)
	}
	p.Name = names[methods]
	if k.mode == ops.Pattern {
		p.Name, p.buffer = "fill", kernel.PatternSize
	}
	p.lookahead = 1 + min(ceilDiv(stagedTile, t.len()*int(k.srcWidth)), 16)
	return p
}

// plan finds the way to do tiles of one shape, and returns it with the number of elements that it handles.
func (c *compiler) plan(s shape, seam int) (way conversion, elements int) {
	t, width := s.reaching(seam), int(c.dstWidth)
	to := t.memory(ops.DstSide, width)
	if s.shared {
		if c.mode == ops.Bits && !slices.ContainsFunc(t[:seam+1], func(a ops.Axis) bool { return a.Src != a.Dst }) {
			return conversion{route: route{c.handOver(s, seam, t.memory(ops.SrcSide, width))}}, t.len()
		}
		to = t.packed(ops.DstSide, width)
	}
	switch c.mode {
	case ops.Pattern:
		way.route = route{c.fill(t, to)}
	case ops.Convert:
		way = c.convert(t, to, t.memory(ops.SrcSide, int(c.srcWidth)))
	default:
		way.route = c.move(t, to, t.memory(ops.SrcSide, width))
	}
	if s.shared {
		way.route = append(way.route, c.handOver(s, seam, to))
	}
	return way, t.len()
}

var names = [...]string{
	0:                                "copy",
	shuffles:                         "shuffle",
	transposes:                       "transpose",
	transposes | shuffles:            "transpose+shuffle",
	converts:                         "convert",
	converts | shuffles:              "convert+shuffle",
	converts | transposes:            "convert+transpose",
	converts | transposes | shuffles: "convert+transpose+shuffle",
}

func (c conversion) program() (p program) {
	scale := givenScale
	if c.spread != nil {
		scale = spreadScale
		p.setup = slices.Concat(c.spread.bind(spreadScale, givenScale, scale), c.spread.bind(spreadBias, givenBias, scale))
	}
	p.steps = c.route.bind(destination, source, scale)
	return p
}

// bind gives each step its memories. Between the ends of the route, two buffers take turns.
func (r route) bind(last, from, scale place) (steps []step) {
	for i, stage := range r {
		to := firstBuffer + place(i%2)
		if i == len(r)-1 {
			to = last
		}
		for _, s := range stage.steps {
			s.dst.place, s.src.place, s.scale = to, from, scale
			steps = append(steps, s)
		}
		from = to
	}
	return steps
}

// key is all that a plan depends on besides the axes.
type key struct {
	mode                 ops.Mode
	to, from             tensor.DType
	dstWidth, srcWidth   uint8
	scaled, startAligned bool
	tier                 Tier
}
