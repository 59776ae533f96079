package kernels

import "github.com/sluice/sluice/ops"

const (
	maxRows = 3
	// Finding a start takes about as many instructions as startCost steps.
	startCost = 2
	// Starts along a run come in groups of runQuantum vectors, so that a warp's accesses end on sectors.
	runQuantum = 8
)

type row struct {
	size    divisor
	shared  int32
	global  int64
	coef, _ int32
}

type sweep struct {
	rows                          [maxRows]row
	vectors                       divisor
	starts, rowCount, alongRun    uint32
	step, sharedStep, coefStep, _ int32
	globalStep                    int64
}

// rows describes the axes of the box along which one side's runs repeat, and returns the first.
func (b *box) rows(s *sweep, side ops.Side, inRun func(axis int) bool) (first ops.Axis) {
	used := 0
	for k, a := range b.Axes[:b.Rank] {
		if b.extent[k] == 1 || inRun(k) {
			continue
		}
		if used == 0 {
			first = a
		}
		s.rows[used] = row{size: divideBy(b.extent[k]), shared: int32(b.shared[k]), global: int64(a.Stride(side)), coef: int32(a.Coef)}
		used++
	}
	for ; used < maxRows; used++ {
		s.rows[used].size = divideBy(1)
	}
	return first
}

// stride describes the move from one row, or one vector of a run, to the next.
type stride struct {
	// Only a multiple of quantum moves is the same step from every start. If it is 0, none is.
	quantum       int
	units, global int
	shared, coef  int
	per           int // divides shared and coef, if it is set
}

// share picks the starts and the step that finish a tile soonest, given the vectors of a run.
func (s *sweep) share(vectors int, down, along stride) {
	rows, others := int(s.rows[0].size.n), int(s.rows[1].size.n*s.rows[2].size.n)
	// try finds the best span on an axis of n, where each position has `width` starts.
	try := func(n, width, quantum int) (span, cost int) {
		span, cost = n, ceilDiv(n*width, tileThreads)*(startCost+1)
		for rounds := 1; rounds <= 3 && quantum > 0; rounds++ {
			candidate := max(rounds*tileThreads/width/quantum, 1) * quantum
			if c := ceilDiv(candidate*width, tileThreads) * (startCost + ceilDiv(n, candidate)); candidate < n && c < cost {
				span, cost = candidate, c
			}
		}
		return span, cost
	}
	quantum := along.quantum * multiple(runQuantum, along.quantum)
	span, cost := try(rows, vectors*others, down.quantum)
	by := down
	if runSpan, runCost := try(vectors, rows*others, quantum); runCost < cost {
		span, by, vectors, s.alongRun = runSpan, along, runSpan, 1
	} else {
		by.units, s.rows[0].size = 1, divideBy(span)
	}
	per := max(by.per, 1)
	s.vectors, s.rowCount, s.starts = divideBy(vectors), uint32(rows), uint32(vectors*others)*s.rows[0].size.n
	s.step, s.globalStep = int32(span*by.units), int64(span*by.global)
	s.sharedStep, s.coefStep = int32(span*by.shared/per), int32(span*by.coef/per)
}
