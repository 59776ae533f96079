//go:build cuda

package cuda

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

var huge = flag.Bool("huge", false, "run the tests that take minutes on the simulated driver, which a GPU always runs")

func TestRoutes(t *testing.T) {
	simcuda.Require(t)
	l := newLane(t, open(t, 0))
	device := func(shape ...int) tensor.Tensor { return l.alloc(tensor.Device, tensor.U8, shape...) }
	pinned := func(shape ...int) tensor.Tensor { return l.alloc(tensor.Pinned, tensor.U8, shape...) }
	tiny := func(n int) (all []ops.Command) {
		to, from := device(n, 256), device(n, 256)
		for i := range n {
			all = append(all, ops.Copy{Dst: to.Index(i), Src: from.Index(n - 1 - i)})
		}
		return all
	}
	cache := ops.CopyBlocks{From: countTo(16), To: countTo(16)}
	for range 32 {
		cache.Layers = append(cache.Layers, ops.Layer{Dst: pinned(16, 4096), Src: device(16, 4096)})
	}
	one := func(op ops.Command) []ops.Command { return []ops.Command{op} }
	for _, c := range []struct {
		name, method             string
		commands                 []ops.Command
		kernels, copies, memsets int
	}{
		{"dense copy", "memcpy", one(ops.Copy{Dst: device(999), Src: device(999)}), 0, 1, 0},
		{"dense fill", "memset", one(ops.FillZero{Dst: device(999)}), 0, 0, 1},
		{"pitched fill", "memset", one(ops.FillZero{Dst: device(9, 999).Slice(1, 0, 900)}), 0, 0, 1},
		{"pitched download", "memcpy 2D", one(ops.Copy{Dst: pinned(9, 900), Src: device(9, 999).Slice(1, 0, 900)}), 0, 1, 0},
		{"rows within the card", "walk", one(ops.Copy{Dst: device(9, 1024), Src: device(9, 2048).Slice(1, 0, 1024)}), 1, 0, 0},
		{"transpose", "tile_1x16", one(ops.Copy{Dst: device(256, 128), Src: device(128, 256).Permute(1, 0)}), 1, 0, 0},
		{"cast", "cast_1to4", one(ops.Cast{Dst: l.alloc(tensor.Device, tensor.F32, 9999), Src: device(9999)}), 1, 0, 0},
		{"a table that fits the parameters", "batch", tiny(32), 1, 0, 0},
		{"a table that is uploaded", "batch", tiny(1000), 1, 1, 0},
		{"small blocks of many layers", "batch", one(cache), 1, 1, 0},
		{"large blocks", "memcpy", one(ops.CopyBlocks{Dst: pinned(3, 1<<20), Src: device(3, 1<<20), From: []int{0, 2}, To: []int{1, 0}}), 0, 2, 0},
		{"pageable memory", "staged upload", one(ops.Copy{Dst: device(5 << 20), Src: l.alloc(tensor.Host, tensor.U8, 5<<20)}), 0, 4, 0},
	} {
		before, job := simcuda.Count(), l.job(c.commands...)
		must(t, streams.Run(l, job))
		after := simcuda.Count()
		got := [3]int{after.Kernels - before.Kernels, after.Copies - before.Copies, after.Memsets - before.Memsets}
		if want := [3]int{c.kernels, c.copies, c.memsets}; got != want || job.Moves[0].Kernel != c.method {
			t.Errorf("%s ran by %q as %v kernels, copies and memsets; want %q and %v", c.name, job.Moves[0].Kernel, got, c.method, want)
		}
	}
}

// The suite's cases are small. These are large enough for the copy engine, and for tables beyond their first buffers.
func TestLargeMoves(t *testing.T) {
	simcuda.Watch(t)
	sched := schedule(t, open(t, 0))
	values := make([]uint8, 12<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(values) // never fails
	src := upload(sched, values)

	blocks := sched.AllocIn(tensor.Place{Kind: tensor.Pinned}, tensor.U8, 2, 3, 1<<20)
	sched.Do(ctx, ops.CopyBlocks{Dst: blocks, Src: src.View(2, 6, 1<<20).Flip(0), Axis: 1, From: []int{5, 0, 2}, To: []int{0, 1, 2}})
	var want []uint8
	for _, block := range []int{11, 6, 8, 5, 0, 2} {
		want = append(want, values[block<<20:][:1<<20]...)
	}
	holds(t, sched, blocks, want...)

	for _, n := range []int{100, 300_000} {
		scale, want := make([]float64, n), make([]float32, n)
		for i := range n {
			scale[i], want[i] = float64(i%1000), float32(i%1000*int(values[i]))
		}
		dst := sched.Alloc(tensor.F32, n)
		sched.Stream(0).Do(ctx, ops.Cast{Dst: dst, Src: src.Slice(0, 0, n), Scale: scale})
		holds(t, sched, dst, want...)
	}

	rows := make([]tensor.Tensor, 20_000)
	for i := range rows {
		rows[i] = src.Slice(0, 3*i, 3*i+3)
	}
	joined := sched.Alloc(tensor.U8, 3*len(rows))
	sched.Do(ctx, ops.Concat{Dst: joined, Srcs: rows})
	holds(t, sched, joined, values[:joined.Len()]...)
}

// Tiles are loaded in aligned vectors, and the last may reach beyond the memory. The suite's guards hide that.
func TestEdgesOfMemory(t *testing.T) {
	simcuda.Watch(t)
	const n = 77
	l := newLane(t, open(t, 0))
	src, dst := l.alloc(tensor.Pinned, tensor.U8, n, n), l.alloc(tensor.Pinned, tensor.U8, n, n)
	turned := l.alloc(tensor.Device, tensor.U8, n, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(l.bytes(src)) // never fails
	must(t, l.run(ops.Copy{Dst: turned, Src: src.Permute(1, 0)}))
	must(t, l.run(ops.Copy{Dst: dst, Src: turned.Permute(1, 0)}))
	if !bytes.Equal(l.bytes(dst), l.bytes(src)) {
		t.Error("two transposes changed the bytes")
	}
}

// Few elements that span more than 4 GiB need 64-bit offsets in every kernel.
func TestWideSpans(t *testing.T) {
	simcuda.Watch(t)
	const rows, columns = 96, 128
	l := newLane(t, open(t, 0))
	wide := l.alloc(tensor.Device, tensor.U8, rows, 48<<20).Slice(1, 0, columns)
	sent, got := l.alloc(tensor.Pinned, tensor.U8, rows, columns), l.alloc(tensor.Pinned, tensor.U8, rows, columns)
	turned := l.alloc(tensor.Pinned, tensor.U8, columns, rows).Permute(1, 0)
	for i, steps := range [][]ops.Command{
		{ops.Copy{Dst: wide, Src: sent}, ops.Copy{Dst: turned, Src: wide.Flip(0)}, ops.Copy{Dst: wide.Flip(0), Src: turned}, ops.Copy{Dst: got, Src: wide}},
		{ops.CopyBlocks{Dst: wide, Src: sent, From: countTo(rows), To: countTo(rows)}, ops.Copy{Dst: got, Src: wide}},
	} {
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(l.bytes(sent)) // never fails
		for _, step := range steps {
			must(t, l.run(step))
		}
		if !bytes.Equal(l.bytes(got), l.bytes(sent)) {
			t.Errorf("round trip %d changed the bytes", i)
		}
	}
}

func TestMoreThan32BitsOfElements(t *testing.T) {
	if simcuda.Active() && !*huge {
		t.Skip("it needs -huge")
	}
	simcuda.Watch(t)
	const period, rows = 4099, 1 << 20
	sched, row := schedule(t, open(t, 0)), make([]uint8, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(row) // never fails
	x := sched.Alloc(tensor.U8, rows, period)
	sched.Copy(ctx, x, upload(sched, slices.Clone(row)).Flip(0))
	slices.Reverse(row)
	for _, i := range []int{0, rows/4 - 1, rows / 4, rows / 2, 1 << 32 / period, rows - 1} {
		holds(t, sched, x.Index(i), row...)
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	simcuda.Require(t)
	l := newLane(t, open(t, 0))
	a, b, host := l.alloc(tensor.Device, tensor.F32, 3, 64, 64), l.alloc(tensor.Device, tensor.F32, 3, 64, 64), l.alloc(tensor.Host, tensor.F32, 64, 64)
	jobs := []*streams.Job{
		l.job(ops.Copy{Dst: a, Src: b}),
		l.job(ops.Copy{Dst: a, Src: b.Permute(0, 2, 1)}),
		l.job(ops.FillZero{Dst: a.Index(0)}, ops.CopyBlocks{Dst: a, Src: b, From: []int{0, 1}, To: []int{2, 1}}),
	}
	jobs[1].Timed = true
	runAll := func() {
		for _, job := range jobs {
			must(t, streams.Run(l, job))
		}
	}
	if allocations := testing.AllocsPerRun(20, runAll); allocations > 1 { // gorgonia.org/cu makes one to read a timed event
		t.Errorf("three jobs made %v allocations in Go", allocations)
	}
	jobs = append(jobs, l.job(ops.Copy{Dst: a, Src: host}), l.job(ops.Copy{Dst: host, Src: a.Index(1)}))
	for range 10 {
		runAll()
	}
	before := simcuda.Count().Allocations
	for range 100 {
		runAll()
	}
	if n := simcuda.Count().Allocations - before; n > 0 {
		t.Errorf("the driver was asked for %d more buffers or events", n)
	}
}

func TestGridLimit(t *testing.T) {
	simcuda.Require(t)
	l := newLane(t, open(t, 0, WithGridLimit(5)))
	a, b := l.alloc(tensor.Device, tensor.F32, 512, 512), l.alloc(tensor.Device, tensor.F32, 512, 512)
	for _, op := range []ops.Command{ops.FillZero{Dst: a}, ops.Copy{Dst: a, Src: b}, ops.Copy{Dst: a, Src: b.Permute(1, 0)}} {
		before := simcuda.Count().Kernels
		must(t, l.run(op))
		if c := simcuda.Count(); c.Kernels != before+1 || c.LastGrid != 5 {
			t.Errorf("%s ran %d kernels, the last with %d blocks", op.Name(), c.Kernels-before, c.LastGrid)
		}
	}
}

func TestUrgentStreams(t *testing.T) {
	simcuda.Require(t)
	sched, err := actors.Start(actors.Config{Devices: []streams.Device{open(t, 0)}, UrgentStreams: 1})
	must(t, err)
	defer sched.Close(ctx)
	x := sched.Alloc(tensor.I32, 4)
	sched.Stream(0).Fill(ctx, x, tensor.Int(1))
	must(t, sched.UrgentStream(0, 0).Fill(ctx, x, tensor.Int(2)).Wait(ctx))
	if c := simcuda.Count(); c.UrgentStreams != 1 || c.Streams < 2 {
		t.Errorf("%d of %d streams have priority", c.UrgentStreams, c.Streams)
	}
}

func TestPeers(t *testing.T) {
	for name, direct := range map[string]bool{"direct": true, "relayed": false} {
		t.Run(name, func(t *testing.T) {
			simcuda.Require(t)
			if !direct {
				simcuda.DenyPeerAccess(t)
			}
			first, second := open(t, 0), open(t, 1)
			if first.Reaches(second) != direct || open(t, 0).Reaches(second) != direct || !first.Reaches(open(t, 0)) {
				t.Errorf("Reaches is not %t between the GPUs, or not true within one", direct)
			}
			sched := schedule(t, first, second)
			there := sched.AllocIn(tensor.Place{Device: 1}, tensor.F32, 3, 2)
			sched.Cast(ctx, there, upload(sched, []int8{1, 2, 3, 4, 5, 6}, 2, 3).Permute(1, 0))
			back, _ := sched.Materialize(ctx, there)
			holds[float32](t, sched, back, 1, 4, 2, 5, 3, 6)
		})
	}
}

func TestStagingOfOneSlot(t *testing.T) {
	simcuda.Watch(t)
	d := open(t, 0, WithStaging(leastStaging))
	d.stagingSlots = 1
	sched := schedule(t, d)
	x, want := sched.Alloc(tensor.I32, 50, leastStaging/4), []int32(nil)
	for i := range x.Dim(0) {
		row := slices.Repeat([]int32{int32(i + 1)}, x.Dim(1))
		sched.Stream(0).Copy(ctx, x.Index(i), actors.Wrap(sched, row))
		want = append(want, row...)
	}
	holds(t, sched, x, want...)
}

// The rate at which one stream launches tiny copies, alone and fused.
func BenchmarkLaunch(b *testing.B) {
	needsHardware(b)
	l := newLane(b, open(b, 0))
	to, from := l.alloc(tensor.Device, tensor.F32, 32, 64), l.alloc(tensor.Device, tensor.F32, 32, 64)
	var rows []ops.Command
	for i := range 32 {
		rows = append(rows, ops.Copy{Dst: to.Index(i), Src: from.Index(31 - i)})
	}
	for name, job := range map[string]*streams.Job{"one": l.job(rows[0]), "fused32": l.job(rows...)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(b, streams.Run(l, job))
			}
		})
	}
}
