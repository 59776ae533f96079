package plan

import (
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
)

// slack is the entries past its end that a list must have for kernel.Rebase.
const slack = 4

// addFeed lists the lines that a tile needs, and shares the work of prefetching
// such a list among the steps by their costs. It returns the room that the list needs.
func (c *compiler) addFeed(p *program, s shape, seam int, sweeps []sweep) int {
	if c.mode == ops.Bits && s.adjoiningRows(int(c.dstWidth)) && !p.steps[len(p.steps)-1].args.Stream {
		return 0
	}
	total := 0.0
	for _, step := range p.steps {
		if step.beats > 0 {
			total += step.cost
		}
	}
	spent := 0.0
	for i := range p.steps {
		if step := &p.steps[i]; step.beats > 0 {
			spent += step.cost
			step.until, step.pace = spent/total, step.cost/total/step.beats
		}
	}
	if c.mode != ops.Pattern && (len(sweeps) == 0 || sweeps[0].Src != 0 || sweeps[0].N < 8) { // a broadcast source is at hand
		p.reads = s.reaching(seam).lines(ops.SrcSide, int(c.srcWidth), sweeps)
	}
	switch last := &p.steps[len(p.steps)-1]; {
	case c.tier < Memory || (last.args.Stream && c.aligned):
	case last.args.Stream:
		p.writes = last.partialLines()
	default:
		p.writes = s.lines(ops.DstSide, int(c.dstWidth), sweeps)
	}
	if len(p.reads)+len(p.writes) == 0 {
		return 0
	}
	return len(p.reads) + len(p.writes) + slack
}

// adjoiningRows reports whether t is rows of a line or more with less than a line between
// them. Unless they are streamed, the processor prefetches such rows better by itself.
func (t tile) adjoiningRows(width int) bool {
	size := t[0].N * width
	near := func(stride int) bool { return stride >= size && stride < size+kernel.Line }
	return len(t) > 1 && t[0].Dst == width && t[0].Src == width && size >= kernel.Line && t[1].N > 1 && near(t[1].Dst) && near(t[1].Src)
}

// partialLines returns an offset in each line that a step, which streams runs, may write only in part.
func (s *step) partialLines() []int {
	starts := offsets(append([]kernel.Loop{s.args.Inner, s.args.Outer}, s.loops...), ops.DstSide)
	list := make([]int, 0, 2*len(starts)+slack)
	for _, start := range starts {
		if !s.args.SkipHead {
			list = append(list, s.dst.at+start)
		}
		if !s.args.SkipTail {
			list = append(list, s.dst.at+start+s.args.N-1)
		}
	}
	return list
}

// lines returns an offset in each line that t touches on one side, however it is aligned.
func (t tile) lines(side ops.Side, width int, sweeps []sweep) []int {
	low, size := 0, width
	var loops []kernel.Loop
	for _, i := range t.order(side) {
		switch a, stride := t[i], t[i].Stride(side); {
		case a.N == 1 || stride == 0:
		case abs(stride) < size+kernel.Line:
			low, size = low+min(0, (a.N-1)*stride), size+(a.N-1)*abs(stride)
		default:
			loops = append(loops, kernel.Loop(a))
		}
	}
	// A run that carries on from the tile before has its first partial line from that one.
	skip := 0
	if len(sweeps) > 0 && sweeps[0].N >= 8 {
		if step := ops.Axis(sweeps[0].Loop).Stride(side); step > 0 && step <= size {
			skip = kernel.Line - 1
		}
	}
	starts := offsets(loops, side)
	list := make([]int, 0, len(starts)*(size/kernel.Line+2)+slack)
	for _, start := range starts {
		for at := skip; at < size-width; at += kernel.Line {
			list = append(list, start+low+at)
		}
		list = append(list, start+low+size-width)
	}
	return list
}

// addresses fills in the list for a tile that starts at dst and src, and returns its length.
func (p *program) addresses(list []int, dst, src uintptr) int {
	kernel.Rebase(list, p.reads, src)
	if len(p.writes) > 0 {
		kernel.Rebase(list[len(p.reads):], p.writes, dst)
	}
	return len(p.reads) + len(p.writes)
}
