// Package cpu is the back end that runs on the host's cores.
package cpu

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// Device is the host. Its Device, Pinned and Host memory are all ordinary memory.
type Device struct{ _ byte }

// New returns a CPU device.
func New() *Device { return &Device{} }

// Info implements [streams.Device].
func (*Device) Info() streams.Info { return streams.Info{Name: "cpu", Backend: "cpu", OnHost: true} }

// Alloc implements [streams.Device].
func (d *Device) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	if kind == tensor.Disk {
		return d.allocDisk(size)
	}
	b := make([]byte, size+63)
	ptr := unsafe.Pointer(&b[-uintptr(unsafe.Pointer(&b[0]))&63])
	return &streams.Memory{Kind: kind, Device: d, Size: size, Ptr: ptr, Address: uintptr(ptr), Zeroed: true}, nil
}

// Free implements [streams.Device].
func (d *Device) Free(m *streams.Memory) {
	if m.Kind == tensor.Disk {
		d.freeDisk(m)
	}
}

// NewStream implements [streams.Device].
func (*Device) NewStream(bool) (streams.Stream, error) { return stream{}, nil }

// Reaches implements [streams.Device].
func (*Device) Reaches(streams.Device) bool { return false }

// Err implements [streams.Device].
func (*Device) Err() error { return nil }

// Close implements [streams.Device].
func (*Device) Close() error { return nil }

type stream struct{}

func (stream) Close() error { return nil }

func (stream) Launch(job *streams.Job) (streams.Event, error) {
	if job.Native != nil {
		return nil, fmt.Errorf("the CPU has no raw stream: %w", errors.ErrUnsupported)
	}
	return nil, Execute(job.Moves)
}

// Execute runs independent moves between host-side memories, and returns when
// they have ended. Other back ends pack and unpack their staging with it.
func Execute(moves []streams.Move) error {
	for i := range moves {
		m := &moves[i]
		if m.To.File != nil || (m.From != nil && m.From.File != nil) {
			if err := moveFile(m); err != nil {
				return err
			}
			continue
		}
		m.Kernel = "scalar"
		for block := range m.BlockCount() {
			dst, src := m.Block(block)
			walk(m, m.Rank-1, dst, src, m.Coef)
		}
	}
	return nil
}

func walk(m *streams.Move, axis, dst, src, coef int) {
	if axis == 0 && m.Mode == ops.Bits && m.Class <= ops.Rows {
		copy(m.To.Bytes()[dst:][:m.Axes[0].N*m.DstWidth], m.From.Bytes()[src:])
		return
	}
	if axis >= 0 {
		for i, a := 0, m.Axes[axis]; i < a.N; i++ {
			walk(m, axis-1, dst+i*a.Dst, src+i*a.Src, coef+i*a.Coef)
		}
		return
	}
	out := m.To.Bytes()[dst:][:m.DstWidth]
	switch m.Mode {
	case ops.Bits:
		copy(out, m.From.Bytes()[src:])
	case ops.Pattern:
		copy(out, m.Pattern[:])
	case ops.Convert:
		v := tensor.FromBytes(m.SrcType, m.From.Bytes()[src:])
		if m.Scale != nil {
			v = v.ConvertScaled(m.DstType, m.Scale[coef], m.Bias[coef])
		}
		for i := range out {
			out[i] = byte(v.Convert(m.DstType).Bits() >> (8 * i))
		}
	}
}
