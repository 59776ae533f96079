package export_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing/export"
)

func Example() {
	ctx := context.Background()
	telemetry, err := export.Start(ctx, export.Config{Service: "resizer"})
	if err != nil {
		log.Fatal(err)
	}
	sched, err := actors.Start(actors.Config{TracerProvider: telemetry.TracerProvider(), MeterProvider: telemetry.MeterProvider()})
	if err != nil {
		log.Fatal(err)
	}
	sched.FillZero(ctx, sched.Alloc(tensor.F32, 1024))

	// The scheduler closes first, so that every span has ended. Shutdown's error counts any that were lost.
	fmt.Println(sched.Close(ctx), telemetry.Shutdown(ctx))
	// Output: <nil> <nil>
}
