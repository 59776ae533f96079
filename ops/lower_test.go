package ops

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/tensor"
)

var spaces uint64

func alloc(dtype tensor.DType, shape ...int) tensor.Tensor {
	t := tensor.Describe(dtype, shape...)
	spaces++
	return t.In(&tensor.Storage{Size: t.Bytes(), Space: spaces})
}

func lower(t *testing.T, op Command) *Work {
	t.Helper()
	w := &Work{}
	if err := op.Lower(w); err != nil {
		t.Fatal(err)
	}
	return w
}

func TestLoweringFindsTheSimplestForm(t *testing.T) {
	cube, pairs := alloc(tensor.F32, 8, 8, 8), alloc(tensor.F16, 8, 8, 2)
	into := func(src tensor.Tensor) Copy { return Copy{alloc(src.DType(), src.Shape()...), src} }
	for name, c := range map[string]struct {
		op          Command
		class       Class
		rank, width int
	}{
		"dense":           {into(cube), Contiguous, 1, 16},
		"scalar":          {into(cube.Index(1, 2, 3)), Contiguous, 1, 4},
		"both permuted":   {Copy{alloc(tensor.F32, 8, 8, 8).Permute(2, 0, 1).Flip(1), cube.Permute(2, 0, 1).Flip(1)}, Contiguous, 1, 16},
		"misaligned":      {into(alloc(tensor.BF16, 2048).Slice(0, 1, 1025)), Contiguous, 1, 2},
		"column shard":    {into(alloc(tensor.F32, 8, 8, 16).Shard(2, 1, 2)), Rows, 2, 16},
		"broadcast row":   {into(cube.Index(0, 0).Broadcast(5, 8)), Rows, 2, 16},
		"transpose":       {into(cube.Permute(2, 0, 1)), Transpose, 2, 4},
		"pairs transpose": {into(pairs.Permute(1, 0, 2)), Transpose, 2, 4},
		"reversed":        {into(cube.Flip(0).Flip(1).Flip(2)), General, 1, 4},
		"broadcast fill":  {FillZero{cube.Broadcast(3, 8, 8, 8)}, Contiguous, 1, 16},
		"cast":            {Cast{Dst: alloc(tensor.BF16, 8, 8, 8), Src: cube}, Contiguous, 1, 2},
	} {
		if m := lower(t, c.op).Moves[0]; m.Class != c.class || m.Rank != c.rank || m.DstWidth != c.width {
			t.Errorf("%s: got %v of rank %d and width %d", name, m.Class, m.Rank, m.DstWidth)
		}
	}
}

func TestInvalidOpsNameTheirCause(t *testing.T) {
	a, b := alloc(tensor.F32, 4, 3), alloc(tensor.F32, 4, 3)
	quantized := func(scale float64) tensor.Tensor {
		return alloc(tensor.I8, 2).Quantized(tensor.Scheme{Scale: []float64{scale}})
	}
	for _, c := range []struct {
		op   Command
		kind error
		text string
	}{
		{Copy{a, b.Permute(1, 0)}, tensor.ErrShape, "src [3 4] does not broadcast to dst [4 3]: its axis 0"},
		{Copy{a, alloc(tensor.F16, 4, 3)}, tensor.ErrDType, "use cast"},
		{Copy{a, b.Flip(5)}, tensor.ErrView, "src: flip"},
		{Copy{a, tensor.Describe(tensor.F32, 4, 3)}, tensor.ErrNoStorage, "src"},
		{Copy{a.Index(0).Broadcast(4, 3), b}, ErrSelfOverlap, "[0 1]"},
		{Copy{tensor.Strided(a.Storage(), tensor.F32, []int{4, 3}, []int{2, 1}, 0), b}, ErrSelfOverlap, "[2 1]"},
		{Copy{quantized(1), quantized(2)}, tensor.ErrDType, "different scales"},
		{Fill{alloc(tensor.U8, 1), tensor.Int(256)}, tensor.ErrRange, "U8"},
		{Cast{Dst: a, Src: b, Scale: []float64{1, 2}, Axis: 1}, tensor.ErrShape, "2 scales"},
		{Dequantize{a, b}, tensor.ErrDType, "not quantized"},
		{CopyBlocks{Dst: a, Src: b, From: []int{0, 1}, To: []int{3, -1}}, ErrSelfOverlap, "block 3"},
		{CopyBlocks{Dst: a, Src: b, From: []int{4}, To: []int{0}}, tensor.ErrView, "from: bad view: block 4"},
		{CopyBlocks{Dst: a, Src: b, From: []int{1}, To: []int{0, 1}}, ErrInvalid, "to has 2"},
		{CopyBlocks{Dst: a, Src: b, Axis: 2}, tensor.ErrView, "axis 2"},
		{CopyBlocks{Dst: a, Src: b.Slice(1, 0, 1)}, tensor.ErrShape, "[4 1]"},
		{CopyBlocks{Layers: []Layer{{a, b}, {a, b}}, From: []int{0}, To: []int{0}}, ErrSelfOverlap, "layer 1"},
		{Concat{Dst: a, Srcs: []tensor.Tensor{b, b}}, tensor.ErrShape, "source 1"},
		{Concat{Dst: a, Srcs: []tensor.Tensor{b.Slice(0, 0, 1)}}, tensor.ErrShape, "fill 1"},
		{Pad{Dst: a.Slice(0, 0, 1), Rows: []tensor.Tensor{b.View(12)}}, tensor.ErrShape, "row 0"},
		{Pad{Dst: a}, tensor.ErrShape, "0 rows"},
		{Func{Writes: []tensor.Tensor{a}}, ErrInvalid, "no function"},
	} {
		var w Work
		if err := c.op.Lower(&w); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.text) {
			t.Errorf("%s: got %v, want %q with %q", c.op.Name(), err, c.kind, c.text)
		}
		if !slices.ContainsFunc(w.Accesses, func(a Access) bool { return a.Write }) {
			t.Errorf("%s with %q does not say what it was to write", c.op.Name(), c.text)
		}
	}
}

// origin is where a byte, or a converted element, comes from.
type origin struct{ src, coef int }

// trace records the origin of each destination that t writes.
func trace(t *Transfer, into map[int]origin) {
	var walk func(axis, dst, src, coef int)
	walk = func(axis, dst, src, coef int) {
		if axis < t.Rank {
			for i, a := 0, t.Axes[axis]; i < a.N; i++ {
				walk(axis+1, dst+i*a.Dst, src+i*a.Src, coef+i*a.Coef)
			}
			return
		}
		for i := range t.DstWidth {
			into[dst+i] = origin{src + i%t.SrcWidth, coef}
		}
	}
	for i := range t.BlockCount() {
		dst, src := t.Block(i)
		walk(0, dst, src, t.Coef)
	}
}

func TestStagingDoesWhatTheTransferDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	view := func(dtype tensor.DType, shape []int) tensor.Tensor {
		order, sizes, back := rng.Perm(3), make([]int, 3), make([]int, 3)
		for i, axis := range order {
			sizes[i], back[axis] = shape[axis], i
		}
		return alloc(dtype, sizes...).Permute(back...).SliceStep(rng.IntN(3), tensor.Open, tensor.Open, 1-2*rng.IntN(2))
	}
	for range 1000 {
		shape := []int{2 + rng.IntN(4), 1 + rng.IntN(9), 1 + rng.IntN(16)}
		dst, src := view(tensor.F16, shape), view(tensor.F16, shape)
		op := []Command{
			Copy{dst, src},
			Copy{dst, src.Slice(1, 0, 1)},
			CopyBlocks{Dst: dst, Src: src, From: []int{1, 1}, To: []int{-1, 0}},
			Cast{Dst: dst, Src: view(tensor.U8, shape), Scale: make([]float64, shape[1]), Axis: 1},
		}[rng.IntN(4)]
		whole := &lower(t, op).Moves[0].Transfer
		want, got := map[int]origin{}, map[int]origin{}
		trace(whole, want)
		limit, plain := 16+rng.IntN(200), Side(rng.IntN(2))
		for piece := range whole.Pieces(limit, []Side{plain, 1 - plain}[:1+rng.IntN(2)]...) {
			in, out, size := piece.Through(plain, 32)
			staged, final := map[int]origin{}, map[int]origin{}
			trace(&in, staged)
			trace(&out, final)
			if keys := slices.Sorted(maps.Keys(staged)); size > limit || len(keys) != size || keys[0] != 32 || keys[size-1] != 31+size {
				t.Fatalf("%+v stages %d bytes as %v, with a limit of %d", piece, size, keys, limit)
			}
			for at, o := range final {
				got[at] = origin{staged[o.src].src, staged[o.src].coef + o.coef}
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("%+v in pieces of %d through side %d differs", op, limit, plain)
		}
	}
}
