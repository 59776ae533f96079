package streamtest

import (
	"math"
	"testing"

	"github.com/sluice/sluice/tensor"
)

// The reference judges the back ends, so it is held to values that follow from the formats' definitions.
func TestReference(t *testing.T) {
	f32 := func(v float32) uint64 { return uint64(math.Float32bits(v)) }
	for _, c := range []struct {
		to, from   tensor.DType
		bits, want uint64
	}{
		{tensor.BF16, tensor.F32, 0x3E89CCD5, 0x3E8A},
		{tensor.F16, tensor.F32, f32(65519), 0x7BFF},
		{tensor.F16, tensor.F32, f32(65520), 0x7C00},
		{tensor.F16, tensor.F32, f32(0x1p-25), 0},
		{tensor.F16, tensor.F32, f32(-0x3p-25), 0x8002},
		{tensor.F8E4M3, tensor.F16, 0xFC00, 0xFE},
		{tensor.F8E5M2, tensor.F32, f32(61440), 0x7C},
		{tensor.F32, tensor.F8E4M3, 0x7E, f32(448)},
		{tensor.F32, tensor.F8E4M3, 0x01, f32(0x1p-9)},
		{tensor.I8, tensor.F32, f32(-300), 0x80},
		{tensor.U8, tensor.F32, f32(2.9), 2},
		{tensor.I64, tensor.F32, 0x7FC00000, 0},
		{tensor.U16, tensor.I8, 0xFF, 0xFFFF},
		{tensor.Bool, tensor.F16, 0x8000, 0},
		{tensor.I32, tensor.Bool, 7, 1},
	} {
		if got := tensor.FromBits(c.to, convert(c.to, c.from, c.bits)).Bits(); got != c.want {
			t.Errorf("%v %#x as %v is %#x, not %#x", c.from, c.bits, c.to, got, c.want)
		}
	}
}
