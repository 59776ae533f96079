//go:build cuda

package cuda

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

//go:embed testdata/user.ptx
var userPTX string

func load(t testing.TB, d *Device, name string) *Kernel {
	t.Helper()
	k, err := d.LoadKernel(userPTX, name)
	must(t, err)
	return k
}

func TestKernelIsOrdered(t *testing.T) {
	simcuda.Watch(t)
	d := open(t, 0)
	sched, axpy := schedule(t, d), load(t, d, "axpy")
	const n = 40
	values, want := make([]float32, n*n), make([]float32, n*n)
	for i := range values {
		values[i], want[i] = float32(i), float32(1+2*i+3*(i%n*n+i/n)+4*(i%n))
	}
	x, y := upload(sched, values, n, n), sched.Alloc(tensor.F32, n, n)
	sched.Stream(0).Fill(ctx, y, tensor.Int(1))
	sched.Stream(1).Do(ctx, axpy.Op(Config{}, Updates(y), Reads(x), Value(float32(2))))
	sched.Stream(2).Do(ctx, axpy.Op(Config{Grid: [3]int{3}, Block: [3]int{32}, Shared: 64 << 10}, Updates(y), Reads(x.Permute(1, 0)), Value(float32(3))))
	sched.Stream(3).Do(ctx, axpy.Op(Config{}, Updates(y), Reads(x.Index(0).Broadcast(n, n)), Value(float32(4))))
	must(t, sched.Do(ctx, axpy.Op(Config{}, Updates(y.Slice(0, 0, 0)), Reads(x.Slice(0, 0, 0)), Value(float32(5)))).Wait(ctx))
	holds(t, sched, y, want...)
}

func TestHeaderDescribesTensors(t *testing.T) {
	simcuda.Watch(t)
	d := open(t, 0)
	sched, describe := schedule(t, d), load(t, d, "describe")
	x := sched.Alloc(tensor.BF16, 4, 6, 16)
	for _, c := range []struct {
		view  tensor.Tensor
		index int64
		// length, offset, vector width and the index's position, and then the size, stride and coordinate on each axis
		want []int64
	}{
		{x, 100, []int64{384, 0, 8, 100, 4, 96, 1, 6, 16, 0, 16, 1, 4}},
		{x.View(4, 48, 2), 3, []int64{384, 0, 8, 3, 4, 96, 0, 48, 2, 1, 2, 1, 1}},
		{x.Index(1).Slice(1, 4, 12).Flip(0), 11, []int64{48, 180, 4, -13, 6, -16, 1, 8, 1, 3}},
		{x.Index(0).Slice(1, 0, 6), 7, []int64{36, 0, 2, 17, 6, 16, 1, 6, 1, 1}},
		{x.Index(0).Permute(1, 0), 7, []int64{96, 0, 1, 17, 16, 1, 1, 6, 16, 1}},
		{x.Index(0, 0, 8), 0, []int64{1, 8, 1, 0}},
	} {
		want := append([]int64{int64(tensor.BF16), int64(c.view.Rank()), c.want[0], 384}, c.want[1:]...)
		out := sched.Alloc(tensor.I64, len(want))
		sched.Do(ctx, describe.Op(Config{}, Writes(out), Reads(c.view), Value(c.index)))
		holds(t, sched, out, want...)
	}
	if !strings.Contains(Header, "struct Tensor") {
		t.Error("Header is not sluice.cuh")
	}
}

func TestKernelRefuses(t *testing.T) {
	simcuda.Watch(t)
	d := open(t, 0)
	sched, axpy, describe, poke := schedule(t, d), load(t, d, "axpy"), load(t, d, "describe"), load(t, d, "poke")
	x, out, one := sched.Alloc(tensor.F32, 4), sched.Alloc(tensor.I64, 20), Value(float32(1))
	y := func() Arg { return Updates(sched.Alloc(tensor.F32, 4)) }
	for text, op := range map[string]ops.Native{
		"3 parameters and got 2":      axpy.Op(Config{}, y(), Reads(x)),
		"float64 is not":              axpy.Op(Config{}, y(), Reads(x), Value(1.0)),
		"int is not":                  axpy.Op(Config{}, y(), Reads(x), Value(1)),
		"<nil> is not":                axpy.Op(Config{}, y(), Reads(x), Arg{}),
		"neither a sluice::Tensor":    axpy.Op(Config{}, y(), Reads(x), Reads(x)),
		"not contiguous":              describe.Op(Config{}, Writes(out.Flip(0)), Reads(x), Value(int64(0))),
		"out of range on axis 1":      axpy.Op(Config{Grid: [3]int{1, 65536}}, y(), Reads(x), one),
		"out of range on axis 2":      axpy.Op(Config{Block: [3]int{1, 1, 65}}, y(), Reads(x), one),
		"limit of 64 threads":         poke.Op(Config{Block: [3]int{65}}, Value(uint64(0))),
		"1048576 bytes of shared mem": axpy.Op(Config{Shared: 1 << 20}, y(), Reads(x), one),
	} {
		fails(t, sched.Do(ctx, op).Wait(ctx), nil, text)
	}
	if last := lastGPU(t); last > 0 {
		elsewhere := load(t, open(t, last), "axpy")
		fails(t, sched.Do(ctx, elsewhere.Op(Config{}, y(), Reads(x), one)).Wait(ctx), ops.ErrInvalid, "only on the streams of cuda:1")
	}
	_, err := d.LoadKernel(userPTX, "saxpy")
	fails(t, err, nil, `"axpy"`)
	_, err = d.LoadKernel(strings.Replace(userPTX, ".version", ".verse", 1), "axpy")
	fails(t, err, nil, `load kernel "axpy"`)
	must(t, sched.Health())
}

// The cost of a user's kernel as an op, pipelined.
func BenchmarkKernel(b *testing.B) {
	needsHardware(b)
	d := open(b, 0)
	sched := schedule(b, d)
	y := sched.Alloc(tensor.F32, 1024)
	op := load(b, d, "axpy").Op(Config{}, Updates(y), Reads(sched.Alloc(tensor.F32, 1024)), Value(float32(1)))
	for range b.N - 1 {
		sched.Stream(0).Do(ctx, op)
	}
	must(b, sched.Stream(0).Do(ctx, op).Wait(ctx))
}
