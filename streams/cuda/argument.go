//go:build cuda

package cuda

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// Arg is an argument of a [Kernel]. A tensor fits a parameter of type
// sluice::Tensor, or a plain pointer if it is contiguous.
type Arg struct {
	tensor        tensor.Tensor
	reads, writes bool
	value         any
}

// Reads passes a tensor that the kernel only reads.
func Reads(t tensor.Tensor) Arg { return Arg{tensor: t, reads: true} }

// Writes passes a tensor of which the kernel sets every element, and reads none.
func Writes(t tensor.Tensor) Arg { return Arg{tensor: t, writes: true} }

// Updates passes a tensor that the kernel reads, or sets only a part of.
func Updates(t tensor.Tensor) Arg { return Arg{tensor: t, reads: true, writes: true} }

// Value passes a number of a fixed size, such as an int32 or a float32, or an array or a struct of
// them. A struct is packed, so it spells out the padding that C gives it, as fields named _.
func Value(v any) Arg { return Arg{value: v} }

// tensorParam mirrors sluice::Tensor.
type tensorParam struct {
	address                        uintptr
	length, bufferLength, offset   int
	shape, strides                 [tensor.MaxRank]int
	rank, vectorWidth, elementSize int32
	dtype                          tensor.DType
}

// encode fills a parameter. bound is the argument's tensor, if it has one.
func (a *Arg) encode(param []byte, bound ops.Arg) error {
	t := bound.Tensor
	if t.Ownership() == tensor.External && t.Len() > 0 {
		before := uintptr(t.Offset() * t.DType().Size())
		start, err := vouch(bound.Address-before, t.Storage().Size)
		if err != nil {
			return err
		}
		bound.Address = uintptr(start) + before
	}
	switch {
	case !a.reads && !a.writes:
		if a.value == nil || binary.Size(a.value) != len(param) {
			return fmt.Errorf("%w: the parameter has %d bytes, and %T is not a type of that fixed size", ops.ErrInvalid, len(param), a.value)
		}
		_, err := binary.Encode(param, binary.LittleEndian, a.value)
		return err
	case len(param) == int(unsafe.Sizeof(tensorParam{})):
		l, size := t.Layout(), t.DType().Size()
		// The parameter is aligned, has this size, and holds no Go pointer.
		*(*tensorParam)(unsafe.Pointer(&param[0])) = tensorParam{
			bound.Address, t.Len(), t.Storage().Size / size, l.Offset, l.Shape, l.Strides,
			int32(l.Rank), int32(vectorWidth(&l, size, bound.Address)), int32(size), t.DType(),
		}
		return nil
	case len(param) != int(unsafe.Sizeof(bound.Address)):
		return fmt.Errorf("%w: the parameter has %d bytes, so it is neither a sluice::Tensor nor a pointer", ops.ErrInvalid, len(param))
	case !t.IsContiguous():
		return fmt.Errorf("%w: the parameter is a pointer, and %v is not contiguous", ops.ErrInvalid, t)
	}
	binary.LittleEndian.PutUint64(param, uint64(bound.Address))
	return nil
}

// vectorWidth returns how many elements divide the address, the dense innermost axes and every other stride.
func vectorWidth(l *tensor.Layout, size int, address uintptr) int {
	bits, run, dense := ops.MaxWidth|int(address), 1, true
	for axis := l.Rank - 1; axis >= 0; axis-- {
		if l.Shape[axis] == 1 {
			continue
		}
		if dense = dense && l.Strides[axis] == run; dense {
			run *= l.Shape[axis]
		} else {
			bits |= l.Strides[axis] * size
		}
	}
	bits |= run * size
	return max(bits&-bits/size, 1)
}
