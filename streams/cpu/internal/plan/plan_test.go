package plan

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

var (
	seed   = flag.Uint64("seed", 1, "seed of the random transfers")
	rounds = flag.Int("rounds", 1, "multiplies the number of random transfers")
)

const arenaSize = 4 << 20

// rig runs transfers at every level, with and without streaming, between
// memories whose neighbouring pages fault, and compares with one element at a time.
type rig struct {
	*testing.T
	*rand.Rand
	dst, src, noise []byte
	methods         map[string]bool
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, Rand: rand.New(rand.NewPCG(*seed, 0)), methods: map[string]bool{}}
	r.dst, r.src, r.noise = fenced(t, arenaSize), fenced(t, arenaSize), make([]byte, arenaSize)
	random := rand.NewChaCha8([32]byte{})
	_, _ = random.Read(r.src)
	_, _ = random.Read(r.noise)
	return r
}

func pick[T any](r *rig, among ...T) T { return among[r.IntN(len(among))] }

// span returns the lowest offset that one side reaches from its first element, and the bytes from there to the highest.
func span(t *ops.Transfer, side ops.Side, width int) (low, size int) {
	for _, a := range t.Axes[:t.Rank] {
		low, size = low+min(0, (a.N-1)*a.Stride(side)), size+(a.N-1)*abs(a.Stride(side))
	}
	return low, size + width
}

func reference(t *ops.Transfer, dst, src []byte, axis, d, s, c int, nan map[int]bool) {
	if axis >= 0 {
		for i, a := 0, t.Axes[axis]; i < a.N; i++ {
			reference(t, dst, src, axis-1, d+i*a.Dst, s+i*a.Src, c+i*a.Coef, nan)
		}
		return
	}
	switch out := dst[d:][:t.DstWidth]; t.Mode {
	case ops.Bits:
		copy(out, src[s:])
	case ops.Pattern:
		copy(out, t.Pattern[:])
	case ops.Convert:
		v := tensor.FromBytes(t.SrcType, src[s:])
		if t.Scale != nil {
			v = v.ConvertScaled(t.DstType, t.Scale[c], t.Bias[c])
		}
		v = v.Convert(t.DstType)
		for i := range out {
			out[i] = byte(v.Bits() >> (8 * i))
		}
		if math.IsNaN(v.Float64()) {
			nan[d] = true
		}
	}
}

// check takes a transfer whose offsets are 0 and whose axes are in any order. Its
// source touches one of the fences, and its destination starts skew bytes past a line.
func (r *rig) check(t ops.Transfer, skew int) {
	const guard = 2 * kernel.Line
	dstLow, dstSize := span(&t, ops.DstSide, t.DstWidth)
	srcLow, srcSize := span(&t, ops.SrcSide, t.SrcWidth)
	if max(dstSize, srcSize) > arenaSize-3*guard {
		return
	}
	dst, src := r.dst[:dstSize+3*guard], pick(r, r.src[:srcSize], r.src[arenaSize-srcSize:])
	want, nan := slices.Clone(r.noise[:len(dst)]), map[int]bool{}
	t.Dst, t.Src = -dstLow, -srcLow
	reference(&t, want[guard+skew:], src, t.Rank-1, t.Dst, t.Src, t.Coef, nan)
	t.Align = pick(r, 1, ops.MaxWidth)
	t.Normalize()
	to := unsafe.Pointer(&dst[guard+skew])
	for _, level := range kernel.Levels {
		for _, tier := range []Tier{pick(r, Near, Shared, Far), Memory} {
			copy(dst, r.noise)
			cache := &Cache{Kernels: level}
			p := cache.For(&t, to, tier)
			for final := r.IntN(2) == 0; final && p.draft; {
				p = cache.For(&t, to, tier)
			}
			r.methods[p.Name] = true
			name := fmt.Sprintf("%s %s, tier %d, skew %d: mode %d, %v (%d) from %v (%d), scaled %v, %v",
				level.Name, p.Name, tier, skew, t.Mode, t.DstType, t.DstWidth, t.SrcType, t.SrcWidth, t.Scale != nil, t.Axes[:t.Rank])
			r.run(name, func() {
				middle := r.IntN(p.Tiles)
				p.Run(&t, to, unsafe.Pointer(&src[0]), middle, p.Tiles)
				if middle > 0 {
					p.Run(&t, to, unsafe.Pointer(&src[0]), 0, middle)
				}
			})
			for at := range nan {
				if got := dst[guard+skew+at:][:t.DstWidth]; math.IsNaN(tensor.FromBytes(t.DstType, got).Float64()) {
					copy(got, want[guard+skew+at:])
				}
			}
			if string(dst) != string(want) {
				at := 0
				for dst[at] == want[at] {
					at++
				}
				r.Fatalf("%s: from byte %d, got %x, want %x", name, at-guard-skew, dst[at:min(at+8, len(dst))], want[at:min(at+8, len(dst))])
			}
		}
	}
}

func (r *rig) run(name string, f func()) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			r.Fatalf("%s: %v\n%s", name, cause, debug.Stack())
		}
	}()
	f()
}

// strides lays a shape out, mostly densely, in the given order of axes.
func (r *rig) strides(shape, order []int, width int, shared bool) []int {
	strides, stride := make([]int, len(shape)), width
	for _, axis := range order {
		if r.IntN(10) == 0 {
			stride *= 2 + r.IntN(3)
		}
		strides[axis] = stride
		if stride *= shape[axis]; r.IntN(8) == 0 {
			stride += width * pick(r, 1, 3, 64)
		}
		if r.IntN(8) == 0 {
			strides[axis] *= -1
		}
		if shared && r.IntN(15) == 0 {
			strides[axis] = pick(r, 0, 0, width)
		}
	}
	return strides
}

func (r *rig) transfer() ops.Transfer {
	t := ops.Transfer{Mode: pick(r, ops.Bits, ops.Bits, ops.Bits, ops.Convert, ops.Convert, ops.Pattern), Rank: 1 + r.IntN(6)}
	t.DstWidth = pick(r, 1, 1, 2, 2, 4, 4, 8, 16)
	t.SrcWidth = t.DstWidth
	if t.Mode == ops.Convert {
		t.DstType, t.SrcType = pick(r, tensor.DTypes()...), pick(r, tensor.DTypes()...)
		t.DstWidth, t.SrcWidth = t.DstType.Size(), t.SrcType.Size()
	}
	shape, room := make([]int, t.Rank), pick(r, 500, 10000, 60000)
	for _, axis := range r.Perm(t.Rank) {
		shape[axis] = min(room, pick(r, 2, 3, 4, 2+r.IntN(15), 2+r.IntN(15), 16, 32, 64, 128, 256, 1+r.IntN(300), 1+r.IntN(room)))
		room /= shape[axis]
	}
	order := r.Perm(t.Rank)
	dst := r.strides(shape, order, t.DstWidth, t.Mode == ops.Pattern)
	src := r.strides(shape, pick(r, order, r.Perm(t.Rank), r.Perm(t.Rank)), t.SrcWidth, true)
	scaled, along := t.Mode == ops.Convert && r.IntN(2) == 0, r.IntN(1<<t.Rank)&r.IntN(1<<t.Rank)
	coefs := 1
	for i, n := range shape {
		t.Axes[i] = ops.Axis{N: n, Dst: dst[i], Src: src[i]}
		if t.Mode == ops.Pattern {
			t.Axes[i].Src = 0
		}
		if scaled && along>>i&1 != 0 {
			t.Axes[i].Coef, coefs = coefs, coefs*n
		}
	}
	for i := 0; scaled && i < coefs; i++ {
		t.Scale, t.Bias = append(t.Scale, r.NormFloat64()), append(t.Bias, r.NormFloat64())
	}
	for i := range t.Pattern {
		t.Pattern[i] = r.noise[100+i%t.DstWidth]
	}
	return t
}

func TestRandomTransfers(t *testing.T) {
	r := newRig(t)
	count := 1200
	if testing.Short() {
		count = 200
	}
	for range count * *rounds {
		r.check(r.transfer(), pick(r, 0, r.IntN(kernel.Line)))
	}
	if len(kernel.Levels) > 1 && !testing.Short() {
		for _, name := range names {
			if !r.methods[name] {
				t.Errorf("no transfer used the method %q", name)
			}
		}
	}
}

func TestEveryAlignment(t *testing.T) {
	r := newRig(t)
	for skew := range kernel.Line {
		for _, n := range []int{1 + skew, 64, 65 + r.IntN(64), 256 + r.IntN(64)} {
			rows := ops.Transfer{Rank: 2, DstWidth: 1, SrcWidth: 1}
			rows.Axes[0], rows.Axes[1] = ops.Axis{N: n, Dst: 1, Src: 1}, ops.Axis{N: 5, Dst: n + 3, Src: n + 1}
			r.check(rows, skew)
			fill := ops.Transfer{Mode: ops.Pattern, Rank: 2, DstWidth: 8, SrcWidth: 8, Pattern: [16]byte([]byte("0123456701234567"))}
			fill.Axes[0], fill.Axes[1] = ops.Axis{N: n, Dst: 8}, ops.Axis{N: 3, Dst: 8*n + 8}
			r.check(fill, skew)
		}
		for width := 1; width <= ops.MaxWidth; width *= 2 {
			n, m := (64+skew%2*r.IntN(100))/width, (64+r.IntN(100))/width
			matrix := ops.Transfer{Rank: 2, DstWidth: width, SrcWidth: width}
			matrix.Axes[0], matrix.Axes[1] = ops.Axis{N: n, Dst: width, Src: m * width}, ops.Axis{N: m, Dst: n * width, Src: width}
			r.check(matrix, skew)
		}
	}
}

// Rows of less than a Lane go through padded buffers.
func TestNarrowTransposes(t *testing.T) {
	r := newRig(t)
	for width := 1; width <= 4; width *= 2 {
		for narrow := 2; narrow*width < kernel.Lane; narrow++ {
			for _, flip := range []int{1, -1} {
				n := pick(r, 256, 200+r.IntN(3000))
				planes := ops.Transfer{Rank: 2, DstWidth: width, SrcWidth: width}
				planes.Axes[0] = ops.Axis{N: n, Dst: width, Src: narrow * width}
				planes.Axes[1] = ops.Axis{N: narrow, Dst: n * width, Src: flip * width}
				r.check(planes, pick(r, 0, 3))
				pixels := planes
				pixels.Axes[0] = ops.Axis{N: narrow, Dst: width, Src: flip * n * width}
				pixels.Axes[1] = ops.Axis{N: n, Dst: narrow * width, Src: width}
				r.check(pixels, pick(r, 0, 3))
			}
		}
	}
}

func TestLongRuns(t *testing.T) {
	r := newRig(t)
	for _, n := range []int{bulkRun, bulkRun + 8, 3*bulkTile + 24} {
		for _, skew := range []int{0, 5} {
			rows := ops.Transfer{Rank: 2, DstWidth: 8, SrcWidth: 8}
			rows.Axes[0], rows.Axes[1] = ops.Axis{N: n / 8, Dst: 8, Src: 8}, ops.Axis{N: 3, Dst: n + 64, Src: n}
			r.check(rows, skew)
			rows.Mode, rows.Axes[0].Src, rows.Axes[1].Src = ops.Pattern, 0, 0
			for _, pattern := range []string{"7777777777777777", "7777777877777778"} {
				rows.Pattern = [16]byte([]byte(pattern))
				r.check(rows, skew)
			}
		}
	}
}

// Random bits are seldom near a tie, a limit or zero, so the source is made of numbers that are.
func TestConversionsAtTheEdges(t *testing.T) {
	r := newRig(t)
	const count = 4096
	for _, from := range tensor.DTypes() {
		for i := range count {
			mantissa := 1<<63 | r.Uint64()<<(64-r.IntN(26))>>1 + pick[uint64](r, 0, 0, 1<<11, 1<<40)
			v := tensor.Uint((mantissa>>r.IntN(65))*pick[uint64](r, 1, math.MaxUint64) - pick[uint64](r, 0, 1))
			if from.IsFloat() {
				f := math.Ldexp(float64(mantissa), r.IntN(95)-92)
				f = pick(r, f, f, f, f, math.Nextafter(f, 0), f-1, f*0x1p-120, pick(r, 0, math.Inf(1), math.NaN()))
				v = tensor.Float(f * pick(r, 1.0, -1))
			}
			for k := range from.Size() {
				b := byte(v.Convert(from).Bits() >> (8 * k))
				r.src[i*from.Size()+k], r.src[arenaSize-(count-i)*from.Size()+k] = b, b
			}
		}
		for _, to := range tensor.DTypes() {
			cast := ops.Transfer{Mode: ops.Convert, Rank: 1, DstType: to, SrcType: from, DstWidth: to.Size(), SrcWidth: from.Size()}
			cast.Axes[0] = ops.Axis{N: count, Dst: to.Size(), Src: from.Size()}
			r.check(cast, 0)
			cast.Scale, cast.Bias = []float64{1.0 / 3}, []float64{-0.1}
			r.check(cast, 0)
		}
	}
}

func BenchmarkCompile(b *testing.B) {
	r := &rig{Rand: rand.New(rand.NewPCG(1, 0)), noise: make([]byte, 200)}
	var transfers []ops.Transfer
	for len(transfers) < 200 {
		if t := r.transfer(); t.Len() < 1000 {
			t.Normalize()
			transfers = append(transfers, t)
		}
	}
	cache := Cache{Kernels: kernel.Levels[len(kernel.Levels)-1]}
	for i := 0; b.Loop(); i++ {
		t := transfers[i%len(transfers)]
		t.Axes[t.Rank-1].Dst += i * ops.MaxWidth // a layout that the cache has not seen
		cache.For(&t, nil, Near)
	}
}
