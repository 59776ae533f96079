package actors

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/region"
)

// Beyond these limits marks merge and widen. They never shrink by it.
const (
	maxMarks = 64
	maxRuns  = 1 << 16
)

// marks lists the bytes of one space that failed ops were to write.
//
// A refused op is marked before earlier ops have run, so each mark carries its
// op's ticket: only later ops see it, and only later writes clear it.
type marks struct {
	any  atomic.Bool // whether list has any
	mu   sync.Mutex
	list []mark // by first
}

type mark struct {
	region region.Region
	runs   region.Runs // if set, what is left of region
	// healed lists disjoint parts of region that were overwritten, with too many runs to subtract.
	healed []region.Region
	// Ops after first see the mark, and writes after last clear it. They differ once marks merge.
	first, last uint64
	cause       error
	// stale bytes may be an earlier owner's, so only a built-in op may overwrite them.
	stale bool
}

func (m *mark) overlaps(r *region.Region) bool {
	if slices.ContainsFunc(m.healed, func(h region.Region) bool { return h.Contains(r, maxRuns) }) {
		return false
	}
	if m.runs != nil {
		return m.runs.Overlaps(r)
	}
	return m.region.Overlaps(r)
}

func (m *mark) listRuns() (region.Runs, bool) {
	if m.runs != nil {
		return m.runs, true
	}
	return m.region.Runs(maxRuns)
}

// absorb widens m to hold a later mark too.
func (m *mark) absorb(later *mark) {
	m.last, m.stale, m.healed = max(m.last, later.last), m.stale || later.stale, nil
	if m.runs == nil && later.runs == nil && m.region.Covers(&later.region) {
		return
	}
	mine, listed := m.listRuns()
	theirs, listedToo := later.listRuns()
	m.region = region.Range(min(m.region.Start, later.region.Start), max(m.region.End, later.region.End))
	m.runs = nil
	if listed && listedToo && len(mine)+len(theirs) <= maxRuns {
		m.runs = mine.Union(theirs)
	}
}

// subtract takes r, whose runs are given, out of m as far as the limits allow, and reports whether nothing is left.
func (m *mark) subtract(r *region.Region, written func() (region.Runs, bool)) bool {
	if r.Covers(&m.region) {
		return true
	}
	if cut, listed := written(); listed {
		if runs, listed := m.listRuns(); listed {
			if runs = runs.Minus(cut); len(runs) <= maxRuns {
				m.runs = runs
				return len(runs) == 0
			}
		}
	}
	if len(m.healed) == maxMarks || !m.region.Covers(r) || slices.ContainsFunc(m.healed, func(h region.Region) bool { return h.Overlaps(r) }) {
		return false
	}
	m.healed = append(m.healed, *r)
	left := m.region.End - m.region.Start
	for i := range m.healed {
		left -= m.healed[i].Least()
	}
	return left == 0
}

func (ms *marks) add(r *region.Region, ticket uint64, cause error, stale bool) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	at, _ := slices.BinarySearchFunc(ms.list, ticket, func(m mark, t uint64) int { return cmp.Compare(m.first, t) })
	ms.list = slices.Insert(ms.list, at, mark{region: *r, first: ticket, last: ticket, cause: cause, stale: stale})
	if len(ms.list) > maxMarks {
		// Ops whose tickets lie between those of two marks are the ones that merging can wrong.
		gap := func(i int) int { return int(ms.list[i+1].first - ms.list[i].last) }
		best := 0
		for i := range maxMarks {
			if gap(i) < gap(best) {
				best = i
			}
		}
		ms.list[best].absorb(&ms.list[best+1])
		ms.list = slices.Delete(ms.list, best+1, best+2)
	}
	ms.any.Store(true)
}

// cause returns the first failure that spoils r for the op with a ticket, or nil.
func (ms *marks) cause(r *region.Region, ticket uint64, staleOnly bool) error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for i := range ms.list {
		if m := &ms.list[i]; m.first < ticket && (m.stale || !staleOnly) && m.overlaps(r) {
			return m.cause
		}
	}
	return nil
}

// clear notes that the op with a ticket has overwritten r.
func (ms *marks) clear(r *region.Region, ticket uint64) {
	written := sync.OnceValues(func() (region.Runs, bool) { return r.Runs(maxRuns) })
	ms.mu.Lock()
	defer ms.mu.Unlock()
	kept := ms.list[:0]
	for _, m := range ms.list {
		if m.last >= ticket || !m.overlaps(r) || !m.subtract(r, written) {
			kept = append(kept, m)
		}
	}
	clear(ms.list[len(kept):])
	ms.list = kept
	ms.any.Store(len(kept) > 0)
}
