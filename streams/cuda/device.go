//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda/internal/kernels"
)

var errClosed = errors.New("the device is closed")

// opens counts the devices ever opened.
var opens atomic.Uint64

// Device is one GPU. Several may be open on the same GPU; they share its context.
type Device struct {
	settings
	id              uint64
	info            streams.Info
	gpu             cu.Device
	context         cu.CUContext
	functions       []cu.Function // by kernels.Kernel
	multiprocessors int
	maxPitch        int
	urgentPriority  int

	lost   atomic.Pointer[error]
	closed atomic.Bool
	events eventPool

	mu      sync.Mutex
	modules map[string]cu.Module // by PTX; guarded by mu
	peers   map[uint64]bool      // by id, whether this device reaches it; guarded by mu
}

// Open opens the GPU that the driver numbers ordinal. The first time on a machine, the
// driver compiles the kernels and caches them.
func Open(ordinal int, options ...Option) (*Device, error) {
	d := &Device{
		settings: settings{staging: defaultStaging, stagingSlots: stagingSlots},
		id:       opens.Add(1),
		info:     streams.Info{Name: fmt.Sprintf("cuda:%d", ordinal), Backend: "cuda", Ordinal: ordinal, Async: true},
		modules:  map[string]cu.Module{},
		peers:    map[uint64]bool{},
	}
	for _, option := range options {
		if err := option(&d.settings); err != nil {
			return nil, d.fail("open", err)
		}
	}
	err := d.identify()
	if err == nil {
		d.context, err = d.gpu.RetainPrimaryCtx()
	}
	if err != nil {
		return nil, d.fail("open", err)
	}
	if err := d.do("load the kernels", d.prepare); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) identify() error {
	count, err := cu.NumDevices()
	if err != nil {
		return err
	}
	if d.info.Ordinal < 0 || d.info.Ordinal >= count {
		return fmt.Errorf("there is no such GPU; the driver has %d", count)
	}
	if d.gpu, err = cu.GetDevice(d.info.Ordinal); err != nil {
		return err
	}
	if d.info.Model, err = d.gpu.Name(); err != nil {
		return err
	}
	var major, unified int
	for attribute, value := range map[cu.DeviceAttribute]*int{
		cu.ComputeCapabilityMajor: &major, cu.UnifiedAddressing: &unified, cu.MultiprocessorCount: &d.multiprocessors, cu.MaxPitch: &d.maxPitch,
	} {
		if *value, err = d.gpu.Attribute(attribute); err != nil {
			return err
		}
	}
	switch version := cu.Version(); {
	case version < 12000:
		return fmt.Errorf("the driver is for CUDA %d.%d, and sluice needs 12.0: %w", version/1000, version%1000/10, errors.ErrUnsupported)
	case major < 8 || unified == 0:
		return fmt.Errorf("sluice needs compute capability 8.0 and unified addressing, which %s lacks: %w", d.info.Model, errors.ErrUnsupported)
	}
	return nil
}

// prepare gets every function at once, since a driver that loads one on first use may wait for the whole GPU.
func (d *Device) prepare() (err error) {
	d.functions = make([]cu.Function, len(kernels.Names))
	for i, name := range kernels.Names {
		if d.functions[i], err = d.function(kernels.PTX, name); err != nil {
			return err
		}
	}
	_, d.urgentPriority, err = cu.StreamPriorityRange()
	return err
}

// function loads PTX, once, and returns one of its kernels.
func (d *Device) function(ptx, name string) (cu.Function, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	module, ok := d.modules[ptx]
	if !ok {
		var err error
		if module, err = loadModule(ptx); err != nil {
			return cu.Function{}, err
		}
		d.modules[ptx] = module
	}
	return module.Function(name)
}

// Do calls f with the device's context current, for driver calls that belong to no
// stream, such as making a cuBLAS handle or allocating memory to wrap.
func (d *Device) Do(f func() error) error { return d.do("call", f) }

func (d *Device) do(what string, f func() error) error {
	if d.closed.Load() {
		return d.fail(what, errClosed)
	}
	return d.fail(what, d.within(f))
}

// within holds the goroutine to its thread, since a context is current on a thread.
func (d *Device) within(f func() error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.PushCurrentCtx(d.context); err != nil {
		return err
	}
	defer func() {
		if popped := popContext(); err == nil {
			err = popped
		}
	}()
	return f()
}

// fail names the device and the action in an error, and classifies those of the driver.
func (d *Device) fail(what string, err error) error {
	switch {
	case err == nil || errors.Is(err, streams.ErrDeviceLost):
		return err
	case fatal(err):
		return d.lose(err)
	case errors.Is(err, streams.ErrOutOfMemory):
		return err
	case errors.Is(err, cu.OutOfMemory):
		err = streams.ErrOutOfMemory
	case status(err) != 0:
		err = fmt.Errorf("%w (%s)", err, explain(err))
	}
	return fmt.Errorf("%s: %s: %w", d.info.Name, what, err)
}

// lose records the driver's error as the end of the device, and returns the first such cause.
func (d *Device) lose(cause error) error {
	err := fmt.Errorf("%s: %w: %w (%s)", d.info.Name, streams.ErrDeviceLost, cause, explain(cause))
	d.lost.CompareAndSwap(nil, &err)
	return d.Err()
}

// Info implements [streams.Device].
func (d *Device) Info() streams.Info { return d.info }

// Err implements [streams.Device].
func (d *Device) Err() error {
	if err := d.lost.Load(); err != nil {
		return *err
	}
	return nil
}

// Reaches implements [streams.Device]. It enables peer access where the hardware has it.
func (d *Device) Reaches(other streams.Device) bool {
	peer, ok := other.(*Device)
	if !ok || peer.closed.Load() {
		return false
	}
	if peer.gpu == d.gpu {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	reaches, known := d.peers[peer.id]
	if !known {
		// Access is never disabled, since others in the process may rely on it.
		if can, err := d.gpu.CanAccessPeer(peer.gpu); err == nil && can != 0 {
			err = d.do("enable peer access", func() error { return peer.context.EnablePeerAccess(0) })
			reaches = err == nil || errors.Is(err, cu.PeerAccessAlreadyEnabled)
		}
		d.peers[peer.id] = reaches
	}
	return reaches
}

// Close implements [streams.Device]. It may be called twice. The driver destroys the
// context, with all that a lost device could not free, when its last user releases it.
func (d *Device) Close() error {
	if d.closed.Swap(true) {
		return nil
	}
	err := d.within(func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		err := d.events.destroy()
		for _, module := range d.modules {
			err = errors.Join(err, module.Unload())
		}
		return err
	})
	return d.unlessLost(d.fail("close", errors.Join(err, d.gpu.ReleasePrimaryCtx())))
}

// unlessLost drops the error of a release, if the reason is that the context is dead.
func (d *Device) unlessLost(err error) error {
	if d.lost.Load() != nil {
		return nil
	}
	return err
}
