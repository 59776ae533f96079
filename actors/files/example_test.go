package files_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/tensor"
)

func Example() {
	ctx := context.Background()
	sched, err := actors.Start(actors.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer sched.Close(ctx)
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "model.safetensors")

	var model tensor.Container
	model.Set("w", actors.Wrap(sched, []float32{1, 2, 3, 4, 5, 6}, 2, 3).Permute(1, 0))
	if err := files.Save(ctx, sched, path, &model, map[string]string{"format": "pt"}).Wait(ctx); err != nil {
		fmt.Println(err)
		return
	}

	in, err := files.Open(path)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer in.Close()
	loaded, _ := in.Load(ctx, sched, tensor.Place{})
	defer loaded.Free()

	fmt.Println(in.Metadata, loaded.Get("w"))
	fmt.Println(actors.Read[float32](ctx, sched, loaded.Get("w")).Await(ctx))
	// Output:
	// map[format:pt] F32[3 2] on device:0
	// [1 4 2 5 3 6] <nil>
}
