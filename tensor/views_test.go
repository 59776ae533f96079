package tensor

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// positions lists where each element of a layout lies, in row-major order.
func positions(l Layout) []int {
	list := []int{l.Offset}
	for axis := range l.Rank {
		next := []int{}
		for _, p := range list {
			for i := range l.Shape[axis] {
				next = append(next, p+i*l.Strides[axis])
			}
		}
		list = next
	}
	return list
}

func TestViews(t *testing.T) {
	line, grid := Describe(F32, 6), Describe(F32, 3, 4)
	for name, c := range map[string]struct {
		got         Tensor
		shape, want []int
	}{
		"[1:4]":         {line.Slice(0, 1, 4), []int{3}, []int{1, 2, 3}},
		"[-2:99]":       {line.Slice(0, -2, 99), []int{2}, []int{4, 5}},
		"[4:2]":         {line.Slice(0, 4, 2), []int{0}, []int{}},
		"[::-2]":        {line.SliceStep(0, Open, Open, -2), []int{3}, []int{5, 3, 1}},
		"[99:-99:-4]":   {line.SliceStep(0, 99, -99, -4), []int{2}, []int{5, 1}},
		"[1:4:-1]":      {line.SliceStep(0, 1, 4, -1), []int{0}, []int{}},
		"greatest step": {line.SliceStep(0, 2, Open, math.MaxInt), []int{1}, []int{2}},
		"least step":    {line.SliceStep(0, 2, Open, math.MinInt), []int{1}, []int{2}},
		"index":         {grid.Index(-1, 1), []int{}, []int{9}},
		"select":        {grid.Select(-1, 2), []int{3}, []int{2, 6, 10}},
		"shard":         {grid.Shard(1, 1, 2), []int{3, 2}, []int{2, 3, 6, 7, 10, 11}},
		"broadcast":     {line.Slice(0, 0, 2).Broadcast(2, 2), []int{2, 2}, []int{0, 1, 0, 1}},
		"repeat":        {line.Slice(0, 0, 2).Unsqueeze(-1).Repeat(1, 2), []int{2, 2}, []int{0, 0, 1, 1}},
		"squeeze":       {grid.Slice(0, 1, 2).Squeeze(0), []int{4}, []int{4, 5, 6, 7}},
		"view of flip":  {line.Flip(0).View(2, -1), []int{2, 3}, []int{5, 4, 3, 2, 1, 0}},
		"view of empty": {Describe(U8, 0, 3).View(-1, 6), []int{0, 6}, []int{}},
		"bitcast down":  {grid.Slice(1, 3, 4).Bitcast(U16), []int{3, 2}, []int{6, 7, 14, 15, 22, 23}},
		"bitcast up":    {grid.Slice(1, 2, 4).Bitcast(F64), []int{3, 1}, []int{1, 3, 5}},
	} {
		if got := positions(c.got.Layout()); c.got.Err() != nil || !slices.Equal(c.got.Shape(), c.shape) || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v at %v, want shape %v at %v", name, c.got, got, c.shape, c.want)
		}
	}
}

// A reshape must succeed exactly when the new axes step evenly through the elements.
func TestViewIsExact(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for range 5000 {
		x := Describe(U8, 1+rng.IntN(4), 1+rng.IntN(4), 1+rng.IntN(6))
		if rng.IntN(2) == 0 {
			x = x.Permute(rng.Perm(3)...)
		}
		x = x.SliceStep(rng.IntN(3), Open, Open, []int{1, 1, 2, -1}[rng.IntN(4)])
		var shape []int
		for left := x.Len(); left > 1 && len(shape) < MaxRank-1; {
			if size := 1 + rng.IntN(left); left%size == 0 {
				shape, left = append(shape, size), left/size
			}
		}
		want, dense := positions(x.Layout()), Describe(U8, shape...).Layout()
		if dense.Len() != x.Len() {
			continue
		}
		candidate := dense
		candidate.Offset = want[0]
		for axis, size := range shape {
			if size > 1 {
				candidate.Strides[axis] = want[dense.Strides[axis]] - want[0]
			}
		}
		got := x.View(shape...)
		if possible := slices.Equal(positions(candidate), want); possible != (got.Err() == nil) || (possible && !slices.Equal(positions(got.Layout()), want)) {
			t.Fatalf("%v viewed as %v is %v", x, shape, got)
		}
	}
}

func TestBadViewsNameTheirCause(t *testing.T) {
	grid, storage := Describe(F32, 3, 4), &Storage{Size: 48}
	for _, c := range []struct {
		got  Tensor
		kind error
		text string
	}{
		{Describe(F32, 2, -3), ErrShape, "axis 1"},
		{Describe(F32, make([]int, 9)...), ErrShape, "limit of 8"},
		{Describe(F32, 1<<32, 1<<32), ErrOverflow, "4294967296"},
		{Describe(F32, 0, 1<<40, 1<<40), ErrOverflow, "2^56"},
		{Describe(F64, 1<<55), ErrOverflow, "bytes"},
		{Describe(F64, 1).Broadcast(1 << 55), ErrOverflow, "bytes"},
		{Describe(99, 1), ErrDType, "99"},
		{Tensor{}.Flip(0), ErrNoStorage, "zero Tensor"},
		{grid.Flip(2).Permute(1, 0), ErrView, "flip of F32[3 4]: bad view: there is no axis 2"},
		{grid.Flip(math.MinInt), ErrView, "no axis"},
		{grid.Index(0, 4), ErrView, "axis 1"},
		{grid.Index(0, 0, 0), ErrView, "3 indices"},
		{grid.SliceStep(1, 0, 1, 0), ErrView, "step 0"},
		{grid.Permute(0, -2), ErrView, "repeated"},
		{grid.Permute(0), ErrView, "rank 2"},
		{grid.View(5, -1), ErrShape, "12 elements"},
		{grid.View(-1, -1), ErrShape, "negative"},
		{grid.Permute(1, 0).View(12), ErrView, "materialize"},
		{grid.Broadcast(3, 5), ErrShape, "axis 1"},
		{grid.Repeat(0, 2), ErrView, "size 3"},
		{grid.Squeeze(1), ErrView, "size 4"},
		{grid.Shard(0, 0, 2), ErrView, "does not divide"},
		{grid.Shard(0, 0, 0), ErrView, "0 parts"},
		{grid.Shard(1, 2, 2), ErrView, "part 2"},
		{grid.Flip(1).Bitcast(U8), ErrView, "dense last axis"},
		{grid.Slice(1, 1, 3).Bitcast(F64), ErrView, "multiples of 8"},
		{Strided(storage, F32, []int{13}, []int{1}, 0), ErrView, "has 12"},
		{Strided(storage, F32, []int{2}, []int{-1}, 0), ErrView, "-1 to 0"},
		{Strided(storage, F32, []int{3}, []int{math.MinInt}, 0), ErrOverflow, "axis 0"},
		{Strided(storage, F32, []int{2}, []int{1}, math.MaxInt), ErrView, "offset"},
		{Strided(storage, F32, []int{2}, nil, 0), ErrView, "0 strides"},
	} {
		if err := c.got.Err(); !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.text) {
			t.Errorf("got %v, want %q with %q", err, c.kind, c.text)
		}
	}
}

func TestKnownFaults(t *testing.T) {
	if x := Describe(F32, 0).Flip(0); x.Err() != nil || x.Len() != 0 {
		t.Errorf("reversing nothing gives %v", x)
	}
	if n := Describe(U8, 1<<16, 1<<16).Len(); n != 4294967296 {
		t.Errorf("2^32 elements count as %d", n)
	}
	if !Strided(nil, F32, []int{2, 3, 1}, []int{3, 1, 3}, 0).IsContiguous() {
		t.Error("a size-1 axis defeats the contiguity test")
	}
	if shape := Describe(F32, 1, 1, 2, 2).Index(0).Shape(); !slices.Equal(shape, []int{1, 2, 2}) {
		t.Errorf("indexing gives shape %v", shape)
	}
	if op, err := Strided(nil, F16, []int{1, 2048}, []int{16384, 1}, 0).Operand(0); err != nil || op.Leading < 2048 {
		t.Errorf("a valid matrix gives %+v, %v", op, err)
	}
}

func TestOperand(t *testing.T) {
	batch := Describe(F16, 2, 3, 8).Slice(2, 0, 5)
	for _, c := range []struct {
		of   Tensor
		want Operand
	}{
		{batch, Operand{Address: 64, Rows: 3, Cols: 5, Batch: 2, Transpose: true, Leading: 8, BatchStride: 24}},
		{batch.Index(0).Permute(1, 0), Operand{Address: 64, Rows: 5, Cols: 3, Batch: 1, Leading: 8}},
		{batch.Index(0).Broadcast(4, 3, 5), Operand{Address: 64, Rows: 3, Cols: 5, Batch: 4, Transpose: true, Leading: 8}},
	} {
		if got, err := c.of.Operand(64); err != nil || got != c.want {
			t.Errorf("%v: got %+v, %v", c.of, got, err)
		}
	}
	for _, bad := range []Tensor{batch.SliceStep(2, 0, 5, 2), batch.Flip(1), batch.Flip(0), batch.Index(0, 0), batch.Index(0, 0).Broadcast(2, 5)} {
		if op, err := bad.Operand(0); err == nil {
			t.Errorf("%v is accepted as %+v", bad, op)
		}
	}
}

func TestViewsDoNotAllocate(t *testing.T) {
	x := Describe(BF16, 64, 128)
	var out Tensor
	if n := testing.AllocsPerRun(10, func() { out = x.Shard(1, 1, 8).Permute(1, 0).Flip(0).View(4, 4, -1).Index(1).Broadcast(2, 4, 64) }); n != 0 || out.Err() != nil {
		t.Errorf("%v allocations for %v", n, out)
	}
}

func TestScalesFollowViews(t *testing.T) {
	q := Describe(I8, 2, 4).Quantized(Scheme{Scale: []float64{1, 2, 3, 4}, ZeroPoint: []float64{10}, Axis: 1})
	scales := q.Flip(1).Shard(1, 0, 2).Permute(1, 0).Dense().Scales()
	var scale, bias []float64
	for _, at := range positions(scales.Layout) {
		scale, bias = append(scale, scales.Scale[at]), append(bias, scales.Bias[at])
	}
	if !slices.Equal(scale, []float64{4, 4, 3, 3}) || !slices.Equal(bias, []float64{-40, -40, -30, -30}) || !scales.Affine || scales.PerTensor() {
		t.Errorf("scale %v, bias %v", scale, bias)
	}
	if !q.Flip(0).Scales().Equal(q.Scales()) || q.Flip(1).Scales().Equal(q.Scales()) {
		t.Error("Equal is wrong")
	}
	for _, bad := range []Tensor{q.View(8), q.Quantized(Scheme{}), q.Quantized(Scheme{Scale: []float64{1, 2, 3}}), Describe(F32, 1).Quantized(Scheme{Scale: []float64{1}})} {
		if bad.Err() == nil {
			t.Errorf("%v is accepted", bad)
		}
	}
}

func TestContainerStructure(t *testing.T) {
	backed := Describe(F32, 4).In(&Storage{Size: 16})
	of := func(pairs ...any) *Container {
		c := &Container{}
		for pair := range slices.Chunk(pairs, 2) {
			c.Set(pair[0].(string), pair[1].(Tensor))
		}
		return c
	}
	c := of("z", backed, "meta", Describe(F32, 2), "a", backed)
	var visited []string
	visit := func(name string, _, _ Tensor) error { visited = append(visited, name); return nil }
	if err := c.VisitWith(of("a", backed, "z", backed, "meta", backed.Slice(0, 0, 2)), visit); err != nil || !slices.Equal(visited, []string{"z", "a"}) {
		t.Errorf("visited %v, %v", visited, err)
	}
	for name, other := range map[string]*Container{
		`"meta"`:  of("z", backed, "a", backed),
		`"extra"`: of("z", backed, "meta", Describe(F32, 2), "a", backed, "extra", backed),
		`"a"`:     of("z", backed, "meta", Describe(F32, 2), "a", backed.Slice(0, 0, 1)),
	} {
		visited = nil
		if err := c.VisitWith(other, visit); !errors.Is(err, ErrStructure) || !strings.Contains(err.Error(), name) || visited != nil {
			t.Errorf("got %v after visiting %v, want a mismatch at %s", err, visited, name)
		}
	}
	if _, err := c.Shard(0, 4, func(string, Tensor) (int, bool) { return 0, true }); !errors.Is(err, ErrView) || !strings.Contains(err.Error(), "meta") {
		t.Errorf("got %v", err)
	}
}
