// Command kvoffload moves one sequence's blocks of a paged KV cache from the
// device to pinned memory to disk, and later back into other blocks, while a
// custom op keeps decoding another sequence in the same cache. It checks what
// came back, and draws what ran where.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
	"github.com/sluice/sluice/tracing/timeline"
)

// The cache has shape [layers, blocks, blockLen]. A block is the keys and values of 16 tokens, with 8 heads of 128.
const (
	layers, blocks, blockLen = 16, 32, 2 * 16 * 8 * 128
	// The active sequence has the blocks from here on, and the others lie scattered below.
	firstActive = 24
	// Offloading goes in groups of layers, so that one group is written while the next is gathered.
	groups = 4
	steps  = 6
)

var (
	idle     = []int{1, 4, 5, 9, 12, 17, 20, 23} // the blocks of the sequence that is evicted
	restored = []int{22, 0, 3, 2, 16, 7, 8, 11}  // those that it gets when it comes back
	packed   = []int{0, 1, 2, 3, 4, 5, 6, 7}     // its blocks' places in pinned memory and on disk
)

// cycle submits everything in program order, and waits for nothing. Ops on
// different blocks do not conflict, so decoding overlaps all the transfers.
func cycle(ctx context.Context, sched *actors.Scheduler, cache tensor.Tensor, decode ops.Func) {
	compute, gather, file, scatter := sched.Stream(0), sched.Stream(1), sched.Stream(2), sched.Stream(3)
	for range steps {
		compute.Do(ctx, decode)
	}

	disk := sched.AllocIn(tensor.Place{Kind: tensor.Disk}, cache.DType(), layers, len(idle), blockLen)
	defer disk.Free()
	stage := func() tensor.Tensor {
		return sched.AllocLike(tensor.Place{Kind: tensor.Pinned}, disk.Shard(0, 0, groups))
	}
	for g := range groups {
		pinned := stage()
		defer pinned.Free() // the memory lasts until its ops have ended
		gather.Do(ctx, ops.CopyBlocks{Dst: pinned, Src: cache.Shard(0, g, groups), Axis: 1, From: idle, To: packed})
		file.Copy(ctx, disk.Shard(0, g, groups), pinned)
	}

	// Other sequences may now take the blocks. This waits for the gathers, and not for the disk.
	scatter.FillZero(ctx, cache.Slice(1, 0, firstActive))

	for g := range groups {
		pinned := stage()
		defer pinned.Free()
		file.Copy(ctx, pinned, disk.Shard(0, g, groups))
		scatter.Do(ctx, ops.CopyBlocks{Dst: cache.Shard(0, g, groups), Src: pinned, Axis: 1, From: packed, To: restored})
	}
}

// decodeStep stands in for attention: it adds 1 to the active sequence's blocks.
func decodeStep(_ context.Context, _, writes []ops.Arg) error {
	active := writes[0].Tensor
	all, err := ops.Buffer[uint16](writes[0])
	for layer := 0; layer < layers && err == nil; layer++ {
		part := active.Index(layer)
		values := all[part.Offset():][:part.Len()]
		for i := range values {
			values[i]++
		}
	}
	return err
}

// run does one cycle over a cache in which each block holds its own number, and checks the result.
func run(ctx context.Context, sched *actors.Scheduler, decode func(context.Context, []ops.Arg, []ops.Arg) error) error {
	numbers := make([]uint16, layers*blocks)
	for i := range numbers {
		numbers[i] = uint16(i)
	}
	source := actors.Wrap(sched, numbers, layers, blocks, 1)
	defer source.Free()
	cache, filled := sched.Materialize(tracing.Untraced(ctx), source.Repeat(2, blockLen))
	defer cache.Free()
	if err := filled.Wait(ctx); err != nil {
		return err
	}

	active := []tensor.Tensor{cache.Slice(1, firstActive, blocks)}
	err := sched.Run(ctx, "offload", func(ctx context.Context) error {
		cycle(ctx, sched, cache, ops.Func{Label: "decode", Reads: active, Writes: active, Run: decode})
		return nil // the run's future has the first failure of any op
	}).Wait(ctx)
	if err != nil {
		return err
	}

	values, err := actors.Read[uint16](tracing.Untraced(ctx), sched, cache).Await(ctx)
	for i, got := range values {
		number := i / blockLen
		block, want := number%blocks, 0
		if at := slices.Index(restored, block); at >= 0 {
			want = number - block + idle[at]
		} else if block >= firstActive {
			want = number + steps
		}
		if int(got) != want {
			return fmt.Errorf("block %d of layer %d holds %d, not %d", block, number/blocks, got, want)
		}
	}
	return err
}

func main() {
	draw := flag.Bool("svg", false, "print the timeline as SVG")
	flag.Parse()
	ctx, line := context.Background(), timeline.New(0)
	sched, err := actors.Start(actors.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(line))})
	if err != nil {
		log.Fatal(err)
	}
	switch err = errors.Join(run(ctx, sched, decodeStep), sched.Close(ctx)); {
	case err != nil:
	case *draw:
		err = line.WriteSVG(os.Stdout)
	default:
		err = line.WriteText(os.Stdout, 100)
	}
	if err != nil {
		log.Fatal(err)
	}
}
