package ops_test

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// show runs an op on a new tensor of zeros, and prints that tensor.
func show(like tensor.Tensor, op func(sched *actors.Scheduler, dst tensor.Tensor) ops.Command) {
	ctx := context.Background()
	sched, _ := actors.Start(actors.Config{})
	defer sched.Close(ctx)
	dst := sched.AllocLike(tensor.Place{}, like)
	sched.Do(ctx, op(sched, dst))
	fmt.Println(sched.PrintSample(ctx, dst, 0, dst.Len()).Await(ctx))
}

// Two interleaved RGB pixels become normalised planes in one pass.
func ExampleCast() {
	show(tensor.Describe(tensor.F16, 3, 2), func(sched *actors.Scheduler, planes tensor.Tensor) ops.Command {
		pixels := actors.Wrap(sched, []uint8{0, 64, 128, 32, 96, 160}, 2, 3)
		return ops.Cast{Dst: planes, Src: pixels.Permute(1, 0), Scale: []float64{1.0 / 64}, Bias: []float64{0, -1, -2}, Axis: 0}
	})
	// Output: 0 0.5 0 0.5 0 0.5 <nil>
}

func ExampleCopyBlocks() {
	show(tensor.Describe(tensor.I32, 4, 2), func(sched *actors.Scheduler, cache tensor.Tensor) ops.Command {
		saved := actors.Wrap(sched, []int32{1, 1, 2, 2, 3, 3}, 3, 2)
		return ops.CopyBlocks{Dst: cache, Src: saved, From: []int{2, 0}, To: []int{0, 3}}
	})
	// Output: 3 3 0 0 0 0 1 1 <nil>
}

func ExampleConcat() {
	show(tensor.Describe(tensor.I32, 2, 3), func(sched *actors.Scheduler, joined tensor.Tensor) ops.Command {
		left, right := actors.Wrap(sched, []int32{1, 2}, 2, 1), actors.Wrap(sched, []int32{3, 4, 5, 6}, 2, 2)
		return ops.Concat{Dst: joined, Srcs: []tensor.Tensor{left, right}, Axis: 1}
	})
	// Output: 1 3 4 2 5 6 <nil>
}

func ExamplePad() {
	show(tensor.Describe(tensor.I32, 2, 3), func(sched *actors.Scheduler, batch tensor.Tensor) ops.Command {
		prompts := []tensor.Tensor{actors.Wrap(sched, []int32{7}), actors.Wrap(sched, []int32{8, 9})}
		return ops.Pad{Dst: batch, Rows: prompts, Value: tensor.Int(-1), Left: true}
	})
	// Output: -1 -1 7 -1 8 9 <nil>
}

// The scales follow their rows through a view.
func ExampleDequantize() {
	show(tensor.Describe(tensor.F32, 2, 2), func(sched *actors.Scheduler, values tensor.Tensor) ops.Command {
		weights := actors.Wrap(sched, []int8{1, 2, 3, 4}, 2, 2).Quantized(tensor.Scheme{Scale: []float64{0.5, 10}, Axis: 0})
		return ops.Dequantize{Dst: values, Src: weights.Permute(1, 0)}
	})
	// Output: 0.5 30 1 40 <nil>
}

func ExampleFunc() {
	show(tensor.Describe(tensor.F32, 4), func(_ *actors.Scheduler, dst tensor.Tensor) ops.Command {
		return ops.Func{Label: "squares", Writes: []tensor.Tensor{dst}, Run: func(_ context.Context, _, writes []ops.Arg) error {
			values, err := ops.Elements[float32](writes[0])
			for i := range values {
				values[i] = float32(i * i)
			}
			return err
		}}
	})
	// Output: 0 1 4 9 <nil>
}
