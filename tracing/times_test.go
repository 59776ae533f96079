package tracing_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tracing"
)

// These tests drive a recorder as a scheduler would, on synctest's exact clock.

func newRecorder(t *testing.T) (*tracing.Recorder, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	r, err := tracing.NewRecorder(trace.NewTracerProvider(trace.WithSpanProcessor(spans)), nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r, spans
}

func admit(r *tracing.Recorder, stream int) *tracing.Op {
	o := r.StartOp(context.Background(), "op")
	o.Admitted(tracing.Lane{Device: "cuda:0", Stream: stream}, &ops.Work{})
	return o
}

func TestTheThreeTimes(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		life   func(o, other *tracing.Op)
		want   [3]float64
		events map[string]time.Duration
	}{
		"on the host": {func(o, other *tracing.Op) {
			time.Sleep(ms)
			o.AtHead()
			o.WaitsFor(other)
			time.Sleep(2 * ms)
			other.End(0, nil)
			o.Ready()
			time.Sleep(4 * ms)
			o.End(0, nil)
		}, [3]float64{1000, 2000, 4000}, map[string]time.Duration{"waiting for dependencies": ms, "running": 3 * ms}},
		"the device waits, queues and measures": {func(o, other *tracing.Op) {
			time.Sleep(ms)
			o.AtHead()
			o.WaitsFor(other)
			o.Ready()
			time.Sleep(2 * ms)
			other.End(0, nil)
			time.Sleep(12 * ms)
			o.End(4*ms, nil)
		}, [3]float64{9000, 2000, 4000}, map[string]time.Duration{"waiting for dependencies": ms, "running": 11 * ms}},
		"the dependency's end is seen late": {func(o, other *tracing.Op) {
			time.Sleep(ms)
			o.AtHead()
			o.WaitsFor(other)
			o.Ready()
			time.Sleep(6 * ms)
			other.End(0, nil)
			o.End(4*ms, nil)
		}, [3]float64{1000, 2000, 4000}, map[string]time.Duration{"waiting for dependencies": ms, "running": 3 * ms}},
		"a slow start is no wait": {func(o, other *tracing.Op) {
			time.Sleep(ms)
			o.AtHead()
			o.WaitsFor(other)
			time.Sleep(2 * ms)
			other.End(0, nil)
			time.Sleep(8 * ms)
			o.Ready()
			time.Sleep(4 * ms)
			o.End(0, nil)
		}, [3]float64{9000, 2000, 4000}, map[string]time.Duration{"waiting for dependencies": ms, "running": 11 * ms}},
		"behind an op that has no span": {func(o, _ *tracing.Op) {
			time.Sleep(ms)
			o.AtHead()
			o.WaitsFor(nil)
			time.Sleep(2 * ms)
			o.Ready()
			time.Sleep(4 * ms)
			o.End(0, nil)
		}, [3]float64{1000, 2000, 4000}, map[string]time.Duration{"waiting for dependencies": ms, "running": 3 * ms}},
		"dropped while it waits": {func(o, other *tracing.Op) {
			time.Sleep(ms)
			o.AtHead()
			o.WaitsFor(other)
			time.Sleep(2 * ms)
			o.End(0, context.Canceled)
		}, [3]float64{1000, 2000, 0}, map[string]time.Duration{"waiting for dependencies": ms}},
		"dropped in the queue": {func(o, _ *tracing.Op) {
			time.Sleep(ms)
			o.End(0, context.Canceled)
		}, [3]float64{1000, 0, 0}, map[string]time.Duration{}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, spans := newRecorder(t)
				other := admit(r, 0)
				time.Sleep(ms)
				c.life(admit(r, 1), other)
				span := spans.Ended()[len(spans.Ended())-1]
				a := attributesOf(span)
				if got := [3]any{a[tracing.KeyQueued], a[tracing.KeyWaiting], a[tracing.KeyRunning]}; got != [3]any{c.want[0], c.want[1], c.want[2]} {
					t.Errorf("queued, waiting and running are %v, want %v", got, c.want)
				}
				events := map[string]time.Duration{}
				for _, e := range span.Events() {
					events[e.Name] = e.Time.Sub(span.StartTime())
				}
				if diff := cmp.Diff(c.events, events); diff != "" {
					t.Error(diff)
				}
			})
		})
	}
}

func TestLinksAreBoundedAndStartWithTheLastToEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, spans := newRecorder(t)
		o := admit(r, 100)
		o.AtHead()
		for stream := range 100 {
			other := admit(r, stream)
			o.WaitsFor(other)
			time.Sleep(time.Millisecond)
			other.End(0, nil)
		}
		o.Ready()
		o.Launched("table", 7)
		o.End(0, nil)
		last, span := spans.Ended()[99], spans.Ended()[100]
		if links := span.Links(); len(links) != 32 || !links[0].SpanContext.Equal(last.SpanContext()) {
			t.Errorf("%d links, or the wrong one first", len(links))
		}
		if a := attributesOf(span); a[tracing.KeyWaitedFor] != "op on cuda:0/99" || a[tracing.KeyFused] != int64(7) || a[tracing.KeyKernel] != "table" {
			t.Errorf("attributes %v", a)
		}
	})
}
