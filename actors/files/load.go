package files

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

var onDisk = tensor.Place{Kind: tensor.Disk}

// Tensor returns e as a read-only disk tensor, which the caller frees. It
// carries an error if sluice cannot use e. Nothing is read until an op asks for
// it, except that a big-endian array is first copied to a temporary file.
func (e Entry) Tensor(ctx context.Context, s *actors.Scheduler) tensor.Tensor {
	if e.array == nil || !e.array.BigEndian {
		return e.wrap(s, e.Layout())
	}
	layout := e.Layout()
	stored := e.wrap(s, tensor.Describe(tensor.U8, layout.Len(), layout.DType().Size()))
	if stored.Err() != nil {
		return stored
	}
	defer stored.Free()
	swapped := s.AllocLike(onDisk, stored)
	if swapped.Err() != nil {
		return swapped
	}
	s.Copy(ctx, swapped, stored.Flip(1)) // a failure marks swapped, and so reaches whatever reads it
	return layout.In(swapped.Storage())
}

// Bytes returns the bytes of e as they lie in its file, whatever its dtype, as
// a read-only disk vector of U8. The caller frees it.
func (e Entry) Bytes(s *actors.Scheduler) tensor.Tensor {
	return e.wrap(s, tensor.Describe(tensor.U8, e.Size))
}

func (e Entry) wrap(s *actors.Scheduler, layout tensor.Tensor) tensor.Tensor {
	if layout.Err() != nil {
		return layout
	}
	e.source.users.Add(1)
	t := s.WrapMemory(actors.Foreign{Place: onDisk, File: e.source.file, Offset: int64(e.Offset), Size: e.Size, Release: e.source.release}, layout)
	if t.Err() != nil {
		e.source.release()
	}
	return t
}

// Tensors returns [Entry.Tensor] of every entry, in a container that the caller
// frees. A member that sluice cannot use carries its error.
func (in *Input) Tensors(ctx context.Context, s *actors.Scheduler) *tensor.Container {
	c := &tensor.Container{}
	for _, e := range in.Entries {
		c.Set(e.Name, e.Tensor(ctx, s))
	}
	return c
}

// Load copies every entry to a new contiguous tensor in a place. Later ops may
// use the tensors at once, and the caller frees them, even after a failure. A
// member that sluice cannot use carries its error, and does not fail the load.
func (in *Input) Load(ctx context.Context, s *actors.Scheduler, place tensor.Place) (*tensor.Container, *actors.Completion) {
	c := &tensor.Container{}
	return c, s.Run(ctx, "load", func(ctx context.Context) error {
		for _, e := range in.Entries {
			layout := e.Layout()
			if layout.Err() != nil {
				c.Set(e.Name, layout)
				continue
			}
			loaded := s.AllocLike(place, layout)
			if err := loaded.Err(); err != nil {
				return fmt.Errorf("%s: tensor %q: %w", e.Path(), e.Name, err)
			}
			c.Set(e.Name, loaded)
			stored := e.Tensor(ctx, s)
			s.Copy(ctx, loaded, stored)
			_ = stored.Free() // if there is nothing to free, the copy has reported why
		}
		return nil
	})
}
