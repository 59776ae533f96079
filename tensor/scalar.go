package tensor

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
)

// Scalar is one value of any dtype. Its [Scalar.Convert] defines the
// conversion rules that every back end follows.
type Scalar struct {
	dtype DType
	bits  uint64
}

// Float returns v as an F64 scalar.
func Float(v float64) Scalar { return Scalar{F64, math.Float64bits(v)} }

// Int returns v as an I64 scalar.
func Int(v int64) Scalar { return Scalar{I64, uint64(v)} }

// Uint returns v as a U64 scalar.
func Uint(v uint64) Scalar { return Scalar{U64, v} }

// FromBits returns the scalar of dtype d that the low bits encode.
func FromBits(d DType, bits uint64) Scalar { return Scalar{d, bits & d.mask()} }

// FromBytes returns the scalar of dtype d at the start of b, little-endian.
func FromBytes(d DType, b []byte) Scalar {
	var word [8]byte
	copy(word[:], b[:d.Size()])
	return Scalar{d, binary.LittleEndian.Uint64(word[:])}
}

func (d DType) mask() uint64 { return math.MaxUint64 >> (64 - 8*d.Size()) }

// DType returns the type of s.
func (s Scalar) DType() DType { return s.dtype }

// Bits returns the encoding of s in the low bits.
func (s Scalar) Bits() uint64 { return s.bits }

// integer returns an integer or Bool, sign-extended to 64 bits.
func (s Scalar) integer() uint64 {
	switch {
	case s.dtype.IsSigned():
		spare := 64 - 8*s.dtype.Size()
		return uint64(int64(s.bits<<spare) >> spare)
	case s.dtype == Bool:
		return min(s.bits, 1)
	}
	return s.bits
}

// Float32 returns the float32 nearest to s.
func (s Scalar) Float32() float32 {
	switch s.dtype {
	case F64:
		return float32(math.Float64frombits(s.bits))
	case F32:
		return math.Float32frombits(uint32(s.bits))
	case F16:
		return Float16(s.bits).Float32()
	case BF16:
		return BFloat16(s.bits).Float32()
	case F8E4M3:
		return Float8E4M3(s.bits).Float32()
	case F8E5M2:
		return Float8E5M2(s.bits).Float32()
	case U64:
		return float32(s.bits)
	default:
		return float32(int64(s.integer()))
	}
}

// Float64 returns the float64 nearest to s.
func (s Scalar) Float64() float64 {
	switch {
	case s.dtype == F64:
		return math.Float64frombits(s.bits)
	case s.dtype.IsFloat():
		return float64(s.Float32())
	case s.dtype == U64:
		return float64(s.bits)
	}
	return float64(int64(s.integer()))
}

// Convert returns s as dtype d.
//
//   - To a float: round to nearest with ties to even, through F32 for 16 and 8
//     bits. Overflow gives infinity, or ±448 for F8E4M3. NaN stays a NaN.
//   - Float to integer: truncate and saturate. NaN gives 0.
//   - Integer to integer: wrap.
//   - To Bool: whether s differs from zero.
func (s Scalar) Convert(d DType) Scalar {
	var bits uint64
	switch {
	case d == s.dtype:
		return s
	case d == F64:
		bits = math.Float64bits(s.Float64())
	case d == F32:
		bits = uint64(math.Float32bits(s.Float32()))
	case d == F16:
		bits = uint64(ToFloat16(s.Float32()))
	case d == BF16:
		bits = uint64(ToBFloat16(s.Float32()))
	case d == F8E4M3:
		bits = uint64(ToFloat8E4M3(s.Float32()))
	case d == F8E5M2:
		bits = uint64(ToFloat8E5M2(s.Float32()))
	case d == Bool:
		if s.Float64() != 0 {
			bits = 1
		}
	case s.dtype.IsFloat():
		bits = saturate(s.Float64(), d)
	default:
		bits = s.integer()
	}
	return FromBits(d, bits)
}

func saturate(v float64, d DType) uint64 {
	high, low := d.mask(), int64(0)
	if d.IsSigned() {
		high >>= 1
		low = ^int64(high)
	}
	switch {
	case math.IsNaN(v):
		return 0
	case v >= float64(high):
		return high
	case v <= float64(low):
		return uint64(low)
	case v < 0:
		return uint64(int64(v))
	}
	return uint64(v)
}

// ConvertScaled returns s*scale + bias as dtype d. It computes in F32, or in
// F64 if either dtype is F64, and rounds after each of the two steps.
func (s Scalar) ConvertScaled(d DType, scale, bias float64) Scalar {
	// The explicit conversions of the products forbid a fused multiply-add.
	if d == F64 || s.dtype == F64 {
		return Float(float64(s.Float64()*scale) + bias).Convert(d)
	}
	v := float32(s.Float32()*float32(scale)) + float32(bias)
	return Scalar{F32, uint64(math.Float32bits(v))}.Convert(d)
}

// Fit is Convert for a value that must keep its meaning. It allows a float to
// round and any value to become a Bool, and otherwise returns [ErrRange] if d cannot hold s.
func (s Scalar) Fit(d DType) (Scalar, error) {
	if !s.dtype.Valid() || !d.Valid() {
		return Scalar{}, fmt.Errorf("%w: cannot convert %v to %v", ErrDType, s.dtype, d)
	}
	out := s.Convert(d)
	before, after := s.Float64(), out.Float64()
	var fits bool
	switch {
	case d == Bool:
		fits = true
	case d == F8E4M3:
		const halfwayPastLargest = 464
		fits = math.IsNaN(before) || math.Abs(before) <= halfwayPastLargest
	case d.IsFloat():
		fits = math.IsInf(before, 0) || !math.IsInf(after, 0)
	case s.dtype.IsFloat():
		// The greatest 64-bit integers round up to the first float that is too large.
		fits = before == after && before < 0x1p64 && (d != I64 || before < 0x1p63)
	default:
		fits = before == after
	}
	if !fits {
		return Scalar{}, fmt.Errorf("%w: %v cannot hold %v", ErrRange, d, s)
	}
	return out, nil
}

// String prints an integer in decimal, a Bool as 0 or 1, and a float in the
// shortest form that reads back as the same F32 (F64 for F64).
func (s Scalar) String() string {
	switch {
	case s.dtype == F64:
		return strconv.FormatFloat(s.Float64(), 'g', -1, 64)
	case s.dtype.IsFloat():
		return strconv.FormatFloat(s.Float64(), 'g', -1, 32)
	case s.dtype.IsSigned():
		return strconv.FormatInt(int64(s.integer()), 10)
	}
	return strconv.FormatUint(s.integer(), 10)
}

// Hex prints the bits of s, two digits a byte.
func (s Scalar) Hex() string { return fmt.Sprintf("%0*x", 2*s.dtype.Size(), s.bits) }
