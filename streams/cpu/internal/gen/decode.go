package main

import (
	"math"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// splat returns a vector of size bytes that repeats 64 bits.
func (g *gen) splat(bits uint64, size int) reg.VecVirtual {
	x, v := g.XMM(), g.vec(size)
	g.VMOVQ(g.copyOf(op.U64(bits)), x)
	g.VPBROADCASTQ(x, v)
	return v
}

func (g *gen) dwords(bits uint32) reg.VecVirtual { return g.splat(uint64(bits)*(1<<32+1), g.vector) }
func (g *gen) singles(f float32) reg.VecVirtual  { return g.dwords(math.Float32bits(f)) }
func (g *gen) doubles(f float64) reg.VecVirtual  { return g.splat(math.Float64bits(f), g.vector) }

// each replaces every register of a batch.
func each(in values, f func(reg.VecVirtual) reg.VecVirtual) values {
	out := make(values, len(in))
	for i, v := range in {
		out[i] = f(v)
	}
	return out
}

func (r reader) then(f func(reg.VecVirtual) reg.VecVirtual) reader {
	return func(src op.Mem) values { return each(r(src), f) }
}

// unary applies a two-operand instruction whose result has size bytes.
func (g *gen) unary(instruction func(...op.Op), in op.Op, size int) reg.VecVirtual {
	out := g.vec(size)
	instruction(in, out)
	return out
}

// widen reads elements of one size with an instruction that makes them another.
func (g *gen) widen(instruction func(...op.Op), from, to int) reader {
	return func(src op.Mem) (out values) {
		size := min(batch*to, g.vector)
		for done := 0; done < batch; done += size / to {
			out = append(out, g.unary(instruction, src.Offset(done*from), size))
		}
		return out
	}
}

// extend reads integers as wider ones.
func (g *gen) extend(from dtype, size int) reader {
	pair := map[[2]int][2]func(...op.Op){
		{1, 2}: {g.VPMOVZXBW, g.VPMOVSXBW}, {1, 4}: {g.VPMOVZXBD, g.VPMOVSXBD}, {1, 8}: {g.VPMOVZXBQ, g.VPMOVSXBQ},
		{2, 4}: {g.VPMOVZXWD, g.VPMOVSXWD}, {2, 8}: {g.VPMOVZXWQ, g.VPMOVSXWQ}, {4, 8}: {g.VPMOVZXDQ, g.VPMOVSXDQ},
	}[[2]int{from.size, size}]
	if from.signed {
		return g.widen(pair[1], from.size, size)
	}
	return g.widen(pair[0], from.size, size)
}

// join puts pairs of half-size registers together.
func (g *gen) join(halves values) (out values) {
	for i := 0; i < len(halves); i += 2 {
		v := g.vec(g.vector)
		if g.wide() {
			g.VINSERTF64X4(op.U8(1), halves[i+1], halves[i].AsZ(), v)
		} else {
			g.VINSERTF128(op.U8(1), halves[i+1], halves[i].AsY(), v)
		}
		out = append(out, v)
	}
	return out
}

// halve reads 8-byte elements with an instruction that makes them 4-byte ones.
func (g *gen) halve(instruction func(...op.Op)) reader {
	return func(src op.Mem) values {
		var halves values
		for done := 0; done < 8*batch; done += g.vector {
			halves = append(halves, g.unary(instruction, src.Offset(done), g.vector/2))
		}
		return g.join(halves)
	}
}

// fromHalves converts one register of F16.
func (g *gen) fromHalves(v reg.VecVirtual) values {
	if g.wide() {
		return values{g.unary(g.VCVTPH2PS, v, 64)}
	}
	high := g.XMM()
	g.VEXTRACTI128(op.U8(1), v, high)
	return values{g.unary(g.VCVTPH2PS, v.AsX(), 32), g.unary(g.VCVTPH2PS, high, 32)}
}

func (g *gen) toSingles(from dtype) reader {
	float := func(v reg.VecVirtual) reg.VecVirtual { return g.unary(g.VCVTDQ2PS, v, g.vector) }
	switch from {
	case f64:
		if g.wide() {
			return g.halve(g.VCVTPD2PS)
		}
		return g.halve(g.VCVTPD2PSY)
	case f32:
		return g.widen(g.VMOVUPS, 4, 4)
	case f16:
		return g.widen(g.VCVTPH2PS, 2, 4)
	case bf16:
		return g.extend(u16, 4).then(func(v reg.VecVirtual) reg.VecVirtual { return g.binary(g.VPSLLD, op.U8(16), v) })
	case e5m2:
		return func(src op.Mem) values { return g.fromHalves(g.binary(g.VPSLLW, op.U8(8), g.extend(u8, 2)(src)[0])) }
	case e4m3:
		return g.fromE4M3()
	case i64:
		return g.halve(g.VCVTQQ2PS)
	case u64:
		return g.halve(g.VCVTUQQ2PS)
	case i32:
		return g.widen(g.VCVTDQ2PS, 4, 4)
	case u32:
		return g.widen(g.VCVTUDQ2PS, 4, 4)
	case boolean:
		one := g.dwords(1)
		return g.extend(u8, 4).then(func(v reg.VecVirtual) reg.VecVirtual { return float(g.binary(g.VPMINUD, one, v)) })
	}
	return g.extend(from, 4).then(float)
}

// fromE4M3 places the bits in an F16, subnormals included, that is 256 times
// too small. Only NaN's magnitude carries into the exponent's top bit when it is incremented.
func (g *gen) fromE4M3() reader {
	words := func(bits uint64) reg.VecVirtual { return g.splat(bits*0x0001_0001_0001_0001, 2*batch) }
	keep, unit, top, factor := words(0xBF80), words(0x0080), words(0x4000), g.singles(256)
	return reader(func(src op.Mem) values {
		v := g.binary(g.VANDPS, keep, g.binary(g.VPSLLW, op.U8(7), g.extend(i8, 2)(src)[0]))
		return g.fromHalves(g.binary(g.VORPS, g.binary(g.VANDPS, top, g.binary(g.VPADDW, unit, v)), v))
	}).then(func(v reg.VecVirtual) reg.VecVirtual { return g.binary(g.VMULPS, factor, v) })
}

func (g *gen) toDoubles(from dtype) reader {
	if from.size < f32.size { // F32 holds every value
		singles := g.toSingles(from)
		return func(src op.Mem) (out values) {
			for _, v := range singles(src) {
				low, high := v.AsX(), g.vec(g.vector/2)
				if g.wide() {
					low = v.AsY()
					g.VEXTRACTF64X4(op.U8(1), v, high)
				} else {
					g.VEXTRACTF128(op.U8(1), v, high)
				}
				out = append(out, g.unary(g.VCVTPS2PD, low, g.vector), g.unary(g.VCVTPS2PD, high, g.vector))
			}
			return out
		}
	}
	instruction := map[dtype]func(...op.Op){
		f64: g.VMOVUPS, f32: g.VCVTPS2PD, i32: g.VCVTDQ2PD, u32: g.VCVTUDQ2PD, i64: g.VCVTQQ2PD, u64: g.VCVTUQQ2PD,
	}[from]
	return g.widen(instruction, from.size, 8)
}
