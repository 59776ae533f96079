package tracing_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

func TestSpanDescribesItsOp(t *testing.T) {
	r := newRig(t, actors.Config{UrgentStreams: 2})
	src, dst := r.AllocIn(tensor.Place{Kind: tensor.Pinned}, tensor.F32, 4, 3), r.Alloc(tensor.F16, 3, 4)
	ctx, request := r.provider.Tracer("service").Start(t.Context(), "request")
	r.must(r.Run(ctx, "pipeline", func(ctx context.Context) error {
		return r.UrgentStream(0, 1).Cast(ctx, dst, src.Permute(1, 0).Flip(0)).Err()
	}).Wait(ctx))

	cast, run := r.span("cast"), r.span("pipeline")
	if !cast.Parent().Equal(run.SpanContext()) || !run.Parent().Equal(request.SpanContext()) {
		t.Error("the spans are not nested as request, pipeline, cast")
	}
	got := attributesOf(cast)
	sum := got[tracing.KeyQueued].(float64) + got[tracing.KeyWaiting].(float64) + got[tracing.KeyRunning].(float64)
	if length := cast.EndTime().Sub(cast.StartTime()); math.Abs(sum*1e3-float64(length)) > 1 {
		t.Errorf("the three times add up to %v us, and the span lasts %v", sum, length)
	}
	if rate := 72 / got[tracing.KeyRunning].(float64) / 1e3; math.Abs(got[tracing.KeyRate].(float64)-rate) > 1e-3 {
		t.Errorf("rate %v, want %v", got[tracing.KeyRate], rate)
	}
	if got[tracing.KeyKernel] == nil {
		t.Error("no kernel")
	}
	for _, key := range []attribute.Key{tracing.KeyQueued, tracing.KeyWaiting, tracing.KeyRunning, tracing.KeyRate, tracing.KeyKernel} {
		delete(got, key)
	}
	want := map[attribute.Key]any{
		"sluice.device": "cpu", "sluice.stream": int64(1), "sluice.urgent": true, "sluice.bytes": int64(72),
		"sluice.dst.dtype": "F16", "sluice.dst.shape": "[3,4]", "sluice.dst.strides": "[4,1]", "sluice.dst.memory": "device:0",
		"sluice.src.dtype": "F32", "sluice.src.shape": "[3,4]", "sluice.src.strides": "[-1,3]", "sluice.src.memory": "pinned",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestSpanLinksToWhatItWaitedFor(t *testing.T) {
	r := newRig(t, actors.Config{})
	a, b := r.Alloc(tensor.U8, 8), r.Alloc(tensor.U8, 8)
	release := r.stall(0, a)
	r.Stream(1).Copy(t.Context(), b, a)
	r.Stream(1).FillZero(t.Context(), r.Alloc(tensor.U8, 8))
	release()
	r.close()

	reader := r.span("copy")
	if links := reader.Links(); len(links) != 1 || !links[0].SpanContext.Equal(r.span("stall").SpanContext()) {
		t.Errorf("links %v", links)
	}
	if got := attributesOf(reader)[tracing.KeyWaitedFor]; got != "stall on cpu/0" {
		t.Errorf("waited for %v", got)
	}
	if links := r.span("fill_zero").Links(); len(links) != 0 {
		t.Errorf("an op that only queued has links %v", links)
	}
}

func TestAWaitForAnUnsampledOpShows(t *testing.T) {
	r := newRig(t, actors.Config{})
	a, gate := r.Alloc(tensor.U8, 8), make(chan struct{})
	r.Stream(0).Do(tracing.Untraced(t.Context()), ops.Func{Writes: []tensor.Tensor{a}, Run: func(context.Context, []ops.Arg, []ops.Arg) error { <-gate; return nil }})
	r.Stream(1).FillZero(t.Context(), a)
	close(gate)
	r.close()
	if got := attributesOf(r.span("fill_zero")); got[tracing.KeyWaitedFor] != "an op without a span" || got[tracing.KeyWaiting] == 0.0 {
		t.Errorf("attributes %v", got)
	}
}

func TestValuesStayOutOfSpansAndLogs(t *testing.T) {
	const secret = 0x7654321
	var log bytes.Buffer
	r := newRig(t, actors.Config{Logger: slog.New(slog.NewJSONHandler(&log, nil))})
	ctx, a, b := t.Context(), r.Alloc(tensor.U8, 4), r.Alloc(tensor.U8, 4)
	for _, op := range []ops.Command{
		ops.Fill{Dst: a, Value: tensor.Int(secret)},
		ops.Pad{Dst: a.View(1, 4), Rows: []tensor.Tensor{b}, Value: tensor.Int(secret)},
		ops.Func{Writes: []tensor.Tensor{a}, Run: func(context.Context, []ops.Arg, []ops.Arg) error { return explode(secret) }},
	} {
		err := r.Run(ctx, "run", func(ctx context.Context) error {
			first := r.Do(ctx, op).Wait(ctx)
			return errors.New("flattened: " + first.Error())
		}).Wait(ctx)
		dependant := r.PrintSample(ctx, a, 0, 1).Wait(ctx)
		if !strings.Contains(err.Error(), fmt.Sprint(secret)) || !strings.Contains(dependant.Error(), fmt.Sprint(secret)) {
			t.Fatalf("the caller's own errors should keep the value: %v; %v", err, dependant)
		}
	}
	r.must(r.Fill(ctx, r.Alloc(tensor.I32, 2), tensor.Int(secret)).Wait(ctx))
	r.close()

	all, failed := log.String(), 0
	if !strings.Contains(all, "explode") {
		t.Errorf("the log does not say where the panic was: %s", all)
	}
	for _, span := range r.spans.Ended() {
		all += fmt.Sprintln(span.Name(), span.Status(), attributesOf(span), span.Events())
		if span.Status().Code == codes.Error {
			failed++
		}
	}
	if failed != 9 || strings.Contains(all, fmt.Sprint(secret)) || strings.Contains(all, fmt.Sprintf("%x", secret)) {
		t.Errorf("%d spans failed, want 9, with no value:\n%s", failed, all)
	}
}

//go:noinline
func explode(value int) error { panic(value) }

func TestFailuresHaveAKind(t *testing.T) {
	r := newRig(t, actors.Config{QueueDepth: 1})
	ctx, a, freed := t.Context(), r.Alloc(tensor.U8, 4), r.Alloc(tensor.U8, 4)
	r.must(freed.Free())
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	r.Stream(0).Do(cancelled, returning("canceled", nil))
	release := r.stall(3)
	r.Stream(3).Do(actors.FailFast(ctx), returning("queue_full", nil))
	release()
	r.Do(ctx, returning("_OTHER", errors.New("the model diverged"), a))
	r.Do(ctx, ops.Func{Label: "bad_data", Reads: []tensor.Tensor{a}, Run: returning("", nil).Run})
	r.Do(ctx, ops.Func{Label: "panic", Run: func(context.Context, []ops.Arg, []ops.Arg) error { panic(context.Canceled) }})
	r.Do(ctx, returning("freed", nil, freed))
	r.Do(ctx, returning("invalid", nil, a.Index(9)))
	r.close()
	r.Do(ctx, returning("closed", nil))

	for _, kind := range []string{"queue_full", "_OTHER", "bad_data", "panic", "freed", "invalid", "canceled", "closed"} {
		span := r.span(kind)
		if got := attributesOf(span)[tracing.KeyErrorType]; got != kind || span.Status().Code != codes.Error {
			t.Errorf("%s has kind %v and status %v", kind, got, span.Status())
		}
	}
	if got := r.span("bad_data").Status().Description; !strings.HasSuffix(got, "the model diverged") {
		t.Errorf("a dependant does not give the first cause: %s", got)
	}
}

func TestSpansAreBounded(t *testing.T) {
	r := newRig(t, actors.Config{})
	const n = 5000
	src, rows := r.Alloc(tensor.U8, n), make([]tensor.Tensor, n)
	for i := range rows {
		rows[i] = src.Slice(0, i, i+1)
	}
	r.must(r.Do(t.Context(), ops.Concat{Dst: r.Alloc(tensor.U8, n), Srcs: rows}).Wait(t.Context()))
	r.Do(t.Context(), returning(strings.Repeat("€", n), errors.New(strings.Repeat("€", n))))
	r.Do(t.Context(), returning("latin-1 \xe9", errors.New("\xff")))
	r.close()

	if got := attributesOf(r.span("concat")); got["sluice.src.count"] != int64(n) || got["sluice.src.shape"] != "[1] [1] [1] [1]" {
		t.Errorf("attributes %v", got)
	}
	for _, span := range r.spans.Ended() {
		if text := fmt.Sprint(span.Name(), span.Status(), attributesOf(span)); len(text) > 2000 || !utf8.ValidString(text) {
			t.Errorf("a span is too long, or is not UTF-8: %q", text)
		}
	}
}

type panicky struct {
	*tracetest.SpanRecorder
	onStart bool
}

func (p panicky) OnStart(context.Context, sdktrace.ReadWriteSpan) {
	if p.onStart {
		panic("OnStart")
	}
}

func (panicky) OnEnd(sdktrace.ReadOnlySpan) { panic("OnEnd") }

func TestStreamsOutliveAPanickingProcessor(t *testing.T) {
	for _, onStart := range []bool{false, true} {
		r := newRig(t, actors.Config{}, sdktrace.WithSpanProcessor(panicky{tracetest.NewSpanRecorder(), onStart}))
		a := r.Alloc(tensor.I32, 1<<18)
		r.must(r.Run(t.Context(), "run", func(ctx context.Context) error { return r.Fill(ctx, a, tensor.Int(7)).Err() }).Wait(t.Context()))
		if got, err := actors.At[int32](t.Context(), r.Scheduler, a, -1).Await(t.Context()); got != 7 || err != nil {
			t.Errorf("got %v, %v", got, err)
		}
		r.must(r.provider.Shutdown(t.Context()))
	}
}

func TestUntracedOpsHaveNoSpans(t *testing.T) {
	r := newRig(t, actors.Config{})
	for _, ctx := range []context.Context{t.Context(), within(trace.FlagsSampled)} {
		r.must(r.FillZero(tracing.Untraced(ctx), r.Alloc(tensor.U8, 1)).Wait(ctx))
	}
	if spans := r.spans.Started(); len(spans) > 0 {
		t.Errorf("%d spans", len(spans))
	}
}

func TestARunIsSampledAsAWhole(t *testing.T) {
	r := newRig(t, actors.Config{}, sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.5))))
	a := r.Alloc(tensor.U8, 1)
	for range 100 {
		r.must(r.Run(t.Context(), "run", func(ctx context.Context) error { return r.FillZero(ctx, a).Err() }).Wait(t.Context()))
	}
	count := map[string]int{}
	for _, span := range r.spans.Ended() {
		count[span.Name()]++
	}
	if count["run"] != count["fill_zero"] || count["run"] == 0 || count["run"] == 100 {
		t.Errorf("spans: %v", count)
	}
}
