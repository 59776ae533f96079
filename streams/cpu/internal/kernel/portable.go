package kernel

import "unsafe"

func portable() *Set {
	s := &Set{Name: "portable", Copy: copyRuns, Fill: fillRuns}
	s.exact = [...]Func{move[uint8], move[uint16], move[uint32], move[uint64], move[[16]byte], move[[32]byte]}
	s.pair = [...]Func{nil, pair[uint16], pair[uint32], pair[uint64], pair[[16]byte], pair[[32]byte]}
	s.addTransposes()
	s.addConversions()
	return s
}

// cells yields each cell's offsets in the destination, the source and the
// coefficients. They are not pointers, which must never leave their memory.
func (a *Args) cells(yield func(dst, src, coef int)) {
	inner, outer := a.Inner, a.Outer
	for o := range outer.N {
		dst, src, coef := o*outer.Dst, o*outer.Src, o*outer.Coef
		for range inner.N {
			yield(dst, src, coef)
			dst, src, coef = dst+inner.Dst, src+inner.Src, coef+inner.Coef
		}
	}
}

// run views n elements at an offset. The caller of a kernel vouches for the memory.
func run[T any](base unsafe.Pointer, offset, n int) []T {
	return unsafe.Slice((*T)(unsafe.Add(base, offset)), n)
}

func move[T any](dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
	a.cells(func(d, s, _ int) { *(*T)(unsafe.Add(dst, d)) = *(*T)(unsafe.Add(src, s)) })
}

// pair covers a run with two moves that overlap.
func pair[T any](dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
	rest := a.N - int(unsafe.Sizeof(*new(T)))
	a.cells(func(d, s, _ int) {
		*(*T)(unsafe.Add(dst, d)) = *(*T)(unsafe.Add(src, s))
		*(*T)(unsafe.Add(dst, d+rest)) = *(*T)(unsafe.Add(src, s+rest))
	})
}

func copyRuns(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
	a.cells(func(d, s, _ int) { copy(run[byte](dst, d, a.N), run[byte](src, s, a.N)) })
}

func fillRuns(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
	a.cells(func(d, _, _ int) { Repeat(run[byte](dst, d, a.N), (*[Lane]byte)(src)) })
}

// Repeat fills out with a pattern, whose last copy may be cut short.
func Repeat(out []byte, pattern *[Lane]byte) {
	value := *pattern
	if value == [Lane]byte{} {
		clear(out)
		return
	}
	for ; len(out) >= Line; out = out[Line:] {
		*(*[Lane]byte)(out), *(*[Lane]byte)(out[Lane:]) = value, value
		*(*[Lane]byte)(out[2*Lane:]), *(*[Lane]byte)(out[3*Lane:]) = value, value
	}
	for len(out) > 0 {
		out = out[copy(out, pattern[:]):]
	}
}
