package region

import (
	"cmp"
	"slices"
	"sort"
)

// Run is the bytes from Start up to End.
type Run struct{ Start, End int }

// Runs is a set of bytes as ascending runs with gaps between them.
type Runs []Run

// Runs lists the bytes of r, unless that takes more than limit runs.
func (r *Region) Runs(limit int) (Runs, bool) {
	count := max(len(r.Picks), 1)
	for _, d := range r.Dims[:r.Rank] {
		if d.N > limit/count {
			return nil, false
		}
		count *= d.N
	}
	if count > limit {
		return nil, false
	}
	runs := append(make(Runs, 0, count), Run{r.Start, r.Start + r.Run})
	shift := func(unit Runs, by int) {
		for _, run := range unit {
			runs = append(runs, Run{run.Start + by, run.End + by})
		}
	}
	for _, d := range r.Dims[:r.Rank] {
		for i, unit := 1, runs; i < d.N; i++ {
			shift(unit, i*d.Stride)
		}
	}
	for i, unit := 1, runs; i < len(r.Picks); i++ {
		shift(unit, r.Picks[i]*r.Step)
	}
	return runs.tidy(), true
}

// Least returns the number of bytes in r, or 0 if it has picks or its runs may overlap each other.
func (r *Region) Least() int {
	if r.Picks != nil {
		return 0
	}
	bytes, extent := r.Run, r.Run
	for _, d := range r.Dims[:r.Rank] {
		if d.Stride < extent {
			return 0
		}
		bytes, extent = bytes*d.N, extent+(d.N-1)*d.Stride
	}
	return bytes
}

// Contains is Covers, except that it also looks for up to limit runs of other one by one.
func (r *Region) Contains(other *Region, limit int) bool {
	if r.Covers(other) {
		return true
	}
	runs, listed := other.Runs(limit)
	return listed && !slices.ContainsFunc(runs, func(run Run) bool {
		at := run.Start - r.Start
		for _, d := range slices.Backward(r.Dims[:r.Rank]) {
			at -= min(max(at/d.Stride, 0), d.N-1) * d.Stride
		}
		return at < 0 || at+run.End-run.Start > r.Run
	})
}

// tidy sorts and joins runs in place.
func (rs Runs) tidy() Runs {
	slices.SortFunc(rs, func(a, b Run) int { return cmp.Compare(a.Start, b.Start) })
	out := rs[:0]
	for _, run := range rs {
		if last := len(out) - 1; last >= 0 && run.Start <= out[last].End {
			out[last].End = max(out[last].End, run.End)
		} else {
			out = append(out, run)
		}
	}
	return out
}

// Union returns the bytes in either set.
func (rs Runs) Union(other Runs) Runs { return slices.Concat(rs, other).tidy() }

// Minus returns the bytes of rs that are not in other.
func (rs Runs) Minus(other Runs) Runs {
	out := make(Runs, 0, len(rs))
	for _, run := range rs {
		for len(other) > 0 && other[0].End <= run.Start {
			other = other[1:]
		}
		for _, cut := range other {
			if cut.Start >= run.End {
				break
			}
			if cut.Start > run.Start {
				out = append(out, Run{run.Start, cut.Start})
			}
			run.Start = cut.End
		}
		if run.Start < run.End {
			out = append(out, run)
		}
	}
	return out
}

// Overlaps reports whether rs and r may share a byte.
func (rs Runs) Overlaps(r *Region) bool {
	first := sort.Search(len(rs), func(i int) bool { return rs[i].End > r.Start })
	for _, run := range rs[first:] {
		if run.Start >= r.End {
			break
		}
		if part := Range(run.Start, run.End); part.Overlaps(r) {
			return true
		}
	}
	return false
}
