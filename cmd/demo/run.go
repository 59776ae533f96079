package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/internal/plan"
	"github.com/sluice/sluice/tensor"
)

type runCommand struct {
	Plan string   `arg:"" help:"A plan in YAML or JSON."`
	In   []string `sep:"none" placeholder:"FILE" help:"A .safetensors or .npy file, or a Hugging Face folder or its index. May be repeated."`
	Out  string   `placeholder:"FILE" help:"Where to write the tensors that the plan saves, as safetensors."`
	Node string   `and:"node" placeholder:"HOST:PORT" help:"Run the plan on a node that demo serve has started."`
	Keys string   `and:"node" placeholder:"DIR" help:"The folder from demo keys, for --node."`
}

// Run checks the plan, the inputs and the output's path, and then runs the plan.
func (c *runCommand) Run(ctx context.Context, s *session) error {
	p, err := plan.Load(c.Plan)
	if err != nil {
		return err
	}
	var inputs []*files.Input
	for _, path := range c.In {
		in, err := files.Open(path)
		if err != nil {
			return err
		}
		defer in.Close()
		inputs = append(inputs, in)
	}
	if err := c.checkOutputs(s, inputs); err != nil {
		return err
	}
	config := actors.Config{Streams: p.Streams()}
	if c.Node != "" || c.Keys != "" {
		node, err := s.dial(ctx, c.Node, c.Keys)
		if err != nil {
			return err
		}
		defer node.Close() // in case no scheduler comes to own it
		config.Devices = append(config.Devices, node)
	}
	return s.schedule(ctx, "run", config, func(ctx context.Context, sched *actors.Scheduler) error {
		var tensors tensor.Container
		defer tensors.Free()
		if err := gather(ctx, sched, inputs, &tensors); err != nil {
			return err
		}
		var samples bytes.Buffer // a plan that fails prints none
		saved, err := p.Run(ctx, sched, &tensors, &samples)
		if err != nil {
			return err
		}
		defer saved.Free()
		if _, err := samples.WriteTo(s.stdout); err != nil || c.Out == "" {
			return err
		}
		return files.Save(ctx, sched, c.Out, saved, nil).Wait(context.WithoutCancel(ctx))
	})
}

// gather adds the inputs' tensors, still on disk, to one container.
func gather(ctx context.Context, sched *actors.Scheduler, inputs []*files.Input, tensors *tensor.Container) error {
	origins := map[string]string{}
	for _, in := range inputs {
		for _, e := range in.Entries {
			if other, taken := origins[e.Name]; taken {
				return fmt.Errorf("%s and %s both have a tensor %q", other, e.Path(), e.Name)
			}
			origins[e.Name] = e.Path()
			tensors.Set(e.Name, e.Tensor(ctx, sched))
		}
	}
	return nil
}

func (c *runCommand) checkOutputs(s *session, inputs []*files.Input) error {
	isInput := func(path string) bool {
		return sameFile(path, c.Plan) || slices.ContainsFunc(inputs, func(in *files.Input) bool { return in.Uses(path) })
	}
	if isInput(c.Out) {
		return fmt.Errorf("--out %s is an input, and inputs are never modified", c.Out)
	}
	if err := s.spare(isInput, c.Out); err != nil {
		return err
	}
	if err := checkWritable(c.Out); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	return nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
