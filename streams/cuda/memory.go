//go:build cuda

package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// allocated is the Handle of memory from Alloc.
type allocated struct{}

// Alloc implements [streams.Device].
func (d *Device) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	m := &streams.Memory{Kind: kind, Device: d, Size: size, Handle: allocated{}}
	err := d.do(fmt.Sprintf("allocate %d bytes of %v memory", size, kind), func() (err error) {
		switch {
		case size <= 0:
			return ops.ErrInvalid
		case kind == tensor.Device:
			address, err := cu.MemAlloc(int64(size))
			m.Address = uintptr(address)
			return err
		case kind == tensor.Pinned:
			m.Ptr, err = allocPinned(size)
			m.Address = uintptr(m.Ptr)
			return err
		}
		return errors.ErrUnsupported
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Free implements [streams.Device].
func (d *Device) Free(m *streams.Memory) {
	// The driver refuses only if the context is dead, which do records. The memory then goes with the context.
	_ = d.do("free", func() error {
		if m.Kind == tensor.Pinned {
			return cu.MemFreeHost(m.Ptr)
		}
		return cu.MemFree(cu.DevicePtr(m.Address))
	})
}

// distance says how a device's kernels reach a memory.
type distance uint8

const (
	local distance = iota
	peer
	pinned
	pageable // they do not
)

// locate returns the address of m in the current context, which is d's.
func (d *Device) locate(m *streams.Memory) (uint64, distance, error) {
	owner, ours := m.Device.(*Device)
	start, far := m.Address, local
	switch {
	case m.Kind == tensor.Pinned && ours:
		start, far = uintptr(m.Ptr), pinned
	case m.HostSide():
		return 0, pageable, nil
	case !ours || !d.Reaches(owner):
		return 0, 0, fmt.Errorf("%w: its streams do not reach the memory of that device", ops.ErrInvalid)
	case owner.gpu != d.gpu:
		far = peer
	}
	if m.Handle != nil {
		return uint64(start), far, nil
	}
	address, err := vouch(start, m.Size)
	if far == pinned && errors.Is(err, ops.ErrInvalid) {
		return 0, pageable, nil
	}
	return address, far, err
}

// vouch has the driver confirm a user's memory, since a kernel that touches
// a bad pointer ends the context for the whole process.
func vouch(start uintptr, size int) (address uint64, err error) {
	if address, err = devicePointer(start); err == nil {
		_, err = devicePointer(start + uintptr(size-1))
	}
	if errors.Is(err, cu.InvalidValue) {
		err = fmt.Errorf("%w: the %d wrapped bytes at %#x are not memory that this GPU reaches", ops.ErrInvalid, size, start)
	}
	return address, err
}
