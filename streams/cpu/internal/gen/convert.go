package main

import (
	"fmt"
	"slices"

	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// batch is the number of elements that a conversion takes at a time.
const batch = 16

// dtype has the name of a constant in package tensor.
type dtype struct {
	name          string
	size          int
	float, signed bool
}

var (
	f64, f32      = dtype{"F64", 8, true, true}, dtype{"F32", 4, true, true}
	f16, bf16     = dtype{"F16", 2, true, true}, dtype{"BF16", 2, true, true}
	e4m3, e5m2    = dtype{"F8E4M3", 1, true, true}, dtype{"F8E5M2", 1, true, true}
	i64, u64      = dtype{"I64", 8, false, true}, dtype{"U64", 8, false, false}
	i32, u32      = dtype{"I32", 4, false, true}, dtype{"U32", 4, false, false}
	i16, u16      = dtype{"I16", 2, false, true}, dtype{"U16", 2, false, false}
	i8, u8        = dtype{"I8", 1, false, true}, dtype{"U8", 1, false, false}
	boolean       = dtype{"Bool", 1, false, false}
	smallFloats   = []dtype{f16, bf16, e4m3, e5m2}
	smallIntegers = []dtype{i16, u16, i8, u8, boolean}
)

// values are one batch of elements, in as many registers as they fill.
type values = []reg.VecVirtual

// Readers and writers are made before the loops, where they set up their constants, and called inside them.
type (
	reader func(op.Mem) values
	writer func(values) values
)

func (g *gen) conversions() {
	// Only AVX-512 converts between floats and these.
	var large []dtype
	if g.wide() {
		large = []dtype{i64, u64, u32}
	}
	through32 := func(to, from dtype) {
		g.conversion(to, from, func() (reader, writer) { return g.toSingles(from), g.fromSingles(to) })
	}
	through64 := func(to, from dtype) {
		g.conversion(to, from, func() (reader, writer) { return g.toDoubles(from), g.fromDoubles(to) })
	}
	for _, d := range slices.Concat(smallFloats, smallIntegers, []dtype{i32}) {
		through32(f32, d)
		through32(d, f32)
	}
	for _, d := range slices.Concat(large, []dtype{f64}) {
		through32(f32, d)
	}
	// The dtypes of model weights and images skip the buffer of F32 in between.
	for _, from := range slices.Concat(smallFloats, []dtype{u8, i8}) {
		for _, to := range smallFloats {
			if to != from && to.size+from.size > 2 {
				through32(to, from)
			}
		}
	}
	for _, d := range slices.Concat(large, smallFloats, smallIntegers, []dtype{f32, i32}) {
		through64(f64, d)
	}
	for _, d := range slices.Concat(large, smallIntegers, []dtype{i32}) {
		through64(d, f64)
	}
	for _, d := range large {
		through64(d, f32)
	}
	for _, from := range []dtype{i8, u8, i16, u16, i32, u32} {
		for _, to := range []dtype{u16, u32, u64} {
			if to.size > from.size {
				g.conversion(to, from, func() (reader, writer) { return g.extend(from, to.size), unchanged })
			}
		}
	}
	for _, each := range []bool{false, true} {
		g.affine(f32, f32, each)
		g.affine(f64, f64, each)
		// Quantizing, dequantizing and normalizing pixels take one pass.
		for _, narrow := range []dtype{e4m3, i8, u8} {
			for _, wide := range []dtype{f32, f16, bf16} {
				g.affine(wide, narrow, each)
				g.affine(narrow, wide, each)
			}
		}
	}
}

func unchanged(v values) values { return v }

func (g *gen) conversion(to, from dtype, prepare func() (reader, writer)) {
	entry := fmt.Sprintf("s.Convert[tensor.%s][tensor.%s] = %%s", to.name, from.name)
	g.kernel("cast"+from.name+"To"+to.name, entry, func() {
		read, write := prepare()
		g.nest(func() {
			g.batches(to, from, func(src op.Mem, _ reg.Register) values { return write(read(src)) })
		})
	})
}

// batches emits the loop over one run, and stores what body returns. The last
// batch moves back to end with the run. While the feed lasts, four batches share a beat.
func (g *gen) batches(to, from dtype, body func(src op.Mem, position reg.Register) values) {
	position, last := g.copyOf(imm(0)), g.copyOf(g.field("N"))
	g.SUBQ(imm(batch), last)
	top := g.here("group")
	g.beat()
	stop := g.address(at(position).Offset(3 * batch))
	g.CMPQ(stop, last)
	g.CMOVQGT(last, stop)
	g.CMPQ(g.feed, g.feedEnd)
	g.CMOVQCC(last, stop)
	g.byStream(func(stream bool) {
		next := g.here("batch")
		for i, v := range body(indexed(g.src, position, from.size), position) {
			g.store(v, indexed(g.dst, position, to.size).Offset(i*int(v.Size())), stream)
		}
		g.ADDQ(imm(batch), position)
		g.CMPQ(position, stop)
		g.JLE(next)
	})
	g.resume(top, position, last, g.field("N"))
}

// affine multiplies and adds, with one pair of coefficients for a run, or with each, one for an element.
func (g *gen) affine(to, from dtype, each bool) {
	name, hub, multiply, add, reading, writing := "Scale", f32, g.VMULPS, g.VADDPS, g.toSingles, g.fromSingles
	if each {
		name = "ScaleEach"
	}
	if to == f64 {
		hub, multiply, add, reading, writing = f64, g.VMULPD, g.VADDPD, g.toDoubles, g.fromDoubles
	}
	entry := fmt.Sprintf("s.%s[tensor.%s][tensor.%s] = %%s", name, to.name, from.name)
	g.kernel("apply"+name+from.name+"To"+to.name, entry, func() {
		read, write, scale, bias := reading(from), writing(to), g.param("scale"), g.param("bias")
		coefficients := func(base reg.Register) func(position reg.Register) values {
			if each {
				return func(position reg.Register) values { return reading(hub)(indexed(base, position, hub.size)) }
			}
			v := g.vec(g.vector)
			g.VBROADCASTSD(at(base), v)
			if hub == f32 {
				g.VCVTPD2PSX(v.AsX(), v.AsX())
				g.VBROADCASTSS(v.AsX(), v)
			}
			return func(reg.Register) values { return slices.Repeat(values{v}, batch*hub.size/g.vector) }
		}
		g.nest(func() {
			scales, biases := coefficients(scale), coefficients(bias)
			g.batches(to, from, func(src op.Mem, position reg.Register) values {
				out := read(src)
				for i, v := range scales(position) {
					multiply(v, out[i], out[i])
				}
				for i, v := range biases(position) {
					add(v, out[i], out[i])
				}
				return write(out)
			})
		}, cursor{scale, "Coef"}, cursor{bias, "Coef"})
	})
}
