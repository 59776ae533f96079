package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/tensor"
)

type reshardCommand struct {
	Model  string   `arg:"" help:"A .safetensors or .npy file, or a Hugging Face folder or its index."`
	Ways   int      `required:"" placeholder:"N" help:"Number of ranks."`
	Out    string   `required:"" placeholder:"DIR" help:"Folder for rank-0.safetensors and so on."`
	Split  []string `sep:"none" placeholder:"'GLOB=AXIS'" help:"Split the tensors that match. The first matching rule wins, and other tensors go whole to every rank."`
	Preset *string  `enum:"llama" placeholder:"llama" help:"Rules for a family of models, tried after those of --split."`
	DType  *string  `name:"dtype" placeholder:"D" help:"Convert floats to this dtype."`

	Job checkpointJob `embed:""`
}

func (c *reshardCommand) split() (split checkpoint.Split, err error) {
	split.Ways = c.Ways
	for _, text := range c.Split {
		rule, err := checkpoint.ParseRule(text)
		if err != nil {
			return split, fmt.Errorf("--split: %w", err)
		}
		split.Rules = append(split.Rules, rule)
	}
	if c.Preset != nil {
		split.Rules = append(split.Rules, checkpoint.Llama)
	}
	if c.DType != nil {
		if split.DType, err = tensor.ParseDType(*c.DType); err != nil {
			return split, fmt.Errorf("--dtype: %w", err)
		}
	}
	if c.Out == "" {
		return split, errors.New("--out is empty")
	}
	return split, nil
}

// Run splits a model into a file for each rank.
func (c *reshardCommand) Run(ctx context.Context, s *session) error {
	split, err := c.split()
	if err != nil {
		return err
	}
	defer c.Job.limitHeap()()
	in, err := files.Open(c.Model)
	if err != nil {
		return err
	}
	defer in.Close()
	outputs := []string{c.Out}
	for rank := range min(c.Ways, checkpoint.MaxWays) {
		outputs = append(outputs, checkpoint.RankPath(c.Out, rank))
	}
	if err := s.spare(in.Uses, outputs...); err != nil {
		return err
	}
	summary, err := c.Job.run(ctx, s, "reshard", func(ctx context.Context, sched *actors.Scheduler, o checkpoint.Options) (checkpoint.Summary, error) {
		return checkpoint.Reshard(ctx, sched, in, c.Out, split, o)
	})
	if err != nil {
		return err
	}
	if summary.Unconverted > 0 {
		fmt.Fprintf(s.stderr, "demo: --dtype does not apply to %s that show lists as unsupported\n", english.Plural(summary.Unconverted, "tensor", ""))
	}
	return printSummary(s, c.Out, summary)
}
