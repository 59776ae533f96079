package timeline_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing/timeline"
)

func Example() {
	ctx, line := context.Background(), timeline.New(0)
	sched, err := actors.Start(actors.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(line))})
	if err != nil {
		log.Fatal(err)
	}
	a := sched.Alloc(tensor.F32, 512, 512)
	sched.Stream(0).FillZero(ctx, a)
	sched.Stream(1).Materialize(ctx, a.Permute(1, 0))
	if err := sched.Close(ctx); err != nil {
		log.Fatal(err)
	}

	var text strings.Builder
	if err := line.WriteText(&text, 80); err != nil { // or WriteSVG
		log.Fatal(err)
	}
	summary, _, _ := strings.Cut(text.String(), " in ")
	fmt.Println(summary)
	// Output: 2 ops on 2 streams
}
