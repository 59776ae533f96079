package actors_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

func Example() {
	ctx := context.Background()
	sched, err := actors.Start(actors.Config{Streams: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer sched.Close(ctx) // frees whatever has not been freed

	weights := sched.Alloc(tensor.F32, 2, 4)
	sched.Stream(0).Copy(ctx, weights, actors.Wrap(sched, []float32{1, 2, 3, 4, 5, 6, 7, 8}, 2, 4))

	shard := weights.Shard(1, 1, 2).Permute(1, 0)       // a view: no copy
	dense, _ := sched.Stream(1).Materialize(ctx, shard) // ordered after the copy

	sample, err := sched.PrintSample(ctx, dense, 0, 4).Await(ctx) // any failure above shows here
	fmt.Println(sample, err)
	// Output: 3 7 4 8 <nil>
}

// A pipeline reads a length from the device, and only then knows what to clear.
func ExampleScheduler_Run() {
	ctx := context.Background()
	sched, _ := actors.Start(actors.Config{})
	defer sched.Close(ctx)
	input, batch := actors.Wrap(sched, []int32{2, 7, 8, 9}), sched.Alloc(tensor.I32, 4)

	done := sched.Run(ctx, "sample, then decide", func(ctx context.Context) error {
		sched.Copy(ctx, batch, input)
		actors.Then(ctx, actors.At[int32](ctx, sched, batch, 0), func(ctx context.Context, n int32) (any, error) {
			return nil, sched.FillZero(ctx, batch.Slice(0, int(n), tensor.Open)).Err()
		})
		return nil
	})
	fmt.Println(done.Wait(ctx))
	fmt.Println(actors.Read[int32](ctx, sched, batch).Await(ctx))
	// Output:
	// <nil>
	// [2 7 0 0] <nil>
}

func ExampleScheduler_Prepare() {
	ctx := context.Background()
	sched, _ := actors.Start(actors.Config{})
	defer sched.Close(ctx)
	x := actors.Wrap(sched, []float32{1, 2})

	double, _ := sched.Prepare("double", actors.Step{Op: ops.Cast{Dst: x, Src: x, Scale: []float64{2}}})
	for range 10 {
		double.Replay(ctx)
	}
	fmt.Println(actors.Read[float32](ctx, sched, x).Await(ctx))
	// Output: [1024 2048] <nil>
}

// An op that nobody waits for cannot fail unnoticed.
func Example_failure() {
	ctx := context.Background()
	sched, _ := actors.Start(actors.Config{})
	defer sched.Close(ctx)
	x := sched.Alloc(tensor.F32, 2, 3)

	sched.Copy(ctx, x.Index(0), sched.Alloc(tensor.F32, 4))
	fmt.Println(sched.PrintSample(ctx, x.Index(0), 0, 3).Wait(ctx))
	fmt.Println(sched.PrintSample(ctx, x.Index(1), 0, 3).Await(ctx))
	// Output:
	// print_sample: reads what a failed op was to write: copy: bad shape: src [4] does not broadcast to dst [3]: its axis 0 has size 4, not 3
	// 0 0 0 <nil>
}
