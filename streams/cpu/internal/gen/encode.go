package main

import (
	"math"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Predicates of VCMPPS and VCMPPD.
const (
	unordered = 0x03
	differs   = 0x04 // true of NaN
	atLeast   = 0x1D
)

// choose returns yes where "a predicate b" holds and no elsewhere, in elements of size bytes.
func (g *gen) choose(size int, a reg.VecVirtual, predicate uint8, b, yes, no reg.VecVirtual) reg.VecVirtual {
	compare, masked, variable := g.VCMPPS, g.VBLENDMPS, g.VBLENDVPS
	if size == 8 {
		compare, masked, variable = g.VCMPPD, g.VBLENDMPD, g.VBLENDVPD
	}
	out := g.vec(g.vector)
	if g.wide() {
		mask := g.K()
		compare(op.U8(predicate), b, a, mask)
		masked(yes, no, mask, out)
	} else {
		mask := g.YMM()
		compare(op.U8(predicate), b, a, mask)
		variable(mask, yes, no, out)
	}
	return out
}

// narrow packs 4-byte integers, which are in the range of a dtype, into that dtype.
func (g *gen) narrow(in values, to dtype) values {
	switch {
	case to.size == 4:
		return in
	case g.wide() && to.size == 2:
		return values{g.unary(g.VPMOVDW, in[0], 32)}
	case g.wide():
		return values{g.unary(g.VPMOVDB, in[0], 16)}
	}
	toWords, toBytes := g.VPACKUSDW, g.VPACKUSWB
	if to.signed {
		toWords, toBytes = g.VPACKSSDW, g.VPACKSSWB
	}
	words := g.binary(g.VPERMQ, op.U8(0xD8), g.binary(toWords, in[1], in[0]))
	if to.size == 2 {
		return values{words}
	}
	out := g.XMM()
	g.VEXTRACTI128(op.U8(1), words, out)
	toBytes(out, words.AsX(), out)
	return values{out}
}

func (g *gen) narrowing(to dtype, f func(reg.VecVirtual) reg.VecVirtual) writer {
	return func(in values) values { return g.narrow(each(in, f), to) }
}

// limits returns the range of an integer dtype. The top of a 64-bit one rounds up.
func limits(d dtype) (low, high float64) {
	count := math.Ldexp(1, 8*d.size)
	if d.signed {
		return -count / 2, count/2 - 1
	}
	return 0, count - 1
}

func (g *gen) fromSingles(to dtype) writer {
	switch to {
	case f32:
		return unchanged
	case f16:
		return g.toHalves
	case bf16:
		one, half, nan := g.dwords(1), g.dwords(0x7FFF), g.dwords(0x7FC0)
		return g.narrowing(u16, func(v reg.VecVirtual) reg.VecVirtual {
			odd := g.binary(g.VANDPS, one, g.binary(g.VPSRLD, op.U8(16), v))
			rounded := g.binary(g.VPSRLD, op.U8(16), g.binary(g.VPADDD, odd, g.binary(g.VPADDD, half, v)))
			return g.choose(4, v, unordered, v, nan, rounded)
		})
	case e4m3:
		return g.toFloat8(3, 7, 448, 480)
	case e5m2:
		return g.toFloat8(2, 15, 65536, 98304)
	case boolean:
		zero, one := g.dwords(0), g.dwords(1)
		return g.narrowing(u8, func(v reg.VecVirtual) reg.VecVirtual { return g.choose(4, v, differs, zero, one, zero) })
	case i32:
		// Whatever is out of range converts to the least integer.
		zero, limit, greatest := g.dwords(0), g.singles(1<<31), g.dwords(math.MaxInt32)
		return g.narrowing(i32, func(v reg.VecVirtual) reg.VecVirtual {
			return g.choose(4, v, unordered, v, zero, g.choose(4, v, atLeast, limit, greatest, g.unary(g.VCVTTPS2DQ, v, g.vector)))
		})
	}
	least, greatest := limits(to)
	zero, low, high := g.dwords(0), g.singles(float32(least)), g.singles(float32(greatest))
	return g.narrowing(to, func(v reg.VecVirtual) reg.VecVirtual {
		if to.signed { // for the others, VMAXPS turns NaN into low
			v = g.choose(4, v, unordered, v, zero, v)
		}
		return g.unary(g.VCVTTPS2DQ, g.binary(g.VMINPS, high, g.binary(g.VMAXPS, low, v)), g.vector)
	})
}

func (g *gen) toHalves(in values) values {
	out := each(in, func(v reg.VecVirtual) reg.VecVirtual {
		half := g.vec(g.vector / 2)
		g.VCVTPS2PH(op.U8(0), v, half)
		return half
	})
	if g.wide() {
		return out
	}
	return g.join(out)
}

// toFloat8 adds to each magnitude a pivot whose last place is the result's last
// place, so that the processor rounds and leaves the mantissa in the low byte.
// Overflow and nan are the numbers that the codes for those would stand for.
func (g *gen) toFloat8(mantissa, bias uint32, overflow, nan float32) writer {
	dropped, leastNormal := 23-mantissa, (127-bias+1)<<23
	magnitude, exponent, sign := g.dwords(math.MaxInt32), g.dwords(0xFF<<23), g.dwords(0x80)
	// The pivot's low byte, an even number, cancels the difference of the exponents' biases.
	floor, raise := g.dwords(leastNormal), g.dwords(dropped<<23|-(leastNormal>>dropped)&0xFF)
	top, topNaN := g.singles(overflow), g.singles(nan)
	var low reg.VecVirtual
	if !g.wide() {
		low = g.dwords(0x7F)
	}
	return g.narrowing(u8, func(v reg.VecVirtual) reg.VecVirtual {
		// VMINPS lets NaN through, and as an integer NaN exceeds everything.
		a := g.binary(g.VPMINUD, topNaN, g.binary(g.VMINPS, g.binary(g.VANDPS, magnitude, v), top))
		power := g.binary(g.VPMAXUD, floor, g.binary(g.VANDPS, exponent, a))
		sum := g.binary(g.VADDPS, g.binary(g.VPADDD, raise, power), a)
		code := g.binary(g.VPADDD, g.binary(g.VPSRLD, op.U8(dropped), power), sum)
		high := g.binary(g.VPSRLD, op.U8(24), v)
		if g.wide() {
			const aOrBAndC = 0xF8
			g.VPTERNLOGD(op.U8(aOrBAndC), sign, high, code)
			return code
		}
		return g.binary(g.VORPS, g.binary(g.VANDPS, sign, high), g.binary(g.VANDPS, low, code))
	})
}

func (g *gen) fromDoubles(to dtype) writer {
	if to == f64 {
		return unchanged
	}
	least, greatest := limits(to)
	if to == boolean {
		greatest = 1
	}
	zero, low, high := g.doubles(0), g.doubles(least), g.doubles(greatest)
	truncate := g.VCVTTPD2DQY
	switch {
	case to == u64:
		// Whatever is out of range converts to the greatest integer.
		return func(in values) values {
			return each(in, func(v reg.VecVirtual) reg.VecVirtual { return g.unary(g.VCVTTPD2UQQ, g.binary(g.VMAXPD, low, v), 64) })
		}
	case to == i64:
		top := g.splat(math.MaxInt64, 64)
		return func(in values) values {
			return each(in, func(v reg.VecVirtual) reg.VecVirtual {
				return g.choose(8, v, unordered, v, zero, g.choose(8, v, atLeast, high, top, g.unary(g.VCVTTPD2QQ, v, 64)))
			})
		}
	case to == u32:
		truncate = g.VCVTTPD2UDQ
	case g.wide():
		truncate = g.VCVTTPD2DQ
	}
	return func(in values) values {
		return g.narrow(g.join(each(in, func(v reg.VecVirtual) reg.VecVirtual {
			if to == boolean {
				v = g.choose(8, v, differs, zero, high, zero)
			} else {
				v = g.binary(g.VMINPD, high, g.binary(g.VMAXPD, low, g.choose(8, v, unordered, v, zero, v)))
			}
			return g.unary(truncate, v, g.vector/2)
		})), to)
	}
}
