package plan

import (
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

const (
	setBits = 8
	ways    = 4
	// searchCost is about as many elements as a draft moves in the time that a full search takes.
	searchCost = 32 << 10
)

// Cache makes plans for one level of kernels, and keeps the latest. It is safe for concurrent use.
type Cache struct {
	Kernels *kernel.Set
	sets    [1 << setBits][ways]atomic.Pointer[Plan]
}

// For returns the plan for t, whose destination memory starts at dst. A small
// transfer gets a draft, which is quick to make, until it has come often enough to repay a full search.
func (c *Cache) For(t *ops.Transfer, dst unsafe.Pointer, tier Tier) *Plan {
	k := key{mode: t.Mode, dstWidth: uint8(t.DstWidth), srcWidth: uint8(t.SrcWidth), tier: tier}
	if t.Mode == ops.Convert {
		k.to, k.from, k.scaled = t.DstType, t.SrcType, t.Scale != nil
	}
	if tier > Near {
		k.startAligned = (uintptr(dst)+uintptr(t.Dst))%kernel.Line == 0 && (t.Blocks == nil || t.Blocks.DstStep%kernel.Line == 0)
	}
	axes := t.Axes[:t.Rank]
	const odd = 0x9E3779B97F4A7C15
	hash := uint64(k.to)<<48 | uint64(k.from)<<40
	for i := range axes {
		hash = (hash + uint64(axes[i].N) + uint64(axes[i].Dst)<<14 + uint64(axes[i].Src)<<28) * odd
	}
	set := &c.sets[hash>>(64-setBits)]
	for i := range set {
		if p := set[i].Load(); p != nil && p.key == k && slices.Equal(p.axes, axes) {
			if p.draft && p.used.Add(int64(work(t))) >= searchCost {
				p = compile(c.Kernels, k, axes, false)
				set[i].Store(p)
			}
			return p
		}
	}
	p := compile(c.Kernels, k, axes, tier == Near && work(t) < searchCost)
	// The oldest plan drops out. A race may lose or repeat one, which only costs time.
	for i, next := 0, p; i < ways && next != nil; i++ {
		next = set[i].Swap(next)
	}
	return p
}

// work counts t's elements, and as many more as it takes for even the least transfer to outgrow its draft soon.
func work(t *ops.Transfer) int { return t.Len()*t.BlockCount() + searchCost/64 }
