// Package region reasons about the bytes that a strided view touches.
//
// Answers err on one side only: Overlaps and Repeats may say yes, and Covers
// may say no, when the exact answer would take too long.
package region

import "slices"

// MaxDims is the greatest number of dimensions in a region.
const MaxDims = 8

// Dim repeats a set of bytes N times, Stride bytes apart.
type Dim struct{ N, Stride int }

// Region is a set of bytes: a run, repeated along each dimension, and then
// shifted by each pick. It is empty if Run is 0.
type Region struct {
	// Start is the lowest byte and End is one past the highest.
	Start, End int
	Run        int
	Rank       int
	// Picks, if not empty, ascend from 0 and select copies that lie Step bytes apart.
	Picks []int
	Step  int
	// Dims ascend by stride. Each stride is greater than Run.
	Dims [MaxDims]Dim
}

// Range returns the bytes from start up to end.
func Range(start, end int) Region { return Region{Start: start, End: end, Run: end - start} }

// Reset makes r the run bytes at start. Follow it with Repeat and Pick.
func (r *Region) Reset(start, run int) {
	r.Start, r.End, r.Run, r.Rank, r.Picks, r.Step = start, start+run, run, 0, nil, 0
}

// Repeat adds a dimension of n >= 1 copies, whose stride may be negative or zero.
func (r *Region) Repeat(n, stride int) {
	if n == 1 || stride == 0 {
		return
	}
	if stride < 0 {
		stride = -stride
		r.Start -= (n - 1) * stride
	} else {
		r.End += (n - 1) * stride
	}
	at := r.Rank
	for ; at > 0 && r.Dims[at-1].Stride > stride; at-- {
		r.Dims[at] = r.Dims[at-1]
	}
	r.Dims[at] = Dim{n, stride}
	kept := 0
	for _, d := range r.Dims[:r.Rank+1] {
		switch {
		case kept == 0 && d.Stride <= r.Run:
			r.Run += (d.N - 1) * d.Stride
		case kept > 0 && d.Stride == r.Dims[kept-1].N*r.Dims[kept-1].Stride:
			r.Dims[kept-1].N *= d.N
		default:
			r.Dims[kept] = d
			kept++
		}
	}
	r.Rank = kept
}

// Pick replaces r by its copies at each index times step. It comes after all
// Repeats, of which there must be fewer than MaxDims. Indices must not be empty.
func (r *Region) Pick(indices []int, step int) {
	picks := slices.Clone(indices)
	if step < 0 {
		step = -step
		for i := range picks {
			picks[i] = -picks[i]
		}
	}
	slices.Sort(picks)
	picks = slices.Compact(picks)
	first := picks[0]
	for i := range picks {
		picks[i] -= first
	}
	r.Start, r.End = r.Start+first*step, r.End+first*step
	if last := picks[len(picks)-1]; last == len(picks)-1 || step == 0 {
		r.Repeat(len(picks), step)
	} else {
		r.Picks, r.Step, r.End = picks, step, r.End+last*step
	}
}

// Set makes r a copy of other, touching only the dimensions in use.
func (r *Region) Set(other *Region) {
	r.Start, r.End, r.Run, r.Rank, r.Picks, r.Step = other.Start, other.End, other.Run, other.Rank, other.Picks, other.Step
	for i := range other.Rank {
		r.Dims[i] = other.Dims[i]
	}
}

// Dense reports whether r is one run.
func (r *Region) Dense() bool { return r.Run == r.End-r.Start }

// Covers reports whether every byte of other is known to be in r.
func (r *Region) Covers(other *Region) bool {
	if r.Start > other.Start || r.End < other.End {
		return false
	}
	return r.Dense() || r.Equal(other)
}

// Equal reports whether two regions have the same description.
func (r *Region) Equal(other *Region) bool {
	return r.Start == other.Start && r.End == other.End && r.Step == other.Step &&
		r.congruent(other) && slices.Equal(r.Picks, other.Picks)
}

// congruent reports whether r and other have the same shape, picks aside.
func (r *Region) congruent(other *Region) bool {
	return r.Run == other.Run && slices.Equal(r.Dims[:r.Rank], other.Dims[:other.Rank])
}

// Phase folds r by its greatest stride, as a matrix folds into rows: each
// byte's position modulo period lies from low up to high. The period is 0 if
// folding says nothing.
func (r *Region) Phase() (period, low, high int) {
	if r.Rank == 0 {
		return 0, 0, 0
	}
	outer := r.Dims[r.Rank-1]
	low = r.Start % outer.Stride
	high = low + r.End - r.Start - (outer.N-1)*outer.Stride
	if high > outer.Stride {
		return 0, 0, 0
	}
	return outer.Stride, low, high
}
