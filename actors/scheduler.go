package actors

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

// Scheduler owns devices, their streams and their memory. It is safe for
// concurrent use. Its op methods choose a stream; those of a [Stream] name one.
type Scheduler struct {
	submitter
	config   Config
	system   *actor.ActorSystem
	recorder *tracing.Recorder
	devices  []*device // the configured ones, then the host if none of them is
	host     *device   // provides Host and Disk memory
	streams  []*Stream
	// background counts the goroutines that Close waits for, apart from the streams' own.
	background sync.WaitGroup
	// lifetime ends when Close gives up waiting, or has finished.
	lifetime    context.Context
	endLifetime context.CancelFunc
	closing     chan struct{} // closed by the first Close
	closed      chan struct{} // closed when that has finished
	closeErr    error
	printer     printer

	// mu makes recording an op's accesses and queueing it one step, so that the
	// conflict tables and the mailboxes agree on the order. It is taken before
	// any other lock, and no user code runs under it.
	mu            sync.Mutex
	changed       sync.Cond // signals a change in runs or allocating
	phase         phase
	ticket        uint64
	runs          map[*run]struct{}
	buffers       map[*buffer]struct{} // all that have not been released
	outside       outside
	successes     *[successBatch]Completion
	successesLeft int
	allocating    int // calls of a pool in progress, outside the lock
}

type phase uint8

const (
	open     phase = iota
	draining       // only the runs in progress may submit
	shut
)

// Start makes a scheduler. Close it when it is no longer needed.
func Start(config Config) (*Scheduler, error) {
	err := config.complete()
	s := &Scheduler{
		config: config, system: config.System, closing: make(chan struct{}), closed: make(chan struct{}),
		runs: map[*run]struct{}{}, buffers: map[*buffer]struct{}{},
	}
	s.sched, s.changed.L, s.printer = s, &s.mu, printer{sched: s, queues: map[any]*lineQueue{}}
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	for _, backend := range config.Devices {
		if backend != nil {
			s.addDevice(backend)
		}
	}
	if s.host == nil {
		s.addDevice(cpu.New())
	}
	if err == nil {
		err = s.startStreams()
	}
	if err == nil {
		s.recorder, err = tracing.NewRecorder(config.TracerProvider, config.MeterProvider, s.Stats)
	}
	if err != nil {
		return nil, errors.Join(opError("start", err), s.Close(context.Background()))
	}
	return s, nil
}

func (s *Scheduler) startStreams() error {
	if s.system == nil {
		s.system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return s.config.Logger }))
	}
	for _, d := range s.devices {
		var err error
		if d.zeroer, err = s.newStream(d, -1, false); err != nil {
			return err
		}
		if d.index >= len(s.config.Devices) {
			continue
		}
		for i := range s.config.Streams + s.config.UrgentStreams {
			list, urgent := &d.ordinary, i >= s.config.Streams
			if urgent {
				list = &d.urgent
			}
			stream, err := s.newStream(d, len(*list), urgent)
			if err != nil {
				return err
			}
			*list = append(*list, stream)
		}
	}
	return nil
}

// accepts reports whether a submission within r, which may be nil, is allowed. It needs s.mu.
func (s *Scheduler) accepts(r *run) bool {
	if s.phase != draining {
		return s.phase == open
	}
	_, ours := s.runs[r]
	return ours
}

// System returns the actor system that hosts the streams.
func (s *Scheduler) System() *actor.ActorSystem { return s.system }

// Devices describes the configured devices, in the order in which a [tensor.Place] counts them.
func (s *Scheduler) Devices() []streams.Info {
	infos := make([]streams.Info, len(s.config.Devices))
	for i := range infos {
		infos[i] = s.devices[i].info
	}
	return infos
}

// Streams returns the number of ordinary streams on each device.
func (s *Scheduler) Streams() int { return s.config.Streams }

// Stream returns an ordinary stream of the first device. If there is no such
// stream, ops submitted to the result fail with [ErrNoStream].
func (s *Scheduler) Stream(number int) *Stream { return s.StreamOn(0, number) }

// StreamOn is like Stream for any device.
func (s *Scheduler) StreamOn(device, number int) *Stream { return s.lookUp(device, number, false) }

// UrgentStream returns a high-priority stream of a device, whose work goes
// ahead of that of the ordinary streams. The scheduler never picks one by itself.
func (s *Scheduler) UrgentStream(device, number int) *Stream { return s.lookUp(device, number, true) }

func (s *Scheduler) lookUp(device, number int, urgent bool) *Stream {
	d, err := s.device(device)
	if err == nil {
		list := d.ordinary
		if urgent {
			list = d.urgent
		}
		if number >= 0 && number < len(list) {
			return list[number]
		}
		err = fmt.Errorf("%w: stream %d of %d on %s", ErrNoStream, number, len(list), d.info.Name)
	}
	return &Stream{submitter: submitter{sched: s, err: err}}
}

func (s *Scheduler) device(index int) (*device, error) {
	if index < 0 || index >= len(s.config.Devices) {
		return nil, fmt.Errorf("%w: device %d of %d", ErrNoStream, index, len(s.config.Devices))
	}
	return s.devices[index], nil
}

// Health returns nil if the scheduler is open and every device works. A lost
// device is reported as [streams.ErrDeviceLost].
func (s *Scheduler) Health() error {
	select {
	case <-s.closing:
		return ErrClosed
	default:
	}
	var errs []error
	for _, d := range s.devices {
		errs = append(errs, d.backend.Err())
	}
	return errors.Join(errs...)
}

// Stats returns the state of each stream and each memory pool.
func (s *Scheduler) Stats() tracing.Snapshot {
	var stats tracing.Snapshot
	s.mu.Lock()
	for _, stream := range s.streams {
		if stream != stream.device.zeroer {
			ended := int(stream.retired.Load())
			stats.Streams = append(stats.Streams, tracing.StreamState{Lane: stream.lane, Queued: stream.admitted - ended, Ended: ended + stream.ranAtOnce})
		}
	}
	s.mu.Unlock()
	s.eachHeap(func(h *memoryHeap) {
		stats.Pools = append(stats.Pools, tracing.PoolState{Device: h.device.info.Name, Kind: h.kind, Usage: h.pool.Usage()})
	})
	return stats
}

// Trim returns all cached memory to the devices.
func (s *Scheduler) Trim() { s.eachHeap(func(h *memoryHeap) { h.pool.Trim() }) }

func (s *Scheduler) eachHeap(f func(*memoryHeap)) {
	for _, d := range s.devices {
		for kind := tensor.Device; kind <= tensor.Disk; kind++ {
			if h := d.heaps[kind]; h != nil {
				f(h)
			}
		}
	}
}
