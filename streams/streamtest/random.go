package streamtest

import (
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

func pick[T any](r *rig, among ...T) T { return among[r.IntN(len(among))] }

func (r *rig) oneIn(n int) bool { return r.IntN(n) == 0 }

// shape returns a shape of at most limit elements. Its sizes lie on and around the edges of vectors and tiles.
func (r *rig) shape(limit int) []int {
	shape := make([]int, pick(r, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, tensor.MaxRank))
	for _, axis := range r.Perm(len(shape)) {
		size := pick(r, 1, 2, 3, 3, 4, 5, 7, 8, 15, 16, 16, 17, 24, 32, 32, 33, 48, 64, 64, 65, 100, 128, 144, 257, 1024, 1+r.IntN(limit))
		if size > limit || len(shape) > 4 {
			size = 1 + r.IntN(min(limit, 4))
		}
		shape[axis] = size
		limit /= size
	}
	return shape
}

// view returns a tensor whose axes may be permuted, padded, stepped and flipped. If shared
// is set, it may also broadcast or overlap itself. Each twist is rare enough that
// most views have only one or two, and so reach the fast paths.
func (r *rig) view(p place, dtype tensor.DType, shape []int, shared bool) tensor.Tensor {
	order := r.Perm(len(shape))
	if r.oneIn(2) {
		slices.Sort(order)
	}
	strides, stride, steps := make([]int, len(shape)), 1, 0
	for _, axis := range slices.Backward(order) {
		if steps < 2 && r.oneIn(10) {
			stride *= pick(r, 2, 2, 3, 4)
			steps++
		}
		strides[axis] = stride
		stride *= shape[axis]
		if r.oneIn(6) {
			stride += pick(r, 1, 3, 4, 16)
		}
		if shared && r.oneIn(12) {
			strides[axis] = pick(r, 0, 0, 1)
		}
		if r.oneIn(8) {
			strides[axis] *= -1
		}
	}
	return r.strided(p, dtype, shape, strides, pick(r, 0, 0, 0, 0, 0, 1, 2, 3, 4, 8))
}

// scaled gives a cast a scale and a bias, for the whole tensor or along an axis.
func (r *rig) scaled(op ops.Cast, alongAxis bool) ops.Cast {
	n := 1
	if alongAxis {
		n = op.Dst.Dim(op.Axis)
	}
	for range n {
		op.Scale, op.Bias = append(op.Scale, r.NormFloat64()), append(op.Bias, r.NormFloat64())
	}
	return op
}

// op returns a random op on new buffers, of at most limit elements.
func (r *rig) op(to, from place, limit int) ops.Command {
	shape, dtype := r.shape(limit), pick(r, tensor.DTypes()...)
	switch kind := r.IntN(10); {
	case kind == 0 && r.takes(to, to):
		value := tensor.FromBits(dtype, pick(r, 0, r.Uint64(), r.Uint64()))
		if dtype == tensor.Bool || isNaN(dtype, value.Bits()) {
			value = tensor.FromBits(dtype, 1)
		}
		return ops.Fill{Dst: r.view(to, dtype, shape, true), Value: value}
	case kind == 1 && len(shape) > 0:
		op, other := ops.CopyBlocks{Axis: r.IntN(len(shape))}, slices.Clone(shape)
		other[op.Axis] = 1 + r.IntN(shape[op.Axis]+1)
		op.Dst, op.Src = r.view(to, dtype, shape, false), r.view(from, dtype, other, true)
		op.To = r.Perm(shape[op.Axis])[:1+r.IntN(shape[op.Axis])]
		for range op.To {
			op.From = append(op.From, r.IntN(other[op.Axis]))
		}
		return op
	case kind < 6:
		return ops.Copy{Dst: r.view(to, dtype, shape, false), Src: r.view(from, dtype, shape, true)}
	}
	op := ops.Cast{Dst: r.view(to, dtype, shape, false), Src: r.view(from, pick(r, tensor.DTypes()...), shape, true)}
	if len(shape) > 0 && r.oneIn(3) {
		op.Axis = r.IntN(len(shape))
		return r.scaled(op, r.oneIn(2))
	}
	return op
}

// pair returns two places between which the device takes a move.
func (r *rig) pair() (to, from place) {
	for {
		if to, from = pick(r, r.places...), pick(r, r.places...); r.takes(to, from) {
			return to, from
		}
	}
}

func testRandom(r *rig) {
	for range 500 * *rounds {
		r.check(r.op(onDevice, onDevice, pick(r, 300, 5000, 30000)))
	}
}

func testPlaces(r *rig) {
	for range 400 * *rounds {
		to, from := r.pair()
		r.check(r.op(to, from, pick(r, 300, 5000, 20000)))
	}
}

func testFiles(r *rig) {
	for range 80 * *rounds {
		to, from := place{kind: tensor.Disk, wrapped: r.oneIn(2)}, pick(r, r.places...)
		if !r.takes(to, from) {
			from = onDevice
		}
		if r.oneIn(2) {
			to, from = from, to
		}
		r.check(r.op(to, from, pick(r, 300, 5000)))
	}
}

// testFused runs many independent ops as one job, as the scheduler does with a run of small ones.
func testFused(r *rig) {
	for range *rounds {
		for _, count := range []int{2, 3, 7, 33, 300} {
			for _, anywhere := range []bool{false, true} {
				commands := make([]ops.Command, count)
				for i := range commands {
					to, from := onDevice, onDevice
					if anywhere {
						to, from = r.pair()
					}
					commands[i] = r.op(to, from, pick(r, 40, 40, 600, 3000))
				}
				r.check(commands...)
			}
		}
	}
}
