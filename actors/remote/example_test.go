package remote_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote"
	"github.com/sluice/sluice/actors/remote/keys"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func Example() {
	ctx, dir := context.Background(), check(os.MkdirTemp("", "keys"))
	defer os.RemoveAll(dir)
	check(dir, keys.Create(dir))

	// On one machine:
	node := check(remote.Serve(remote.Config{Address: "127.0.0.1:0", TLS: check(keys.Node(dir))}))
	defer node.Close(ctx)

	// On another:
	device := check(remote.Dial(ctx, node.Addr(), check(keys.Client(dir))))
	sched := check(actors.Start(actors.Config{Devices: []streams.Device{device}}))
	defer sched.Close(ctx)

	matrix := sched.Alloc(tensor.I32, 2, 3) // on the node
	sched.Copy(ctx, matrix, actors.Wrap(sched, []int32{1, 2, 3, 4, 5, 6}, 2, 3))
	turned, _ := sched.Materialize(ctx, matrix.Permute(1, 0))
	fmt.Println(actors.Read[int32](ctx, sched, turned).Await(ctx))
	// Output: [1 4 2 5 3 6] <nil>
}
