package cpu

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/streams/cpu/internal/plan"
	"github.com/sluice/sluice/streams/streamtest"
	"github.com/sluice/sluice/tensor"
)

// The suite holds every 8 and 16-bit pattern to a reference of its own.
func TestSuiteAtEveryLevel(t *testing.T) {
	defer func(best *plan.Cache) { plans = best }(plans)
	levels := kernel.Levels
	if testing.Short() {
		levels = levels[len(levels)-1:]
	}
	for _, level := range levels {
		plans = &plan.Cache{Kernels: level}
		t.Run(level.Name, func(t *testing.T) {
			if model := New().Info().Model; !strings.Contains(model, level.Name) {
				t.Errorf("the model is %q", model)
			}
			streamtest.Run(t, New())
		})
	}
}

// bench lowers ops on tensors in its own memories, and launches them.
type bench struct {
	testing.TB
	stream   streams.Stream
	memories map[*tensor.Storage]*streams.Memory
}

func newBench(t testing.TB) *bench {
	return &bench{TB: t, stream: &stream{}, memories: map[*tensor.Storage]*streams.Memory{}}
}

func (b *bench) wrap(m *streams.Memory, dtype tensor.DType, shape ...int) tensor.Tensor {
	storage := &tensor.Storage{Size: m.Size, Space: uint64(len(b.memories))}
	b.memories[storage] = m
	return tensor.Describe(dtype, shape...).In(storage)
}

// alloc returns a tensor of varied bytes.
func (b *bench) alloc(dtype tensor.DType, shape ...int) tensor.Tensor {
	m, err := New().Alloc(tensor.Device, tensor.Describe(dtype, shape...).Bytes())
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { m.Device.Free(m) })
	_, _ = rand.NewChaCha8([32]byte{byte(len(b.memories))}).Read(m.Bytes())
	return b.wrap(m, dtype, shape...)
}

func (b *bench) bytes(t tensor.Tensor) []byte { return b.memories[t.Storage()].Bytes() }

func (b *bench) job(commands ...ops.Command) *streams.Job {
	job := &streams.Job{}
	for _, command := range commands {
		var w ops.Work
		if err := command.Lower(&w); err != nil {
			b.Fatal(err)
		}
		for i := range w.Moves {
			m := &w.Moves[i]
			job.Moves = append(job.Moves, streams.Move{Transfer: &m.Transfer, To: b.memories[m.To], From: b.memories[m.From]})
		}
	}
	return job
}

func (b *bench) launch(job *streams.Job) {
	if _, err := b.stream.Launch(job); err != nil {
		b.Fatal(err)
	}
}

// Each size is on another side of a threshold for sharing, prefetching or streaming.
func TestJobsOfEverySize(t *testing.T) {
	for _, side := range []int{100, 256, 500, 1024, 1301, 2100} {
		b := newBench(t)
		src, turned, gathered := b.alloc(tensor.U16, side, side), b.alloc(tensor.U16, side, side), b.alloc(tensor.U16, side, side)
		rows, order := b.alloc(tensor.U16, side, side), rand.New(rand.NewPCG(1, 2)).Perm(side)
		commands := []ops.Command{
			ops.Copy{Dst: turned, Src: src.Permute(1, 0)},
			ops.CopyBlocks{Dst: gathered, Src: src, From: order, To: slices.Sorted(slices.Values(order))},
		}
		for i, from := range order {
			commands = append(commands, ops.Copy{Dst: rows.Select(0, i), Src: src.Select(0, from)})
		}
		job := b.job(commands...)
		b.launch(job)
		if slices.ContainsFunc(job.Moves, func(m streams.Move) bool { return m.Kernel == "" }) {
			t.Errorf("side %d: a move names no kernel", side)
		}
		in, out, blocks := b.bytes(src), b.bytes(turned), b.bytes(gathered)
		for i := range side {
			for j := range side {
				if [2]byte(out[2*(i*side+j):]) != [2]byte(in[2*(j*side+i):]) {
					t.Fatalf("side %d: the transpose is wrong at %d, %d", side, i, j)
				}
			}
			if !bytes.Equal(blocks[2*side*i:][:2*side], in[2*side*order[i]:][:2*side]) {
				t.Fatalf("side %d: block %d is wrong", side, i)
			}
		}
		if !bytes.Equal(b.bytes(rows), blocks) {
			t.Errorf("side %d: the rows differ from the blocks", side)
		}
	}
}

// The string instructions serve some distances within a page, and loops the others.
func TestLoneCopiesAtAnyOffset(t *testing.T) {
	for _, size := range []int{smallCopy, smallCopy + 1, 200<<10 + 3, 400 << 10} {
		for _, at := range [][2]int{{0, 0}, {1, 0}, {31, 0}, {32, 0}, {0, 5}, {70, 3}} {
			b := newBench(t)
			dst, src := b.alloc(tensor.U8, size+100), b.alloc(tensor.U8, size+100)
			want := slices.Clone(b.bytes(dst))
			copy(want[at[0]:][:size], b.bytes(src)[at[1]:])
			b.launch(b.job(ops.Copy{Dst: dst.Slice(0, at[0], at[0]+size), Src: src.Slice(0, at[1], at[1]+size)}))
			if !bytes.Equal(b.bytes(dst), want) {
				t.Errorf("%d bytes to offset %d from %d are wrong", size, at[0], at[1])
			}
		}
	}
}

// A kernel that read, changed and wrote back a vector would lose some of its neighbours' bytes.
func TestInterleavedShardsAtTheSameTime(t *testing.T) {
	const rows, shards = 20000, 3
	for _, width := range []int{1, 5, 40} {
		b := newBench(t)
		src, dst := b.alloc(tensor.U8, rows, shards*width), b.alloc(tensor.U8, rows, shards*width)
		for range 20 {
			clear(b.bytes(dst))
			var all sync.WaitGroup
			for i := range shards {
				job := b.job(ops.Copy{Dst: dst.Shard(1, i, shards), Src: src.Shard(1, i, shards)})
				all.Go(func() {
					if err := Execute(job.Moves); err != nil {
						t.Error(err)
					}
				})
			}
			all.Wait()
			if !bytes.Equal(b.bytes(dst), b.bytes(src)) {
				t.Fatalf("shards %d bytes wide lost a write", width)
			}
		}
	}
}

func TestSmallMovesDoNotAllocate(t *testing.T) {
	b := newBench(t)
	dst, src := b.alloc(tensor.F32, 32, 32), b.alloc(tensor.F32, 32, 32)
	for _, op := range []ops.Command{ops.Copy{Dst: dst, Src: src}, ops.FillZero{Dst: dst}, ops.Copy{Dst: dst, Src: src.Permute(1, 0)}} {
		job := b.job(op)
		if n := testing.AllocsPerRun(100, func() { b.launch(job) }); n != 0 {
			t.Errorf("%s makes %v allocations", job.Moves[0].Kernel, n)
		}
	}
}

func TestAllocBeyondTheMachine(t *testing.T) {
	for _, size := range []int{math.MaxInt / 2, math.MaxInt} {
		if _, err := New().Alloc(tensor.Host, size); !errors.Is(err, streams.ErrOutOfMemory) {
			t.Errorf("%d bytes: %v", size, err)
		}
	}
}

func BenchmarkLaunch(t *testing.B) {
	for _, c := range []struct {
		name     string
		to, from tensor.DType
		shape    []int
		order    []int
	}{
		{"copy-256B", tensor.F32, tensor.F32, []int{64}, []int{0}},
		{"transpose-32x32", tensor.F32, tensor.F32, []int{32, 32}, []int{1, 0}},
		{"copy-64MiB", tensor.F32, tensor.F32, []int{4096, 4096}, []int{0, 1}},
		{"transpose-64MiB", tensor.F32, tensor.F32, []int{4096, 4096}, []int{1, 0}},
		{"transpose-odd", tensor.F16, tensor.F16, []int{6001, 5999}, []int{1, 0}},
		{"transpose-pixels", tensor.U8, tensor.U8, []int{4000, 6000, 3}, []int{1, 0, 2}},
		{"images-to-planes", tensor.F32, tensor.U8, []int{128, 224, 224, 3}, []int{0, 3, 1, 2}},
	} {
		t.Run(c.name, func(t *testing.B) {
			b := newBench(t)
			src := b.alloc(c.from, c.shape...).Permute(c.order...)
			job := b.job(ops.Cast{Dst: b.alloc(c.to, src.Shape()...), Src: src})
			t.SetBytes(int64(job.Moves[0].Bytes()))
			for t.Loop() {
				b.launch(job)
			}
		})
	}
}
