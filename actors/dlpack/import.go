//go:build cgo

package dlpack

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// Import returns a tensor over m's memory, whose producer must have finished
// writing it. The deleter is called after the tensor's last Free and last op, on
// a thread of Go's. On failure it is called at once, and the tensor carries the error.
func Import(s *actors.Scheduler, m Managed) tensor.Tensor {
	t, err := wrap(s, m)
	if err != nil {
		m.Delete()
		return tensor.Failed(fmt.Errorf("dlpack: import: %w", err))
	}
	return t
}

func wrap(s *actors.Scheduler, m Managed) (t tensor.Tensor, err error) {
	foreign := actors.Foreign{Release: m.Delete}
	var d *description
	switch v := m.Pointer; {
	case v == nil:
		return t, fmt.Errorf("%w: the pointer is nil", tensor.ErrNoStorage)
	case m.Legacy:
		d = &(*legacy)(v).description
	case (*versioned)(v).major != majorVersion:
		return t, fmt.Errorf("%w: DLPack version %d; this is version %d", errors.ErrUnsupported, (*versioned)(v).major, majorVersion)
	default:
		d, foreign.ReadOnly = &(*versioned)(v).description, (*versioned)(v).flags&flagReadOnly != 0
	}
	layout := d.layout()
	if err := layout.Err(); err != nil {
		return t, err
	}
	if foreign.Place, err = d.place(s.Devices()); err != nil {
		return t, err
	}
	if layout.Len() > 0 {
		l, size := layout.Layout(), layout.DType().Size()
		_, end := l.Span()
		first, carry := bits.Add64(uint64(d.data), d.byteOffset, 0)
		start, borrow := bits.Sub64(first, uint64(l.Offset*size), 0)
		switch {
		case d.data == 0:
			return t, fmt.Errorf("%w: the data of %v is NULL", tensor.ErrNoStorage, layout)
		case carry+borrow > 0:
			return t, fmt.Errorf("%w: %v with a byte offset of %d leaves the address space", tensor.ErrOverflow, layout, d.byteOffset)
		}
		foreign.Address, foreign.Size = uintptr(start), end*size
		if foreign.Place.Kind != tensor.Device {
			// The producer keeps the memory in place until its deleter is called.
			foreign.Pointer = *(*unsafe.Pointer)(unsafe.Pointer(&foreign.Address))
		}
	}
	t = s.WrapMemory(foreign, layout)
	return t, t.Err()
}

// layout describes the tensor over a storage that starts at the lowest element that it reaches.
func (d *description) layout() tensor.Tensor {
	dtypes := tensor.DTypes()
	i := slices.IndexFunc(dtypes, func(dtype tensor.DType) bool { return dataTypeOf(dtype) == d.dtype })
	switch {
	case i < 0:
		return tensor.Failed(fmt.Errorf("%w: type code %d with %d bits and %d lanes is none of %v", tensor.ErrDType, d.dtype.code, d.dtype.bits, d.dtype.lanes, dtypes))
	case d.rank < 0 || d.rank > tensor.MaxRank:
		return tensor.Failed(fmt.Errorf("%w: rank %d; the limit is %d", tensor.ErrShape, d.rank, tensor.MaxRank))
	case d.rank > 0 && d.shape == nil:
		return tensor.Failed(fmt.Errorf("%w: rank %d with a NULL shape", tensor.ErrShape, d.rank))
	}
	shape := d.list(d.shape)
	if d.strides == nil { // before version 1.2 that meant row-major
		return tensor.Describe(dtypes[i], shape...)
	}
	strides := d.list(d.strides)
	t := tensor.Strided(nil, dtypes[i], shape, strides, 0)
	if t.Err() != nil {
		return t
	}
	l := t.Layout()
	low, _ := l.Span()
	return tensor.Strided(nil, dtypes[i], shape, strides, -low)
}

func (d *description) list(first *int64) []int {
	list := make([]int, d.rank)
	for i, n := range unsafe.Slice(first, d.rank) { // the producer gives one for each axis
		list[i] = int(n)
	}
	return list
}

func (d *description) place(devices []streams.Info) (tensor.Place, error) {
	// Only a GPU's own memory has a device id.
	gpu := slices.IndexFunc(devices, func(info streams.Info) bool {
		return info.Backend == "cuda" && (d.deviceType != deviceCUDA || info.Ordinal == int(d.deviceID))
	})
	switch d.deviceType {
	case deviceCPU:
	case deviceCUDAHost:
		if gpu >= 0 {
			return tensor.Place{Kind: tensor.Pinned, Device: gpu}, nil
		}
	case deviceCUDA, deviceCUDAManaged:
		if gpu < 0 {
			return tensor.Place{}, fmt.Errorf("%w: the tensor is on cuda:%d", actors.ErrNoStream, d.deviceID)
		}
		return tensor.Place{Kind: tensor.Device, Device: gpu}, nil
	default:
		return tensor.Place{}, fmt.Errorf("%w: device type %d is neither the CPU nor CUDA", errors.ErrUnsupported, d.deviceType)
	}
	return tensor.Place{Kind: tensor.Host}, nil
}
