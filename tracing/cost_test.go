package tracing_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

func within(flags trace.TraceFlags) context.Context {
	parent := trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}, TraceFlags: flags}
	return trace.ContextWithSpanContext(context.Background(), trace.NewSpanContext(parent))
}

func TestWants(t *testing.T) {
	contexts := [3]context.Context{t.Context(), within(0), within(trace.FlagsSampled)}
	for provider, want := range map[trace.TracerProvider][3]bool{
		nil:                          {false, false, true},
		noop.NewTracerProvider():     {false, false, false},
		sdktrace.NewTracerProvider(): {true, false, true},
	} {
		r, err := tracing.NewRecorder(provider, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		var got [3]bool
		allocs := testing.AllocsPerRun(10, func() {
			for i, ctx := range contexts {
				got[i] = r.Wants(ctx)
			}
		})
		if got != want || allocs > 0 {
			t.Errorf("%T: got %v with %v allocations, want %v with none", provider, got, allocs, want)
		}
	}
}

func TestEmbeddersLinkNoExporter(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../actors").Output()
	if err != nil || !strings.Contains(string(out), "go.opentelemetry.io/otel/trace") {
		t.Fatal(err, string(out))
	}
	for _, banned := range []string{"otel/exporters/otlp", "otel/sdk/trace", "google.golang.org/grpc"} {
		if strings.Contains(string(out), banned) {
			t.Errorf("actors links %s", banned)
		}
	}
}

func BenchmarkWants(b *testing.B) {
	r, _ := tracing.NewRecorder(nil, nil, nil)
	for ctx := context.Background(); b.Loop(); {
		r.Wants(ctx)
	}
}

// discard takes ended spans, so that the SDK does all its work.
type discard struct{ sdktrace.SpanProcessor }

func (discard) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (discard) OnEnd(sdktrace.ReadOnlySpan)                     {}

// BenchmarkCopy times a 256-byte copy from submission to completion, and for scale a span with nothing in it.
func BenchmarkCopy(b *testing.B) {
	ctx, traces := context.Background(), sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(discard{}))
	for _, c := range []struct {
		name   string
		config actors.Config
	}{
		{"unobserved", actors.Config{}},
		{"metrics", actors.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))}},
		{"sampled", actors.Config{TracerProvider: traces}},
	} {
		b.Run(c.name, func(b *testing.B) {
			sched, err := actors.Start(c.config)
			if err != nil {
				b.Fatal(err)
			}
			defer sched.Close(ctx)
			dst, src := sched.Alloc(tensor.F32, 8, 8), sched.Alloc(tensor.F32, 8, 8)
			b.ReportAllocs()
			for b.Loop() {
				if err := sched.Copy(ctx, dst, src).Wait(ctx); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	b.Run("empty span", func(b *testing.B) {
		b.ReportAllocs()
		for tracer := traces.Tracer(""); b.Loop(); {
			_, span := tracer.Start(ctx, "copy")
			span.End()
		}
	})
}
