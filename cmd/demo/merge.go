package main

import (
	"context"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/checkpoint"
)

type mergeCommand struct {
	Dir string `arg:"" help:"A folder that reshard wrote."`
	Out string `required:"" placeholder:"FILE" help:"The safetensors file to write."`

	Job checkpointJob `embed:""`
}

// Run joins the ranks of one run of reshard.
func (c *mergeCommand) Run(ctx context.Context, s *session) error {
	defer c.Job.limitHeap()()
	ranks, err := checkpoint.OpenRanks(c.Dir)
	if err != nil {
		return err
	}
	defer ranks.Close()
	if err := s.spare(ranks.Uses, c.Out); err != nil {
		return err
	}
	summary, err := c.Job.run(ctx, s, "merge", func(ctx context.Context, sched *actors.Scheduler, o checkpoint.Options) (checkpoint.Summary, error) {
		return checkpoint.Merge(ctx, sched, ranks, c.Out, o)
	})
	if err != nil {
		return err
	}
	return printSummary(s, c.Out, summary)
}
