package ops

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/tensor"
)

var (
	// ErrSelfOverlap reports a destination that names one element twice.
	ErrSelfOverlap = errors.New("destination overlaps itself")
	// ErrInvalid reports an op that lacks a field or has a bad list.
	ErrInvalid = errors.New("invalid op")
)

// Op is a message that a stream takes: a [Command], a [Materialize] or a [PrintSample].
type Op interface {
	// Name names the op in errors and spans.
	Name() string
}

// Command is an op on tensors that exist.
type Command interface {
	Op
	// Lower validates the op and adds it to w, which is empty. After an error,
	// w still lists what the op was to write, as far as that is known.
	Lower(w *Work) error
}

// Access is a part of a storage that an op reads or writes. It may be empty.
type Access struct {
	Storage *tensor.Storage
	Write   bool
	// Region is in the coordinates of the storage's space.
	Region region.Region
}

// Move is a transfer between two storages. From is nil in Pattern mode.
type Move struct {
	To, From *tensor.Storage
	Transfer
}

// Work is a validated and lowered op.
type Work struct {
	// Accesses lists everything that the op touches.
	Accesses []Access
	// Moves write disjoint bytes, so they may run in any order unless Aliased.
	Moves []Move
	// Custom is set, instead of Moves, for a user's op.
	Custom *Custom
	// Describe asks lowering to list the op's tensors in Writes and Reads, for a trace.
	Describe      bool
	Writes, Reads []tensor.Tensor
}

// Reset empties w, keeping its capacity and none of its references.
func (w *Work) Reset() {
	for i := range w.Accesses {
		w.Accesses[i].Storage, w.Accesses[i].Region.Picks = nil, nil
	}
	for i := range w.Moves {
		m := &w.Moves[i]
		m.To, m.From = nil, nil
		if m.Blocks != nil || m.Scale != nil {
			m.Blocks, m.Scale, m.Bias = nil, nil, nil
		}
	}
	w.Accesses, w.Moves = w.Accesses[:0], w.Moves[:0]
	if w.Custom != nil || w.Describe {
		w.Custom, w.Describe, w.Writes, w.Reads = nil, false, nil, nil
	}
}

// Aliased reports whether the op may read a byte that it writes.
func (w *Work) Aliased() bool {
	for i := range w.Accesses {
		if a := &w.Accesses[i]; a.Write && collides(a, w.Accesses, false) {
			return true
		}
	}
	return false
}

// collides reports whether a overlaps one of the writes, or one of the reads, among others.
func collides(a *Access, others []Access, writes bool) bool {
	for i := range others {
		if b := &others[i]; b.Write == writes && b.Storage.Space == a.Storage.Space && b.Region.Overlaps(&a.Region) {
			return true
		}
	}
	return false
}

// Add appends a move that is already lowered, with its accesses.
func (w *Work) Add(m *Move) {
	*extend(&w.Moves) = *m
	m.Footprint(&w.access(m.To, true).Region, DstSide, m.To.Base)
	if m.From != nil {
		m.Footprint(&w.access(m.From, false).Region, SrcSide, m.From.Base)
	}
}

// extend lengthens a list by one element, without clearing it.
func extend[T any](list *[]T) *T {
	n := len(*list)
	if n == cap(*list) {
		*list = slices.Grow(*list, 1)
	}
	*list = (*list)[:n+1]
	return &(*list)[n]
}

func (w *Work) access(s *tensor.Storage, write bool) *Access {
	a := extend(&w.Accesses)
	a.Storage, a.Write = s, write
	return a
}

// open validates a tensor.
func (w *Work) open(t *tensor.Tensor, write bool) error {
	if storage, _, _ := tensor.Parts(t); storage == nil {
		role, err := "src", t.Err()
		if write {
			role = "dst"
		}
		if err == nil {
			err = fmt.Errorf("%v: %w", *t, tensor.ErrNoStorage)
		}
		return fmt.Errorf("%s: %w", role, err)
	}
	if w.Describe && write {
		w.Writes = append(w.Writes, *t)
	} else if w.Describe {
		w.Reads = append(w.Reads, *t)
	}
	return nil
}

// Declare validates a tensor and adds an access to all of it, with no move. An
// op that has only such accesses is ordered like any other, and touches no byte.
func (w *Work) Declare(t tensor.Tensor, write bool) error { return w.declare(&t, write) }

// declare is open, and records that all of the tensor is accessed.
func (w *Work) declare(t *tensor.Tensor, write bool) error {
	err := w.open(t, write)
	if err == nil {
		w.touch(t, write)
	}
	return err
}

// touch records an access to all of t.
func (w *Work) touch(t *tensor.Tensor, write bool) *region.Region {
	storage, dtype, l := tensor.Parts(t)
	r, size := &w.access(storage, write).Region, dtype.Size()
	axis, run := l.Rank-1, 1
	for ; axis >= 0 && l.Strides[axis] == run; axis-- {
		run *= l.Shape[axis]
	}
	r.Reset(storage.Base+l.Offset*size, run*size)
	for ; axis >= 0 && r.Run > 0; axis-- {
		if l.Shape[axis] == 0 {
			r.Reset(0, 0)
		} else {
			r.Repeat(l.Shape[axis], l.Strides[axis]*size)
		}
	}
	return r
}
