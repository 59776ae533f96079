package files

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/draft"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// Output is a safetensors file in the making, for data that is written in parts
// or is larger than memory. Ops write to its tensors, which start as zeros, and
// [Commit] then gives the file its name.
type Output struct {
	sched   *actors.Scheduler
	file    *draft.File
	whole   tensor.Tensor // every byte of the file
	entries []safetensors.Entry
	offsets []int
	// length starts the file, and is written last: until then no reader takes it.
	length []byte
	freed  sync.Once
}

// Create starts a file that has h's entries, and reserves its room on the disk
// where the system can. The entries' offsets are ignored, and the caller must not
// change the entries afterwards. Call [Output.Discard] when done, even after a Commit.
func Create(s *actors.Scheduler, path string, h safetensors.Header) (*Output, error) {
	out := &Output{sched: s, entries: h.Entries, offsets: make([]int, len(h.Entries))}
	h.Entries = slices.Clone(h.Entries)
	text, err := h.Encode()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	size := len(text)
	for i, e := range h.Entries {
		out.offsets[i], size = e.Offset, size+e.Size
	}
	if out.file, err = draft.Create(path, int64(size)); err != nil {
		return nil, err
	}
	out.length = slices.Clone(text[:safetensors.LengthSize])
	if _, err = out.file.WriteAt(text[safetensors.LengthSize:], safetensors.LengthSize); err == nil {
		out.whole = s.WrapFile(out.file.File, 0, tensor.Describe(tensor.U8, size))
		err = out.whole.Err()
	}
	if err != nil {
		out.Discard()
		return nil, err
	}
	return out, nil
}

// Tensor returns entry i as a disk tensor. It belongs to o, so do not free it.
func (o *Output) Tensor(i int) tensor.Tensor {
	layout := o.entries[i].Layout()
	if layout.Err() != nil {
		return layout
	}
	return tensor.Strided(o.whole.Storage(), layout.DType(), layout.Shape(), layout.Strides(), o.offsets[i]/layout.DType().Size())
}

// Bytes is Tensor for an entry of any dtype, as a vector of U8.
func (o *Output) Bytes(i int) tensor.Tensor {
	return o.whole.Slice(0, o.offsets[i], o.offsets[i]+o.entries[i].Size)
}

// Flush starts sending what has been written to the disk, and does not wait.
// Calling it as the ops end leaves little for [Commit] to wait for.
func (o *Output) Flush() { o.file.Flush() }

// Discard releases o, and leaves nothing of it unless it was committed. Ops on
// its tensors that have not ended fail. Further calls do nothing.
func (o *Output) Discard() {
	o.free()
	o.file.Discard()
}

func (o *Output) free() {
	o.freed.Do(func() { _ = o.whole.Free() }) // fails only if there is nothing to free
}

// Commit waits for the ops admitted so far that write to the outputs, flushes
// the files to the disk, and gives them their names, replacing any earlier
// files. If one of those ops failed, or ctx ends first, it names none of them.
func Commit(ctx context.Context, outputs ...*Output) error {
	settled := make([]*actors.Completion, len(outputs))
	for i, o := range outputs {
		settled[i] = o.sched.Do(ctx, settle{o.whole})
	}
	drafts := make([]*draft.File, len(outputs))
	for i, o := range outputs {
		if err := settled[i].Wait(ctx); err != nil {
			return err
		}
		o.free() // so that no later op changes the file
		if err := o.file.Sync(); err != nil {
			return err
		}
		drafts[i] = o.file
	}
	// The slow part is over, so a file that a kill leaves behind is unlikely to have a valid header, and is whole if it has.
	for _, o := range outputs {
		if _, err := o.file.WriteAt(o.length, 0); err != nil {
			return err
		}
	}
	return draft.Publish(ctx, drafts...)
}
