package streamtest

import (
	"math"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// predict applies an op to what the buffers should hold, one element at a time.
func (r *rig) predict(command ops.Command) {
	switch op := command.(type) {
	case ops.Copy:
		r.predict(ops.Cast{Dst: op.Dst, Src: op.Src})
	case ops.CopyBlocks:
		for i := range op.To {
			r.predict(ops.Cast{Dst: op.Dst.Select(op.Axis, op.To[i]), Src: op.Src.Select(op.Axis, op.From[i])})
		}
	case ops.Fill:
		b, dtype := r.buffers[op.Dst.Storage()], op.Dst.DType()
		each(op.Dst, op.Dst, func(to, _ int, _ *[tensor.MaxRank]int) { store(b.want[to:], dtype, op.Value.Bits()) })
	case ops.Cast:
		dst, src := r.buffers[op.Dst.Storage()], r.buffers[op.Src.Storage()]
		dstType, srcType := op.Dst.DType(), op.Src.DType()
		scaled := len(op.Scale) > 0
		each(op.Dst, op.Src.Broadcast(op.Dst.Shape()...), func(to, from int, at *[tensor.MaxRank]int) {
			bits := load(src.want[from:], srcType)
			if scaled {
				i := at[op.Axis] % len(op.Scale)
				bits = convertScaled(dstType, srcType, bits, op.Scale[i], op.Bias[i])
			} else {
				bits = convert(dstType, srcType, bits)
			}
			store(dst.want[to:], dstType, bits)
			if (scaled || dstType != srcType) && isNaN(dstType, bits) {
				dst.loose[to] = dstType
			}
		})
	default:
		r.Fatalf("the reference has no %T", op)
	}
}

// each visits the byte offsets and the coordinate of every element of two tensors of one shape.
func each(a, b tensor.Tensor, visit func(inA, inB int, at *[tensor.MaxRank]int)) {
	la, lb, sizeA, sizeB := a.Layout(), b.Layout(), a.DType().Size(), b.DType().Size()
	var at [tensor.MaxRank]int
	var walk func(axis, i, j int)
	walk = func(axis, i, j int) {
		if axis == la.Rank {
			visit(i*sizeA, j*sizeB, &at)
			return
		}
		for k := range la.Shape[axis] {
			at[axis] = k
			walk(axis+1, i+k*la.Strides[axis], j+k*lb.Strides[axis])
		}
	}
	walk(0, la.Offset, lb.Offset)
}

func load(b []byte, d tensor.DType) (bits uint64) {
	for i, v := range b[:d.Size()] {
		bits |= uint64(v) << (8 * i)
	}
	return bits
}

func store(b []byte, d tensor.DType, bits uint64) {
	for i := range d.Size() {
		b[i] = byte(bits >> (8 * i))
	}
}

// format describes a float of 16 bits or fewer by the widths of its fields.
type format struct {
	exponent, mantissa int
	finite             bool // it has no infinity, and only the pattern of all ones is a NaN
}

var formats = [tensor.Bool + 1]format{
	tensor.F16: {5, 10, false}, tensor.BF16: {8, 7, false}, tensor.F8E4M3: {4, 3, true}, tensor.F8E5M2: {5, 2, false},
}

// leastExponent is that of the smallest normal number.
func (f format) leastExponent() int { return 2 - 1<<(f.exponent-1) }
func (f format) signBit() uint64    { return 1 << (f.exponent + f.mantissa) }
func (f format) largest() uint64 {
	if f.finite {
		return f.signBit() - 2
	}
	return f.signBit() - 1<<f.mantissa - 1
}

func (f format) decode(bits uint64) float64 {
	magnitude := bits % f.signBit()
	field, fraction := int(magnitude>>f.mantissa), float64(magnitude%(1<<f.mantissa))
	v := math.NaN()
	switch {
	case field == 0:
		v = math.Ldexp(fraction, f.leastExponent()-f.mantissa)
	case magnitude <= f.largest():
		v = math.Ldexp(1+math.Ldexp(fraction, -f.mantissa), f.leastExponent()+field-1)
	case magnitude == f.largest()+1 && !f.finite:
		v = math.Inf(1)
	}
	if bits >= f.signBit() {
		return -v
	}
	return v
}

func (f format) encode(v float64) uint64 {
	if math.IsNaN(v) {
		return f.signBit() - 1
	}
	bits := f.largest() + 1
	if f.finite {
		bits--
	}
	if !math.IsInf(v, 0) {
		e := max(math.Ilogb(v), f.leastExponent())
		steps := math.RoundToEven(math.Ldexp(math.Abs(v), f.mantissa-e))
		bits = min(bits, uint64(e-f.leastExponent())<<f.mantissa+uint64(steps))
	}
	if math.Signbit(v) {
		bits += f.signBit()
	}
	return bits
}

// integer widens an integer or a Bool to 64 bits.
func integer(d tensor.DType, bits uint64) uint64 {
	switch width := 8 * d.Size(); {
	case d == tensor.Bool && bits != 0:
		return 1
	case d.IsSigned() && bits>>(width-1) != 0:
		return bits | math.MaxUint64<<width
	}
	return bits
}

// number returns an element's value, rounded once to F.
func number[F float32 | float64](d tensor.DType, bits uint64) F {
	switch {
	case d == tensor.F64:
		return F(math.Float64frombits(bits))
	case d == tensor.F32:
		return F(math.Float32frombits(uint32(bits)))
	case d.IsFloat():
		return F(formats[d].decode(bits))
	case d.IsSigned():
		return F(int64(integer(d, bits)))
	}
	return F(integer(d, bits))
}

func isNaN(d tensor.DType, bits uint64) bool { return math.IsNaN(number[float64](d, bits)) }

// convert returns an element as another dtype. Bits above that dtype's width mean nothing.
func convert(to, from tensor.DType, bits uint64) uint64 {
	switch {
	case to == from:
		return bits
	case to == tensor.F64:
		return math.Float64bits(number[float64](from, bits))
	case to == tensor.F32:
		return uint64(math.Float32bits(number[float32](from, bits)))
	case to.IsFloat():
		return formats[to].encode(float64(number[float32](from, bits)))
	case to != tensor.Bool && !from.IsFloat():
		return integer(from, bits)
	}
	v, valueBits := number[float64](from, bits), 8*to.Size()
	if to.IsSigned() {
		valueBits--
	}
	limit := math.Ldexp(1, valueBits)
	switch {
	case to == tensor.Bool && v != 0:
		return 1
	case math.IsNaN(v) || v == 0 || (v < 0 && !to.IsSigned()):
		return 0
	case v >= limit:
		return math.MaxUint64 >> (64 - valueBits)
	case v < 0:
		return -uint64(min(-v, limit))
	}
	return uint64(v)
}

func convertScaled(to, from tensor.DType, bits uint64, scale, bias float64) uint64 {
	// Converting the products keeps the compiler from fusing them with the sums.
	if to == tensor.F64 || from == tensor.F64 {
		return convert(to, tensor.F64, math.Float64bits(float64(number[float64](from, bits)*scale)+bias))
	}
	return convert(to, tensor.F32, uint64(math.Float32bits(float32(number[float32](from, bits)*float32(scale))+float32(bias))))
}
