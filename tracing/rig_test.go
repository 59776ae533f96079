package tracing_test

import (
	"context"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// rig is a scheduler whose spans are kept.
type rig struct {
	*actors.Scheduler
	t        *testing.T
	spans    *tracetest.SpanRecorder
	provider *sdktrace.TracerProvider
}

func newRig(t *testing.T, config actors.Config, options ...sdktrace.TracerProviderOption) *rig {
	r := &rig{t: t, spans: tracetest.NewSpanRecorder()}
	r.provider = sdktrace.NewTracerProvider(append(options, sdktrace.WithSpanProcessor(r.spans))...)
	config.TracerProvider = r.provider
	var err error
	r.Scheduler, err = actors.Start(config)
	r.must(err)
	t.Cleanup(r.close)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) close() { r.must(r.Close(context.WithoutCancel(r.t.Context()))) }

// span returns the only ended span of a name.
func (r *rig) span(name string) sdktrace.ReadOnlySpan {
	r.t.Helper()
	var found []sdktrace.ReadOnlySpan
	for _, span := range r.spans.Ended() {
		if span.Name() == name {
			found = append(found, span)
		}
	}
	if len(found) != 1 {
		r.t.Fatalf("%d spans are named %q", len(found), name)
	}
	return found[0]
}

// stall occupies a stream with an op named "stall" until release is called.
func (r *rig) stall(stream int, writes ...tensor.Tensor) (release func()) {
	started, gate := make(chan struct{}), make(chan struct{})
	r.Stream(stream).Do(r.t.Context(), ops.Func{Label: "stall", Writes: writes, Run: func(context.Context, []ops.Arg, []ops.Arg) error {
		close(started)
		<-gate
		return nil
	}})
	<-started
	return func() { close(gate) }
}

func attributesOf(span sdktrace.ReadOnlySpan) map[attribute.Key]any {
	all := map[attribute.Key]any{}
	for _, a := range span.Attributes() {
		all[a.Key] = a.Value.AsInterface()
	}
	return all
}

func returning(label string, err error, writes ...tensor.Tensor) ops.Func {
	return ops.Func{Label: label, Writes: writes, Run: func(context.Context, []ops.Arg, []ops.Arg) error { return err }}
}
