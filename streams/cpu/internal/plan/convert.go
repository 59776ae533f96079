package plan

import (
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

const coefWidth = 8

// link is one kernel of a conversion. If its dtypes are equal, it scales.
type link struct{ to, from tensor.DType }

// keepsLowBytes reports whether a conversion without scales only moves each element's low bytes.
func keepsLowBytes(to, from tensor.DType) bool {
	return to == from || (isInteger(to) && isInteger(from) && to.Size() <= from.Size())
}

func isInteger(d tensor.DType) bool { return !d.IsFloat() && d != tensor.Bool }

// chain lists the kernels that together convert as tensor.Scalar does.
func chain(set *kernel.Set, to, from tensor.DType, scaled bool) []link {
	// F32 holds every value of the small dtypes, and the rules lead through it to the small floats.
	switch {
	case scaled:
		hub := tensor.F32
		if to == tensor.F64 || from == tensor.F64 {
			hub = tensor.F64
		}
		return slices.Concat(chain(set, hub, from, false), []link{{hub, hub}}, chain(set, to, hub, false))
	case to == from:
		return nil
	case isInteger(to) && isInteger(from):
		return []link{{[...]tensor.DType{2: tensor.U16, 4: tensor.U32, 8: tensor.U64}[to.Size()], from}}
	case set.Convert[to][from] != nil:
		return []link{{to, from}}
	case from == tensor.F32 && set.Convert[to][tensor.F64] != nil:
		return []link{{tensor.F64, from}, {to, tensor.F64}}
	case from == tensor.F32 || to == tensor.F32 || (to == tensor.F64 && from.Size() >= 4) || (from == tensor.F64 && !to.IsFloat()):
		return []link{{to, from}} // the portable kernel
	}
	return slices.Concat(chain(set, tensor.F32, from, false), chain(set, to, tensor.F32, false))
}

// conversion is a route, and for narrow rows with scales, another that first spreads those over the tile.
type conversion struct{ route, spread route }

// convert finds the cheapest way to convert a tile: in the order of either
// side, straight from or to memory, or with a rearrangement before or after.
func (c *compiler) convert(t tile, to, from layout) conversion {
	set := c.Set
	if t.len() < kernel.Batch {
		set = kernel.Portable
	}
	c.kernels = chain(set, c.to, c.from, c.scaled)
	best := conversion{route: route{impossible}}
	for _, side := range []ops.Side{ops.DstSide, ops.SrcSide} {
		in, out := t.packed(side, from.width), t.packed(side, to.width)
		if side == ops.SrcSide && out == t.packed(ops.DstSide, to.width) {
			break
		}
		before, after := c.move(t, in, from), c.move(t, to, out)
		coef, spread := c.coefficients(t, side)
		r := cheapest(
			c.links(t, side, to, from, &coef),
			slices.Concat(before, c.links(t, side, to, in, &coef)),
			slices.Concat(c.links(t, side, out, from, &coef), after),
			slices.Concat(before, c.links(t, side, out, in, &coef), after))
		if r.cost()+2*spread.cost() < best.route.cost()+2*best.spread.cost() {
			best = conversion{r, spread}
		}
	}
	return best
}

// coefficients returns where the scales of a tile are, and the route that puts them there if they have to move.
func (c *compiler) coefficients(t tile, side ops.Side) (layout, route) {
	given := layout{width: coefWidth}
	for i, a := range t {
		given.strides[i] = a.Coef * coefWidth
	}
	dense := t.packed(side, coefWidth)
	b := c.between(t, dense, dense, ops.Convert, &given)
	if a := b.axes[0]; a.N == t.len() && a.Coef == 0 || a.N >= 2*kernel.Batch && (a.Coef == 0 || a.Coef == coefWidth) {
		return given, nil
	}
	return dense, route{c.pass(t, dense, given)}
}

// links returns a stage for each kernel of the chain, with buffers in the order of one side between them.
func (c *compiler) links(t tile, side ops.Side, to, from layout, coef *layout) route {
	r := make(route, len(c.kernels))
	for i, l := range c.kernels {
		next := to
		if i < len(r)-1 {
			next = t.packed(side, l.to.Size())
		}
		r[i], from = c.elementwise(t, l, next, from, coef), next
	}
	return r
}

func (c *compiler) elementwise(t tile, l link, to, from layout, coef *layout) stage {
	if l.to != l.from {
		coef = nil
	}
	b := c.between(t, to, from, ops.Convert, coef)
	n, loops := b.run(from.width)
	stride := b.axes[0].Coef
	if stride != 0 && stride != coefWidth {
		n, loops = 1, b.axes
	}
	pick := func(set *kernel.Set) kernel.Func {
		switch {
		case coef == nil:
			return set.Convert[l.to][l.from]
		case stride == 0:
			return set.Scale[l.to]
		}
		return set.ScaleEach[l.to]
	}
	s, args := stage{method: converts}, kernel.Args{N: n}
	if run := pick(c.Set); run != nil && c.Vector > 0 && n >= kernel.Batch {
		args.Stream = b.wholeLines(loops, n*to.width) && n%kernel.Batch == 0
		s.add(&b, run, args, loops, 3+2.5*float64(ceilDiv(n, kernel.Batch)))
	} else if run = pick(kernel.Portable); run != nil {
		s.add(&b, run, args, loops, 8+3*float64(n))
	} else {
		return impossible
	}
	s.misses(&b, args.Stream)
	return s
}
