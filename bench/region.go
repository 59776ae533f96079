package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/plan"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// region is a workload in a scheduler's memory: the part that is timed.
type region struct {
	w *workload
	// tensors backs the workload's buffers. The made ones exist only during a round.
	tensors []tensor.Tensor
	made    []int
	submit  []func(context.Context) waiter
	pending []waiter
}

type waiter interface{ Wait(context.Context) error }

type target interface {
	plan.Target
	Copy(ctx context.Context, dst, src tensor.Tensor) *actors.Completion
	FillZero(ctx context.Context, dst tensor.Tensor) *actors.Completion
}

// newRegion allocates w's tensors. The caller frees the region, even after an error.
func newRegion(sched *actors.Scheduler, w *workload) (*region, error) {
	r := &region{w: w, tensors: make([]tensor.Tensor, len(w.buffers))}
	for i, b := range w.buffers {
		if b.made {
			r.made = append(r.made, i)
			continue
		}
		r.tensors[i] = sched.AllocLike(b.whole.Storage().Place, b.whole)
		if err := r.tensors[i].Err(); err != nil {
			return r, err
		}
	}
	r.bind(sched, false)
	return r, nil
}

// onOneStream returns a region that runs the same steps on the same tensors, all on one stream.
func (r *region) onOneStream(sched *actors.Scheduler) *region {
	one := &region{w: r.w, tensors: r.tensors, made: r.made}
	one.bind(sched, true)
	return one
}

// bind makes the calls that submit the steps, to the streams that they name or all to one.
func (r *region) bind(sched *actors.Scheduler, oneStream bool) {
	for _, s := range r.w.steps {
		var on target = sched
		if oneStream {
			on = sched.Stream(0)
		} else if s.stream >= 0 {
			on = sched.Stream(s.stream)
		}
		late := false
		backed := func(t tensor.Tensor) tensor.Tensor {
			late = late || r.w.buffers[bufferOf(t)].made
			return t.In(r.tensors[bufferOf(t)].Storage())
		}
		call := r.call(on, mapTensors(s.op, backed), s.result)
		if late { // the views cannot be made before their tensor
			call = func(ctx context.Context) waiter { return r.call(on, mapTensors(s.op, backed), s.result)(ctx) }
		}
		r.submit = append(r.submit, call)
	}
}

// call submits an op as a user would: by its own method if it has one.
func (r *region) call(on target, op ops.Op, result tensor.Tensor) func(context.Context) waiter {
	switch op := op.(type) {
	case ops.Copy:
		return func(ctx context.Context) waiter { return on.Copy(ctx, op.Dst, op.Src) }
	case ops.FillZero:
		return func(ctx context.Context) waiter { return on.FillZero(ctx, op.Dst) }
	case ops.PrintSample:
		return func(ctx context.Context) waiter { return on.PrintSampleAs(ctx, op) }
	case ops.Materialize:
		return func(ctx context.Context) (done waiter) {
			r.tensors[bufferOf(result)], done = on.MaterializeAs(ctx, op)
			return done
		}
	}
	command := op.(ops.Command)
	return func(ctx context.Context) waiter { return on.Do(ctx, command) }
}

// run submits the steps as often as the workload says, and waits for every op.
// With keep, the tensors that the last round made remain.
func (r *region) run(ctx context.Context, keep bool) (time.Duration, error) {
	r.pending = slices.Grow(r.pending[:0], r.w.repeat*len(r.submit))
	defer func() { clear(r.pending) }()
	start := time.Now()
	for round := range r.w.repeat {
		for _, submit := range r.submit {
			r.pending = append(r.pending, submit(ctx))
		}
		if !keep || round < r.w.repeat-1 {
			r.freeMade()
		}
	}
	var err error
	for _, op := range slices.Backward(r.pending) { // from the end, so that it sleeps once
		err = cmp.Or(op.Wait(ctx), err)
	}
	return time.Since(start), err
}

func (r *region) freeMade() {
	for _, i := range r.made {
		_ = r.tensors[i].Free() // fails only if the op was refused, which its future reports
		r.tensors[i] = tensor.Tensor{}
	}
}

func (r *region) free() {
	for _, t := range r.tensors {
		_ = t.Free() // fails only for those that have no memory
	}
}

// A figure comes from so many turns, each with at least so many timed runs.
const turns, minRuns = 3, 2

// medians gives each region about the budget, and returns the nanoseconds of one
// round of each. They take turns, so that a busy spell on the machine slows all
// alike. Each turn starts with a run that warms up.
func medians(ctx context.Context, budget time.Duration, regions ...*region) ([]float64, error) {
	samples := make([][]time.Duration, len(regions))
	for range turns {
		for i, r := range regions {
			for runs, start := 0, time.Now(); runs <= minRuns || time.Since(start) < budget/turns; runs++ {
				elapsed, err := r.run(ctx, false)
				if err != nil {
					return nil, err
				}
				if runs > 0 {
					samples[i] = append(samples[i], elapsed)
				}
			}
		}
	}
	times := make([]float64, len(regions))
	for i, r := range regions {
		slices.Sort(samples[i])
		times[i] = float64(samples[i][len(samples[i])/2]) / float64(r.w.repeat)
	}
	return times, nil
}
