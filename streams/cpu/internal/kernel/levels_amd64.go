//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

// vectorLevels builds each level on the one below, whose kernels stay where it has none of its own.
func vectorLevels() []*Set {
	x := &cpu.X86
	if !x.HasAVX2 || !x.HasF16C {
		return nil
	}
	avx2 := Set{Name: "avx2", Vector: 32, Window: Lane}
	avx2.addAVX2()
	if x.HasERMS {
		avx2.addBulk()
	}
	if !x.HasAVX512F || !x.HasAVX512BW || !x.HasAVX512DQ || !x.HasAVX512VL || !x.HasAVX512VBMI || !x.HasBMI2 {
		return []*Set{&avx2}
	}
	avx512 := avx2
	avx512.Name, avx512.Vector, avx512.Window = "avx512", 64, Line
	avx512.addAVX512()
	if x.HasERMS {
		avx512.addBulk()
	}
	return []*Set{&avx2, &avx512}
}

// Fence makes this thread's streaming stores visible before its later stores.
func Fence()

// Prefetch prefetches base plus each offset.
//
//go:noescape
func Prefetch(offsets []int, base uintptr)

// Rebase sets out to base plus each offset. It rounds the count up to a multiple of 4, so both need that capacity.
//
//go:noescape
func Rebase(out, offsets []int, base uintptr)
