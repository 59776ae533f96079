package actors

import (
	"errors"
	"sync"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// device is a back end as a scheduler holds it.
type device struct {
	backend streams.Device
	info    streams.Info
	index   int
	// plainCPU is set for the CPU back end itself, whose launches are known to be brief and to call no user code.
	plainCPU         bool
	heaps            [tensor.Disk + 1]*memoryHeap
	ordinary, urgent []*Stream
	// zeroer clears new memory. On a user's stream that could wait behind unrelated work.
	zeroer *Stream
	cursor int // where the search for an idle stream starts; guarded by Scheduler.mu
	lost   sync.Once

	mu     sync.Mutex
	extras []streams.Stream // idle back-end streams, for ops that other devices' streams run
}

func (s *Scheduler) addDevice(backend streams.Device) {
	d := &device{backend: backend, info: backend.Info(), index: len(s.devices)}
	_, d.plainCPU = backend.(*cpu.Device)
	s.devices = append(s.devices, d)
	limits := map[tensor.Kind]int{}
	if d.index < len(s.config.Devices) {
		limits[tensor.Device], limits[tensor.Pinned] = s.config.MemoryLimit, s.config.PinnedLimit
	}
	if d.info.OnHost && s.host == nil {
		s.host = d
		limits[tensor.Host], limits[tensor.Disk] = s.config.HostLimit, 0
	}
	for kind, limit := range limits {
		pool := streams.NewPool(backend, kind, limit, s.config.PoolIdle)
		d.heaps[kind] = &memoryHeap{device: d, kind: kind, pool: pool}
	}
}

// runAside runs a job to its end, outside the order of the device's streams.
func (d *device) runAside(job *streams.Job) error {
	d.mu.Lock()
	var stream streams.Stream
	if last := len(d.extras) - 1; last >= 0 {
		stream, d.extras = d.extras[last], d.extras[:last]
	}
	d.mu.Unlock()
	if stream == nil {
		var err error
		if stream, err = d.backend.NewStream(false); err != nil {
			return err
		}
	}
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.extras = append(d.extras, stream)
	}()
	return streams.Run(stream, job)
}

// noticeLoss fails the device's queued ops at once if it has been lost.
func (s *Scheduler) noticeLoss(d *device) {
	err := d.backend.Err()
	if err == nil {
		return
	}
	d.lost.Do(func() { s.config.Logger.Error("sluice: device lost", "device", d.info.Name, "error", err) })
	for _, stream := range s.streams {
		if stream.device == d {
			stream.cancelQueued(err)
		}
	}
}

func (d *device) close() error {
	var errs []error
	for _, stream := range d.extras {
		errs = append(errs, stream.Close())
	}
	return errors.Join(append(errs, d.backend.Close())...)
}
