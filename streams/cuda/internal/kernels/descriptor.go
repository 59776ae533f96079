package kernels

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

type divisor struct{ n, magic, shift uint32 }

// divideBy follows Granlund and Montgomery: the multiplier is 2^32 + magic.
func divideBy(n int) divisor {
	shift := bits.Len(uint(n - 1))
	return divisor{uint32(n), uint32((uint64(1)<<shift-uint64(n))<<32/uint64(n) + 1), uint32(shift)}
}

type scaling uint8

const (
	unscaled scaling = iota
	oneScale
	scaleVectors
	scaleElements
)

type head struct {
	dst, src                 uint64
	value                    [2]uint64
	list                     int64
	count, _                 uint32
	mode                     ops.Mode
	rank, dstWidth, srcWidth uint8
	dstType, srcType         tensor.DType
	scaling                  scaling
	blocks                   bool
}

type axis struct {
	size     divisor
	coef     int32
	dst, src int64
}

func newAxis(steps int, a ops.Axis) axis {
	return axis{divideBy(steps), int32(a.Coef), int64(a.Dst), int64(a.Src)}
}

// lists holds the block offsets and scales of a launch, each list aligned to 16 bytes.
type lists struct {
	bytes []byte
	// The layers of a CopyBlocks share the latest list of blocks.
	blocks   *ops.Blocks
	blocksAt int64
}

func (l *lists) reset() { *l = lists{bytes: l.bytes[:0]} }

// describe returns the head of a move, but for its count, and adds the list that it needs.
func (l *lists) describe(m *Move) head {
	h := head{
		dst: m.To + uint64(m.Dst), src: m.From + uint64(m.Src), mode: m.Mode, rank: uint8(m.Rank),
		dstWidth: uint8(m.DstWidth), srcWidth: uint8(m.SrcWidth), dstType: m.DstType, srcType: m.SrcType,
	}
	switch {
	case m.Mode == ops.Pattern:
		h.value = [2]uint64{binary.LittleEndian.Uint64(m.Pattern[:]), binary.LittleEndian.Uint64(m.Pattern[8:])}
	case m.Blocks != nil:
		h.blocks, h.list = true, l.addBlocks(m.Blocks)
	case m.Scale != nil:
		l.addScales(&h, m.Transfer)
	}
	return h
}

func (l *lists) addBlocks(b *ops.Blocks) int64 {
	if p := l.blocks; p != nil && p.DstStep == b.DstStep && p.SrcStep == b.SrcStep && slices.Equal(p.To, b.To) && slices.Equal(p.From, b.From) {
		return l.blocksAt
	}
	l.blocks, l.blocksAt = b, int64(len(l.bytes))
	for i := range b.To {
		l.bytes = binary.LittleEndian.AppendUint64(l.bytes, uint64(b.To[i]*b.DstStep))
		l.bytes = binary.LittleEndian.AppendUint64(l.bytes, uint64(b.From[i]*b.SrcStep))
	}
	return l.blocksAt
}

func (l *lists) addScales(h *head, t *ops.Transfer) {
	size, encode := 4, func(v float64) uint64 { return uint64(math.Float32bits(float32(v))) }
	if t.DstType == tensor.F64 || t.SrcType == tensor.F64 {
		size, encode = 8, math.Float64bits
	}
	low, high := t.Coef, t.Coef
	for _, a := range t.Axes[:t.Rank] {
		reach := (a.N - 1) * a.Coef
		low, high = low+min(reach, 0), high+max(reach, 0)
	}
	if low == high {
		h.scaling, h.value = oneScale, [2]uint64{encode(t.Scale[low]), encode(t.Bias[low])}
		return
	}
	h.scaling, h.list = scaleElements, int64(len(l.bytes)+(t.Coef-low)*2*size)
	for i := low; i <= high; i++ {
		for _, v := range [2]float64{t.Scale[i], t.Bias[i]} {
			l.bytes = binary.LittleEndian.AppendUint64(l.bytes, encode(v))[:len(l.bytes)+size]
		}
	}
	l.bytes = append(l.bytes, make([]byte, -len(l.bytes)&15)...)
}
