//go:build !purego

package kernel

import "unsafe"

// addBulk uses the string instructions, which fill whole lines of the cache
// without reading them first. Where they cannot, or are slow, the level's loops serve.
func (s *Set) addBulk() {
	fillLoop := s.Fill
	s.BulkCopy = func(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
		a.cells(func(d, s, _ int) { moveRun(unsafe.Add(dst, d), unsafe.Add(src, s), a.N) })
	}
	s.Move = func(dst, src []byte) { moveRun(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[:len(dst)][0]), len(dst)) }
	s.BulkFill = func(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
		pattern := run[byte](src, 0, Lane)
		if string(pattern[1:]) != string(pattern[:Lane-1]) {
			fillLoop(dst, src, a, nil, nil, nil)
			return
		}
		a.cells(func(d, _, _ int) { storeString(unsafe.Add(dst, d), a.N, pattern[0]) })
	}
}

// moveRun avoids the string instruction if the destination lies just further
// into its page than the source, where Zen 3 and 4 run it many times slower.
func moveRun(dst, src unsafe.Pointer, n int) {
	const page, trap = 4096, 32
	if ahead := (uintptr(dst) - uintptr(src)) % page; ahead == 0 || ahead >= trap {
		moveString(dst, src, n)
	} else {
		once := Loop{N: 1}
		copyAVX2(dst, src, &Args{Inner: once, Outer: once, N: n}, nil, nil, nil)
	}
}

//go:noescape
func moveString(dst, src unsafe.Pointer, n int)

//go:noescape
func storeString(dst unsafe.Pointer, n int, value byte)
