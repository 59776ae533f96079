package main

import (
	"fmt"
	"math/bits"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// block is one rectangle of a transpose.
type block struct {
	*gen
	width int
	// Source row r starts at from+rows[r], and destination row c at to+cols[c].
	from, to, rows, cols reg.Register
}

func (g *gen) transposes() {
	for width := 1; width <= lane; width *= 2 {
		log := bits.TrailingZeros(uint(width))
		g.kernel(fmt.Sprint("lines", width), fmt.Sprintf("s.Lines[%d] = %%s", log), func() {
			if g.wide() && width >= 4 {
				g.blocks(width, line, line, block.linesInRegisters)
				return
			}
			stash := g.address(g.AllocLocal(line*line/width + line).Offset(line - 1))
			g.ANDQ(imm(-line), stash)
			slot := g.spill(stash)
			g.blocks(width, line, line, func(b block) { b.linesThroughStack(slot) })
		})
		if !g.wide() && width < lane {
			g.kernel(fmt.Sprint("lanes", width), fmt.Sprintf("s.Lanes[%d] = %%s", log), func() {
				g.blocks(width, lane, lane, func(b block) { b.wideStrip(lane) })
			})
		}
		if width < lane {
			g.kernel(fmt.Sprint("wide", width), fmt.Sprintf("s.Wide[%d][%d] = %%s", g.vector/line, log), func() {
				g.blocks(width, lane, g.vector, func(b block) { b.wideStrip(g.vector) })
			})
			g.kernel(fmt.Sprint("tall", width), fmt.Sprintf("s.Tall[%d][%d] = %%s", g.vector/line, log), func() {
				g.blocks(width, g.vector, lane, block.tallStrip)
			})
		}
	}
}

// blocks emits body for each block whose rows have so many bytes in the destination and in the source.
func (g *gen) blocks(width, dstSize, srcSize int, body func(block)) {
	element := func(base, position reg.Register) reg.Register {
		r := g.GP64()
		g.IMUL3Q(imm(width), position, r)
		g.ADDQ(base, r)
		return r
	}
	g.outer(func() {
		dst, src := g.spill(g.dst), g.spill(g.src)
		g.repeat(g.spill(g.loop("Inner", "N")), func() {
			g.cover(g.field("M"), srcSize/width, func(j reg.Register) {
				g.cover(g.field("N"), dstSize/width, func(i reg.Register) {
					b := block{gen: g, width: width, from: element(g.copyOf(src), j), to: element(g.copyOf(dst), i)}
					b.rows = g.address(indexed(g.copyOf(g.field("Rows")), i, 8))
					b.cols = g.address(indexed(g.copyOf(g.field("Cols")), j, 8))
					body(b)
				})
			})
			g.ADDQ(g.copyOf(g.loop("Inner", "Dst")), dst)
			g.ADDQ(g.copyOf(g.loop("Inner", "Src")), src)
		})
	})
}

func (b block) column(c int) op.Mem { return indexed(b.to, b.copyOf(at(b.cols).Offset(8*c)), 1) }

func (b block) row(r int) op.Mem { return indexed(b.from, b.copyOf(at(b.rows).Offset(8*r)), 1) }

// wideStrip reads source rows of size bytes, and writes each lane to a row of its own.
func (b block) wideStrip(size int) {
	b.beat()
	b.quarter(0, 0, size, func(c int, v reg.VecVirtual) {
		b.VMOVUPS(v.AsX(), b.column(c))
		for l := 1; l < size/lane; l++ {
			if to := b.column(c + l*lane/b.width); b.wide() {
				b.VEXTRACTI32X4(op.U8(l), v, to)
			} else {
				b.VEXTRACTI128(op.U8(l), v, to)
			}
		}
	})
}

// tallStrip reads each lane from a row of its own, and writes whole vectors.
func (b block) tallStrip() {
	load := func(r int) reg.VecVirtual {
		v := b.vec(b.vector)
		if !b.wide() {
			b.VBROADCASTI128(b.row(r), v)
			b.VINSERTI128(op.U8(1), b.row(r+lane/b.width), v, v)
			return v
		}
		b.VBROADCASTI32X4(b.row(r), v)
		for l := 1; l < b.vector/lane; l++ {
			b.VINSERTI32X4(op.U8(l), b.row(r+l*lane/b.width), v, v)
		}
		return v
	}
	strip := func(stream bool) {
		b.transposeLanes(load, func(c int, v reg.VecVirtual) { b.store(v, b.column(c), stream) })
	}
	if b.beat(); b.wide() {
		b.byStream(strip)
	} else {
		strip(false)
	}
}

// quarter loads size bytes at an offset in each of as many rows as a lane has
// elements, transposes each lane, and passes on the vectors in order.
func (b block) quarter(first, offset, size int, emit func(c int, v reg.VecVirtual)) {
	b.transposeLanes(func(r int) reg.VecVirtual { return b.load(b.row(first+r).Offset(offset), size) }, emit)
}

func (b block) transposeLanes(load func(r int) reg.VecVirtual, emit func(c int, v reg.VecVirtual)) {
	count := lane / b.width
	if count == 16 && !b.wide() {
		// Sixteen rows leave no register to work in, so each half loads them anew.
		b.unpack(load, count, b.width, 0, 0, emit)
		b.unpack(load, count, b.width, 1, 0, emit)
		return
	}
	rows := make([]reg.VecVirtual, count)
	for r := range rows {
		rows[r] = load(r)
	}
	b.split(rows, b.width, 0, emit)
}

// split transposes the lanes of rows, whose first column has the number c.
func (b block) split(rows []reg.VecVirtual, width, c int, emit func(int, reg.VecVirtual)) {
	if len(rows) == 1 {
		emit(c, rows[0])
		return
	}
	for half := range 2 {
		b.unpack(func(r int) reg.VecVirtual { return rows[r] }, len(rows), width, half, c, emit)
	}
}

// unpack interleaves the low or the high halves of pairs of rows, which leaves
// a transpose of half the rows, with elements twice as wide.
func (b block) unpack(row func(int) reg.VecVirtual, count, width, half, c int, emit func(int, reg.VecVirtual)) {
	instruction := map[int][2]func(...op.Op){
		1: {b.VPUNPCKLBW, b.VPUNPCKHBW}, 2: {b.VPUNPCKLWD, b.VPUNPCKHWD},
		4: {b.VPUNPCKLDQ, b.VPUNPCKHDQ}, 8: {b.VPUNPCKLQDQ, b.VPUNPCKHQDQ},
	}[width][half]
	pairs := make([]reg.VecVirtual, count/2)
	for i := range pairs {
		even := row(2 * i)
		pairs[i] = b.binary(instruction, row(2*i+1), even)
	}
	b.split(pairs, 2*width, c+half*count/2, emit)
}

// storeLanes writes the four destination rows whose lanes are spread over four vectors.
func (b block) storeLanes(v [4]reg.VecVirtual, c int, stream bool) {
	pick := func(selector uint8, low, high reg.VecVirtual) reg.VecVirtual {
		out := b.ZMM()
		b.VSHUFI64X2(op.U8(selector), high, low, out)
		return out
	}
	for half, selector := range []uint8{0x44, 0xEE} {
		low, high := pick(selector, v[0], v[1]), pick(selector, v[2], v[3])
		b.store(pick(0x88, low, high), b.column(c+2*half*lane/b.width), stream)
		b.store(pick(0xDD, low, high), b.column(c+(2*half+1)*lane/b.width), stream)
	}
}

func (b block) linesInRegisters() {
	count := lane / b.width
	parts := make([][4]reg.VecVirtual, count)
	for q := range 4 {
		b.beat()
		b.quarter(q*count, 0, line, func(c int, v reg.VecVirtual) { parts[c][q] = v })
	}
	b.byStream(func(stream bool) {
		for c, v := range parts {
			b.storeLanes(v, c, stream)
		}
	})
}

// linesThroughStack reads and writes whole lines although the square does not
// fit the registers. The stash holds, for each column of a lane, the four quarters' lines.
func (b block) linesThroughStack(stash op.Mem) {
	count := lane / b.width
	cursor := b.copyOf(stash)
	b.repeat(b.copyOf(imm(4)), func() {
		b.beat()
		for offset := 0; offset < line; offset += b.vector {
			b.quarter(0, offset, b.vector, func(c int, v reg.VecVirtual) { b.VMOVUPS(v, at(cursor).Offset(4*line*c+offset)) })
		}
		b.ADDQ(imm(8*count), b.rows)
		b.ADDQ(imm(line), cursor)
	})
	b.MOVQ(stash, cursor)
	b.byStream(func(stream bool) {
		b.repeat(b.copyOf(imm(count)), func() {
			b.unstash(at(cursor), stream)
			b.ADDQ(imm(8), b.cols)
			b.ADDQ(imm(4*line), cursor)
		})
	})
}

func (b block) unstash(from op.Mem, stream bool) {
	for offset := 0; offset < line; offset += b.vector {
		var v [4]reg.VecVirtual
		for q := range v {
			v[q] = b.load(from.Offset(q*line+offset), b.vector)
		}
		if b.wide() {
			b.storeLanes(v, 0, stream)
			return
		}
		for half, selector := range []uint8{0x20, 0x31} {
			to := b.column((offset/lane + half) * lane / b.width)
			for q := 0; q < 4; q += 2 {
				out := b.YMM()
				b.VPERM2I128(op.U8(selector), v[q+1], v[q], out)
				b.store(out, to.Offset(q*lane), stream)
			}
		}
	}
}
