package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
	"github.com/sluice/sluice/tracing/timeline"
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
	var report strings.Builder
	s.timeline = timeline.New(0)
	err := s.schedule(ctx, "demo", actors.Config{}, func(ctx context.Context, sched *actors.Scheduler) error {
		p := &pipeline{sched: sched}
		defer p.tensors.Free()
		if err := p.prepare(tracing.Untraced(ctx)); err != nil {
			return err
		}
		start := time.Now()
		if err := sched.Run(ctx, "reshard", p.submit).Wait(ctx); err != nil {
			return err
		}
		elapsed := time.Since(start)
		if err := p.check(tracing.Untraced(ctx)); err != nil {
			return err
		}
		return p.report(ctx, &report, elapsed)
	})
	if err != nil {
		return err
	}
	report.WriteString("\n")
	if err := s.timeline.WriteText(&report, 0); err != nil {
		return err
	}
	if s.traceID.IsValid() {
		fmt.Fprintf(&report, "\nTrace %s\nIt is exported if OTEL_EXPORTER_OTLP_ENDPOINT is set, and --timeline FILE.svg draws it.\n", s.traceID)
	}
	_, err = fmt.Fprint(s.stdout, report.String())
	return err
}

// prepare runs the pipeline once on other values, so that the timed run finds its
// memory pooled and paged in, as it would in a service. Then it sets the real ones.
func (p *pipeline) prepare(ctx context.Context) error {
	source := p.sched.AllocIn(tensor.Place{Kind: tensor.Pinned}, tensor.F32, weightRows, weightColumns)
	p.tensors.Set("source", source)
	p.tensors.Set("weights", p.sched.Alloc(tensor.F32, weightRows, weightColumns))
	p.sched.Fill(ctx, source, tensor.Int(1000))
	err := p.sched.Run(ctx, "warm-up", p.submit).Wait(ctx)
	for rank := range ranks {
		err = cmp.Or(err, p.tensors.Get(shardName(rank)).Free())
	}
	values := make([]float32, weightRows*weightColumns)
	for i := range values {
		values[i] = weightAt(i/weightColumns, i%weightColumns)
	}
	p.tensors.Set("values", actors.Wrap(p.sched, values, weightRows, weightColumns))
	return cmp.Or(err, p.sched.Copy(ctx, source, p.tensors.Get("values")).Wait(ctx))
}

// submit is sequential code. The scheduler finds what must wait for what.
func (p *pipeline) submit(ctx context.Context) error {
	stream := func(n int) *actors.Stream { return p.sched.Stream(n % p.sched.Streams()) }
	source, weights := p.tensors.Get("source"), p.tensors.Get("weights")
	p.moved = 0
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
	fmt.Fprintf(out, "\nAll %d elements are right. Read and wrote %.0f MB in %.1f ms: %.1f GB/s.\n",
		weightRows*weightColumns, float64(p.moved)/1e6, elapsed.Seconds()*1e3, float64(p.moved)/elapsed.Seconds()/1e9)
	return nil
}
