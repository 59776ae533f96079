package kernels

import (
	"math"
	"math/rand/v2"
	"regexp"
	"strconv"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// take is Divisor::take.
func (d divisor) take(x *uint32) uint32 {
	quotient := (uint32(uint64(*x)*uint64(d.magic)>>32) + *x) >> d.shift
	remainder := *x - quotient*d.n
	*x = quotient
	return remainder
}

func TestDivisor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100000 {
		n := max(1, uint32(1)<<random.IntN(31)+uint32(random.IntN(3))-1)
		if random.IntN(2) == 0 {
			n = 1 + random.Uint32N(n)
		}
		last := math.MaxInt32 / n * n
		for _, x := range []uint32{0, n - 1, n, last - 1, last, math.MaxInt32, random.Uint32() / 2} {
			quotient := x
			if remainder := divideBy(int(n)).take(&quotient); quotient != x/n || remainder != x%n {
				t.Fatalf("%d / %d gave %d and %d", x, n, quotient, remainder)
			}
		}
	}
}

func TestPTXMatches(t *testing.T) {
	entries := regexp.MustCompile(`\.entry (\w+)\(\s*\.param \.align 8 \.b8 \w+\[(\d+)\]\s*\)\s*\.maxntid (\d+)`).FindAllStringSubmatch(PTX, -1)
	found := map[string][2]int{}
	for _, e := range entries {
		size, _ := strconv.Atoi(e[2])
		threads, _ := strconv.Atoi(e[3])
		found[e[1]] = [2]int{size, threads}
	}
	if len(found) != len(Names) {
		t.Errorf("the PTX has %d kernels, and Names has %d", len(found), len(Names))
	}
	for k, name := range Names {
		want := [2]int{int(unsafe.Sizeof(tileParams{})), tileThreads}
		switch Kernel(k) {
		case walkKernel:
			want = [2]int{int(unsafe.Sizeof(walkParams{})), walkThreads}
		case batchKernel:
			want = [2]int{int(unsafe.Sizeof(batchParams{})), walkThreads}
		}
		if found[name] != want {
			t.Errorf("%s has parameter bytes and threads %v, not %v", name, found[name], want)
		}
	}
}

// conflicts returns the most words that one bank serves when the first warp gathers its first elements.
func conflicts(p *tileParams, lanes int) int {
	// Shared memory serves 128 bytes at a time, so wide accesses go in parts of a warp.
	width := int(p.head.srcWidth)
	banks, worst := map[uint32]map[uint32]bool{}, 0
	for thread := range min(uint32(128/max(width, 4)), p.stores.starts) {
		first, at := p.stores.vectors.take(&thread)*uint32(lanes), p.origin
		for _, r := range p.stores.rows {
			at += r.size.take(&thread) * uint32(r.shared)
		}
		inner := p.inner.take(&first)
		word := (at + inner*uint32(p.innerShared) + inner/uint32(lanes)*p.skew + first*uint32(p.outerShared)) / 4
		if banks[word%32] == nil {
			banks[word%32] = map[uint32]bool{}
		}
		banks[word%32][word] = true
		worst = max(worst, len(banks[word%32]))
	}
	return worst
}

// No GPU times these layouts in CI, so this holds their plans to what speed depends on.
func TestPlansOfCommonLayouts(t *testing.T) {
	memory := &tensor.Storage{Size: 1 << 30}
	of := func(dtype tensor.DType, shape ...int) tensor.Tensor {
		return tensor.Describe(dtype, shape...).In(memory)
	}
	for _, c := range []struct {
		name             string
		src              tensor.Tensor
		dtype            tensor.DType
		kernel           string
		lanes, conflicts int
	}{
		{"transpose 1", of(tensor.U8, 8192, 8192).Permute(1, 0), 0, "tile_1x16", 16, 1},
		{"transpose 2", of(tensor.BF16, 4096, 14336).Permute(1, 0), 0, "tile_2x8", 8, 1},
		{"transpose 4", of(tensor.F32, 4096, 4096).Permute(1, 0), 0, "tile_4x4", 4, 2},
		{"transpose 8", of(tensor.F64, 3001, 2999).Permute(1, 0), 0, "tile_8x2", 2, 2},
		{"transpose 16", of(tensor.F64, 2048, 2048, 2).Permute(1, 0, 2), 0, "tile_16x1", 1, 1},
		{"keys", of(tensor.F16, 4, 2048, 32, 128).Permute(0, 2, 3, 1), 0, "tile_2x8", 8, 1},
		{"channels last", of(tensor.F16, 32, 256, 56, 56).Permute(0, 2, 3, 1), 0, "tile_2x8", 8, 1},
		{"rank 6", of(tensor.F32, 16, 15, 16, 15, 16, 24).Permute(5, 3, 1, 4, 2, 0), 0, "tile_4x4", 4, 2},
		{"planes", of(tensor.U8, 256, 224, 224, 3).Permute(0, 3, 1, 2), 0, "tile_1x8", 8, 2},
		{"pixels", of(tensor.U8, 256, 3, 224, 224).Permute(0, 2, 3, 1), 0, "tile_1x8", 8, 3},
		{"swapped channels", of(tensor.U8, 8, 1080, 1920, 3).Flip(3), 0, "tile_1x8", 8, 3},
		{"reversed rows", of(tensor.F32, 4096, 4096).Flip(1), 0, "tile_4x4", 4, 4},
		{"every other", of(tensor.BF16, 65536, 128).SliceStep(1, 0, tensor.Open, 2), 0, "tile_2x8", 8, 8},
		{"float planes", of(tensor.U8, 128, 224, 224, 3).Permute(0, 3, 1, 2), tensor.F32, "cast_1to4", 4, 1},
		{"transposed cast", of(tensor.F32, 4096, 4096).Permute(1, 0), tensor.BF16, "cast_4to2", 4, 2},
	} {
		var w ops.Work
		op := ops.Materialize{Src: c.src, DType: c.dtype}
		if err := op.LowerInto(&w, op.Output().In(memory)); err != nil {
			t.Fatal(err)
		}
		m := &Move{Transfer: &w.Moves[0].Transfer, To: 1 << 40, From: 2 << 40, FromSize: memory.Size}
		if !Tiles(m.Transfer) {
			t.Errorf("%s is not tiled", c.name)
			continue
		}
		l := new(Tiler).Launch(m, 264)
		p, elements := (*tileParams)(l.Params), 1
		for _, n := range p.extent[:m.Rank] {
			elements *= int(n)
		}
		overlap, dstRun := float64(elements*l.Blocks)/float64(m.Len()), int(p.dstLength)*m.DstWidth
		t.Logf("%s: box %v, runs of %d and %d bytes, %d and %d starts, %d-way conflicts, %.3f times the work",
			c.name, p.extent[:m.Rank], p.srcBytes, dstRun, p.loads.starts, p.stores.starts, conflicts(p, c.lanes), overlap)
		if Names[l.Kernel] != c.kernel || conflicts(p, c.lanes) > c.conflicts {
			t.Errorf("%s runs %s with %d-way bank conflicts", c.name, Names[l.Kernel], conflicts(p, c.lanes))
		}
		if min(int(p.srcBytes), dstRun) < 128 || elements*(m.SrcWidth+m.DstWidth) < 16<<10 || overlap > 1.1 {
			t.Errorf("%s has short runs, few bytes in flight, or too much overlap", c.name)
		}
	}
}
