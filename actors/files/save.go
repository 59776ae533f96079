package files

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// Save writes c's members, which may be any views in any memory, as a
// safetensors file. It saves the values that they have after the ops admitted
// so far, so the caller may overwrite or free them as soon as it returns. The
// future resolves when the file is on the disk under its name, or else when
// nothing is left of it.
func Save(ctx context.Context, s *actors.Scheduler, path string, c *tensor.Container, metadata map[string]string) *actors.Completion {
	return s.Run(ctx, "save", func(ctx context.Context) error {
		h := safetensors.Header{Metadata: metadata}
		for name, t := range c.All() {
			if err := saveable(t); err != nil {
				return fmt.Errorf("save %s: tensor %q: %w", path, name, err)
			}
			h.Entries = append(h.Entries, safetensors.EntryOf(name, t))
		}
		out, err := Create(s, path, h)
		if err != nil {
			return err
		}
		copies := make([]*actors.Completion, len(h.Entries))
		for i, e := range h.Entries {
			copies[i] = s.Copy(ctx, out.Tensor(i), c.Get(e.Name))
		}
		// This step has to clean up, so it depends on nothing that can fail.
		steady := context.WithoutCancel(ctx)
		actors.Then(steady, actors.Resolved(out, nil), func(context.Context, *Output) (none struct{}, _ error) {
			defer out.Discard()
			for _, copied := range copies {
				if err := copied.Wait(steady); err != nil {
					return none, err
				}
				out.Flush()
			}
			return none, Commit(ctx, out)
		})
		if ctx.Err() != nil { // the run may have dropped the step as it was added
			out.Discard()
		}
		return ctx.Err()
	})
}

func saveable(t tensor.Tensor) error {
	switch {
	case t.Err() != nil:
		return t.Err()
	case t.Storage() == nil:
		return tensor.ErrNoStorage
	case t.Scales() != nil:
		return fmt.Errorf("%w: safetensors has no place for its scales; dequantize it, or save a Bitcast of it to keep the bits alone", tensor.ErrDType)
	}
	return nil
}

// settle is ordered like a read of a tensor, and fails like one, but moves nothing.
type settle struct{ tensor.Tensor }

func (settle) Name() string { return "commit" }

func (op settle) Lower(w *ops.Work) error { return w.Declare(op.Tensor, false) }
