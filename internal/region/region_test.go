package region

import (
	"maps"
	"math/rand/v2"
	"testing"
)

// random returns a region and, worked out separately, its bytes.
func random(rng *rand.Rand) (*Region, map[int]bool) {
	r, bytes := &Region{}, map[int]bool{}
	start, run := 1000+rng.IntN(60), 1+rng.IntN(4)
	r.Reset(start, run)
	for i := range run {
		bytes[start+i] = true
	}
	spread := func(steps []int, stride int) {
		next := map[int]bool{}
		for b := range bytes {
			for _, k := range steps {
				next[b+k*stride] = true
			}
		}
		bytes = next
	}
	for range rng.IntN(4) {
		n, stride := 1+rng.IntN(4), rng.IntN(81)-40
		r.Repeat(n, stride)
		spread([]int{0, 1, 2, 3}[:n], stride)
	}
	if rng.IntN(3) == 0 {
		picks, step := rng.Perm(8)[:1+rng.IntN(4)], rng.IntN(41)-20
		r.Pick(picks, step)
		spread(picks, step)
	}
	return r, bytes
}

func bytesOf(runs Runs) map[int]bool {
	bytes := map[int]bool{}
	for _, run := range runs {
		for b := run.Start; b < run.End; b++ {
			bytes[b] = true
		}
	}
	return bytes
}

func TestAgainstSetsOfBytes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		a, inA := random(rng)
		b, inB := random(rng)
		onlyA, either := maps.Clone(inA), maps.Clone(inA)
		maps.DeleteFunc(onlyA, func(k int, _ bool) bool { return inB[k] })
		maps.Copy(either, inB)
		runsA, _ := a.Runs(1 << 10)
		runsB, _ := b.Runs(1 << 10)
		overlap := len(onlyA) < len(inA)
		switch {
		case !maps.Equal(bytesOf(runsA), inA) || runsA[0].Start != a.Start || runsA[len(runsA)-1].End != a.End:
			t.Fatalf("%+v has runs %v", a, runsA)
		case a.Overlaps(b) != overlap || runsA.Overlaps(b) != overlap:
			t.Fatalf("%+v and %+v: want overlap %v", a, b, overlap)
		case b.Contains(a, 100) && len(onlyA) > 0, a.Least() != 0 && a.Least() != len(inA):
			t.Fatalf("%+v does not cover %+v", b, a)
		case !maps.Equal(bytesOf(runsA.Minus(runsB)), onlyA) || !maps.Equal(bytesOf(runsA.Union(runsB)), either):
			t.Fatalf("wrong difference or union of %v and %v", runsA, runsB)
		}
		period, low, high := a.Phase()
		for at := range inA {
			if period != 0 && (at%period < low || at%period >= high) {
				t.Fatalf("byte %d of %+v is outside its phase", at, a)
			}
		}
	}
}

func TestLargeInterleavedViewsAreToldApart(t *testing.T) {
	const rows, pitch = 1 << 20, 1 << 16
	view := func(start, run int, dims ...Dim) *Region {
		r := &Region{}
		r.Reset(start, run)
		for _, d := range dims {
			r.Repeat(d.N, d.Stride)
		}
		return r
	}
	even, odd := view(0, 64, Dim{16, pitch << 10}), view(0, 64, Dim{16, pitch << 10})
	var evens, odds []int
	for i := range 4000 {
		evens, odds = append(evens, 2*i), append(odds, 2*i+1)
	}
	even.Pick(evens, 64)
	odd.Pick(odds, 64)
	for name, pair := range map[string][2]*Region{
		"columns":             {view(0, 100, Dim{rows, pitch}), view(100, 100, Dim{rows, pitch})},
		"columns, other rows": {view(0, 100, Dim{rows / 3, 3 * pitch}), view(100, 100, Dim{rows / 7, 7 * pitch})},
		"steps of 2 and 4":    {view(0, 1, Dim{rows, 2}), view(1, 1, Dim{rows / 2, 4})},
		"steps of 6 and 10":   {view(0, 1, Dim{rows, 6}), view(1, 1, Dim{rows, 10})},
		"blocks":              {even, odd},
	} {
		if pair[0].Overlaps(pair[1]) || !pair[0].Overlaps(pair[0]) {
			t.Errorf("%s: wrong answer", name)
		}
	}
	if _, ok := view(0, 1, Dim{rows, 2}).Runs(1000); ok {
		t.Error("Runs passed its limit")
	}
}

func TestRepeats(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		dims, positions := make([]Dim, rng.IntN(4)), []int{0}
		for i := range dims {
			dims[i] = Dim{1 + rng.IntN(4), rng.IntN(25) - 12}
			var next []int
			for _, p := range positions {
				for k := range dims[i].N {
					next = append(next, p+k*dims[i].Stride)
				}
			}
			positions = next
		}
		distinct := map[int]bool{}
		for _, p := range positions {
			distinct[p] = true
		}
		if want := len(distinct) < len(positions); Repeats(dims) != want {
			t.Fatalf("Repeats(%v) is not %v", dims, want)
		}
	}
}

func TestManyPicks(t *testing.T) {
	const n = 8192
	var a, b Region
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(2 * n)
	for i, r := range []*Region{&a, &b} {
		r.Reset(0, 64)
		r.Repeat(4, 2*n*64)
		r.Pick(shuffled[i*n:][:n], 64)
	}
	if a.Overlaps(&b) {
		t.Error("different blocks of one cache overlap")
	}

	// These share no byte, but only a comparison of every pair of picks shows that.
	for i := range shuffled {
		shuffled[i] = 4 * i
	}
	for i, r := range []*Region{&a, &b} {
		r.Reset(2*i, 1)
		r.Repeat(8*n, 4)
		r.Pick(shuffled, 1)
	}
	if !a.Overlaps(&b) {
		t.Error("the search did not give up")
	}
}
