package main

import (
	"fmt"
	"math/bits"
	"slices"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func (g *gen) runs() {
	if !g.wide() {
		for size := 1; size < line; size *= 2 {
			g.short(size, false)
			if size > 1 {
				g.short(size, true)
			}
		}
	}
	g.kernel("medium", "s.Medium = %s", g.medium)
	g.kernel("copy", "s.Copy = %s", func() { g.long(false) })
	g.kernel("fill", "s.Fill = %s", func() { g.long(true) })
}

// move copies size bytes, a power of two.
func (g *gen) move(from, to op.Mem, size int) {
	r := g.GP64()
	switch size {
	case 1:
		g.MOVBLZX(from, r.As32())
		g.MOVB(r.As8(), to)
	case 2:
		g.MOVWLZX(from, r.As32())
		g.MOVW(r.As16(), to)
	case 4:
		g.MOVL(from, r.As32())
		g.MOVL(r.As32(), to)
	case 8:
		g.MOVQ(from, r)
		g.MOVQ(r, to)
	default:
		for done := 0; done < size; done += g.vector {
			g.VMOVUPS(g.load(from.Offset(done), min(size, g.vector)), to.Offset(done))
		}
	}
}

// short copies runs of size bytes. With pair, runs are less than twice that long, and take two moves that overlap.
func (g *gen) short(size int, pair bool) {
	name, table := "move", "exact"
	if pair {
		name, table = "pair", "pair"
	}
	g.kernel(fmt.Sprint(name, size), fmt.Sprintf("s.%s[%d] = %%s", table, bits.TrailingZeros(uint(size))), func() {
		n := g.copyOf(g.field("N"))
		dstStep, srcStep := g.copyOf(g.loop("Inner", "Dst")), g.copyOf(g.loop("Inner", "Src"))
		g.outer(func() {
			g.unrolled(g.copyOf(g.loop("Inner", "N")), func(cells int) {
				g.beat()
				if !pair {
					to := g.spaced(g.dst, dstStep, cells)
					for i, from := range g.spaced(g.src, srcStep, cells) {
						g.move(from, to[i], size)
					}
					g.LEAQ(indexed(g.dst, dstStep, cells), g.dst)
					g.LEAQ(indexed(g.src, srcStep, cells), g.src)
					return
				}
				for range cells {
					g.move(at(g.src), at(g.dst), size)
					g.move(indexed(g.src, n, 1).Offset(-size), indexed(g.dst, n, 1).Offset(-size), size)
					g.ADDQ(dstStep, g.dst)
					g.ADDQ(srcStep, g.src)
				}
			})
		})
	})
}

// medium copies runs of a line or more in unaligned vectors, the last of which moves back to end with the run.
func (g *gen) medium() {
	last := g.copyOf(g.field("N"))
	g.SUBQ(imm(g.vector), last)
	g.nest(func() {
		g.beat()
		position := g.GP64()
		g.XORL(position.As32(), position.As32())
		top := g.here("vector")
		g.move(indexed(g.src, position, 1), indexed(g.dst, position, 1), g.vector)
		g.ADDQ(imm(g.vector), position)
		g.CMPQ(position, last)
		g.JLT(top)
		g.move(indexed(g.src, last, 1), indexed(g.dst, last, 1), g.vector)
	})
}

// long copies or fills runs of a line or more: a head up to the destination's
// first line boundary, whole lines, and a tail. Head and tail stay out of the
// whole lines, because a plain store into a streamed line is slow.
func (g *gen) long(fill bool) {
	// source addresses the bytes that belong at a position in the run.
	source := func(position reg.Register) op.Mem {
		if fill {
			phase := g.copyOf(position)
			g.ANDQ(imm(lane-1), phase)
			position = phase
		}
		return indexed(g.src, position, 1)
	}
	g.byStream(func(stream bool) {
		g.nest(func() {
			g.beat()
			position := g.copyOf(g.dst)
			g.NEGQ(position)
			g.ANDQ(imm(line-1), position)
			g.unless(g.JZ, func() {
				g.CMPB(g.field("SkipHead"), op.U8(0))
				g.unless(g.JNE, func() {
					g.partial(source, g.copyOf(imm(0)), position)
				})
			})
			last := g.copyOf(g.field("N"))
			g.SUBQ(imm(line), last)
			g.CMPQ(position, last)
			g.unless(g.JGT, func() {
				var v reg.VecVirtual
				if fill {
					v = g.load(source(position), g.vector)
				}
				lines := func(count int) {
					vectors := slices.Repeat(values{v}, count*line/g.vector)
					for i := 0; !fill && i < len(vectors); i++ {
						vectors[i] = g.load(source(position).Offset(i*g.vector), g.vector)
					}
					for i, v := range vectors {
						g.store(v, indexed(g.dst, position, 1).Offset(i*g.vector), stream)
					}
					g.ADDQ(imm(count*line), position)
				}
				// Without a feed, lines go four at a time while more than four are left.
				g.CMPQ(g.feed, g.feedEnd)
				g.unless(g.JCS, func() {
					stop := g.address(at(last).Offset(-4 * line))
					g.CMPQ(position, stop)
					g.unless(g.JGT, func() {
						top := g.here("lines")
						lines(4)
						g.CMPQ(position, stop)
						g.JLE(top)
					})
				})
				top := g.here("line")
				g.beat()
				lines(1)
				g.CMPQ(position, last)
				g.JLE(top)
			})
			g.ADDQ(imm(line), last)
			g.SUBQ(position, last)
			g.unless(g.JZ, func() {
				g.CMPB(g.field("SkipTail"), op.U8(0))
				g.unless(g.JNE, func() {
					g.partial(source, position, last)
				})
			})
		})
	})
}

// partial copies count bytes, fewer than a line, at a position that it may change.
func (g *gen) partial(source func(reg.Register) op.Mem, position, count reg.Register) {
	if g.wide() {
		ones, mask, v := g.copyOf(imm(-1)), g.K(), g.ZMM()
		g.BZHIQ(count, ones, ones)
		g.KMOVQ(ones, mask)
		g.VMOVDQU8_Z(source(position), mask, v)
		g.VMOVDQU8(v, mask, indexed(g.dst, position, 1))
		return
	}
	for size := line / 2; size > 0; size /= 2 {
		g.TESTQ(imm(size), count)
		g.unless(g.JZ, func() {
			g.move(source(position), indexed(g.dst, position, 1), size)
			g.ADDQ(imm(size), position)
		})
	}
}
