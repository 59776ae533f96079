//go:build cuda

package cuda_test

import (
	"context"
	_ "embed"
	"fmt"
	"log"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda"
	"github.com/sluice/sluice/tensor"
)

// ptx is compiled from testdata/user.cu.
//
//go:embed testdata/user.ptx
var ptx string

var ctx = context.Background()

func start() (*cuda.Device, *actors.Scheduler) {
	gpu, err := cuda.Open(0)
	if err != nil {
		log.Fatal(err)
	}
	sched, err := actors.Start(actors.Config{Devices: []streams.Device{gpu}})
	if err != nil {
		log.Fatal(err)
	}
	return gpu, sched
}

func Example() {
	_, sched := start()
	defer sched.Close(ctx) // closes the device too

	rows := actors.Wrap(sched, []float32{1, 2, 3, 4, 5, 6}, 2, 3)
	columns, _ := sched.MaterializeAs(ctx, ops.Materialize{Src: rows.Permute(1, 0), DType: tensor.BF16})
	fmt.Println(sched.PrintSample(ctx, columns, 0, 6).Await(ctx))
	// Output: 1 4 2 5 3 6 <nil>
}

// A user's kernel takes any view, and is ordered after the ops that write it.
func ExampleKernel() {
	gpu, sched := start()
	defer sched.Close(ctx)
	axpy, err := gpu.LoadKernel(ptx, "axpy")
	if err != nil {
		fmt.Println(err)
		return
	}

	x, _ := sched.Stream(0).Materialize(ctx, actors.Wrap(sched, []float32{1, 2, 3, 4}))
	y := sched.Alloc(tensor.F32, 4)
	sched.Stream(1).Do(ctx, axpy.Op(cuda.Config{}, cuda.Updates(y), cuda.Reads(x.Flip(0)), cuda.Value(float32(10))))
	fmt.Println(sched.PrintSample(ctx, y, 0, 4).Await(ctx))
	// Output: 40 30 20 10 <nil>
}

// A native op enqueues any driver or library call in its stream's order.
func ExampleStream() {
	_, sched := start()
	defer sched.Close(ctx)

	x := sched.Alloc(tensor.U32, 3)
	sched.Do(ctx, ops.Native{Label: "sevens", Writes: []tensor.Tensor{x}, Launch: func(_ context.Context, stream uintptr, _, writes []ops.Arg) error {
		return cu.MemsetD32Async(cu.DevicePtr(writes[0].Address), 7, int64(x.Len()), cuda.Stream(stream))
	}})
	fmt.Println(sched.PrintSample(ctx, x, 0, 3).Await(ctx))
	// Output: 7 7 7 <nil>
}

// Memory that a user allocates in the device's context can be wrapped as a tensor.
func ExampleDevice_Do() {
	gpu, sched := start()
	defer sched.Close(ctx)
	var mine cu.DevicePtr
	if err := gpu.Do(func() (err error) { mine, err = cu.MemAlloc(8); return err }); err != nil {
		fmt.Println(err)
		return
	}

	freed := make(chan error)
	x := sched.WrapMemory(actors.Foreign{Address: uintptr(mine), Size: 8, Release: func() {
		freed <- gpu.Do(func() error { return cu.MemFree(mine) })
	}}, tensor.Describe(tensor.I32, 2))
	sched.Fill(ctx, x, tensor.Int(5))
	fmt.Println(sched.PrintSample(ctx, x, 0, 2).Await(ctx))
	fmt.Println(x.Free(), <-freed)
	// Output:
	// 5 5 <nil>
	// <nil> <nil>
}
