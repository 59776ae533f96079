//go:build cgo

package dlpack_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/dlpack"
)

func Example() {
	ctx := context.Background()
	sched, err := actors.Start(actors.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer sched.Close(ctx)

	matrix := actors.Wrap(sched, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
	defer matrix.Free()
	managed, err := dlpack.Export(ctx, sched, matrix.Permute(1, 0), dlpack.Options{ReadOnly: true})
	if err != nil {
		fmt.Println(err)
		return
	}

	// Another library would take managed.Pointer here, and hand over pointers of its own.
	imported := dlpack.Import(sched, managed)
	defer imported.Free()
	fmt.Println(sched.PrintSample(ctx, imported, 0, 6).Await(ctx))
	fmt.Println(sched.FillZero(ctx, imported).Err())
	// Output:
	// 1 4 2 5 3 6 <nil>
	// fill_zero: dst: memory is read-only
}
