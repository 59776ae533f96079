package cpu

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

const (
	// mappedSize is the least that is allocated outside the Go heap, where it
	// does not raise the collector's target and goes back to the system when freed.
	mappedSize = 128 << 10
	hugePage   = 2 << 20
)

// The Handle of a memory is one of these.
type (
	heapMemory   struct{}
	mappedMemory []byte
)

// Alloc implements [streams.Device].
func (d *Device) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	switch {
	case kind > tensor.Disk:
		return nil, fmt.Errorf("%v memory: %w", kind, errors.ErrUnsupported)
	case size <= 0:
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	case kind == tensor.Disk:
		return d.allocDisk(size)
	}
	m := &streams.Memory{Kind: kind, Device: d, Size: size, Zeroed: true, Handle: heapMemory{}}
	align := kernel.Line
	if size >= hugePage {
		align = hugePage // the slack is never touched, so it takes no memory
	}
	var whole []byte
	if size < mappedSize {
		whole = make([]byte, size+align-1)
	} else {
		var err error
		if whole, err = mapMemory(min(size, math.MaxInt-align) + align); err != nil {
			return nil, fmt.Errorf("%w: %d bytes of host memory: %w", streams.ErrOutOfMemory, size, err)
		}
		m.Handle = mappedMemory(whole)
	}
	m.Ptr = unsafe.Pointer(&whole[-uintptr(unsafe.Pointer(&whole[0]))%uintptr(align)])
	m.Address = uintptr(m.Ptr)
	if size >= hugePage {
		adviseHuge(m.Bytes())
	}
	return m, nil
}

// Free implements [streams.Device].
func (d *Device) Free(m *streams.Memory) {
	if m.Kind == tensor.Disk {
		d.freeDisk(m)
	} else if whole, ok := m.Handle.(mappedMemory); ok {
		m.Handle = nil
		unmapMemory(whole)
	}
}
