package tracing_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

func Example() {
	ctx, spans := context.Background(), tracetest.NewSpanRecorder()
	sched, err := actors.Start(actors.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	if err != nil {
		log.Fatal(err)
	}
	defer sched.Close(ctx)

	_, done := sched.Materialize(ctx, sched.Alloc(tensor.BF16, 2, 3).Permute(1, 0))
	if err := done.Wait(ctx); err != nil {
		fmt.Println(err)
	}
	for _, a := range spans.Ended()[0].Attributes() {
		if strings.HasPrefix(string(a.Key), "sluice.src.") {
			fmt.Println(a.Key, a.Value.AsString())
		}
	}
	// Output:
	// sluice.src.dtype BF16
	// sluice.src.shape [3,2]
	// sluice.src.strides [1,3]
	// sluice.src.memory device:0
}
