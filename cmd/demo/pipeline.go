package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

type pipelineCommand struct{}

// The built-in pipeline splits a weight matrix for tensor parallelism.
const (
	weightRows, weightColumns = 2048, 4096
	ranks                     = 4
	shardColumns              = weightColumns / ranks
	// maskedRows, at the end of the matrix, are zeroed on the way.
	maskedRows = 256
	sampleSize = 6
)

// weightAt gives the matrix integers that BF16 holds exactly.
func weightAt(row, column int) float32 { return float32((row*7+column*3)%251 - 125) }

// pipeline is the state of one run.
type pipeline struct {
	sched   *actors.Scheduler
	tensors tensor.Container
	samples [ranks]*actors.Future[ops.Sample]
	// moved counts the bytes read and written.
	moved int
}

func shardName(rank int) string { return fmt.Sprint("shard ", rank) }

func (*pipelineCommand) Run(ctx context.Context, s *session) error {
	values := make([]float32, weightRows*weightColumns)
	for i := range values {
		values[i] = weightAt(i/weightColumns, i%weightColumns)
	}
	var report strings.Builder
	err := s.schedule(ctx, "demo", actors.Config{}, func(ctx context.Context, sched *actors.Scheduler) error {
		p := &pipeline{sched: sched}
		defer p.tensors.Free() //nolint:errcheck // closing the scheduler releases them anyway
		p.tensors.Set("source", actors.Wrap(sched, values, weightRows, weightColumns))
		start := time.Now()
		if err := sched.Run(ctx, "reshard", p.submit).Wait(ctx); err != nil {
			return err
		}
		elapsed := time.Since(start)
		if err := p.check(ctx); err != nil {
			return err
		}
		return p.report(ctx, &report, elapsed)
	})
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(s.stdout, report.String())
	return err
}

// submit is sequential code. The scheduler finds what must wait for what.
func (p *pipeline) submit(ctx context.Context) error {
	stream := func(n int) *actors.Stream { return p.sched.Stream(n % p.sched.Streams()) }
	source, weights := p.tensors.Get("source"), p.sched.Alloc(tensor.F32, weightRows, weightColumns)
	p.tensors.Set("weights", weights)
	for rank := range ranks {
		columns := weights.Shard(1, rank, ranks)
		masked := columns.Slice(0, weightRows-maskedRows, weightRows)
		stream(rank).Copy(ctx, columns, source.Shard(1, rank, ranks))
		stream(rank).FillZero(ctx, masked)
		p.moved += 2*columns.Bytes() + masked.Bytes()
	}
	for rank := range ranks {
		// Another stream wrote these columns.
		columns, next := weights.Shard(1, rank, ranks), stream(rank+1)
		shard, _ := next.MaterializeAs(ctx, ops.Materialize{Src: columns.Permute(1, 0), DType: tensor.BF16})
		p.tensors.Set(shardName(rank), shard)
		p.samples[rank] = next.PrintSample(ctx, shard, 0, sampleSize)
		p.moved += columns.Bytes() + shard.Bytes()
	}
	return nil // the run's future has the first error of any op
}

func (p *pipeline) check(ctx context.Context) error {
	for rank := range ranks {
		shard, err := actors.Read[tensor.BFloat16](ctx, p.sched, p.tensors.Get(shardName(rank))).Await(ctx)
		if err != nil {
			return err
		}
		for i, got := range shard {
			row, column, want := i%weightRows, i/weightRows, float32(0)
			if row < weightRows-maskedRows {
				want = weightAt(row, rank*shardColumns+column)
			}
			if got.Float32() != want {
				return fmt.Errorf("%s[%d, %d] is %v, and should be %v", shardName(rank), column, row, got.Float32(), want)
			}
		}
	}
	return nil
}

func (p *pipeline) report(ctx context.Context, out *strings.Builder, elapsed time.Duration) error {
	fmt.Fprintf(out, "Split F32[%d %d] into %d transposed BF16 shards, on %d streams of %s.\n\n",
		weightRows, weightColumns, ranks, p.sched.Streams(), p.sched.Devices()[0].Name)
	for rank, future := range p.samples {
		sample, err := future.Await(ctx)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %v ...\n", shardName(rank), sample)
	}
	fmt.Fprintf(out, "\nAll %d elements are right. Read and wrote %.0f MB in %.1f ms, allocation included: %.1f GB/s.\n",
		weightRows*weightColumns, float64(p.moved)/1e6, elapsed.Seconds()*1e3, float64(p.moved)/elapsed.Seconds()/1e9)
	return nil
}
