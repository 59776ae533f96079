package actors_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// Unless it says otherwise, each benchmark reports the time for one 256-byte copy.

// rows returns the rows of a new F32 matrix, 256 bytes each.
func (r rig) rows(n int) []tensor.Tensor {
	matrix, rows := r.Alloc(tensor.F32, n, 64), make([]tensor.Tensor, n)
	for i := range rows {
		rows[i] = matrix.Index(i)
	}
	r.ok(r.FillZero(ctx, matrix))
	return rows
}

// drain waits for all that has been submitted.
func (r rig) drain() {
	for i := range r.Streams() {
		r.ok(r.Stream(i).Do(ctx, writing(func(context.Context) error { return nil })))
	}
}

func perOp(b *testing.B, ops int) { b.ReportMetric(float64(b.Elapsed())/float64(b.N*ops), "ns/op") }

func BenchmarkSubmit(b *testing.B) {
	for _, c := range []struct {
		name   string
		config actors.Config
	}{
		{"plain", actors.Config{}},
		{"traced", actors.Config{TracerProvider: sdktrace.NewTracerProvider()}},
		{"metered", actors.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))}},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := start(b, c.config)
			dst, src := r.rows(1)[0], r.rows(1)[0]
			b.ReportAllocs()
			for b.Loop() {
				r.Copy(ctx, dst, src)
			}
		})
	}
}

// Every op is queued behind a stalled stream, so it stays in the conflict tables and runs on another goroutine.
func BenchmarkQueued(b *testing.B) {
	queue := func(name string, n, streams int, view func(x tensor.Tensor, i int) tensor.Tensor) {
		b.Run(name, func(b *testing.B) {
			r := start(b, actors.Config{Streams: streams, QueueDepth: n + 1})
			x, src := r.Alloc(tensor.F32, n, 64), r.rows(1)[0].View(2, 32)
			views := make([]tensor.Tensor, x.Dim(0))
			for i := range views {
				views[i] = view(x, i).View(2, 32)
			}
			b.ReportAllocs()
			for b.Loop() {
				var releases []func()
				for s := range streams {
					releases = append(releases, r.stall(s))
				}
				for i := range n {
					r.Stream(i%streams).Copy(ctx, views[i], src)
				}
				for _, release := range releases {
					release()
				}
				r.drain()
			}
			perOp(b, n)
		})
	}
	same := func(x tensor.Tensor, _ int) tensor.Tensor { return x.Index(0) }
	row := func(x tensor.Tensor, i int) tensor.Tensor { return x.Index(i) }
	for _, n := range []int{1000, 100_000} {
		queue(fmt.Sprint("one range/", n), n, 1, same)
		queue(fmt.Sprint("rows/", n), n, 1, row)
		queue(fmt.Sprint("scattered rows/", n), n, 1, func(x tensor.Tensor, i int) tensor.Tensor { return x.Index(i * 7919 % n) })
		queue(fmt.Sprint("columns/", n), n, 1, func(x tensor.Tensor, i int) tensor.Tensor { return x.View(2, n, 32).Select(1, i) })
	}
	for _, streams := range []int{4, 64} {
		queue(fmt.Sprint("rows on streams/", streams), 10_000, streams, row)
		queue(fmt.Sprint("chain on streams/", streams), 10_000, streams, same)
	}
}

func BenchmarkScaling(b *testing.B) {
	spread := func(name string, total, streams, goroutines int) {
		b.Run(name, func(b *testing.B) {
			r := start(b, actors.Config{Streams: streams})
			dst, src := r.rows(64), r.rows(1)[0]
			for b.Loop() {
				var all sync.WaitGroup
				for g := range goroutines {
					all.Go(func() {
						for i := g; i < total; i += goroutines {
							r.Stream(i%streams).Copy(ctx, dst[i%64], src)
						}
					})
				}
				all.Wait()
				r.drain()
			}
			perOp(b, total)
		})
	}
	for _, n := range []int{1000, 1_000_000} {
		spread(fmt.Sprint("ops/", n), n, 4, 1)
	}
	for _, n := range []int{1, 8, 64} {
		spread(fmt.Sprint("streams/", n), 100_000, n, 1)
		spread(fmt.Sprint("goroutines/", n), 100_000, 4, n)
	}
}

func BenchmarkPipeline(b *testing.B) {
	for _, shape := range []struct {
		name    string
		streams int
	}{{"one stream", 1}, {"chain", 4}} {
		r := start(b, actors.Config{})
		rows, steps := r.rows(33), make([]actors.Step, 32)
		for i := range steps {
			steps[i] = actors.Step{Op: ops.Copy{Dst: rows[i+1], Src: rows[i]}, Stream: r.Stream(i % shape.streams)}
		}
		prepared, err := r.Prepare("bench", steps...)
		r.is(err, nil)
		fresh := func(ctx context.Context) (last *actors.Completion) {
			for i, step := range steps {
				last = step.Stream.Copy(ctx, rows[i+1], rows[i])
			}
			return last
		}
		for _, way := range []struct {
			name string
			run  func(context.Context) *actors.Completion
		}{
			{"fresh", fresh},
			{"replay", prepared.Replay},
			{"orchestrator", func(ctx context.Context) *actors.Completion {
				return r.Run(ctx, "bench", func(ctx context.Context) error { return fresh(ctx).Err() })
			}},
			{"messages", func(context.Context) *actors.Completion {
				for _, step := range steps {
					r.System().Root.Send(step.Stream.PID(), step.Op)
				}
				return actors.Resolved(struct{}{}, nil)
			}},
		} {
			b.Run(shape.name+"/"+way.name, func(b *testing.B) {
				for b.Loop() {
					if err := way.run(ctx).Wait(ctx); err != nil {
						b.Fatal(err)
					}
				}
				r.drain()
				perOp(b, len(steps))
			})
		}
	}
}

// latency reports the median and the 99th percentile of one call, the clock's own cost included.
func latency(b *testing.B, call func() error) {
	var times []time.Duration
	for b.Loop() {
		begin := time.Now()
		if err := call(); err != nil {
			b.Fatal(err)
		}
		times = append(times, time.Since(begin))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2]), "p50-ns")
	b.ReportMetric(float64(times[len(times)*99/100]), "p99-ns")
}

func BenchmarkRoundTrip(b *testing.B) {
	r := start(b, actors.Config{})
	dst, src := r.rows(1)[0], r.rows(1)[0]
	small := func() error { return r.Stream(1).Copy(ctx, dst, src).Wait(ctx) }
	b.Run("submit and await", func(b *testing.B) { latency(b, small) })
	b.Run("custom op", func(b *testing.B) {
		latency(b, func() error { return r.Do(ctx, writing(func(context.Context) error { return nil }, dst)).Wait(ctx) })
	})
	b.Run("bare protoactor RequestFuture", func(b *testing.B) {
		system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
		echo := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			if n, ok := c.Message().(int); ok {
				c.Respond(n)
			}
		}))
		latency(b, func() error { return system.Root.RequestFuture(echo, 1, time.Minute).Wait() })
	})
	b.Run("beside 1 GiB transposes", func(b *testing.B) {
		defer r.keepBusy()()
		latency(b, small)
	})
}

// keepBusy runs large transposes on stream 0 until stop is called.
func (r rig) keepBusy() (stop func()) {
	x, y := r.Alloc(tensor.F32, 1<<14, 1<<14), r.Alloc(tensor.F32, 1<<14, 1<<14)
	r.ok(r.FillZero(ctx, x), r.FillZero(ctx, y))
	busy, cancel := context.WithCancel(ctx)
	var loop sync.WaitGroup
	loop.Go(func() {
		for r.Stream(0).Copy(busy, y, x.Permute(1, 0)).Wait(busy) == nil {
			runtime.Gosched()
		}
	})
	return func() {
		cancel()
		loop.Wait()
		r.is(errors.Join(x.Free(), y.Free()), nil)
	}
}

// The pauses are those of the runtime's own histogram, so each is the upper edge of a bucket.
func BenchmarkGCPauseBesideKernels(b *testing.B) {
	defer start(b, actors.Config{}).keepBusy()()
	pauses := func() *metrics.Float64Histogram {
		sample := []metrics.Sample{{Name: "/sched/pauses/total/gc:seconds"}}
		metrics.Read(sample)
		return sample[0].Value.Float64Histogram()
	}
	before := pauses()
	for b.Loop() {
		runtime.GC()
	}
	after := pauses()
	var edges []float64
	for i, count := range after.Counts {
		edges = append(edges, slices.Repeat([]float64{math.Round(after.Buckets[i+1] * 1e9)}, int(count-before.Counts[i]))...)
	}
	b.ReportMetric(edges[len(edges)*99/100], "p99-ns")
	b.ReportMetric(edges[len(edges)-1], "max-ns")
}
