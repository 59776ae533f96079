package actors

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// runCustom runs or launches the current task, which is a user's op.
func (s *Stream) runCustom(t *task) {
	c := t.work.Custom
	reads, readErr := s.argsOf(c.Reads, c)
	writes, writeErr := s.argsOf(c.Writes, c)
	if err := errors.Join(readErr, writeErr); err != nil {
		s.drop(t, err)
		return
	}
	ctx, end := s.opContext(t)
	returned := false
	defer func() {
		if !returned { // the op called runtime.Goexit, which ends the goroutine that serves the stream
			end()
			s.current = t
			s.drop(t, errGoexit)
			go s.serveAlone()
		}
	}()
	var err error
	if c.Run != nil {
		err = shield(func() error { return c.Run(ctx, reads, writes) })
		if t.span != nil {
			t.span.Launched("func", 1)
		}
	} else {
		err = s.launch(&flight{tasks: []*task{t}}, func(stream uintptr) error {
			return shield(func() error { return c.Launch(ctx, stream, reads, writes) })
		})
	}
	returned = true
	end()
	if c.Run == nil && err == nil {
		s.current = nil
		return
	}
	s.conclude(t, err)
}

func shield(f func() error) (err error) {
	defer catch(&err)
	return callCustom(f)
}

// opContext returns the context for a custom op, which Close can cancel, and the function that ends it.
func (s *Stream) opContext(t *task) (context.Context, func()) {
	ctx := t.ctx
	if t.span != nil {
		ctx = t.span.Ctx
	}
	ctx, cancel := context.WithCancelCause(scope{inOp: true}.attach(ctx))
	unwatch := context.AfterFunc(s.sched.lifetime, func() { cancel(ErrClosed) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

func (s *Stream) argsOf(tensors []tensor.Tensor, c *ops.Custom) ([]ops.Arg, error) {
	if c.Run == nil && !s.device.info.Async {
		return nil, fmt.Errorf("%w: %s has no raw stream; use ops.Func", errors.ErrUnsupported, s.lane.Device)
	}
	args := make([]ops.Arg, len(tensors))
	for i, t := range tensors {
		b := bufferOf(t.Storage())
		switch {
		case c.Run != nil && (b.far != nil || b.kind == tensor.Disk):
			return nil, fmt.Errorf("%w: the host cannot touch %v; copy it to host or pinned memory", ops.ErrInvalid, t)
		case c.Run == nil && b.far != s.device && (b.kind != tensor.Pinned || !b.aligned):
			return nil, fmt.Errorf("%w: %s cannot touch %v", ops.ErrInvalid, s.lane.Device, t)
		case c.Run == nil && misaligned(t.Storage(), t.DType().Size()):
			return nil, fmt.Errorf("%w: wrapped memory is not aligned for %v", tensor.ErrView, t)
		}
		if t.Len() > 0 {
			if _, err := b.bind(); err != nil {
				return nil, err
			}
		}
		args[i] = argOf(t)
	}
	return args, nil
}
