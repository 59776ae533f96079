package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
)

// Recorder makes the spans and metrics of one scheduler. It is safe for concurrent use.
type Recorder struct {
	tracer trace.Tracer // nil if there are never spans
	roots  bool         // an op outside any trace starts one
	meters *meters      // nil if there are no metrics
}

// NewRecorder returns a recorder. With a nil TracerProvider it uses the global
// one, and only under a sampled span. With a nil MeterProvider it has no
// metrics. Otherwise it calls state whenever they are collected, until Close.
func NewRecorder(traces trace.TracerProvider, metrics metric.MeterProvider, state func() Snapshot) (*Recorder, error) {
	r := &Recorder{}
	switch traces.(type) {
	case tracenoop.TracerProvider:
	case nil:
		r.tracer = otel.GetTracerProvider().Tracer(Scope)
	default:
		r.tracer, r.roots = traces.Tracer(Scope), true
	}
	switch metrics.(type) {
	case nil, metricnoop.MeterProvider:
		return r, nil
	}
	var err error
	if r.meters, err = newMeters(metrics.Meter(Scope), state); err != nil {
		return nil, err
	}
	return r, nil
}

// Close stops reporting metrics.
func (r *Recorder) Close() error {
	if r.meters == nil {
		return nil
	}
	return r.meters.gauges.Unregister()
}

// Wants reports whether an op submitted with ctx would be observed.
func (r *Recorder) Wants(ctx context.Context) bool { return r.meters != nil || r.traces(ctx) }

var noSpan = trace.SpanFromContext(context.Background())

func (r *Recorder) traces(ctx context.Context) bool {
	if r.tracer == nil {
		return false
	}
	span := trace.SpanFromContext(ctx)
	if span == noSpan { // spares the copy of a SpanContext
		return r.roots
	}
	parent := span.SpanContext()
	return parent.IsSampled() || (r.roots && !parent.IsValid())
}

// Untraced returns a context under which ops get no spans, for set-up and checks that would crowd a trace.
func Untraced(ctx context.Context) context.Context {
	parent := trace.SpanContextFromContext(ctx)
	if !parent.IsValid() { // without a parent, each op would start a trace
		parent = parent.WithTraceID(trace.TraceID{1}).WithSpanID(trace.SpanID{1})
	}
	return trace.ContextWithSpanContext(ctx, parent.WithTraceFlags(parent.TraceFlags().WithSampled(false)))
}

// StartRun starts the parent span of a group of ops. Call end with the outcome.
func (r *Recorder) StartRun(ctx context.Context, name string) (_ context.Context, end func(error)) {
	if r.traces(ctx) {
		// The context is kept even if the span is not sampled, so that the ops follow that decision.
		if inner, span, _ := r.start(ctx, name); span != nil {
			return inner, func(err error) {
				defer contain()
				setOutcome(span, err)
				span.End()
			}
		}
	}
	return ctx, func(error) {}
}

// StartOp starts observing an op, after Wants. It returns nil if nothing is recorded after all.
func (r *Recorder) StartOp(ctx context.Context, name string) *Op {
	if r.traces(ctx) {
		if inner, span, start := r.start(ctx, name); span != nil && span.IsRecording() {
			return &Op{Ctx: inner, name: name, meters: r.meters, start: start, span: span}
		}
	}
	if r.meters == nil {
		return nil
	}
	return &Op{Ctx: ctx, name: name, meters: r.meters, start: time.Now()}
}

// start returns a nil span if the provider panics.
func (r *Recorder) start(ctx context.Context, name string) (_ context.Context, span trace.Span, at time.Time) {
	defer contain()
	at = now(trace.SpanFromContext(ctx))
	ctx, span = r.tracer.Start(ctx, clip(name, maxName), trace.WithTimestamp(at))
	return ctx, span, at
}

// now counts from the parent's start if the SDK tells it. The wall clock and the
// monotonic one are not read together, so separate readings could show an op
// ending before the one that it waited for.
func now(parent trace.Span) time.Time {
	if parent, ok := parent.(interface{ StartTime() time.Time }); ok {
		if base := parent.StartTime(); base != base.Round(0) { // Round strips a monotonic reading
			return base.Add(time.Since(base))
		}
	}
	return time.Now()
}

// contain, when deferred, keeps a panic in the user's telemetry from the goroutine that serves a stream.
func contain() { _ = recover() }
