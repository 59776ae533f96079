package actors_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// Mistakes that similar libraries shipped, on every back end. Package tensor has those that need none.
var knownFaults = map[string]func(r rig){
	"a view does not keep its memory alive": func(r rig) {
		base := r.arange(8)
		release := r.stall(0)
		read := r.Stream(0).PrintSample(ctx, base.Slice(0, 5, 8), 0, 3)
		r.is(base.Free(), nil)
		r.ok(r.Stream(1).Fill(ctx, r.Alloc(tensor.I32, 8), tensor.Int(9)))
		release()
		if sample, err := read.Await(ctx); err != nil || sample.String() != "5 6 7" {
			r.t.Errorf("read %v, %v", sample, err)
		}
	},
	"the host reads an unfinished download": func(r rig) {
		n := 512
		if raceDetector {
			n = 128
		}
		ones, back := r.Alloc(tensor.U8, n, n, n), r.AllocIn(pinned, tensor.U8, n, n, n)
		r.Stream(0).Fill(ctx, ones, tensor.Int(1))
		r.Stream(1).Copy(ctx, back, ones)
		lease, err := r.Export(ctx, back).Await(ctx)
		r.is(err, nil)
		defer lease.Release()
		if got := bytes.Count(lease.Storage, []byte{1}); got != n*n*n {
			r.t.Errorf("%d ones", got)
		}
	},
	"staging is reused too early": func(r rig) {
		x, slot := r.Alloc(tensor.I32, 2, 2), r.AllocIn(pinned, tensor.I32, 2)
		for i := range 2 {
			r.Stream(0).Copy(ctx, slot, actors.Wrap(r.Scheduler, []int32{int32(i + 1), int32(i + 1)}))
			r.Stream(1).Copy(ctx, x.Index(i), slot)
		}
		r.holds(x, 1, 1, 2, 2)
	},
	"batching reorders a reader before its writer": func(r rig) {
		src, dst := r.arange(2, 2), r.arange(2, 2)
		slow, batch := r.stall(0), r.stall(1)
		r.Stream(0).Fill(ctx, src, tensor.Int(7))
		first := r.Stream(1).FillZero(ctx, r.Alloc(tensor.I32, 2))
		r.Stream(1).Do(ctx, ops.CopyBlocks{Dst: dst, Src: src, From: []int{0, 1}, To: []int{1, 0}})
		batch()
		r.ok(first)
		slow()
		r.holds(dst, 7, 7, 7, 7)
	},
	"overlap": func(r rig) {
		a := r.arange(5)
		r.Copy(ctx, a.Slice(0, 0, 2), a.Slice(0, 1, 3))
		r.holds(a, 1, 2, 2, 3, 4)
		r.Copy(ctx, a, a.Flip(0))
		r.Do(ctx, ops.CopyBlocks{Dst: a, Src: a, From: []int{0, 1}, To: []int{1, 0}})
		r.holds(a, 3, 4, 2, 2, 1)
	},
	"a negative stride is treated as unsigned": func(r rig) {
		dense, _ := r.Materialize(ctx, r.arange(3, 4).Flip(1).Permute(1, 0))
		r.holds(dense.View(12).Slice(0, 0, 4), 3, 7, 11, 2)
	},
	"reversing nothing underflows": func(r rig) {
		dense, _ := r.Materialize(ctx, r.Alloc(tensor.I32, 0).Flip(0))
		r.holds(dense)
	},
	"a count wraps": func(r rig) {
		if testing.Short() || raceDetector {
			r.t.Skip("it needs 4 GiB")
		}
		x := r.Alloc(tensor.U8, 1<<32)
		r.Fill(ctx, x, tensor.Int(7))
		if last, err := actors.At[uint8](ctx, r.Scheduler, x, -1).Await(ctx); last != 7 || err != nil {
			r.t.Errorf("the last element is %d, %v", last, err)
		}
	},
	"vectorising a source that overlaps itself": func(r rig) {
		dense, _ := r.Materialize(ctx, tensor.Strided(r.arange(12).Storage(), tensor.I32, []int{1, 9, 4}, []int{12, 1, 1}, 0))
		r.holds(dense.Index(0, 1), 1, 2, 3, 4)
	},
	"a kernel assumes a dense block": func(r rig) {
		cache, out := r.arange(2, 3, 8, 128, 64).Permute(0, 1, 4, 2, 3), r.Alloc(tensor.I32, 2, 3, 64, 8, 128)
		r.Do(ctx, ops.CopyBlocks{Dst: out, Src: cache, Axis: 1, From: []int{2, 0}, To: []int{0, 2}})
		var want []int32
		for i := range out.Len() {
			kv, block, token, head, dim := i/(3<<16), i>>16%3, i>>10%64, i>>7%8, i%128
			want = append(want, int32((((kv*3+2-block)*8+head)*128+dim)*64+token)*int32(1-block%2))
		}
		r.holds(out, want...)
	},
	"a misaligned vector load kills the context": func(r rig) {
		x := r.arange(1024).Bitcast(tensor.BF16).Slice(0, 1, 1025)
		dense, _ := r.Materialize(ctx, x)
		got, err := actors.Read[tensor.BFloat16](ctx, r.Scheduler, dense).Await(ctx)
		r.is(err, nil)
		for i, bits := range got {
			if int(bits) != (i+1)/2*(i%2) {
				r.t.Fatalf("element %d is %#x", i, bits)
			}
		}
	},
	"too many descriptors for one launch": func(r rig) {
		const n = 60_000
		from, to, want := make([]int, n), make([]int, n), make([]int32, 2*n)
		for i := range n {
			from[i], to[i] = i*7919%n, i
			want[2*i], want[2*i+1] = int32(2*from[i]), int32(2*from[i]+1)
		}
		dst := r.Alloc(tensor.I32, n, 2)
		r.Do(ctx, ops.CopyBlocks{Dst: dst, Src: r.arange(n, 2), From: from, To: to})
		r.holds(dst, want...)
	},
	"truncation turns NaN into infinity": func(r rig) {
		src, _ := r.Materialize(ctx, actors.Wrap(r.Scheduler, []uint32{0x7F800001, 0x3E89CCD5}).Bitcast(tensor.F32))
		out, _ := r.MaterializeAs(ctx, ops.Materialize{Src: src, DType: tensor.BF16})
		got, err := actors.Read[tensor.BFloat16](ctx, r.Scheduler, out).Await(ctx)
		if err != nil || !math.IsNaN(float64(got[0].Float32())) || got[1] != 0x3E8A {
			r.t.Errorf("got %x, %v", got, err)
		}
	},
	"a goroutine loses its CUDA context": func(r rig) {
		src, dst := r.arange(64), r.Alloc(tensor.I32, 64)
		errs := make([]error, 64)
		var all sync.WaitGroup
		for i := range errs {
			all.Go(func() {
				for range 4 {
					runtime.Gosched()
					errs[i] = errors.Join(errs[i], r.Copy(ctx, dst.Index(i), src.Index(i)).Wait(ctx))
				}
			})
		}
		all.Wait()
		r.is(errors.Join(errs...), nil)
		r.holds(dst.Slice(0, 62, 64), 62, 63)
	},
	"a result races its deadline": func(r rig) {
		x := r.Alloc(tensor.I32, 1)
		for i := range 300 {
			release := r.stall(0)
			opCtx, cancel := context.WithCancel(ctx)
			f := r.Stream(0).Fill(opCtx, x, tensor.Int(int64(i)))
			outcomes := make([]error, 3)
			var all sync.WaitGroup
			for k := range outcomes {
				all.Go(func() { outcomes[k] = f.Wait(ctx) })
			}
			all.Go(cancel)
			release()
			all.Wait()
			if slices.ContainsFunc(outcomes, func(err error) bool { return !errors.Is(err, f.Err()) }) {
				r.t.Fatalf("the waiters saw %v", outcomes)
			}
			if f.Err() == nil {
				r.holds(x, int32(i))
			} else {
				r.is(r.read(x).Wait(ctx), actors.ErrBadData, context.Canceled)
			}
		}
	},
	"a failed store stays visible": func(r rig) {
		cache := r.arange(4, 2)
		r.Do(cancelled(), ops.CopyBlocks{Dst: cache, Src: r.arange(4, 2), From: []int{0, 0}, To: []int{0, 3}})
		r.is(r.read(cache.Index(3)).Wait(ctx), actors.ErrBadData, context.Canceled)
		r.holds(cache.Slice(0, 1, 3), 2, 3, 4, 5)
	},
	"cancelling loses an ordering": func(r rig) {
		x := r.arange(2)
		release := r.stall(0)
		r.Stream(0).Fill(ctx, x, tensor.Int(1))
		opCtx, cancel := context.WithCancel(ctx)
		b := r.Stream(1).Fill(opCtx, x, tensor.Int(2))
		c := r.Stream(2).Fill(ctx, x, tensor.Int(3))
		cancel()
		r.is(b.Wait(ctx), context.Canceled)
		r.unresolved(c)
		release()
		r.holds(x, 3, 3)
	},
}

func TestKnownFaults(t *testing.T) {
	for name, test := range knownFaults {
		t.Run(name, func(t *testing.T) { onEach(t, actors.Config{}, test) })
	}
}
