package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// Export is a lease on a tensor's memory, for code outside sluice. The memory
// stays valid until Release, even after Free or Close. The scheduler does not
// order later ops against what the holder does.
type Export struct {
	// Arg gives the tensor and its first element. See also [ops.Elements].
	ops.Arg
	// Start and Size are the range of addresses that the tensor reaches: what an RDMA library registers.
	Start uintptr
	Size  int
	Kind  tensor.Kind
	// Device holds or pinned the memory. Its Ordinal is the device id.
	Device streams.Info
	// ReadOnly is set if the memory was wrapped as such. The holder must then not write it.
	ReadOnly bool

	release func()
}

// Release ends the lease. Further calls do nothing.
func (e *Export) Release() { e.release() }

// Export resolves to a lease on t once all earlier ops on t have ended, so the
// holder may read and write it. It fails for disk and remote tensors. If it
// succeeds the lease must be released, even if nobody is still waiting for it.
func (s *Scheduler) Export(ctx context.Context, t tensor.Tensor) *Future[*Export] {
	tk := s.newTask(ctx, "export")
	tk.harmless = true
	err := cmp.Or(tk.work.Declare(t, true), tk.work.Declare(t, false))
	var b *buffer
	if err == nil {
		b, err = s.holdForExport(t)
	}
	barrier := s.send(tk, err)

	result := derived[*Export](nil)
	barrier.promise.subscribe(func() {
		err := barrier.promise.err
		release := sync.OnceFunc(func() { s.endExport(b) })
		if err == nil {
			result.value = newExport(t, release)
		} else if b != nil {
			release()
		}
		result.promise.resolve(err)
	})
	return result
}

func newExport(t tensor.Tensor, release func()) *Export {
	b, layout, size := bufferOf(t.Storage()), t.Layout(), t.DType().Size()
	e := &Export{Arg: argOf(t), Kind: b.kind, Device: b.sched.host.info, ReadOnly: b.readOnly, release: release}
	if b.kind != tensor.Host {
		e.Device = b.sched.devices[t.Storage().Place.Device].info
	}
	if low, high := layout.Span(); high > low {
		e.Start, e.Size = e.Address-uintptr((layout.Offset-low)*size), (high-low)*size
	}
	return e
}

// argOf adds a tensor's memory, which is bound. An empty tensor gets none,
// since nothing has waited for that memory or zeroed it.
func argOf(t tensor.Tensor) ops.Arg {
	arg := ops.Arg{Tensor: t}
	if t.Len() == 0 {
		return arg
	}
	m := bufferOf(t.Storage()).memory.Load()
	arg.Address = m.Address + uintptr(t.Offset()*t.DType().Size())
	if m.Ptr != nil {
		arg.Storage = m.Bytes()[:t.Storage().Size:t.Storage().Size]
	}
	return arg
}

func (s *Scheduler) holdForExport(t tensor.Tensor) (*buffer, error) {
	b, err := s.ownBuffer(t.Storage())
	if err != nil {
		return nil, err
	}
	if b.kind == tensor.Disk || (b.far != nil && b.far.info.Backend == "remote") {
		return nil, fmt.Errorf("%w: %v has no address in this process", errors.ErrUnsupported, t)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.phase == shut:
		return nil, ErrClosed
	case b.refs == 0:
		return nil, tensor.ErrFreed
	case s.outside.exported == nil:
		s.outside.exported = map[*buffer]struct{}{}
	}
	b.exports++
	s.outside.exported[b] = struct{}{}
	return b, nil
}

func (s *Scheduler) endExport(b *buffer) {
	s.mu.Lock()
	s.unexport(b)
	last := s.outside.abandoned && len(s.buffers) == 0
	s.mu.Unlock()
	if last {
		<-s.closed
		if err := s.closeDevices(); err != nil {
			s.config.Logger.Error("sluice: closing the devices failed", "error", err)
		}
	}
}

// unexport needs s.mu.
func (s *Scheduler) unexport(b *buffer) {
	if b.exports--; b.exports == 0 {
		delete(s.outside.exported, b)
		s.retire(b)
	}
}
