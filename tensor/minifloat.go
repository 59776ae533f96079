package tensor

import "math"

type (
	// Float16 holds the bits of an IEEE 754 half-precision number.
	Float16 uint16
	// BFloat16 holds the upper 16 bits of a float32.
	BFloat16 uint16
	// Float8E4M3 holds the bits of an 8-bit float that has no infinity.
	Float8E4M3 uint8
	// Float8E5M2 holds the upper 8 bits of a Float16.
	Float8E5M2 uint8
)

const (
	f32Sign     = 1 << 31
	f32Infinity = 0xFF << f32Mantissa
	f32Mantissa = 23
	f32Bias     = 127
)

// minifloat is a format with fewer exponent bits than float32.
type minifloat struct {
	bits, mantissa, bias uint32
	largest              uint32 // the greatest finite magnitude
	overflow             uint32 // what greater magnitudes become
	nan                  uint32
}

var (
	half = minifloat{bits: 16, mantissa: 10, bias: 15, largest: 0x7BFF, overflow: 0x7C00, nan: 0x7E00}
	e4m3 = minifloat{bits: 8, mantissa: 3, bias: 7, largest: 0x7E, overflow: 0x7E, nan: 0x7F}
	e5m2 = minifloat{bits: 8, mantissa: 2, bias: 15, largest: 0x7B, overflow: 0x7C, nan: 0x7E}
)

func (m *minifloat) encode(f float32) uint32 {
	bits := math.Float32bits(f)
	sign, magnitude := bits>>31<<(m.bits-1), bits&^f32Sign
	dropped := f32Mantissa - m.mantissa
	switch {
	case magnitude > f32Infinity:
		return sign | m.nan
	case magnitude < (f32Bias-m.bias+1)<<f32Mantissa:
		// Adding a number whose last place is one subnormal step makes the processor round.
		pivot := (f32Bias - m.bias + 1 + dropped) << f32Mantissa
		return sign | (math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(pivot)) - pivot)
	}
	return sign | min(roundOff(magnitude-(f32Bias-m.bias)<<f32Mantissa, dropped), m.overflow)
}

func (m *minifloat) decode(bits uint32) float32 {
	sign, magnitude := bits>>(m.bits-1)<<31, bits&(1<<(m.bits-1)-1)
	switch {
	case magnitude <= m.largest && magnitude >= 1<<m.mantissa:
		magnitude = magnitude<<(f32Mantissa-m.mantissa) + (f32Bias-m.bias)<<f32Mantissa
	case magnitude <= m.largest:
		step := math.Float32frombits((f32Bias - m.bias + 1 - m.mantissa) << f32Mantissa)
		magnitude = math.Float32bits(float32(magnitude) * step)
	case magnitude == m.overflow:
		magnitude = f32Infinity
	default:
		magnitude = f32Infinity | 1<<(f32Mantissa-1)
	}
	return math.Float32frombits(sign | magnitude)
}

// roundOff drops the low n bits, rounding to nearest with ties to even.
func roundOff(bits, n uint32) uint32 { return (bits + 1<<(n-1) - 1 + bits>>n&1) >> n }

// ToFloat16 rounds f to nearest, with ties to even.
func ToFloat16(f float32) Float16 { return Float16(half.encode(f)) }

// ToBFloat16 rounds f to nearest, with ties to even.
func ToBFloat16(f float32) BFloat16 {
	bits := math.Float32bits(f)
	if bits&^f32Sign > f32Infinity {
		return BFloat16(bits>>16 | 0x40)
	}
	return BFloat16(roundOff(bits, 16))
}

// ToFloat8E4M3 rounds f to nearest, with ties to even, and saturates at ±448.
func ToFloat8E4M3(f float32) Float8E4M3 { return Float8E4M3(e4m3.encode(f)) }

// ToFloat8E5M2 rounds f to nearest, with ties to even.
func ToFloat8E5M2(f float32) Float8E5M2 { return Float8E5M2(e5m2.encode(f)) }

// Float32 returns the exact value of h.
func (h Float16) Float32() float32 { return half.decode(uint32(h)) }

// Float32 returns the exact value of h.
func (h BFloat16) Float32() float32 { return math.Float32frombits(uint32(h) << 16) }

// Float32 returns the exact value of h.
func (h Float8E4M3) Float32() float32 { return e4m3.decode(uint32(h)) }

// Float32 returns the exact value of h.
func (h Float8E5M2) Float32() float32 { return e5m2.decode(uint32(h)) }
