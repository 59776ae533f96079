package actors

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// Close refuses new work, lets the admitted ops and the runs in progress
// finish, and then releases all memory, streams and devices. It may be called
// more than once, and while others submit.
//
// If ctx ends first, the ops that have not been launched are dropped, the
// contexts of runs and custom ops are cancelled, and Close returns ctx's error.
// The release then follows as soon as the launched ops have ended; call Close
// again to wait for it. Exported memory, and its device, last until the export
// is released.
func (s *Scheduler) Close(ctx context.Context) error {
	if insideOp(ctx) || s.ownsRun(scopeOf(ctx).run) {
		return opError("close", ErrDeadlock)
	}
	s.mu.Lock()
	if s.phase == open {
		s.phase = draining
		close(s.closing)
		go s.tearDown()
	}
	s.mu.Unlock()
	select {
	case <-s.closed:
	case <-ctx.Done():
	}
	select {
	case <-s.closed:
		return s.closeErr
	default:
		s.abort()
		return opError("close", dropped(ctx))
	}
}

func (s *Scheduler) ownsRun(r *run) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ours := s.runs[r]
	return ours
}

func (s *Scheduler) abort() {
	s.endLifetime()
	s.mu.Lock()
	s.phase = shut
	runs := slices.Collect(maps.Keys(s.runs))
	s.mu.Unlock()
	for _, stream := range s.streams {
		stream.cancelQueued(ErrClosed)
	}
	for _, r := range runs {
		r.cancel(ErrClosed)
	}
}

func (s *Scheduler) tearDown() {
	s.mu.Lock()
	for len(s.runs) > 0 {
		s.changed.Wait()
	}
	s.phase = shut
	for s.allocating > 0 {
		s.changed.Wait()
	}
	s.mu.Unlock()

	for _, stream := range s.streams {
		stream.awaitIdle()
	}
	for _, stream := range s.streams {
		stream.completer.Wait()
	}
	s.printer.flush()
	var errs []error
	for _, stream := range s.streams {
		errs = append(errs, stream.stop())
	}
	s.freeAll()
	s.background.Wait()
	s.eachHeap(func(h *memoryHeap) { h.pool.Close() })
	if s.recorder != nil {
		errs = append(errs, s.recorder.Close())
	}
	if !s.abandon() {
		errs = append(errs, s.closeDevices())
	}
	s.closeErr = errors.Join(errs...)
	s.endLifetime()
	close(s.closed)
}

func (s *Scheduler) closeDevices() error {
	var errs []error
	for _, d := range s.devices {
		errs = append(errs, d.close())
	}
	return errors.Join(errs...)
}
