package plan

import (
	"math"
	"slices"

	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

// Costs are rough counts of cycles. They only have to rank the ways to do one tile.
const (
	callCost    = 25 // entering a kernel
	loopCost    = 3  // entering its inner loop
	missCost    = 10 // a plain store to a line that could have been streamed
	partialCost = 60 // the partial lines at the ends of a streamed run
)

// method is a set of kinds of kernel.
type method uint8

const (
	shuffles method = 1 << iota
	transposes
	converts
)

// stage is one pass over a tile, from one layout to another.
type stage struct {
	steps  []step
	cost   float64
	method method
}

var impossible = stage{cost: math.Inf(1)}

func cheaper(a, b stage) stage {
	if b.cost < a.cost {
		return b
	}
	return a
}

// add appends a step that runs a kernel, with a cost and beats for each cell, in some loops.
// The kernel takes the first two itself, unless they are too short to pay for a call.
func (s *stage) add(b *box, run kernel.Func, args kernel.Args, loops []kernel.Loop, cellCost float64, cellBeats float64) {
	count := cells(loops)
	loops = slices.Clone(loops)
	take := func(enough int) kernel.Loop {
		if len(loops) == 0 {
			return kernel.Loop{N: 1}
		}
		best := 0
		for i, l := range loops {
			if min(l.N, enough) > min(loops[best].N, enough) {
				best = i
			}
		}
		l := loops[best]
		loops = slices.Delete(loops, best, best+1)
		return l
	}
	if args.Stream || cellCost > callCost {
		args.Inner, args.Outer = take(2), take(2)
	} else {
		args.Inner, args.Outer = take(8), take(8)
	}
	cost := float64(count)*cellCost + float64(count/args.Inner.N*loopCost+cells(loops)*callCost)
	s.cost += cost
	s.steps = append(s.steps, step{
		run: run, args: args, loops: loops, dst: operand{at: b.dst}, src: operand{at: b.src}, coef: b.coef,
		cost: cost, beats: float64(count) * cellBeats,
	})
}

// misses charges a stage that writes b through the cache.
func (s *stage) misses(b *box, streamed bool) {
	if b.streaming && !streamed {
		s.cost += float64(b.bytes()) / kernel.Line * missCost
	}
}

// route is the stages that take a tile from one layout to another, through buffers.
type route []stage

func (r route) cost() (sum float64) {
	for i := range r {
		sum += r[i].cost
	}
	return sum
}

func cheapest(routes ...route) route {
	best := routes[0]
	for _, r := range routes[1:] {
		if r.cost() < best.cost() {
			best = r
		}
	}
	return best
}
