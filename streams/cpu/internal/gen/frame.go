package main

import (
	"fmt"
	"go/types"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	line = 64 // bytes in a cache line
	lane = 16 // bytes that byte shuffles and unpacks stay within
)

// gen emits the kernels of one level.
type gen struct {
	*build.Context
	level          string
	vector         int // bytes in a register
	entries, stubs strings.Builder
	labels         int

	// The registers of the kernel in progress. In the body of nest, dst and src point at one cell.
	args, dst, src, feed reg.Register
	feedEnd, burst       op.Mem
}

func (g *gen) wide() bool { return g.vector == 64 }

// vec returns a new vector register of at least size bytes.
func (g *gen) vec(size int) reg.VecVirtual {
	switch {
	case size <= 16:
		return g.XMM()
	case size == 32:
		return g.YMM()
	}
	return g.ZMM()
}

// binary applies a three-operand instruction, in Go's operand order, and returns its result.
func (g *gen) binary(instruction func(...op.Op), a op.Op, b reg.VecVirtual) reg.VecVirtual {
	out := g.vec(int(b.Size()))
	instruction(a, b, out)
	return out
}

// kernel emits a function of type kernel.Func. Entry is the statement that stores it, with %s for its name.
func (g *gen) kernel(name, entry string, body func()) {
	name += g.level
	pkg := types.NewPackage("kernel", "kernel")
	to := func(name string) types.Type {
		return types.NewPointer(types.NewNamed(types.NewTypeName(0, pkg, name, nil), types.NewStruct(nil, nil), nil))
	}
	pointer := types.Typ[types.UnsafePointer]
	param := func(name string, t types.Type) *types.Var { return types.NewParam(0, pkg, name, t) }
	params := types.NewTuple(param("dst", pointer), param("src", pointer), param("a", to("Args")),
		param("feed", to("Feed")), param("scale", pointer), param("bias", pointer))
	signature := gotypes.NewSignature(pkg, types.NewSignatureType(nil, nil, nil, params, nil, false))
	fmt.Fprintf(&g.entries, entry+"\n", name)
	fmt.Fprintf(&g.stubs, "\n//go:noescape\nfunc %s%s\n", name, signature)

	g.Function(name)
	g.Attributes(attr.Attribute(0))
	g.Signature(signature)
	g.labels = 0
	g.dst, g.src, g.args = g.param("dst"), g.param("src"), g.param("a")
	g.feeding(body)
	g.VZEROUPPER()
	g.RET()
}

// param loads a parameter. Context.Load knows no instruction for an unsafe.Pointer.
func (g *gen) param(name string) reg.Register {
	resolved, err := g.Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return g.copyOf(resolved.Addr)
}

// member addresses a field of a struct by its name in the assembler's go_asm.h.
func member(base reg.Register, name string) op.Mem {
	return op.Mem{Symbol: op.Symbol{Name: name}, Base: base}
}

func (g *gen) field(name string) op.Mem { return member(g.args, "Args_"+name) }

// loop addresses a field of Args.Inner or Args.Outer.
func (g *gen) loop(which, name string) op.Mem { return g.field(which + "+Loop_" + name) }

// copyOf returns a new register that holds a value.
func (g *gen) copyOf(value op.Op) reg.GPVirtual {
	r := g.GP64()
	g.MOVQ(value, r)
	return r
}

// spill returns a new stack slot that holds a value.
func (g *gen) spill(value op.Op) op.Mem {
	slot := g.AllocLocal(8)
	g.MOVQ(g.copyOf(value), slot)
	return slot
}

func (g *gen) address(m op.Mem) reg.GPVirtual {
	r := g.GP64()
	g.LEAQ(m, r)
	return r
}

func at(base reg.Register) op.Mem { return op.Mem{Base: base} }

func indexed(base, index reg.Register, scale int) op.Mem {
	return op.Mem{Base: base, Index: index, Scale: uint8(scale)}
}

func imm(n int) op.Op { return op.I32(n) }

func (g *gen) label(name string) op.LabelRef {
	g.labels++
	return op.LabelRef(fmt.Sprint(name, g.labels))
}

func (g *gen) place(l op.LabelRef) { g.Label(string(l)) }

// here places a new label.
func (g *gen) here(name string) op.LabelRef {
	l := g.label(name)
	g.place(l)
	return l
}

// unless emits body, and a jump over it.
func (g *gen) unless(jump func(op.Op), body func()) {
	skip := g.label("skip")
	jump(skip)
	body()
	g.place(skip)
}

// repeat emits body in a loop that counts a positive counter down.
func (g *gen) repeat(counter op.Op, body func()) {
	top := g.here("loop")
	body()
	g.DECQ(counter)
	g.JNZ(top)
}

// unrolled emits body for four cells at a time while a counter has that many left, and then for single cells.
func (g *gen) unrolled(left op.Op, body func(cells int)) {
	for _, cells := range []int{4, 1} {
		g.CMPQ(left, imm(cells))
		g.unless(g.JLT, func() {
			top := g.here("cells")
			body(cells)
			g.SUBQ(imm(cells), left)
			g.CMPQ(left, imm(cells))
			g.JGE(top)
		})
	}
}

// byStream emits body twice, once with streaming stores, and chooses by Args.Stream.
func (g *gen) byStream(body func(stream bool)) {
	done := g.label("stored")
	g.CMPB(g.field("Stream"), op.U8(0))
	g.unless(g.JNE, func() {
		body(false)
		g.JMP(done)
	})
	body(true)
	g.place(done)
}

func (g *gen) store(v reg.Register, to op.Mem, stream bool) {
	if stream {
		g.VMOVNTPS(v, to)
	} else {
		g.VMOVUPS(v, to)
	}
}

func (g *gen) load(from op.Mem, size int) reg.VecVirtual {
	v := g.vec(size)
	g.VMOVUPS(from, v)
	return v
}

// cursor is a pointer that the loops advance by the named field of Loop.
type cursor struct {
	reg.Register
	stride string
}

// outer emits body in the loop Args.Outer. Body may change the cursors.
func (g *gen) outer(body func(), more ...cursor) {
	cursors := append([]cursor{{g.dst, "Dst"}, {g.src, "Src"}}, more...)
	var starts []op.Mem
	for range cursors {
		starts = append(starts, g.AllocLocal(8))
	}
	g.repeat(g.spill(g.loop("Outer", "N")), func() {
		for i, c := range cursors {
			g.MOVQ(c.Register, starts[i])
		}
		body()
		for i, c := range cursors {
			g.MOVQ(starts[i], c.Register)
			g.ADDQ(g.loop("Outer", c.stride), c.Register)
		}
	})
}

// nest emits body in both loops. Body must keep the cursors.
func (g *gen) nest(body func(), more ...cursor) {
	g.outer(func() {
		g.repeat(g.copyOf(g.loop("Inner", "N")), func() {
			body()
			for _, c := range append([]cursor{{g.dst, "Dst"}, {g.src, "Src"}}, more...) {
				g.ADDQ(g.loop("Inner", c.stride), c.Register)
			}
		})
	}, more...)
}

// cover emits body for positions 0, size, 2*size and so on below a count of at
// least size. The last position moves back, so that its block ends at the count.
func (g *gen) cover(count op.Mem, size int, body func(position reg.Register)) {
	position, last := g.GP64(), g.copyOf(count)
	g.SUBQ(imm(size), last)
	g.XORL(position.As32(), position.As32())
	top := g.here("block")
	body(position)
	g.ADDQ(imm(size), position)
	g.resume(top, position, last, count)
}

// resume jumps to top if a block is left, with position at most last.
func (g *gen) resume(top op.LabelRef, position, last reg.Register, count op.Mem) {
	g.CMPQ(position, last)
	g.JLE(top)
	g.CMPQ(position, count)
	g.MOVQ(last, position)
	g.JLT(top)
}
