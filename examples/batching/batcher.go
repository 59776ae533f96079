package main

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// A batch leaves when it is full, or when its first image has waited for maxDelay.
const (
	maxBatch = 8
	maxDelay = 2 * time.Millisecond
)

// (pixel/255 - mean) / deviation for each channel, with ImageNet's figures, as one scale and one bias.
var (
	scale = []float64{1 / (255 * 0.229), 1 / (255 * 0.224), 1 / (255 * 0.225)}
	bias  = []float64{-0.485 / 0.229, -0.456 / 0.224, -0.406 / 0.225}
)

// model reads an F32 batch of shape [n, 3, side, side], and writes F32 scores of shape [n, 3].
type model func(ctx context.Context, reads, writes []ops.Arg) error

type batcher struct {
	sched *actors.Scheduler
	model model
	jobs  chan job
}

type job struct {
	ctx    context.Context
	pixels []uint8
	result chan *actors.Future[[]float32]
}

// score puts an image into the next batch, and waits for its row of the result.
func (b *batcher) score(ctx context.Context, pixels []uint8) ([]float32, error) {
	// The ops join the request's trace, but not its cancellation: a dropped cast would fail the whole batch.
	j := job{actors.FailFast(context.WithoutCancel(ctx)), pixels, make(chan *actors.Future[[]float32], 1)}
	select {
	case b.jobs <- j:
		return (<-j.result).Await(j.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *batcher) run(ctx context.Context) {
	var waiting []job
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			b.submit(waiting)
			return
		case j := <-b.jobs:
			if waiting = append(waiting, j); len(waiting) == 1 {
				due = time.After(maxDelay)
			}
			if len(waiting) < maxBatch {
				continue
			}
		case <-due:
		}
		b.submit(waiting)
		waiting, due = nil, nil
	}
}

// submit reads as sequential code and waits for nothing. The casts run side by
// side, the model follows them, and any failure shows in the reads.
func (b *batcher) submit(jobs []job) {
	if len(jobs) == 0 {
		return
	}
	batch, scores := b.sched.Alloc(tensor.F32, len(jobs), 3, side, side), b.sched.Alloc(tensor.F32, len(jobs), 3)
	defer batch.Free() // the memory lasts until its ops have ended
	defer scores.Free()
	for i, j := range jobs {
		rgba := actors.Wrap(b.sched, j.pixels, side, side, 4)
		defer rgba.Free()
		// One pass drops alpha, turns HWC into CHW, converts and normalises.
		b.sched.Do(j.ctx, ops.Cast{Dst: batch.Index(i), Src: rgba.Slice(2, 0, 3).Permute(2, 0, 1), Scale: scale, Bias: bias, Axis: 0})
	}
	// The model's span is in the first request's trace. The others reach it by their reads' links.
	b.sched.Do(jobs[0].ctx, ops.Func{Label: "model", Reads: []tensor.Tensor{batch}, Writes: []tensor.Tensor{scores}, Run: b.model})
	for i, j := range jobs {
		j.result <- actors.Read[float32](j.ctx, b.sched, scores.Index(i))
	}
}

// channelMeans stands in for a real model.
func channelMeans(_ context.Context, reads, writes []ops.Arg) error {
	batch, batchErr := ops.Elements[float32](reads[0])
	means, meansErr := ops.Elements[float32](writes[0])
	if err := errors.Join(batchErr, meansErr); err != nil {
		return err
	}
	for plane := range means {
		sum := 0.0
		for _, v := range batch[plane*side*side:][:side*side] {
			sum += float64(v)
		}
		means[plane] = float32(sum / (side * side))
	}
	return nil
}
