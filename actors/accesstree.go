package actors

import (
	"cmp"
	"math/rand/v2"
	"sync"

	"github.com/sluice/sluice/internal/region"
)

// accessTree holds the reads, or the writes, of unfinished ops in one space. It
// is a treap ordered by address. Each node bounds its subtree in two ways, by
// address and by phase, so that a search skips both other rows and other columns.
type accessTree struct {
	root    *access
	spare   *access // a tree of nodes to reuse
	size    int
	sweepAt int
}

type access struct {
	left, right *access
	priority    uint32
	all, own    bounds // of the subtree, and of this region
	fence
	region region.Region
}

type bounds struct {
	start, end        int
	period, low, high int // see region.Region.Phase
	newest            uint64
}

func boundsOf(r *region.Region, ticket uint64) bounds {
	period, low, high := r.Phase()
	return bounds{r.Start, r.End, period, low, high, ticket}
}

func (b *bounds) include(o *bounds) {
	b.start, b.end, b.newest = min(b.start, o.start), max(b.end, o.end), max(b.newest, o.newest)
	b.low, b.high = min(b.low, o.low), max(b.high, o.high)
	if b.period != o.period {
		b.period = 0
	}
}

// misses reports whether nothing within b overlaps q and is newer than q.newest.
func (b *bounds) misses(q *bounds) bool {
	if b.start >= q.end || b.end <= q.start || b.newest <= q.newest {
		return true
	}
	if b.period == 0 {
		return false
	}
	low, high := q.low, q.high
	if q.period != b.period {
		low = q.start % b.period
		high = low + q.end - q.start
	}
	return high <= b.period && (b.low >= high || b.high <= low)
}

func (a *access) summarize() *access {
	a.all = a.own
	if a.left != nil {
		a.all.include(&a.left.all)
	}
	if a.right != nil {
		a.all.include(&a.right.all)
	}
	return a
}

// query is a search for the unfinished accesses that overlap a region.
type query struct {
	region *region.Region
	bounds bounds
	found  *fences
	hits   int
}

func (q *query) search(a *access) {
	for ; a != nil && !a.all.misses(&q.bounds); a = a.right {
		q.search(a.left)
		if !a.own.misses(&q.bounds) && !a.done() && a.region.Overlaps(q.region) {
			q.found.add(a.fence)
			q.hits++
		}
	}
}

// remove drops the accesses in a's subtree that q's region covers, and the finished ones on the way.
func (t *accessTree) remove(a *access, q *query) *access {
	if a == nil || (q != nil && a.all.misses(&q.bounds)) {
		return a
	}
	a.left, a.right = t.remove(a.left, q), t.remove(a.right, q)
	if !a.done() && (q == nil || !q.region.Covers(&a.region)) {
		return a.summarize()
	}
	rest := join(a.left, a.right)
	t.size--
	a.left, a.right, a.span, a.region.Picks, t.spare = nil, t.spare, nil, nil, a
	return rest
}

// join merges two treaps, the first of which lies wholly before the second.
func join(a, b *access) *access {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	case a.priority > b.priority:
		a.right = join(a.right, b)
		return a.summarize()
	}
	b.left = join(a, b.left)
	return b.summarize()
}

// forests holds trees of nodes to reuse, which the collector takes if nobody does.
var forests sync.Pool

// reset forgets everything, and keeps at most one node for the next access.
func (t *accessTree) reset() {
	a := t.root
	if a == nil {
		return
	}
	for _, rest := range [...]*access{a.left, a.right, t.spare} {
		if rest != nil {
			forests.Put(rest)
		}
	}
	a.left, a.right = nil, nil
	*t = accessTree{spare: a}
}

func (t *accessTree) newNode() *access {
	a := t.spare
	if a == nil {
		if a, _ = forests.Get().(*access); a == nil {
			return &access{priority: rand.Uint32()}
		}
	}
	for a.left != nil {
		top := a.left
		a.left, top.right, a = top.right, a, top
	}
	// The old priority is related to the node's place in the order, so it is drawn again.
	t.spare, a.right, a.priority = a.right, nil, rand.Uint32()
	return a
}

func (t *accessTree) add(r *region.Region, f fence) {
	// Sweeping whenever the tree has doubled costs a constant for each access.
	if t.size > t.sweepAt+8 {
		t.root = t.remove(t.root, nil)
		t.sweepAt = 2 * t.size
	}
	own := boundsOf(r, f.ticket)
	t.root = t.insert(t.root, r, &own, &f)
}

func (t *accessTree) insert(a *access, r *region.Region, own *bounds, f *fence) *access {
	if a == nil {
		a = t.newNode()
		t.size++
		a.fence, a.own, a.all = *f, *own, *own
		a.region.Set(r)
		return a
	}
	a.all.include(own)
	order := r.Start - a.own.start
	if order == 0 {
		order = cmp.Or(r.End-a.own.end, f.stream.id-a.stream.id)
	}
	switch {
	case order == 0 && a.region.Equal(r):
		// Whoever must wait for the earlier access on this stream may as well wait for the later.
		a.fence, a.own.newest = *f, f.ticket
	case order < 0:
		a.left = t.insert(a.left, r, own, f)
		if top := a.left; top.priority > a.priority {
			a.left, top.right, top.all = top.right, a, a.all
			a.summarize()
			return top
		}
	default:
		a.right = t.insert(a.right, r, own, f)
		if top := a.right; top.priority > a.priority {
			a.right, top.left, top.all = top.left, a, a.all
			a.summarize()
			return top
		}
	}
	return a
}
