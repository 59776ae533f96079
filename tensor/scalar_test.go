package tensor

import (
	"errors"
	"math"
	"testing"
)

func f32(f float32) Scalar { return FromBits(F32, uint64(math.Float32bits(f))) }

// Each finite pattern is checked against its definition, and each boundary between two of them from both sides.
func TestEverySmallFloat(t *testing.T) {
	for _, f := range []struct {
		dtype          DType
		mantissa, bias int
		largest, over  uint64
	}{{F16, 10, 15, 0x7BFF, 0x7C00}, {BF16, 7, 127, 0x7F7F, 0x7F80}, {F8E4M3, 3, 7, 0x7E, 0x7E}, {F8E5M2, 2, 15, 0x7B, 0x7C}} {
		sign := uint64(1) << (8*f.dtype.Size() - 1)
		value := func(bits uint64) float64 {
			exponent, fraction := int(bits>>f.mantissa), math.Ldexp(float64(bits%(1<<f.mantissa)), -f.mantissa)
			if exponent == 0 {
				return math.Ldexp(fraction, 1-f.bias)
			}
			return math.Ldexp(1+fraction, exponent-f.bias)
		}
		rounds := func(v float32, want uint64) {
			if up, down := f32(v).Convert(f.dtype).Bits(), f32(-v).Convert(f.dtype).Bits(); up != want || down != want|sign {
				t.Fatalf("±%g to %v gives %#x and %#x, want %#x", v, f.dtype, up, down, want)
			}
		}
		for bits := range f.largest + 1 {
			if got := FromBits(f.dtype, bits|sign).Float64(); got != -value(bits) || !math.Signbit(got) {
				t.Fatalf("%v %#x is %g", f.dtype, bits|sign, got)
			}
			middle, next := float32((value(bits)+value(bits+1))/2), min(bits+1, f.over)
			rounds(float32(value(bits)), bits)
			rounds(math.Nextafter32(middle, 0), bits)
			rounds(middle, min(bits+bits%2, f.over))
			rounds(math.Nextafter32(middle, math.MaxFloat32), next)
		}
		rounds(math.MaxFloat32, f.over)
		rounds(float32(math.Inf(1)), f.over)
		for bits := f.over + 1; bits < sign; bits++ {
			if got := FromBits(f.dtype, bits).Float64(); !math.IsNaN(got) {
				t.Fatalf("%v %#x is %g", f.dtype, bits, got)
			}
		}
		if got := FromBits(F32, 0x7F800001).Convert(f.dtype); !math.IsNaN(got.Float64()) {
			t.Errorf("a NaN becomes %v in %v", got, f.dtype)
		}
	}
}

func TestConvert(t *testing.T) {
	for _, c := range []struct {
		got  Scalar
		want string
	}{
		{Float(-2.9).Convert(I8), "-2"},
		{Float(300).Convert(I8), "127"},
		{Float(-1).Convert(U32), "0"},
		{Float(math.NaN()).Convert(I32), "0"},
		{Float(0x1p63).Convert(I64), "9223372036854775807"},
		{Float(0x1p63).Convert(U64), "9223372036854775808"},
		{Float(math.Inf(-1)).Convert(I64), "-9223372036854775808"},
		{Int(-1).Convert(U16), "65535"},
		{Int(200).Convert(I8).Convert(I64), "-56"},
		{Float(math.NaN()).Convert(Bool), "1"},
		{Float(math.Copysign(0, -1)).Convert(Bool), "0"},
		{FromBits(Bool, 7).Convert(F32), "1"},
		{Int(1<<62 + 1<<38 + 1).Convert(F32).Convert(I64), "4611686568183201792"}, // one rounding, not two
		{Float(1 + 0x1p-11 + 0x1p-40).Convert(F16), "1"},                          // two roundings, through F32
		{Float(0.1).Convert(BF16), "0.100097656"},
		{Float(1e10).Convert(F16), "+Inf"},
		{f32(1+0x1p-12).ConvertScaled(F32, 1+0x1p-12, -(1 + 0x1p-11)), "0"}, // a fused multiply-add gives 2^-24
		{f32(1+0x1p-12).ConvertScaled(F64, 1+0x1p-12, -(1 + 0x1p-11)), "5.960464477539063e-08"},
	} {
		if c.got.String() != c.want {
			t.Errorf("got %v %v, want %s", c.got.DType(), c.got, c.want)
		}
	}
	if got := FromBits(F32, 0x3E89CCD5).Convert(BF16).Hex(); got != "3e8a" {
		t.Errorf("got %s", got)
	}
}

func TestFit(t *testing.T) {
	for _, c := range []struct {
		value Scalar
		dtype DType
		fits  bool
	}{
		{Int(255), U8, true}, {Int(256), U8, false}, {Int(-1), U64, false}, {Uint(math.MaxUint64), U64, true},
		{Uint(1 << 63), I64, false}, {Float(0x1p63), I64, false}, {Float(0x1p64), U64, false}, {Float(-0x1p63), I64, true},
		{Float(1.5), I32, false}, {Float(math.NaN()), I32, false}, {Int(1), Bool, true}, {Int(-1), Bool, true},
		{Float(0.1), F16, true}, {Float(65520), F16, false}, {Float(math.Inf(1)), F16, true}, {Float(1e39), F32, false},
		{Int(448), F8E4M3, true}, {Int(500), F8E4M3, false}, {Float(math.Inf(1)), F8E4M3, false}, {Float(math.NaN()), F8E4M3, true},
	} {
		if _, err := c.value.Fit(c.dtype); (err == nil) != c.fits || (err != nil && !errors.Is(err, ErrRange)) {
			t.Errorf("%v in %v: %v", c.value, c.dtype, err)
		}
	}
}

func TestParseDType(t *testing.T) {
	names := map[string]DType{"torch.bfloat16": BF16, "Float8_E4M3FN": F8E4M3, "np.uint16": U16, "bool": Bool, "f8_e5m2": F8E5M2}
	for _, d := range DTypes() {
		names[d.String()] = d
	}
	for name, want := range names {
		if got, err := ParseDType(" " + name); got != want || err != nil {
			t.Errorf("%q gives %v, %v", name, got, err)
		}
	}
	if _, err := ParseDType("float"); !errors.Is(err, ErrDType) {
		t.Errorf("got %v", err)
	}
}
