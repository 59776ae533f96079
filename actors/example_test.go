package actors_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

func Example() {
	ctx := context.Background()
	sched, err := actors.Start(actors.Config{Streams: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer sched.Close(ctx)

	weights := sched.Alloc(tensor.F32, 2, 4)
	defer weights.Free()
	sched.Stream(0).Copy(ctx, weights, actors.Wrap(sched, []float32{1, 2, 3, 4, 5, 6, 7, 8}, 2, 4))

	shard := weights.Shard(1, 1, 2).Permute(1, 0)       // a view: no copy
	dense, _ := sched.Stream(1).Materialize(ctx, shard) // ordered after the copy
	defer dense.Free()

	sample, err := sched.PrintSample(ctx, dense, 0, 4).Await(ctx) // any failure above shows here
	fmt.Println(sample, err)
	// Output: 3 7 4 8 <nil>
}
