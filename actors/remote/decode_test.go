package remote

import (
	"math"
	"math/rand/v2"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

const fuzzSize = 512

// judge visits every element of a move that decode accepts, and then runs it between guards.
func judge(t *testing.T, m *wire.Move) (accepted bool) {
	var x ops.Transfer
	if decode(&x, m, fuzzSize, fuzzSize) != nil || x.Len() > 1<<16 {
		return false
	}
	written := map[int]bool{}
	var walk func(axis, dst, src, coef int)
	walk = func(axis, dst, src, coef int) {
		if axis < x.Rank {
			for i, a := 0, x.Axes[axis]; i < a.N; i++ {
				walk(axis+1, dst+i*a.Dst, src+i*a.Src, coef+i*a.Coef)
			}
			return
		}
		outside := func(at, width, size int) bool { return at < 0 || at > size-width || at%width != 0 }
		if outside(dst, x.DstWidth, fuzzSize) || (x.Scale != nil && outside(coef, 1, len(x.Scale))) ||
			(x.Mode != ops.Pattern && (written[dst] || outside(src, x.SrcWidth, fuzzSize))) {
			t.Fatalf("accepted %v, which has an element at %d from %d with scale %d", m, dst, src, coef)
		}
		written[dst] = true
	}
	for i := range x.BlockCount() {
		dst, src := x.Block(i)
		walk(0, dst, src, x.Coef)
	}
	room, from := aligned(3*fuzzSize), streams.HostMemory(aligned(fuzzSize))
	for i := range room {
		room[i] = 0xA5
	}
	if x.Mode == ops.Pattern {
		from = nil
	}
	ok(t, onHost(&x, streams.HostMemory(room[fuzzSize:2*fuzzSize]), from))
	for i, b := range room {
		if at := i - fuzzSize; b != 0xA5 && !written[at&^(x.DstWidth-1)] {
			t.Fatalf("%v wrote byte %d", m, at)
		}
	}
	return true
}

func randomMove(r *rand.Rand) *wire.Move {
	number := func(low, high, unit int64) int64 {
		if r.IntN(40) == 0 {
			return []int64{math.MinInt64, math.MaxInt64, 1 << 62, -1 << 62, 1 << 32, maxExtent, -1, 0, 3}[r.IntN(9)]
		}
		return (low + r.Int64N(high-low+1)) * unit
	}
	dtypes := tensor.DTypes()
	to, from := dtypes[r.IntN(len(dtypes))], dtypes[r.IntN(len(dtypes))]
	m := &wire.Move{Mode: r.Uint32N(3), Align: 1 << r.IntN(5)}
	if m.GetMode() != uint32(ops.Convert) {
		from = to
	} else if r.IntN(2) == 0 {
		m.Scale, m.Bias, m.Coef = make([]float64, 16), make([]float64, 16), number(0, 16, 1)
	}
	dst, src := int64(to.Size()), int64(from.Size())
	m.DstType, m.SrcType, m.DstWidth, m.SrcWidth, m.Pattern = uint32(to), uint32(from), uint32(dst), uint32(src), make([]byte, dst)
	m.Dst, m.Src = number(0, 64, dst), number(0, 64, src)
	for range 1 + r.IntN(3) {
		m.Axes = append(m.Axes, number(1, 4, 1), number(-4, 12, dst), number(-4, 12, src), number(-1, 2, 1))
	}
	for range r.IntN(2) * r.IntN(4) {
		m.ToBlocks, m.FromBlocks = append(m.ToBlocks, number(0, 4, 1)), append(m.FromBlocks, number(0, 4, 1))
		m.DstStep, m.SrcStep = number(-9, 9, dst), number(-9, 9, src)
	}
	return m
}

func TestDecodeAcceptsOnlySafeMoves(t *testing.T) {
	r, accepted := rand.New(rand.NewPCG(8, 1)), 0
	const tries = 20000
	for range tries {
		if judge(t, randomMove(r)) {
			accepted++
		}
	}
	if accepted < tries/10 || accepted > tries*9/10 {
		t.Errorf("%d of %d moves were accepted, which tests little", accepted, tries)
	}
}

func FuzzDecode(f *testing.F) {
	r := rand.New(rand.NewPCG(8, 2))
	for range 20 {
		f.Add(must(proto.Marshal(randomMove(r))))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if m := new(wire.Move); proto.Unmarshal(data, m) == nil {
			judge(t, m)
		}
	})
}
