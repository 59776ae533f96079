package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

var background = context.Background()

// stage is a scheduler for one benchmark.
type stage struct {
	*actors.Scheduler
	b *testing.B
}

func newStage(b *testing.B) stage {
	sched, err := actors.Start(actors.Config{})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = sched.Close(background) })
	return stage{sched, b}
}

// filled returns a tensor of random values that lasts as long as the benchmark.
func (s stage) filled(kind tensor.Kind, dtype tensor.DType, shape ...int) tensor.Tensor {
	t := s.AllocIn(tensor.Place{Kind: kind}, dtype, shape...)
	data := make([]byte, t.Bytes())
	randomize(data, dtype, rand.New(rand.NewPCG(1, 2)))
	host := actors.Wrap(s.Scheduler, data)
	if err := s.Copy(background, t, host.Bitcast(dtype).View(shape...)).Wait(background); err != nil {
		s.b.Fatal(err)
	}
	s.b.Cleanup(func() { _, _ = t.Free(), host.Free() })
	return t
}

func (s stage) device(dtype tensor.DType, shape ...int) tensor.Tensor {
	return s.filled(tensor.Device, dtype, shape...)
}

// time benchmarks a call that reads plus writes so many bytes, after warming up the pools.
func (s stage) time(name string, bytes int, call func() error) {
	s.b.Run(name, func(b *testing.B) {
		b.SetBytes(int64(bytes))
		b.ReportAllocs()
		err := cmp.Or(call(), call())
		for b.Loop() {
			if err != nil {
				b.Fatal(err)
			}
			err = call()
		}
	})
}

func (s stage) timeOp(name string, bytes int, op ops.Command) {
	s.time(name, bytes, func() error { return s.Do(background, op).Wait(background) })
}

// timeCopy benchmarks a copy. The one named plain is the yardstick for its neighbours.
func (s stage) timeCopy(name string, dst, src tensor.Tensor) {
	s.timeOp(name, 2*dst.Bytes(), ops.Copy{Dst: dst, Src: src})
}

func BenchmarkScaledCast(b *testing.B) {
	s := newStage(b)
	images, planes := s.device(tensor.U8, 256, 224, 224, 3).Permute(0, 3, 1, 2), s.device(tensor.F16, 256, 3, 224, 224)
	s.timeOp("normalise-images", images.Bytes()+planes.Bytes(),
		ops.Cast{Dst: planes, Src: images, Scale: []float64{0.017, 0.018, 0.017}, Bias: []float64{-2.1, -2, -1.8}, Axis: 1})
	wide, narrow := s.device(tensor.BF16, 4096, 8192), s.device(tensor.F8E4M3, 4096, 8192)
	bytes := wide.Bytes() + narrow.Bytes()
	s.timeOp("bf16-to-f8", bytes, ops.Cast{Dst: narrow, Src: wide, Scale: []float64{16}})
	for axis, name := range []string{"rows", "columns"} {
		scales := make([]float64, wide.Dim(axis))
		for i := range scales {
			scales[i] = 1 / float64(i+1)
		}
		scheme := tensor.Scheme{Scale: scales, Axis: axis}
		s.timeOp("dequantize-f8-"+name, bytes, ops.Dequantize{Dst: wide, Src: narrow.Quantized(scheme)})
		scheme.ZeroPoint = []float64{3}
		s.timeOp("dequantize-i8-"+name, bytes, ops.Dequantize{Dst: wide, Src: narrow.Bitcast(tensor.I8).Quantized(scheme)})
	}
	s.timeCopy("plain", wide, s.device(tensor.BF16, 4096, 8192))
}

func BenchmarkFill(b *testing.B) {
	s := newStage(b)
	t := s.device(tensor.BF16, 8192, 8192)
	s.timeOp("dense", t.Bytes(), ops.Fill{Dst: t, Value: tensor.Float(1.5)})
	s.timeOp("every-other", t.Bytes()/2, ops.Fill{Dst: t.SliceStep(1, 0, tensor.Open, 2), Value: tensor.Float(1.5)})
}

// BenchmarkCopyBlocks offloads a prompt of 2,048 tokens: 8,192 blocks of 32 KiB, over 32 layers.
func BenchmarkCopyBlocks(b *testing.B) {
	const layers, slots, blocks = 32, 192, 128
	s, rng := newStage(b), rand.New(rand.NewPCG(3, 4))
	cache, pinned := s.device(tensor.BF16, layers, 2, slots, 16, 8, 128), s.filled(tensor.Pinned, tensor.BF16, layers, 2, slots, 16, 8, 128)
	op := ops.CopyBlocks{Axis: 1, From: rng.Perm(slots)[:blocks], To: rng.Perm(slots)[:blocks]}
	for layer := range layers {
		op.Layers = append(op.Layers, ops.Layer{Dst: pinned.Index(layer), Src: cache.Index(layer)})
	}
	count := cache.Len() / slots * blocks
	s.timeOp("layers", 2*count*cache.DType().Size(), op)
	s.timeCopy("plain", pinned.View(-1).Slice(0, 0, count), cache.View(-1).Slice(0, 0, count))
}

func BenchmarkAssemble(b *testing.B) {
	const rows, length = 64, 512
	s := newStage(b)
	for name, batch := range map[string]tensor.Tensor{"tokens": s.device(tensor.I32, rows, length), "states": s.device(tensor.BF16, rows, length, 1024)} {
		source := s.device(batch.DType(), batch.Shape()...)
		concat, pad, ragged := ops.Concat{Dst: batch, Axis: 1}, ops.Pad{Dst: batch, Value: tensor.Int(1), Left: true}, 0
		for i := range rows {
			concat.Srcs = append(concat.Srcs, source.Shard(1, rows-1-i, rows))
			pad.Rows = append(pad.Rows, source.Index(i).Slice(0, 0, (i*37)%length))
			ragged += pad.Rows[i].Bytes()
		}
		s.timeOp(name+"/concat", 2*batch.Bytes(), concat)
		s.timeOp(name+"/pad", batch.Bytes()+ragged, pad)
		s.timeCopy(name+"/plain", batch, source)
	}
}

// BenchmarkHostAccess times the ways in which a user's code gets at memory.
func BenchmarkHostAccess(b *testing.B) {
	s := newStage(b)
	small, large := s.device(tensor.F32, 8, 8), s.device(tensor.F32, 2048, 2048)
	s.timeOp("Func", 0, ops.Func{Writes: []tensor.Tensor{small}, Run: func(_ context.Context, _, writes []ops.Arg) error {
		values, err := ops.Elements[float32](writes[0])
		clear(values)
		return err
	}})
	data := make([]float32, 1<<20)
	s.time("Wrap", 0, func() error { return actors.Wrap(s.Scheduler, data).Free() })
	s.time("Export", 0, func() error {
		lease, err := s.Export(background, large).Await(background)
		if err == nil {
			lease.Release()
		}
		return err
	})
	s.time("At", 0, func() error { return actors.At[float32](background, s.Scheduler, large, 7, 9).Wait(background) })
	for name, view := range map[string]tensor.Tensor{"dense": large, "transposed": large.Permute(1, 0)} {
		s.time("Read/"+name, 2*view.Bytes(), func() error { return actors.Read[float32](background, s.Scheduler, view).Wait(background) })
		s.time("Contiguous/"+name, 0, func() error {
			dense, done := s.Contiguous(background, view)
			defer dense.Free()
			return done.Wait(background)
		})
	}
}

// BenchmarkViews times what needs no stream.
func BenchmarkViews(b *testing.B) {
	s := newStage(b)
	t := s.device(tensor.I8, 8, 64, 128)
	quantized := t.Quantized(tensor.Scheme{Scale: make([]float64, 64), Axis: 1})
	s.time("Slice", 0, func() error { return t.SliceStep(2, 1, 99, 2).Err() })
	s.time("Permute", 0, func() error { return t.Permute(2, 0, 1).Err() })
	s.time("View", 0, func() error { return t.View(-1, 2, 64).Err() })
	s.time("Broadcast", 0, func() error { return t.Broadcast(4, 8, 64, 128).Err() })
	s.time("Shard", 0, func() error { return t.Shard(1, 3, 8).Err() })
	s.time("quantized", 0, func() error { return quantized.Slice(1, 8, 16).Err() })
	s.time("Operand", 0, func() error {
		_, err := t.Operand(0)
		return err
	})
	b.Run("ownership", func(b *testing.B) {
		for b.Loop() {
			if !t.IsSoleHolder() || !t.CoversStorage() || !t.CanTakeBroadcast(quantized) {
				b.Fatal("the tensor is shared")
			}
		}
	})
}
