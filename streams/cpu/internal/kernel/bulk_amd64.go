//go:build !purego

package kernel

import "unsafe"

// addBulk uses the string instructions, which fill whole lines of the cache
// without reading them first. Where they cannot, or are slow, the level's loops serve.
func (s *Set) addBulk() {
	copyLoop, fillLoop := s.Copy, s.Fill
	s.BulkCopy = func(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
		if (int(uintptr(dst)-uintptr(src))|(a.Inner.Dst-a.Inner.Src)|(a.Outer.Dst-a.Outer.Src))%Line != 0 {
			copyLoop(dst, src, a, nil, nil, nil)
			return
		}
		a.cells(func(d, s, _ int) { moveString(unsafe.Add(dst, d), unsafe.Add(src, s), a.N) })
	}
	s.BulkFill = func(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
		pattern := run[byte](src, 0, Lane)
		if string(pattern[1:]) != string(pattern[:Lane-1]) {
			fillLoop(dst, src, a, nil, nil, nil)
			return
		}
		a.cells(func(d, _, _ int) { storeString(unsafe.Add(dst, d), a.N, pattern[0]) })
	}
}

//go:noescape
func moveString(dst, src unsafe.Pointer, n int)

//go:noescape
func storeString(dst unsafe.Pointer, n int, value byte)
