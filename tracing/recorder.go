// Package tracing is sluice's vocabulary of spans and metrics, over the OpenTelemetry API.
package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// Scope is the instrumentation scope of all spans and metrics.
const Scope = "github.com/sluice/sluice"

// Lane identifies a stream.
type Lane struct {
	Device string
	// Stream is its number among the device's ordinary or urgent streams.
	Stream int
	Urgent bool
}

// Snapshot is the state of a scheduler at one moment.
type Snapshot struct {
	Streams []StreamState
	Pools   []PoolState
}

// StreamState counts a stream's ops.
type StreamState struct {
	Lane
	// Queued ops are admitted and have not ended. Ended ones succeeded or failed.
	Queued, Ended int
}

// PoolState counts a pool's bytes.
type PoolState struct {
	Device string
	Kind   tensor.Kind
	streams.Usage
}

// Recorder makes the spans and metrics of one scheduler.
type Recorder struct {
	tracer trace.Tracer
	roots  bool
}

// NewRecorder returns a recorder. With a nil TracerProvider it uses the global
// one, and only under a sampled span. With a nil MeterProvider it has no metrics.
func NewRecorder(traces trace.TracerProvider, _ metric.MeterProvider, _ func() Snapshot) (*Recorder, error) {
	r := &Recorder{roots: traces != nil}
	if traces == nil {
		traces = otel.GetTracerProvider()
	}
	r.tracer = traces.Tracer(Scope)
	return r, nil
}

// Close stops reporting metrics.
func (r *Recorder) Close() error { return nil }

// Wants reports whether an op submitted with ctx would be observed.
func (r *Recorder) Wants(ctx context.Context) bool {
	parent := trace.SpanContextFromContext(ctx)
	return parent.IsSampled() || (r.roots && !parent.IsValid())
}

// StartRun starts the parent span of a group of ops. Call end with the outcome.
func (r *Recorder) StartRun(ctx context.Context, name string) (_ context.Context, end func(error)) {
	if !r.Wants(ctx) {
		return ctx, func(error) {}
	}
	ctx, span := r.tracer.Start(ctx, name)
	return ctx, func(err error) { endSpan(span, err) }
}

func endSpan(span trace.Span, err error) {
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}

// Op observes one op. The scheduler calls its methods in the order in which
// they are declared, one at a time, and none on a nil Op. A refused op gets
// only End. A dropped one may miss Ready and Launched.
type Op struct {
	// Ctx carries the op's span. It never changes.
	Ctx  context.Context
	span trace.Span
}

// StartOp starts observing an op, after Wants. It returns nil if nothing is recorded after all.
func (r *Recorder) StartOp(ctx context.Context, name string) *Op {
	ctx, span := r.tracer.Start(ctx, name)
	if !span.IsRecording() {
		return nil
	}
	return &Op{Ctx: ctx, span: span}
}

// Admitted notes the op's stream and what it touches. The scheduler's lock is
// held, so it must be cheap. The work stays valid until End returns.
func (o *Op) Admitted(Lane, *ops.Work) {}

// AtHead notes that the ops before this one on its stream have been launched.
func (o *Op) AtHead() {}

// WaitsFor links to an op that had not ended when this one was admitted, and
// that it conflicts with. The other op may be running, or may have ended.
func (o *Op) WaitsFor(other *Op) { o.span.AddLink(trace.LinkFromContext(other.Ctx)) }

// Ready notes that the op's dependencies are met, and that it is about to be launched.
func (o *Op) Ready() {}

// Launched notes the kernel chosen, and the number of ops in the same launch.
func (o *Op) Launched(kernel string, _ int) {
	o.span.SetAttributes(attribute.String("sluice.kernel", kernel))
}

// End finishes the op. The duration is what the device measured for the whole launch, or 0.
func (o *Op) End(_ time.Duration, err error) { endSpan(o.span, err) }
