package main

import (
	"context"
	"strings"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
)

// blockCopies signals the end of each copy_blocks.
type blockCopies struct {
	*tracetest.SpanRecorder
	ended chan struct{}
}

func (b blockCopies) OnEnd(span sdktrace.ReadOnlySpan) {
	if span.Name() == "copy_blocks" {
		b.ended <- struct{}{}
	}
}

func start(t *testing.T, config actors.Config) *actors.Scheduler {
	sched, err := actors.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sched.Close(context.WithoutCancel(t.Context())) })
	return sched
}

// The first step of decoding lasts until the whole round trip has ended, so any wait between the two would hang.
func TestTheRoundTripOverlapsDecoding(t *testing.T) {
	copies := blockCopies{tracetest.NewSpanRecorder(), make(chan struct{}, 2*groups)}
	sched, left := start(t, actors.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(copies))}), 2*groups
	err := run(t.Context(), sched, func(ctx context.Context, reads, writes []ops.Arg) error {
		for ; left > 0; left-- {
			<-copies.ended
		}
		return decodeStep(ctx, reads, writes)
	})
	if err != nil {
		t.Error(err)
	}
}

func TestTheCheckSeesAWrongBlock(t *testing.T) {
	err := run(t.Context(), start(t, actors.Config{}), func(context.Context, []ops.Arg, []ops.Arg) error { return nil })
	if err == nil || !strings.Contains(err.Error(), "block 24 of layer 0 holds 24, not 30") {
		t.Errorf("got %v", err)
	}
}
