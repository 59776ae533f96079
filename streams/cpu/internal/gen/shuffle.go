package main

import (
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// shuffle runs the program on four cells at a time, which spreads the cost of
// reading it, and then on single cells.
func (g *gen) shuffle() {
	g.kernel("shuffle", "s.Shuffle = %s", func() {
		dstStep, srcStep := g.copyOf(g.loop("Inner", "Dst")), g.copyOf(g.loop("Inner", "Src"))
		g.outer(func() {
			g.unrolled(g.spill(g.loop("Inner", "N")), func(cells int) {
				g.program(cells, dstStep, srcStep)
				g.LEAQ(indexed(g.dst, dstStep, cells), g.dst)
				g.LEAQ(indexed(g.src, srcStep, cells), g.src)
			})
		})
	})
}

// spaced addresses one window in each of several cells.
func (g *gen) spaced(first, step reg.Register, cells int) []op.Mem {
	if cells == 1 {
		return []op.Mem{at(first)}
	}
	return []op.Mem{at(first), indexed(first, step, 1), indexed(first, step, 2), indexed(g.address(indexed(first, step, 2)), step, 1)}
}

func term(t reg.Register, field string) op.Mem { return member(t, "Term_"+field) }

func (g *gen) program(cells int, dstStep, srcStep reg.Register) {
	// With AVX2, each lane of a sum belongs to a cell of its own.
	sums := make([]reg.VecVirtual, cells)
	if !g.wide() {
		sums = sums[:(cells+1)/2]
	}
	for i := range sums {
		sums[i] = g.vec(g.vector)
	}
	zero := func() {
		for _, sum := range sums {
			g.VXORPS(sum, sum, sum)
		}
	}
	zero()
	t := g.copyOf(g.field("Terms"))
	g.repeat(g.copyOf(g.field("N")), func() {
		from := g.copyOf(term(t, "Src"))
		g.ADDQ(g.src, from)
		g.gather(sums, t, g.spaced(from, srcStep, cells))
		g.beat()
		g.CMPQ(term(t, "Store"), imm(0))
		g.unless(g.JEQ, func() {
			to := g.copyOf(term(t, "Dst"))
			g.ADDQ(g.dst, to)
			g.scatter(sums, t, g.spaced(to, dstStep, cells))
			zero()
		})
		g.ADDQ(imm(2*line), t)
	})
}

func (g *gen) gather(sums []reg.VecVirtual, t reg.Register, windows []op.Mem) {
	if g.wide() {
		index, load, merge := g.load(term(t, "Index"), line), g.K(), g.K()
		g.KMOVQ(term(t, "Load"), load)
		g.KMOVQ(term(t, "Merge"), merge)
		for i, window := range windows {
			v := g.ZMM()
			g.VMOVDQU8_Z(window, load, v)
			g.VPERMB(v, index, merge, sums[i])
		}
		return
	}
	index := g.YMM()
	g.VBROADCASTI128(term(t, "Index"), index)
	for i, sum := range sums {
		v := g.YMM()
		g.VBROADCASTI128(windows[2*i], v)
		if len(windows) > 1 {
			g.VINSERTI128(op.U8(1), windows[2*i+1], v, v)
		}
		g.VORPS(g.binary(g.VPSHUFB, index, v), sum, sum)
	}
}

func (g *gen) scatter(sums []reg.VecVirtual, t reg.Register, windows []op.Mem) {
	if !g.wide() {
		for i, window := range windows {
			if i%2 == 0 {
				g.VMOVUPS(sums[i/2].AsX(), window)
			} else {
				g.VEXTRACTI128(op.U8(1), sums[i/2], window)
			}
		}
		return
	}
	g.byStream(func(stream bool) {
		mask := g.K()
		if !stream {
			g.KMOVQ(term(t, "Store"), mask)
		}
		for i, window := range windows {
			if stream {
				g.VMOVNTPS(sums[i], window)
			} else {
				g.VMOVDQU8(sums[i], mask, window)
			}
		}
	})
}
