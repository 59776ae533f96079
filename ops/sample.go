package ops

import (
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/tensor"
)

// PrintSample brings Count elements of Src to the host, starting at Offset in
// the view's row-major order. It resolves to a [Sample].
type PrintSample struct {
	Src           tensor.Tensor
	Offset, Count int
	// Hex prints each element's bits instead of its value.
	Hex bool
	// Writer, if set, is given the sample as one line. Samples for one writer
	// are written one at a time, in the order of their admission. A writer
	// that falls a queue's depth behind holds the submitter back, as a stream does.
	Writer io.Writer
}

// Name returns "print_sample".
func (PrintSample) Name() string { return "print_sample" }

// Output describes the result, or carries the op's error.
func (op PrintSample) Output() tensor.Tensor {
	if op.Src.Err() != nil {
		return op.Src
	}
	if op.Offset < 0 || op.Count < 0 || op.Count > op.Src.Len()-op.Offset {
		return tensor.Failed(fmt.Errorf("%w: %d elements from offset %d are out of range for %v, which has %d",
			tensor.ErrView, op.Count, op.Offset, op.Src, op.Src.Len()))
	}
	return tensor.Describe(op.Src.DType(), op.Count)
}

// LowerInto is like [Command.Lower], given Output's layout over new memory.
func (op PrintSample) LowerInto(w *Work, out tensor.Tensor) error {
	if err := w.open(&op.Src, false); err != nil {
		return err
	}
	w.touch(&out, true)
	if op.Count == 0 {
		w.access(op.Src.Storage(), false).Region.Reset(0, 0)
		return nil
	}
	return w.gather(out, op.Src, op.Offset)
}

// gather fills the vector out with the elements of view from offset on. Such a
// range is a partial first row, some whole rows and a partial last row, and
// each partial row is again such a range.
func (w *Work) gather(out, view tensor.Tensor, offset int) error {
	count := out.Len()
	if count == view.Len() {
		out = out.View(view.Shape()...)
		w.touch(&view, false)
		return w.transfer(&out, &view, nil, nil)
	}
	rowLen := view.Len() / view.Dim(0)
	for done := 0; done < count; {
		row, within := (offset+done)/rowLen, (offset+done)%rowLen
		part, n := view.Index(row), min(count-done, rowLen-within)
		if rows := (count - done) / rowLen; within == 0 && rows > 0 {
			part, n = view.Slice(0, row, row+rows), rows*rowLen
		}
		if err := w.gather(out.Slice(0, done, done+n), part, within); err != nil {
			return err
		}
		done += n
	}
	return nil
}

// Sample is a few elements on the host.
type Sample struct {
	DType tensor.DType
	// Data holds the elements, little-endian.
	Data []byte
	// Hex makes String print bits.
	Hex bool
}

// Len returns the number of elements.
func (s Sample) Len() int { return len(s.Data) / max(s.DType.Size(), 1) }

// At returns element i.
func (s Sample) At(i int) tensor.Scalar { return tensor.FromBytes(s.DType, s.Data[i*s.DType.Size():]) }

// String returns the elements with spaces between them.
func (s Sample) String() string {
	words := make([]string, s.Len())
	for i := range words {
		if s.Hex {
			words[i] = s.At(i).Hex()
		} else {
			words[i] = s.At(i).String()
		}
	}
	return strings.Join(words, " ")
}
