//go:build cgo

package dlpack

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

// Options configures [Export]. The zero value gives a versioned, writable tensor.
type Options struct {
	// Legacy gives a DLManagedTensor, for a consumer from before DLPack 1.0. It cannot be read-only.
	Legacy bool
	// ReadOnly tells the consumer not to write. NumPy obeys, and PyTorch does not.
	ReadOnly bool
	// NegativeStrides allows a flipped view, which NumPy takes. PyTorch aborts the process on one.
	NegativeStrides bool
}

// Export waits for the earlier ops on t, and lends its memory. The result goes
// to a consumer, or else to [Managed.Delete]. The caller still frees t, and may do so at once.
// A quantized tensor gives its elements without their scales.
func Export(ctx context.Context, s *actors.Scheduler, t tensor.Tensor, options Options) (Managed, error) {
	for axis, stride := range t.Strides() {
		if stride < 0 && t.Dim(axis) > 1 && t.Len() > 0 && !options.NegativeStrides {
			return Managed{}, fmt.Errorf("dlpack: export: %w: axis %d of %v is reversed, which PyTorch cannot take; materialize it, or set NegativeStrides", errors.ErrUnsupported, axis, t)
		}
	}
	future := s.Export(ctx, t)
	lease, err := future.Await(ctx)
	if err != nil {
		// If only the wait failed, the lease may yet be granted.
		actors.Then(context.Background(), future, func(_ context.Context, late *actors.Export) (any, error) {
			late.Release()
			return nil, nil
		})
		return Managed{}, fmt.Errorf("dlpack: %w", err)
	}
	readOnly := options.ReadOnly || lease.ReadOnly
	if readOnly && options.Legacy {
		lease.Release()
		return Managed{}, fmt.Errorf("dlpack: export: %w: the legacy struct cannot say that %v is read-only", errors.ErrUnsupported, t)
	}

	// The memory may be a Go slice, which C may keep only while it is pinned. Pin ignores other memory.
	pins := new(runtime.Pinner)
	if len(lease.Storage) > 0 {
		pins.Pin(&lease.Storage[0])
	}
	p, deleter := newParcel(func() {
		pins.Unpin()
		lease.Release()
	})
	if options.Legacy {
		*(*legacy)(unsafe.Pointer(p)) = legacy{description: p.describe(lease), deleter: deleter}
	} else {
		p.header = versioned{major: majorVersion, minor: minorVersion, description: p.describe(lease), deleter: deleter}
		if readOnly {
			p.header.flags = flagReadOnly
		}
	}
	return Managed{unsafe.Pointer(p), options.Legacy}, nil
}

// describe fills in p's lists. The byte offset stays 0, which is all that some consumers read correctly.
func (p *parcel) describe(lease *actors.Export) description {
	t, layout := lease.Tensor, lease.Tensor.Layout()
	for axis := range layout.Rank {
		p.shape[axis], p.strides[axis] = int64(layout.Shape[axis]), int64(layout.Strides[axis])
		if layout.Shape[axis] == 1 || t.Len() == 0 { // the stride is never used, but its sign is checked
			p.strides[axis] = max(p.strides[axis], -p.strides[axis])
		}
	}
	d := description{deviceType: deviceCPU, rank: int32(layout.Rank), dtype: dataTypeOf(t.DType()), shape: &p.shape[0], strides: &p.strides[0]}
	if lease.Device.Backend == "cuda" {
		switch lease.Kind {
		case tensor.Device:
			d.deviceType, d.deviceID = deviceCUDA, int32(lease.Device.Ordinal)
		case tensor.Pinned:
			d.deviceType = deviceCUDAHost
		}
	}
	switch {
	case t.Len() == 0: // its data is NULL
	case lease.Storage != nil:
		d.data = uintptr(unsafe.Pointer(&lease.Storage[layout.Offset*t.DType().Size()]))
	default:
		d.data = lease.Address
	}
	return d
}
