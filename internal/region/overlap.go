package region

// searchBudget bounds the candidates tried for one question. Views cut from one dense array need a few per axis.
const searchBudget = 4096

// pickBudget bounds the comparisons for each pick, which could otherwise be one for every pair.
const pickBudget = 16

// term is stride times any whole number from 0 to most.
type term struct{ stride, most int }

// sum is a set of numbers: all sums of one value from each term. Terms ascend by stride.
type sum struct {
	terms  [2*MaxDims + 2]term
	n      int
	budget int
}

func (s *sum) add(stride, most int) {
	if most == 0 || stride == 0 {
		return
	}
	at := s.n
	for ; at > 0 && s.terms[at-1].stride > stride; at-- {
		s.terms[at] = s.terms[at-1]
	}
	s.terms[at] = term{stride, most}
	s.n++
}

// hits reports whether the set may hold a number from low to high inclusive.
func (s *sum) hits(low, high int) bool {
	// A term whose steps the one below can bridge joins that one.
	kept := 0
	for _, t := range s.terms[:s.n] {
		if kept > 0 {
			if below := &s.terms[kept-1]; t.stride%below.stride == 0 && t.stride/below.stride <= below.most+1 {
				below.most += t.stride / below.stride * t.most
				continue
			}
		}
		s.terms[kept] = t
		kept++
	}
	s.budget = searchBudget
	return s.search(kept, low, high)
}

// search tries each value of term n-1 that leaves a target within reach of the terms below it.
func (s *sum) search(n, low, high int) bool {
	if n == 0 || high < 0 {
		return low <= 0 && high >= 0
	}
	top := s.terms[n-1]
	reach, divisor := 0, top.stride
	for _, t := range s.terms[:n-1] {
		reach += t.stride * t.most
		divisor = gcd(divisor, t.stride)
	}
	if high/divisor*divisor < low {
		return false
	}
	first := (max(low-reach, 0) + top.stride - 1) / top.stride
	for k := first; k <= min(high/top.stride, top.most); k++ {
		if s.budget--; s.budget < 0 || s.search(n-1, low-k*top.stride, high-k*top.stride) {
			return true
		}
	}
	return false
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// Overlaps reports whether r and other may share a byte.
func (r *Region) Overlaps(other *Region) bool {
	if max(r.Start, other.Start) >= min(r.End, other.End) {
		return false
	}
	if r.Dense() && other.Dense() {
		return true
	}
	budget := pickBudget * (len(r.Picks) + len(other.Picks) + 64)
	return picksOverlap(r, r.Picks, other, other.Picks, &budget)
}

// picksOverlap compares some picks of a with some of b. It tests them with
// their gaps filled in, and halves the longer list while that finds an overlap.
func picksOverlap(a *Region, as []int, b *Region, bs []int, budget *int) bool {
	if *budget--; *budget < 0 {
		return true
	}
	// A byte of a, counted up from its start, meets a byte of b, counted down from its end.
	var s sum
	aLow, _ := s.addRegion(a, as)
	_, bHigh := s.addRegion(b, bs)
	gap := bHigh - 1 - aLow
	if !s.hits(gap-(a.Run-1)-(b.Run-1), gap) {
		return false
	}
	if len(as) < len(bs) {
		a, as, b, bs = b, bs, a, as
	}
	if len(as) <= 1 {
		return true
	}
	half := len(as) / 2
	return picksOverlap(a, as[:half], b, bs, budget) || picksOverlap(a, as[half:], b, bs, budget)
}

// addRegion adds the terms of r for the picks from the first given to the last, and returns their hull.
func (s *sum) addRegion(r *Region, picks []int) (low, high int) {
	low, high = r.Start, r.Start+r.Run
	for _, d := range r.Dims[:r.Rank] {
		s.add(d.Stride, d.N-1)
		high += d.Stride * (d.N - 1)
	}
	if len(picks) > 0 {
		first, last := picks[0], picks[len(picks)-1]
		s.add(r.Step, last-first)
		low, high = low+first*r.Step, high+last*r.Step
	}
	return low, high
}

// Repeats reports whether two different coordinates over dims may give the same position.
func Repeats(dims []Dim) bool {
	for k, pivot := range dims {
		if pivot.N <= 1 {
			continue
		}
		// Let k be the last axis on which the coordinates differ.
		var s sum
		stride := max(pivot.Stride, -pivot.Stride)
		s.add(stride, pivot.N-2)
		target := -stride
		for _, d := range dims[:k] {
			stride := max(d.Stride, -d.Stride)
			s.add(stride, 2*(d.N-1))
			target += stride * (d.N - 1)
		}
		if s.hits(target, target) {
			return true
		}
	}
	return false
}
