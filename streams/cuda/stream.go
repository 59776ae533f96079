//go:build cuda

package cuda

import (
	"errors"
	"fmt"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda/internal/kernels"
)

const (
	tableSlots     = 4
	tableSlotBytes = 256 << 10
)

// stream's unexported methods need the context to be current.
type stream struct {
	device *Device
	raw    cu.Stream
	// Tables have a ring of their own, because launching a batch that reads staging uploads one.
	staging, tables ring
	// table is on the device. One is enough, since each upload follows the last reader in stream order.
	table *streams.Memory

	tiler kernels.Tiler
	batch kernels.Batch
	// nearest is the least distance among the moves in batch.
	nearest distance
}

// NewStream implements [streams.Device].
func (d *Device) NewStream(urgent bool) (streams.Stream, error) {
	s := &stream{device: d}
	s.staging = ring{stream: s, slots: make([]slot, d.stagingSlots), slotBytes: d.staging / d.stagingSlots &^ (ringAlign - 1)}
	s.tables = ring{stream: s, slots: make([]slot, tableSlots), slotBytes: tableSlotBytes}
	priority := 0
	if urgent {
		priority = d.urgentPriority
	}
	if err := d.do("make a stream", func() (err error) {
		s.raw, err = cu.MakeStreamWithPriority(priority, cu.NonBlocking)
		return err
	}); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *stream) Close() error {
	d := s.device
	if s.raw == cu.NoStream {
		return nil
	}
	s.staging.release()
	s.tables.release()
	if s.table != nil {
		d.Free(s.table)
	}
	return d.unlessLost(d.do("close a stream", s.raw.Destroy))
}

func (s *stream) Launch(job *streams.Job) (streams.Event, error) {
	d := s.device
	if err := d.Err(); err != nil {
		return nil, err
	}
	var e *event
	if err := d.do("launch", func() (err error) {
		if s.raw == cu.NoStream {
			return errors.New("the stream is closed")
		}
		if e, err = d.newEvent(job.Timed); err != nil {
			return err
		}
		enqueued := false
		defer func() { // also if a native job ends its goroutine
			if !enqueued {
				e.Release()
				err = s.abandon(err)
			}
		}()
		err = s.enqueue(job, e)
		enqueued = err == nil
		return err
	}); err != nil {
		return nil, err
	}
	return e, nil
}

func (s *stream) enqueue(job *streams.Job, e *event) error {
	for _, after := range job.After {
		earlier, ok := after.(*event)
		if !ok {
			return fmt.Errorf("%w: the job waits for a %T", ops.ErrInvalid, after)
		}
		if err := s.raw.Wait(earlier.end, 0); err != nil {
			return err
		}
	}
	if e.timed {
		if err := e.start.Record(s.raw); err != nil {
			return err
		}
	}
	if job.Native != nil {
		if err := job.Native(rawStream(s.raw)); err != nil {
			return err
		}
	}
	for i := range job.Moves {
		if err := s.move(&job.Moves[i], len(job.Moves) == 1); err != nil {
			return err
		}
	}
	if err := s.flush(); err != nil {
		return err
	}
	if err := s.staging.drain(); err != nil {
		return err
	}
	return e.end.Record(s.raw)
}

// abandon drops what a failed job has not launched, and waits for what it has.
func (s *stream) abandon(cause error) error {
	s.batch.Reset()
	s.staging.forget()
	if err := s.await(); err != nil {
		return err
	}
	return cause
}

// await blocks until the stream is idle. It prefers an event, since waiting for a stream spins.
func (s *stream) await() error {
	if e, err := s.device.newEvent(false); err == nil {
		defer e.Release()
		if e.end.Record(s.raw) == nil {
			return e.synchronize()
		}
	}
	if err := s.raw.Synchronize(); err != nil {
		return s.device.lose(err)
	}
	return nil
}
