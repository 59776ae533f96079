//go:build cgo

package dlpack

import (
	"structs"
	"unsafe"

	"github.com/sluice/sluice/tensor"
)

// This file mirrors dlpack.h 1.3. The check in .ci/dlpack compiles against the header itself.

const (
	majorVersion, minorVersion = 1, 3

	flagReadOnly = 1 << 0

	deviceCPU         = 1
	deviceCUDA        = 2
	deviceCUDAHost    = 3
	deviceCUDAManaged = 13
)

// dataType is a DLDataType.
type dataType struct {
	_          structs.HostLayout
	code, bits uint8
	lanes      uint16
}

// typeCodes gives each dtype's DLDataTypeCode.
var typeCodes = map[tensor.DType]uint8{
	tensor.I64: 0, tensor.I32: 0, tensor.I16: 0, tensor.I8: 0,
	tensor.U64: 1, tensor.U32: 1, tensor.U16: 1, tensor.U8: 1,
	tensor.F64: 2, tensor.F32: 2, tensor.F16: 2,
	tensor.BF16: 4, tensor.Bool: 6,
	tensor.F8E4M3: 10, // e4m3fn, which has no infinity; 8 is the format that has
	tensor.F8E5M2: 12,
}

func dataTypeOf(d tensor.DType) dataType {
	return dataType{code: typeCodes[d], bits: uint8(8 * d.Size()), lanes: 1}
}

// description is a DLTensor. Its data is a number, since it may be a GPU's address.
type description struct {
	_                    structs.HostLayout
	data                 uintptr
	deviceType, deviceID int32
	rank                 int32
	dtype                dataType
	shape, strides       *int64
	byteOffset           uint64
}

// versioned is a DLManagedTensorVersioned.
type versioned struct {
	_            structs.HostLayout
	major, minor uint32
	context      uintptr
	deleter      unsafe.Pointer
	flags        uint64
	description
}

// legacy is a DLManagedTensor.
type legacy struct {
	_ structs.HostLayout
	description
	context uintptr
	deleter unsafe.Pointer
}

// Managed is a tensor in DLPack's form, together with the duty to delete it.
type Managed struct {
	// Pointer is a DLManagedTensorVersioned*, or a DLManagedTensor* if Legacy is set.
	Pointer unsafe.Pointer
	Legacy  bool
}

// CapsuleName returns the name that a Python capsule of m must have.
func (m Managed) CapsuleName() string {
	if m.Legacy {
		return "dltensor"
	}
	return "dltensor_versioned"
}

// Delete calls m's deleter, if it has one. It is for a tensor that nobody else has taken.
func (m Managed) Delete() {
	switch {
	case m.Pointer == nil:
	case m.Legacy:
		callDeleter((*legacy)(m.Pointer).deleter, m.Pointer)
	default:
		callDeleter((*versioned)(m.Pointer).deleter, m.Pointer) // every version keeps it in this place
	}
}
