package plan

import (
	"math"
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

const (
	// maxCell and maxTerms keep a shuffle quick to plan, and its program small beside the L1 cache.
	maxCell  = 1024
	maxTerms = 48

	termCost, windowCost = 1.3, 1.0
	// splitCost is for each further term of a window as long as a line, whose loads mostly straddle two.
	splitCost = 0.5
)

// cell is the part of a box that a shuffle's program covers: the axes below one, and count steps of that one.
type cell struct{ axis, count int }

// shuffle looks for a cell that few byte shuffles assemble, if that can cost less than limit.
func (c *compiler) shuffle(b *box, limit float64) stage {
	best := impossible
	if c.Shuffle == nil || c.draft || limit <= callCost+loopCost+float64(b.bytes()/c.Window)*(termCost+windowCost) {
		return best
	}
	var chosen cell
	for axis, inner := 0, b.width; axis < len(b.axes) && inner <= maxCell; axis++ {
		a := b.axes[axis]
		// A cell that fills one window of either side, one that ends where a window does, and all of the axis.
		counts := []int{c.Window / a.Dst, ceilDiv(c.Window, inner), c.Window / max(abs(a.Src), 1), c.Window / min(a.Dst&-a.Dst, c.Window), a.N}
		slices.Sort(counts)
		for _, count := range slices.Compact(counts) {
			if count > a.N || count*inner > maxCell || count == 0 || (count == 1 && axis > 0) {
				continue
			}
			if s := c.shuffleCells(*b, cell{axis, count}, min(limit, best.cost), false); s.cost < best.cost {
				best, chosen = s, cell{axis, count}
			}
		}
		inner *= a.N
	}
	if best.cost >= limit {
		return impossible
	}
	return c.shuffleCells(*b, chosen, limit, true)
}

// shuffleCells covers b with a cell. The program's tables are made only if asked for.
func (c *compiler) shuffleCells(b box, at cell, limit float64, tables bool) stage {
	a := b.axes[at.axis]
	inside := append(slices.Clone(b.axes[:at.axis]), kernel.Loop{N: at.count, Dst: a.Dst, Src: a.Src})
	around := b.axes[at.axis+1:]
	loops := append([]kernel.Loop{{N: a.N / at.count, Dst: a.Dst * at.count, Src: a.Src * at.count}}, around...)
	p := shuffler{window: c.Window, width: b.width, padding: b.padding, tables: tables}
	p.budget = min(maxTerms, limit/float64(cells(loops))/termCost)
	if !p.assemble(inside) {
		return impossible
	}
	args := kernel.Args{N: p.count, Stream: p.ragged == 0 && a.N%at.count == 0 && b.wholeLines(loops, 0)}
	if tables {
		args.Terms = &p.terms[0]
	}
	s, cost := stage{method: shuffles}, termCost*float64(p.count)+windowCost*float64(p.windows)
	if c.Window == kernel.Line && !c.streaming { // waiting for memory hides it
		cost += splitCost * float64(p.count-p.windows)
	}
	cover := func(loops []kernel.Loop) {
		s.add(&b, c.Shuffle, args, loops, cost, float64(p.count)/4)
		n := s.steps[len(s.steps)-1].args.Inner.N
		s.cost += float64(cells(loops)/n*(n%4)) * cost // cells outside a group of four cost double
	}
	cover(loops)
	if a.N%at.count != 0 { // the last cell moves back to end with the axis
		b.dst, b.src = b.dst+(a.N-at.count)*a.Dst, b.src+(a.N-at.count)*a.Src
		cover(around)
	}
	s.misses(&b, args.Stream)
	return s
}

// shuffler writes the program for one cell.
type shuffler struct {
	window, width int
	padding       int
	budget        float64 // the most terms
	tables        bool

	low, high      int // the span of the cell's source
	terms          []kernel.Term
	count, windows int
	ragged         int // windows that are not whole lines
}

// assemble reports whether the cell has a program within the budget.
func (p *shuffler) assemble(inside []kernel.Loop) bool {
	if float64(cells(inside)*p.width/p.window) > p.budget {
		return false
	}
	dst, src := offsets(inside, ops.DstSide), offsets(inside, ops.SrcSide)
	p.low, p.high = slices.Min(src), slices.Max(src)+p.width
	masked, full := p.window == kernel.Line, p.window/p.width
	if !masked && p.high-p.low < p.window {
		return false
	}
	for i := 1; i < len(dst); i++ {
		if dst[i] <= dst[i-1] {
			return false
		}
	}
	for first := 0; first < len(dst); {
		end := first + 1
		for end < len(dst) && dst[end]+p.width <= dst[first]+p.window {
			end++
		}
		switch {
		case masked:
		case p.padding > 0:
			if (end-first)*p.width+p.padding != p.window {
				return false
			}
		default:
			// Without masks, the last window of a run moves back to end with it.
			if first = end - full; first < 0 || dst[end-1]-dst[first] != p.window-p.width {
				return false
			}
		}
		if !masked || end-first < full || dst[first]%kernel.Line != 0 {
			p.ragged++
		}
		if !p.fillWindow(dst[first:end], src[first:end]) {
			return false
		}
		first = end
	}
	return true
}

// fillWindow adds the terms for one window of the destination, each from the lowest source that is still missing.
func (p *shuffler) fillWindow(dst, src []int) bool {
	var store uint64
	for covered := math.MinInt; ; {
		start := math.MaxInt
		for _, s := range src {
			if s >= covered {
				start = min(start, s)
			}
		}
		if start == math.MaxInt {
			break
		}
		if p.count++; float64(p.count) > p.budget {
			return false
		}
		if p.window != kernel.Line {
			start = min(start, p.high-p.window)
		}
		covered = start + p.window
		if p.tables {
			store |= p.addTerm(dst, src, start)
		}
	}
	if p.windows++; p.tables {
		p.terms[len(p.terms)-1].Store = store
	}
	return true
}

// addTerm takes all that the window of the source at start has to give, and returns where it goes.
func (p *shuffler) addTerm(dst, src []int, start int) uint64 {
	t := kernel.Term{Src: start, Dst: dst[0]}
	for i := range t.Index {
		t.Index[i] = kernel.Skip
	}
	element := uint64(1)<<p.width - 1
	for i := range dst {
		if from, to := src[i]-start, dst[i]-dst[0]; from >= 0 && from < p.window {
			t.Load, t.Merge = t.Load|element<<from, t.Merge|element<<to
			for k := range p.width {
				t.Index[to+k] = byte(from + k)
			}
		}
	}
	p.terms = append(p.terms, t)
	return t.Merge
}
