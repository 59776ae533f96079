// Package plan turns a transfer into calls of kernels.
//
// A plan cuts the transfer into tiles that have long runs on both sides and fit
// the first levels of cache. Each shape of tile gets the cheapest route from the
// source to the destination: one pass if a kernel can do it all, and otherwise
// several, through buffers. A plan depends on no address, never changes, and is
// shared by all goroutines.
package plan

import (
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

// Plan runs the transfers that share a key.
type Plan struct {
	// Name is a constant that names the method.
	Name string
	// Tiles is the number of tiles in each block of the transfer.
	Tiles int

	key      key
	axes     []ops.Axis
	sweeps   []sweep
	programs []program // by the number of the shape
	// buffer is the bytes in each buffer, or 0 if the plan needs no scratch memory.
	buffer   int
	prefetch bool
	// lookahead is how many blocks ahead to prefetch, if a block is one tile.
	lookahead int
}

// program does one tile. Setup depends only on the tile's shape and scales.
type program struct{ setup, steps []step }

// step calls a kernel in loops beyond the kernel's own.
type step struct {
	run      kernel.Func
	args     kernel.Args
	loops    []kernel.Loop
	dst, src operand
	// The coefficients are at coef, in scale and in the place after it.
	scale place
	coef  int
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
	kernels []link
}

func compile(set *kernel.Set, k key, axes []ops.Axis) *Plan {
	all := tile(slices.Clone(axes))
	p := &Plan{key: k, axes: all, Tiles: 1}
	c := compiler{Set: set, key: k}
	c.streaming = k.streaming && set.Vector > 0
	dstWidth, srcWidth := int(k.dstWidth), int(k.srcWidth)
	converting := k.mode == ops.Convert && (k.scaled || !keepsLowBytes(k.to, k.from))
	widest := max(dstWidth, srcWidth)
	if converting {
		widest = max(widest, tensor.F32.Size())
	}
	run := dstWidth
	for _, a := range all {
		if a.Dst == run {
			run *= a.N
		} else {
			c.aligned = c.aligned && a.Dst%kernel.Line == 0
		}
	}
	var shapes []tile
	p.sweeps, shapes = sweeps(all, c.chooseTile(all, dstWidth, srcWidth, widest))
	for _, s := range p.sweeps {
		p.Tiles *= s.N
		c.aligned = c.aligned && s.Dst%kernel.Line == 0
	}
	var methods method
	for _, t := range shapes {
		to, from := t.memory(ops.DstSide, dstWidth), t.memory(ops.SrcSide, srcWidth)
		var way conversion
		switch {
		case k.mode == ops.Pattern:
			way.route, p.buffer = route{c.fill(t, to)}, kernel.PatternSize
		case converting:
			way = c.convert(t, to, from)
		default:
			from.width = dstWidth
			way.route = c.move(t, to, from)
		}
		if len(way.route) > 1 || way.spread != nil {
			p.buffer = max(p.buffer, t.len()*max(widest, coefWidth))
		}
		for _, s := range way.route {
			methods |= s.method
		}
		p.programs = append(p.programs, way.program())
	}
	p.Name = names[methods]
	if k.mode == ops.Pattern {
		p.Name = "fill"
	}
	p.buffer = ceilDiv(p.buffer, kernel.Line) * kernel.Line
	p.prefetch = k.mode != ops.Pattern && aheadKnob > 0
	p.lookahead = min(ceilDiv(streamTile, shapes[0].len()*srcWidth), 16)
	return p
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

// program gives each stage its memories: the two buffers take turns between the source and the destination.
func (c conversion) program() (p program) {
	scale := givenScale
	for _, spread := range c.spread {
		scale = spreadScale
		p.setup = slices.Concat(spread.bind(spreadScale, givenScale, scale), spread.bind(spreadBias, givenBias, scale))
	}
	from := source
	for i, s := range c.route {
		to := firstBuffer + place(i%2)
		if i == len(c.route)-1 {
			to = destination
		}
		p.steps, from = append(p.steps, s.bind(to, from, scale)...), to
	}
	return p
}

func (s stage) bind(to, from, scale place) []step {
	steps := slices.Clone(s.steps)
	for i := range steps {
		steps[i].dst.place, steps[i].src.place, steps[i].scale = to, from, scale
	}
	return steps
}

// key is all that a plan depends on besides the axes.
type key struct {
	mode                       ops.Mode
	to, from                   tensor.DType
	dstWidth, srcWidth         uint8
	scaled, streaming, aligned bool
}
