package plan

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// Run checks the plan, copies the inputs that it uses onto the first device, and
// runs the steps under one orchestrator. It writes one line to samples for each
// print_sample, and returns the saved tensors, which the caller frees. Any other
// tensor is freed after its last step. The inputs stay as they are.
func (p *Plan) Run(ctx context.Context, sched *actors.Scheduler, inputs *tensor.Container, samples io.Writer) (*tensor.Container, error) {
	lastUse, err := p.rehearse(inputs)
	if err != nil {
		return nil, err
	}
	r := &runner{plan: p, sched: sched, samples: samples, lastUse: lastUse, owned: map[string]tensor.Tensor{}}
	defer func() {
		for name := range r.owned {
			r.free(name)
		}
	}()
	// The run ends soon after ctx does. Waiting for that keeps samples from being written after the return.
	err = sched.Run(ctx, "plan", func(ctx context.Context) error { return r.submit(ctx, inputs) }).Wait(context.WithoutCancel(ctx))
	if err != nil {
		return nil, r.locate(err)
	}
	saved := new(tensor.Container)
	for _, name := range p.Save {
		t := r.tensors.Get(name)
		saved.Set(name, t.Bitcast(t.DType())) // a quantized tensor is saved as its stored values
		delete(r.owned, name)
	}
	return saved, nil
}

// runner is one run of a plan.
type runner struct {
	plan    *Plan
	sched   *actors.Scheduler
	samples io.Writer
	lastUse map[string]int
	// tensors keeps freed and unused names too, so views resolve as they did in the check.
	tensors tensor.Container
	owned   map[string]tensor.Tensor
	ops     []submitted
}

// submitted is an op's future, and what gives its error a place.
type submitted struct {
	future interface{ Err() error }
	fault  func(error) error
}

// load is a copy that has a name of its own in a trace.
type load struct{ ops.Copy }

func (load) Name() string { return "load" }

func (r *runner) submit(ctx context.Context, inputs *tensor.Container) error {
	err := r.plan.Alloc(r.sched, &r.tensors)
	for name, t := range r.tensors.All() {
		r.owned[name] = t
	}
	if err != nil {
		return err
	}
	for name, input := range inputs.All() {
		r.tensors.Set(name, input)
		if _, used := r.lastUse[name]; !used || input.Err() != nil {
			continue
		}
		fault := func(err error) error { return fmt.Errorf("input tensor %s: %w", quote(name), err) }
		t := r.sched.AllocLike(tensor.Place{}, input)
		if err := t.Err(); err != nil {
			return fault(err)
		}
		r.own(name, t)
		r.ops = append(r.ops, submitted{r.sched.Do(ctx, load{ops.Copy{Dst: t, Src: input}}), fault})
	}
	for i, step := range r.plan.Steps {
		if err := r.submitStep(ctx, i, step); err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) submitStep(ctx context.Context, i int, step *Step) error {
	op, names, err := step.Bind(&r.tensors)
	if err != nil {
		return err
	}
	sent := submitted{fault: step.Fault}
	switch op := op.(type) {
	case ops.Command:
		sent.future = step.Target(r.sched).Do(ctx, op)
	case ops.Materialize:
		var made tensor.Tensor
		made, sent.future = step.Target(r.sched).MaterializeAs(ctx, op)
		r.own(step.As, made)
		names = append(names, step.As)
	case ops.PrintSample:
		op.Writer = r.samples
		sent.future = step.Target(r.sched).PrintSampleAs(ctx, op)
	}
	r.ops = append(r.ops, sent)
	for _, name := range names {
		if r.lastUse[name] == i {
			r.free(name)
		}
	}
	return sent.future.Err()
}

func (r *runner) own(name string, t tensor.Tensor) {
	r.free(name)
	r.owned[name] = t
	r.tensors.Set(name, t)
}

func (r *runner) free(name string) {
	if t, ok := r.owned[name]; ok {
		_ = t.Free() // fails only for the result of a refused op, which has no memory
		delete(r.owned, name)
	}
}

// locate finds the op whose error ended the run.
func (r *runner) locate(cause error) error {
	for _, op := range r.ops {
		if err := op.future.Err(); err != nil && errors.Is(cause, err) {
			return op.fault(err)
		}
	}
	return cause
}
