package streamtest

import (
	"math"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

type view = func(tensor.Tensor) tensor.Tensor

func permuted(axes ...int) view {
	return func(t tensor.Tensor) tensor.Tensor { return t.Permute(axes...) }
}

func sliced(start, stop, step int) view {
	return func(t tensor.Tensor) tensor.Tensor { return t.SliceStep(-1, start, stop, step) }
}

// layouts are those that back ends have fast paths for, each large enough for several tiles and a ragged edge.
var layouts = []struct {
	name  string
	shape []int
	view  view
}{
	{"dense", []int{20011}, sliced(0, tensor.Open, 1)},
	{"misaligned", []int{9001}, sliced(1, tensor.Open, 1)},
	{"rows", []int{37, 320}, sliced(64, 256, 1)},
	{"ragged rows", []int{23, 301}, sliced(3, 290, 1)},
	{"heads", []int{2, 19, 5, 32}, permuted(0, 2, 1, 3)},
	{"transpose", []int{144, 160}, permuted(1, 0)},
	{"odd transpose", []int{131, 77}, permuted(1, 0)},
	{"batched transpose", []int{2, 48, 3, 32}, permuted(0, 2, 3, 1)},
	{"rank 6", []int{4, 3, 4, 3, 4, 8}, permuted(5, 3, 1, 4, 2, 0)},
	{"2 planes", []int{2, 1040, 2}, permuted(0, 2, 1)},
	{"3 planes", []int{2, 48, 45, 3}, permuted(0, 3, 1, 2)},
	{"4 planes", []int{2, 1001, 4}, permuted(0, 2, 1)},
	{"3 channels", []int{2, 3, 48, 45}, permuted(0, 2, 3, 1)},
	{"4 channels", []int{4, 1040}, permuted(1, 0)},
	{"swapped channels", []int{2, 1520, 3}, sliced(tensor.Open, tensor.Open, -1)},
	{"reversed rows", []int{9, 1040}, sliced(tensor.Open, tensor.Open, -1)},
	{"every other", []int{70, 128}, sliced(0, tensor.Open, 2)},
	{"dropped channel", []int{1600, 4}, sliced(0, 3, 1)},
	{"rotation", []int{80, 96}, func(t tensor.Tensor) tensor.Tensor { return t.Flip(1).Permute(1, 0) }},
	{"broadcast row", []int{256}, func(t tensor.Tensor) tensor.Tensor { return t.Broadcast(21, 256) }},
	{"broadcast column", []int{21, 1}, func(t tensor.Tensor) tensor.Tensor { return t.Broadcast(21, 256) }},
}

func testLayouts(r *rig) {
	pairs := [][2]tensor.DType{
		{tensor.U8, tensor.U8}, {tensor.BF16, tensor.BF16}, {tensor.F32, tensor.F32}, {tensor.F64, tensor.F64},
		{tensor.BF16, tensor.F32}, {tensor.F32, tensor.U8}, {tensor.F8E4M3, tensor.BF16}, {tensor.F16, tensor.F64},
	}
	for _, l := range layouts {
		for _, pair := range pairs {
			gather := func() ops.Cast {
				src := l.view(r.dense(onDevice, pair[1], l.shape...))
				return ops.Cast{Dst: r.dense(onDevice, pair[0], src.Shape()...), Src: src}
			}
			r.check(gather())
			if pair[0] != pair[1] {
				op := gather()
				op.Axis = r.IntN(op.Dst.Rank())
				r.check(r.scaled(op, !r.oneIn(3)))
			} else if dst := l.view(r.dense(onDevice, pair[0], l.shape...)); !dst.OverlapsItself() {
				r.check(ops.Copy{Dst: dst, Src: r.dense(onDevice, pair[1], dst.Shape()...)})
				r.check(ops.Fill{Dst: l.view(r.dense(onDevice, pair[0], l.shape...)), Value: tensor.FromBits(pair[0], 0x1122334455667731)})
			}
		}
	}
}

// values makes a vector on the device.
func (r *rig) values(dtype tensor.DType, bits []uint64) tensor.Tensor {
	contents := make([]byte, len(bits)*dtype.Size())
	for i, v := range bits {
		store(contents[i*dtype.Size():], dtype, v)
	}
	return tensor.Describe(dtype, len(bits)).In(r.holding(onDevice, contents, dtype.Size()).storage)
}

func upTo(n int) []uint64 {
	all := make([]uint64, n)
	for i := range all {
		all[i] = uint64(i)
	}
	return all
}

// testConversions converts every 8 and 16-bit pattern, and the hard cases of the wider dtypes, to every dtype.
func testConversions(r *rig) {
	for _, from := range tensor.DTypes() {
		bits, some := r.hardCases(from), make([]uint64, 256)
		for i := range some {
			some[i] = pick(r, bits...)
		}
		for _, to := range tensor.DTypes() {
			r.check(ops.Cast{Dst: r.dense(onDevice, to, len(bits)), Src: r.values(from, bits)})
			r.check(r.scaled(ops.Cast{Dst: r.dense(onDevice, to, len(some)), Src: r.values(from, some)}, false))
		}
	}
}

func (r *rig) hardCases(d tensor.DType) []uint64 {
	if d.Size() <= 2 {
		return upTo(1 << (8 * d.Size()))
	}
	var cases []uint64
	around := func(bits uint64) {
		negated := -bits
		if d.IsFloat() {
			negated = bits ^ 1<<(8*d.Size()-1)
		}
		cases = append(cases, bits-1, bits, bits+1, negated-1, negated, negated+1)
	}
	if !d.IsFloat() {
		for high := range 8 * d.Size() {
			// Ties of each float format, and of a first rounding to a wider one.
			for _, gap := range []int{3, 4, 8, 11, 24, 53, 64} {
				around(1<<high | 1<<high>>gap)
				around(1<<high | 3<<high>>gap)
			}
		}
		return cases
	}
	near := func(v float64) { around(convert(d, tensor.F64, math.Float64bits(v))) }
	for e := -152; e <= 129; e++ {
		near(math.Ldexp(1, e))
		near(math.Ldexp(1+0x1p-24, e))
	}
	for _, v := range []float64{0, math.Inf(1), math.NaN(), math.MaxFloat32, 127, 255, 32767, 65535, 464, 61440, 65520} {
		near(v)
	}
	for _, f := range formats {
		for bits := uint64(0); f.mantissa > 0 && bits < f.largest(); bits += 1 + r.Uint64N(1+f.largest()/256) {
			near((f.decode(bits) + f.decode(bits+1)) / 2)
		}
	}
	return cases
}

// testKnownFaults holds the mistakes of similar libraries that lie within a back end.
func testKnownFaults(r *rig) {
	materialize := func(src tensor.Tensor) {
		r.Helper()
		r.check(ops.Copy{Dst: r.dense(onDevice, src.DType(), src.Shape()...), Src: src})
	}
	materialize(r.values(tensor.F32, upTo(12)).View(3, 4).Flip(1).Permute(1, 0))
	materialize(tensor.Strided(r.values(tensor.F32, upTo(12)).Storage(), tensor.F32, []int{1, 9, 4}, []int{12, 1, 1}, 0))
	materialize(r.dense(onDevice, tensor.BF16, 2048).Slice(0, 1, 1025))
	r.check(ops.Cast{Dst: r.dense(onDevice, tensor.BF16, 2), Src: r.values(tensor.F32, []uint64{0x7F800001, 0x3E89CCD5})})

	for _, p := range r.places {
		cache := r.dense(onDevice, tensor.BF16, 2, 2, 8, 128, 64).Permute(0, 1, 4, 2, 3)
		r.check(ops.CopyBlocks{Dst: r.dense(p, tensor.BF16, 2, 2, 64, 8, 128), Src: cache, Axis: 1, From: []int{1}, To: []int{0}})
	}
	const many = 60000
	for _, p := range []place{onDevice, {kind: tensor.Host}} {
		r.check(ops.CopyBlocks{
			Dst: r.dense(p, tensor.F32, many, 4), Src: r.dense(onDevice, tensor.F32, many, 4), From: r.Perm(many), To: r.Perm(many),
		})
	}
}
