package main

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/tensor"
)

const (
	// gpuSector is the least that an NVIDIA GPU moves between its L2 cache and memory.
	gpuSector = 32
	maxSector = 256
	// smallStep is the traffic below which a step measures the scheduler rather than the memory.
	smallStep = 64 << 10
)

// traffic returns the bytes that a step must read plus those that it must write, in whole sectors.
func (s step) traffic(sector int) (bytes int) {
	for _, a := range s.assignments() {
		bytes += touched(a.dst, sector) + touched(a.src, sector)
	}
	return bytes
}

func (w *workload) traffic(sector int) (bytes int) {
	for _, s := range w.steps {
		bytes += s.traffic(sector)
	}
	return bytes
}

func (w *workload) small() bool { return w.traffic(1) < smallStep*len(w.steps) }

// touched returns the bytes in the sectors that a view reaches. An element counts once however often it is broadcast.
func touched(t tensor.Tensor, sector int) int {
	if t.Len() == 0 {
		return 0
	}
	type axis struct{ n, stride int }
	var axes []axis
	layout, width := t.Layout(), t.DType().Size()
	for i := range layout.Rank {
		if stride := layout.Strides[i] * width; stride != 0 && layout.Shape[i] > 1 {
			axes = append(axes, axis{layout.Shape[i], max(stride, -stride)})
		}
	}
	slices.SortFunc(axes, func(a, b axis) int { return cmp.Compare(a.stride, b.stride) })
	// A run has no gap that could hold a sector.
	run := width
	for ; len(axes) > 0 && axes[0].stride-run < sector; axes = axes[1:] {
		run += (axes[0].n - 1) * axes[0].stride
	}
	// starts counts the runs by where in a sector they begin.
	low, _ := layout.Span()
	starts := make([]int, sector)
	starts[low*width%sector] = 1
	for _, a := range axes {
		next := make([]int, sector)
		for at, count := range starts {
			for i := range min(a.n, sector) {
				next[(at+i*a.stride)%sector] += count * ceilDiv(a.n-i, sector)
			}
		}
		starts = next
	}
	sectors := 0
	for at, count := range starts {
		sectors += count * ceilDiv(at+run, sector)
	}
	return sectors * sector
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
