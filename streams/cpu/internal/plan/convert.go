package plan

import (
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

const coefWidth = 8

// link is one kernel of a conversion.
type link struct {
	to, from tensor.DType
	scaled   bool
}

// keepsLowBytes reports whether a conversion without scales only moves each element's low bytes.
func keepsLowBytes(to, from tensor.DType) bool {
	return to == from || (isInteger(to) && isInteger(from) && to.Size() <= from.Size())
}

func isInteger(d tensor.DType) bool { return !d.IsFloat() && d != tensor.Bool }

// scaledIn returns the dtype in which a conversion multiplies and adds.
func scaledIn(to, from tensor.DType) tensor.DType {
	if to == tensor.F64 || from == tensor.F64 {
		return tensor.F64
	}
	return tensor.F32
}

// chain lists the kernels that together convert as tensor.Scalar does.
func chain(set *kernel.Set, to, from tensor.DType, scaled bool) []link {
	// F32 holds every value of the small dtypes, and the rules lead through it to the small floats.
	switch {
	case scaled && set.Scale[to][from] != nil:
		return []link{{to, from, true}}
	case scaled:
		hub := scaledIn(to, from)
		return slices.Concat(chain(set, hub, from, false), []link{{hub, hub, true}}, chain(set, to, hub, false))
	case to == from:
		return nil
	case isInteger(to) && isInteger(from):
		return []link{{[...]tensor.DType{2: tensor.U16, 4: tensor.U32, 8: tensor.U64}[to.Size()], from, false}}
	case set.Convert[to][from] != nil:
		return []link{{to, from, false}}
	case from == tensor.F32 && set.Convert[to][tensor.F64] != nil:
		return []link{{tensor.F64, from, false}, {to, tensor.F64, false}}
	case from == tensor.F32 || to == tensor.F32 || (to == tensor.F64 && from.Size() >= 4) || (from == tensor.F64 && !to.IsFloat()):
		return []link{{to, from, false}} // the portable kernel
	}
	return slices.Concat(chain(set, tensor.F32, from, false), chain(set, to, tensor.F32, false))
}

// conversion is a route, and if scales change within rows, another that first spreads them over the tile.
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
		if side == ops.SrcSide && (c.draft || out == t.packed(ops.DstSide, to.width)) {
			break
		}
		coef, spread := c.coefficients(t, side)
		coef.spread = spread != nil
		r := c.links(t, side, to, from, &coef)
		if (to.final && c.streaming) || r.cost() > float64(len(r)*(2*callCost+t.len()/4)) { // a rearrangement may pay
			before, after := c.move(t, in, from), c.move(t, to, out)
			r = cheapest(r,
				slices.Concat(before, c.links(t, side, to, in, &coef)),
				slices.Concat(c.links(t, side, out, from, &coef), after),
				slices.Concat(before, c.links(t, side, out, in, &coef), after))
		}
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
	if a := b.axes[0]; a.Coef == 0 && a.N >= min(t.len(), 2*kernel.Batch) {
		return given, nil
	}
	if scaledIn(c.to, c.from) == tensor.F64 {
		return dense, route{c.pass(t, dense, given)}
	}
	narrow, singles := link{tensor.F32, tensor.F64, false}, t.packed(side, tensor.F32.Size())
	return singles, cheapest(
		route{c.elementwise(t, narrow, singles, given, nil)},
		route{c.pass(t, dense, given), c.elementwise(t, narrow, singles, dense, nil)})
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
	if !l.scaled {
		coef = nil
	}
	b := c.between(t, to, from, ops.Convert, coef)
	n, loops := b.run(from.width)
	if coef != nil && !coef.spread && b.axes[0].Coef != 0 {
		n, loops = 1, b.axes
	}
	pick := func(set *kernel.Set) kernel.Func {
		switch {
		case coef == nil:
			return set.Convert[l.to][l.from]
		case !coef.spread:
			return set.Scale[l.to][l.from]
		}
		return set.ScaleEach[l.to][l.from]
	}
	s, args := stage{method: converts}, kernel.Args{N: n}
	if run := pick(c.Set); run != nil && c.Vector > 0 && n >= kernel.Batch {
		args.Stream = b.wholeLines(loops, n*to.width) && n%kernel.Batch == 0
		batches := ceilDiv(n, kernel.Batch)
		s.add(&b, run, args, loops, 3+2.5*float64(batches), float64(ceilDiv(batches, 4)))
	} else if run = pick(kernel.Portable); run != nil {
		s.add(&b, run, args, loops, 8+3*float64(n), 0)
	} else {
		return impossible
	}
	s.misses(&b, args.Stream)
	return s
}

// spreads reports whether tiles like t need their scales spread.
func (c *compiler) spreads(t tile) bool {
	if !c.scaled {
		return false
	}
	_, spread := c.coefficients(t, ops.DstSide)
	return spread != nil
}
