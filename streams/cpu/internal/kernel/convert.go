package kernel

import (
	"math"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/tensor"
)

type (
	integer interface {
		int64 | int32 | int16 | int8 | uint64 | uint32 | uint16 | uint8
	}
	float interface{ float32 | float64 }
)

// addConversions sets the kernels between each dtype and F32, between integers
// and F64, and from integers to wider unsigned ones, which serve the signed too.
func (s *Set) addConversions() {
	addCast[float32, float64](s)
	addCast[float64, float32](s)
	add(s, func(out []tensor.Float16, in []float32) {
		for i, v := range in {
			// A call costs several times what a number in the normal range does.
			const leastNormal, overflow, rebias = 0x38800000, 0x47800000, (127 - 15) << 23
			bits := math.Float32bits(v)
			if m := bits &^ (1 << 31); m-leastNormal < overflow-leastNormal {
				out[i] = tensor.Float16(bits>>31<<15 | (m-rebias+0xFFF+m>>13&1)>>13)
			} else {
				out[i] = tensor.ToFloat16(v)
			}
		}
	})
	add(s, func(out []tensor.BFloat16, in []float32) {
		for i, v := range in {
			out[i] = tensor.ToBFloat16(v)
		}
	})
	add(s, func(out []float32, in []tensor.BFloat16) {
		for i, v := range in {
			out[i] = v.Float32()
		}
	})
	addDecoder(s, tensor.Float16.Float32)
	addDecoder(s, tensor.Float8E4M3.Float32)
	addDecoder(s, tensor.Float8E5M2.Float32)
	addEncoder(s, tensor.ToFloat8E4M3)
	addEncoder(s, tensor.ToFloat8E5M2)
	addInteger[int64](s, math.MinInt64, math.MaxInt64)
	addInteger[int32](s, math.MinInt32, math.MaxInt32)
	addInteger[int16](s, math.MinInt16, math.MaxInt16)
	addInteger[int8](s, math.MinInt8, math.MaxInt8)
	addInteger[uint64](s, 0, math.MaxUint64)
	addInteger[uint32](s, 0, math.MaxUint32)
	addInteger[uint16](s, 0, math.MaxUint16)
	addInteger[uint8](s, 0, math.MaxUint8)
	addFloat[float32](s)
	addFloat[float64](s)
}

// overRuns makes a kernel of a function on one run.
func overRuns[D, S any](f func(out []D, in []S)) Func {
	return func(dst, src unsafe.Pointer, a *Args, _ *Feed, _, _ unsafe.Pointer) {
		a.cells(func(d, s, _ int) { f(run[D](dst, d, a.N), run[S](src, s, a.N)) })
	}
}

func add[D, S tensor.Element](s *Set, f func(out []D, in []S)) {
	s.Convert[tensor.DTypeOf[D]()][tensor.DTypeOf[S]()] = overRuns(f)
}

func addCast[D, S integer | float](s *Set) {
	add(s, func(out []D, in []S) {
		for i, v := range in {
			out[i] = D(v)
		}
	})
}

// tabulate returns a function that makes, once, the table of f at 0 to n-1.
func tabulate[T any](n int, f func(int) T) func() []T {
	return sync.OnceValue(func() []T {
		table := make([]T, n)
		for i := range table {
			table[i] = f(i)
		}
		return table
	})
}

func addDecoder[T tensor.Float16 | tensor.Float8E4M3 | tensor.Float8E5M2](s *Set, decode func(T) float32) {
	values := tabulate(int(^T(0))+1, func(i int) float32 { return decode(T(i)) })
	add(s, func(out []float32, in []T) {
		table := values()
		for i, v := range in {
			out[i] = table[v]
		}
	})
}

// addEncoder looks up the high half of each number. The low half matters to
// rounding only in whether it is zero, which the high half's last bit can say.
func addEncoder[T tensor.Float8E4M3 | tensor.Float8E5M2](s *Set, encode func(float32) T) {
	codes := tabulate(1<<16, func(i int) T { return encode(tensor.BFloat16(i).Float32()) })
	add(s, func(out []T, in []float32) {
		table := codes()
		for i, v := range in {
			bits := math.Float32bits(v)
			out[i] = table[(bits|(bits&0xFFFF+0xFFFF))>>16]
		}
	})
}

func addInteger[T integer](s *Set, low, high T) {
	addCast[float32, T](s)
	addCast[float64, T](s)
	addCast[uint16, T](s)
	addCast[uint32, T](s)
	addCast[uint64, T](s)
	addSaturating[T, float32](s, low, high)
	addSaturating[T, float64](s, low, high)
}

func addSaturating[T integer, F float](s *Set, low, high T) {
	add(s, func(out []T, in []F) {
		for i, v := range in {
			switch {
			case v >= F(high):
				out[i] = high
			case v > F(low):
				out[i] = T(v)
			case v <= F(low):
				out[i] = low
			default:
				out[i] = 0
			}
		}
	})
}

// addFloat sets the kernels for Bool, whose bytes may hold anything, and for scaling.
func addFloat[F float](s *Set) {
	dtype := tensor.DTypeOf[F]()
	s.Convert[dtype][tensor.Bool] = overRuns(func(out []F, in []uint8) {
		for i, v := range in {
			out[i] = F(min(v, 1))
		}
	})
	add(s, func(out []bool, in []F) {
		for i, v := range in {
			out[i] = v != 0
		}
	})
	s.Scale[dtype][dtype] = func(dst, src unsafe.Pointer, a *Args, _ *Feed, scale, bias unsafe.Pointer) {
		a.cells(func(d, s, c int) {
			out, factor, offset := run[F](dst, d, a.N), F(run[float64](scale, c, 1)[0]), F(run[float64](bias, c, 1)[0])
			for i, v := range run[F](src, s, a.N) {
				out[i] = F(v*factor) + offset //nolint:unconvert // it forbids a fused multiply-add
			}
		})
	}
	s.ScaleEach[dtype][dtype] = func(dst, src unsafe.Pointer, a *Args, _ *Feed, scale, bias unsafe.Pointer) {
		a.cells(func(d, s, c int) {
			out, factors, offsets := run[F](dst, d, a.N), run[F](scale, c, a.N), run[F](bias, c, a.N)
			for i, v := range run[F](src, s, a.N) {
				out[i] = F(v*factors[i]) + offsets[i] //nolint:unconvert // it forbids a fused multiply-add
			}
		})
	}
}
