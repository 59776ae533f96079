package tensor

import (
	"fmt"
	"math"
	"slices"
)

// Scales gives each element of a tensor a scale and a bias. It is immutable.
type Scales struct {
	// Scale and Bias have the same length.
	Scale, Bias []float64
	// Layout has the tensor's shape, and maps coordinates to positions in Scale and Bias.
	Layout Layout
	// Affine is set if a bias was given.
	Affine bool
}

// NewScales returns scales for a tensor of t's shape. Scale and bias each hold
// no value, one value, or one for each position along axis. They are copied.
func NewScales(t Tensor, scale, bias []float64, axis int) (*Scales, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	s := &Scales{Layout: Layout{Rank: t.layout.Rank, Shape: t.layout.Shape}, Affine: len(bias) > 0}
	n := max(len(scale), len(bias), 1)
	if n > 1 {
		axis, err := t.layout.Axis(axis)
		if err != nil {
			return nil, err
		}
		size := t.layout.Shape[axis]
		if (len(scale) > 1 && len(scale) != size) || (len(bias) > 1 && len(bias) != size) {
			return nil, fmt.Errorf("%w: %d scales and %d biases for axis %d of %v", ErrShape, len(scale), len(bias), axis, t)
		}
		s.Layout.Strides[axis] = 1
	}
	spread := func(values []float64, identity float64) []float64 {
		if len(values) == 0 {
			values = []float64{identity}
		}
		return slices.Repeat(values, n/len(values))
	}
	// Adding -0 changes no value, whereas adding +0 changes -0.
	s.Scale, s.Bias = spread(scale, 1), spread(bias, math.Copysign(0, -1))
	return s, nil
}

// PerTensor reports whether all elements share one scale and one bias by construction.
func (s *Scales) PerTensor() bool { return s.Layout.Strides == [MaxRank]int{} }

// Equal reports whether s and other give each element the same scale and bias.
func (s *Scales) Equal(other *Scales) bool {
	if s.Layout.Rank != other.Layout.Rank || s.Layout.Shape != other.Layout.Shape {
		return false
	}
	var equal func(axis, a, b int) bool
	equal = func(axis, a, b int) bool {
		if axis == s.Layout.Rank {
			return s.Scale[a] == other.Scale[b] && s.Bias[a] == other.Bias[b]
		}
		da, db := s.Layout.Strides[axis], other.Layout.Strides[axis]
		for i := range s.Layout.Shape[axis] {
			if !equal(axis+1, a+i*da, b+i*db) {
				return false
			}
			if da == 0 && db == 0 {
				break
			}
		}
		return true
	}
	return equal(0, s.Layout.Offset, other.Layout.Offset)
}

// Scheme says what the stored values of a quantized tensor mean:
// real = (stored - ZeroPoint) * Scale.
type Scheme struct {
	// Scale holds one value for the tensor, or one for each position along Axis.
	Scale []float64
	// ZeroPoint is empty for a symmetric scheme, and otherwise sized like Scale.
	ZeroPoint []float64
	Axis      int
}

// Quantized returns t with a scheme attached. Views and dense copies of the
// result keep it, and the dequantize op applies it. The dtype must have 8 bits.
func (t Tensor) Quantized(scheme Scheme) Tensor {
	if t.Err() != nil {
		return t
	}
	fail := func(err error) Tensor { return Failed(fmt.Errorf("quantize %v: %w", t, err)) }
	if t.dtype.Size() != 1 || t.dtype == Bool {
		return fail(fmt.Errorf("%w: it must be I8, U8, F8_E4M3 or F8_E5M2", ErrDType))
	}
	if len(scheme.Scale) == 0 {
		return fail(fmt.Errorf("%w: the scheme has no scale", ErrShape))
	}
	scales, err := NewScales(t, scheme.Scale, scheme.ZeroPoint, scheme.Axis)
	if err != nil {
		return fail(err)
	}
	if scales.Affine {
		for i, scale := range scales.Scale {
			scales.Bias[i] *= -scale
		}
	}
	t.scales = scales
	return t
}

// Scales returns what turns a quantized tensor's stored values into real
// ones, or nil if t is not quantized.
func (t Tensor) Scales() *Scales { return t.scales }
