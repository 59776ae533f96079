package actors_test

import (
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// Each buffer is promised the memory of the one before, which is itself only promised.
func TestALoopRunsAheadAtTheMemoryLimit(t *testing.T) {
	onEach(t, actors.Config{MemoryLimit: 4096}, func(r rig) {
		release := r.stall(0)
		var fills []waiter
		for i := range 10 {
			x := r.Alloc(tensor.U8, 4096-100*(i%3))
			fills = append(fills, r.Stream(i%2).Fill(ctx, x, tensor.Int(1)))
			r.is(x.Free(), nil)
		}
		release()
		r.ok(fills...)
	})
}

func TestAPromiseCountsOnceWhileItIsKept(t *testing.T) {
	const size = 1 << 20
	d := slowAlloc{cpu.New(), make(chan struct{})}
	r := start(t, actors.Config{MemoryLimit: size}, d)
	release, first := r.stall(0), r.Alloc(tensor.U8, 64)
	r.Stream(0).FillZero(ctx, first)
	r.is(first.Free(), nil)
	second := r.Alloc(tensor.U8, size)
	filled := r.Stream(0).FillZero(ctx, second)
	r.is(second.Free(), nil)
	release()

	<-d.gate
	third, fourth := r.Alloc(tensor.U8, size), r.Alloc(tensor.U8, 1)
	d.gate <- struct{}{}
	r.is(third.Err(), nil)
	r.is(fourth.Err(), streams.ErrOutOfMemory)
	r.ok(filled)
	r.is(third.Free(), nil)
}

// The tensors that are held always fit, with their rounding, so nothing may fail however far the ops lag.
func TestWhatFitsUnderTheLimitNeverFails(t *testing.T) {
	const held, largest = 3, 512 << 10
	onEach(t, actors.Config{MemoryLimit: held*largest + largest/8}, func(r rig) {
		random, tensors := rand.New(rand.NewPCG(1, 2)), make([]tensor.Tensor, held)
		var fills []waiter
		for range 400 {
			x := &tensors[random.IntN(held)]
			if !x.IsZero() {
				r.is(x.Free(), nil)
			}
			*x = r.Alloc(tensor.U8, 1+random.IntN(largest))
			r.is(x.Err(), nil)
			for range random.IntN(3) {
				fills = append(fills, r.Stream(random.IntN(4)).FillZero(ctx, x.Slice(0, 0, 1)))
			}
		}
		r.ok(fills...)
	})
}
