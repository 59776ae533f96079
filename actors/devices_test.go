package actors_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

var errInjected = errors.New("injected fault")

// asyncDevice behaves like a GPU: its streams run late, the host cannot touch
// its memory, and new memory holds garbage.
type asyncDevice struct {
	host *cpu.Device
	// hold, while locked, keeps jobs from running.
	hold sync.RWMutex
	// failLate, if set, is asked whether a job that was launched should fail.
	failLate func() bool
	lost     atomic.Pointer[error]

	live, events, waits, widest atomic.Int64
}

func newAsyncDevice() *asyncDevice { return &asyncDevice{host: cpu.New()} }

func (d *asyncDevice) Info() streams.Info {
	return streams.Info{Name: "async", Backend: "test", Async: true}
}

func (d *asyncDevice) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	inner, err := d.host.Alloc(tensor.Host, size)
	if err != nil {
		return nil, err
	}
	if garbage := inner.Bytes(); size < 1<<20 {
		for i := range garbage {
			garbage[i] = 0xA5
		}
	}
	d.live.Add(1)
	m := &streams.Memory{Kind: kind, Device: d, Size: size, Address: inner.Address, Handle: inner}
	if kind == tensor.Pinned {
		m.Ptr = inner.Ptr
	}
	return m, nil
}

func (d *asyncDevice) Free(m *streams.Memory) {
	d.live.Add(-1)
	d.host.Free(m.Handle.(*streams.Memory))
}

func (d *asyncDevice) NewStream(bool) (streams.Stream, error) { return &asyncStream{device: d}, nil }
func (d *asyncDevice) Reaches(streams.Device) bool            { return false }

func (d *asyncDevice) lose() {
	err := fmt.Errorf("%w: injected", streams.ErrDeviceLost)
	d.lost.Store(&err)
}

func (d *asyncDevice) Err() error {
	if err := d.lost.Load(); err != nil {
		return *err
	}
	return nil
}

func (d *asyncDevice) Close() error {
	if d.live.Load() != 0 || d.events.Load() != 0 {
		return fmt.Errorf("%d buffers and %d events leaked", d.live.Load(), d.events.Load())
	}
	return nil
}

type asyncStream struct {
	device *asyncDevice
	last   *asyncEvent
}

type asyncEvent struct {
	device   *asyncDevice
	done     chan struct{}
	err      error
	released atomic.Bool
}

func (e *asyncEvent) Wait() error            { <-e.done; return e.err }
func (e *asyncEvent) Elapsed() time.Duration { return time.Microsecond }
func (e *asyncEvent) Release()               { e.released.Store(true); e.device.events.Add(-1) }

func (s *asyncStream) Close() error { return nil }

func (s *asyncStream) Launch(job *streams.Job) (streams.Event, error) {
	d := s.device
	if err := d.Err(); err != nil {
		return nil, err
	}
	if job.Native != nil {
		if err := job.Native(1); err != nil {
			return nil, err
		}
	}
	before := []*asyncEvent{s.last}
	for _, e := range job.After {
		if before = append(before, e.(*asyncEvent)); e.(*asyncEvent).released.Load() {
			return nil, errors.New("told to wait for an event that was released")
		}
	}
	d.waits.Add(int64(len(job.After)))
	d.widest.Store(max(d.widest.Load(), int64(len(job.Moves))))
	moves, pageable := slices.Clone(job.Moves), false
	for i := range moves {
		m, transfer := &moves[i], *moves[i].Transfer
		m.Transfer, job.Moves[i].Kernel = &transfer, "async"
		for _, side := range []**streams.Memory{&m.To, &m.From} {
			if *side != nil && (*side).Device == streams.Device(d) {
				*side = (*side).Handle.(*streams.Memory)
			} else if *side != nil {
				pageable = true
			}
		}
	}
	e := &asyncEvent{device: d, done: make(chan struct{})}
	s.last = e
	d.events.Add(1)
	go func() {
		defer close(e.done)
		for _, other := range before {
			if other != nil {
				<-other.done
			}
		}
		runtime.Gosched()
		d.hold.RLock()
		defer d.hold.RUnlock()
		if e.err = d.Err(); e.err == nil && d.failLate != nil && d.failLate() {
			e.err = errInjected
		}
		if e.err == nil {
			e.err = cpu.Execute(moves)
		}
	}()
	if pageable {
		<-e.done
	}
	return e, nil
}

// faulty wraps a device, and calls a hook before each launch.
type faulty struct {
	streams.Device
	hook func(job *streams.Job) error
}

func (d *faulty) NewStream(urgent bool) (streams.Stream, error) {
	s, err := d.Device.NewStream(urgent)
	return faultyStream{s, d}, err
}

type faultyStream struct {
	streams.Stream
	device *faulty
}

func (s faultyStream) Launch(job *streams.Job) (streams.Event, error) {
	if err := s.device.hook(job); err != nil {
		return nil, err
	}
	return s.Stream.Launch(job)
}

// dice is a seeded source of chances for many goroutines.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func (d *dice) oneIn(n int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n) == 0
}
