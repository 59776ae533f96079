package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/sluice/sluice/tensor"
)

// Func runs a Go function on host-addressable memory, in a stream's order. It
// is traced and fault-handled like a built-in op: an error or a panic fails it
// and marks Writes.
//
// Run must touch only what is declared, and must set all of Writes. List a
// tensor that it updates in both. It must not wait for a scheduler; a call
// that would block returns an error. Its context ends when it returns.
type Func struct {
	// Label names the op in errors and spans. The default is "func".
	Label         string
	Reads, Writes []tensor.Tensor
	Run           func(ctx context.Context, reads, writes []Arg) error
}

// Name returns the label.
func (op Func) Name() string { return cmp.Or(op.Label, "func") }

// Lower implements [Command].
func (op Func) Lower(w *Work) error {
	return w.custom(&Custom{Reads: op.Reads, Writes: op.Writes, Run: op.Run})
}

// Native enqueues a user's work, such as a cuBLAS call, on a GPU stream. Launch
// gets the raw CUstream, with the device's context current. It must enqueue on
// that stream alone, and need not wait. The rules of [Func] apply. Its tensors
// lie in that device's memory or in pinned memory.
type Native struct {
	// Label names the op in errors and spans. The default is "native".
	Label         string
	Reads, Writes []tensor.Tensor
	Launch        func(ctx context.Context, stream uintptr, reads, writes []Arg) error
}

// Name returns the label.
func (op Native) Name() string { return cmp.Or(op.Label, "native") }

// Lower implements [Command].
func (op Native) Lower(w *Work) error {
	return w.custom(&Custom{Reads: op.Reads, Writes: op.Writes, Launch: op.Launch})
}

// Custom is the lowered form of a [Func] or a [Native]. One of Run and Launch is set.
type Custom struct {
	Reads, Writes []tensor.Tensor
	Run           func(ctx context.Context, reads, writes []Arg) error
	Launch        func(ctx context.Context, stream uintptr, reads, writes []Arg) error
}

func (w *Work) custom(c *Custom) error {
	c.Reads, c.Writes = slices.Clone(c.Reads), slices.Clone(c.Writes)
	var first error
	for i, t := range slices.Concat(c.Writes, c.Reads) {
		first = cmp.Or(first, w.declare(&t, i < len(c.Writes)))
	}
	if c.Run == nil && c.Launch == nil {
		first = cmp.Or(first, fmt.Errorf("%w: it has no function", ErrInvalid))
	}
	w.Custom = c
	return first
}

// Arg is a tensor with its memory, valid while a custom op runs or an export lasts.
type Arg struct {
	Tensor tensor.Tensor
	// Address is that of the element whose coordinates are all 0.
	Address uintptr
	// Storage is the whole buffer, or nil if the host cannot touch it or the tensor is empty.
	Storage []byte
}

// Elements returns the elements of a contiguous argument, without a copy.
func Elements[T tensor.Element](a Arg) ([]T, error) {
	buffer, err := Buffer[T](a)
	switch {
	case err != nil || a.Tensor.Len() == 0:
		return nil, err
	case !a.Tensor.IsContiguous():
		return nil, fmt.Errorf("%w: %v is not contiguous; use Buffer with its strides", tensor.ErrView, a.Tensor)
	}
	return slices.Clip(buffer[a.Tensor.Offset():][:a.Tensor.Len()]), nil
}

// Buffer returns an argument's whole storage, to index with the tensor's offset and strides.
func Buffer[T tensor.Element](a Arg) ([]T, error) {
	if err := tensor.CheckElement[T](a.Tensor.DType()); err != nil {
		return nil, err
	}
	if a.Storage == nil && a.Tensor.Len() > 0 {
		return nil, fmt.Errorf("%w: the host cannot touch %v", ErrInvalid, a.Tensor)
	}
	// T has no pointers and the length is rounded down, so the slice stays within the bytes.
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(a.Storage))), len(a.Storage)/a.Tensor.DType().Size()), nil
}

// ClearMarks declares that Dst's bytes are good as they stand, after an op
// that was to write them failed. It is ordered like a write, and changes no byte.
type ClearMarks struct {
	Dst tensor.Tensor
}

// Name returns "clear_marks".
func (ClearMarks) Name() string { return "clear_marks" }

// Lower implements [Command].
func (op ClearMarks) Lower(w *Work) error { return w.declare(&op.Dst, true) }
