package actors

import (
	"slices"

	"github.com/sluice/sluice/internal/region"
)

// conflicts records which bytes of one space the unfinished ops touch. The scheduler's lock guards it.
type conflicts struct {
	reads, writes accessTree
	// latest is the last access from each stream.
	latest fences
	// memo makes it cheap to repeat a read that overlaps many writes.
	memo *readMemo
}

// readMemo lists the writes up to a ticket that overlap a region.
type readMemo struct {
	region region.Region
	ticket uint64
	found  fences
}

// memoAbove is the number of overlapping writes from which a search is worth remembering.
const memoAbove = 32

// quiet reports whether every recorded op has finished, and if so forgets them.
func (c *conflicts) quiet() bool { return len(c.latest) == 0 || c.settle() }

func (c *conflicts) settle() bool {
	if !c.latest.prune() {
		return false
	}
	c.reads.reset()
	c.writes.reset()
	if c.memo != nil {
		c.memo = nil
	}
	return true
}

// find adds the unfinished ops that an access must wait for.
func (c *conflicts) find(r *region.Region, write bool, found *fences) {
	if c.quiet() {
		return
	}
	q := query{region: r, bounds: boundsOf(r, 0), found: found}
	if write {
		q.search(c.reads.root)
		q.search(c.writes.root)
		return
	}
	if c.writes.root == nil {
		return
	}
	if c.memo == nil || !c.memo.region.Equal(r) {
		if q.search(c.writes.root); q.hits <= memoAbove {
			return
		}
		c.memo = &readMemo{region: *r}
	}
	q.found, q.bounds.newest = &c.memo.found, c.memo.ticket
	q.search(c.writes.root)
	c.memo.ticket = c.writes.root.all.newest
	c.memo.found = slices.DeleteFunc(c.memo.found, func(f fence) bool { return f.done() })
	for _, f := range c.memo.found {
		found.add(f)
	}
}

// record adds an access whose op waits for all that find gave for it. A write
// therefore stands in for the accesses that it covers.
func (c *conflicts) record(r *region.Region, write, waits bool, f fence) {
	tree := &c.reads
	if write {
		tree = &c.writes
		if waits {
			q := query{region: r, bounds: boundsOf(r, 0)}
			c.reads.root = c.reads.remove(c.reads.root, &q)
			c.writes.root = c.writes.remove(c.writes.root, &q)
		}
	}
	tree.add(r, f)
	c.latest.add(f)
}

// inherit makes all accesses to r wait for the ops of an earlier owner of the memory.
func (c *conflicts) inherit(r *region.Region, earlier fences) {
	for _, f := range earlier {
		c.writes.add(r, f)
		c.latest.add(f)
	}
}
