package tensor

import (
	"fmt"
	"runtime"
)

// Kind is a kind of memory.
type Kind uint8

const (
	// Device memory belongs to one device. On a GPU the host cannot touch it.
	Device Kind = iota
	// Pinned memory is host memory that a device can reach by itself.
	Pinned
	// Host memory is ordinary pageable memory.
	Host
	// Disk is a range of a file.
	Disk
)

func (k Kind) String() string {
	if k > Disk {
		return fmt.Sprintf("Kind(%d)", uint8(k))
	}
	return [...]string{"device", "pinned", "host", "disk"}[k]
}

// Place says where memory is. The zero value is the memory of the first device.
type Place struct {
	Kind Kind
	// Device is the position, among a scheduler's devices, of the one that
	// holds Device memory or that pinned Pinned memory.
	Device int
}

func (p Place) String() string {
	if p.Kind == Device {
		return fmt.Sprintf("device:%d", p.Device)
	}
	return p.Kind.String()
}

// Storage describes a buffer. A scheduler makes it, and nothing changes it afterwards.
type Storage struct {
	Place Place
	// Size is in bytes.
	Size int
	// External is set for memory that the scheduler wraps but did not allocate.
	External bool
	// Space and Base locate the first byte. Storages alias each other only
	// where their ranges overlap in the same space. An address in memory has
	// the same remainder modulo 16 as its position in the space.
	Space uint64
	Base  int
	// Owner counts the references to the buffer.
	Owner Owner
}

// Owner counts the references to a storage.
type Owner interface {
	// Retain adds a reference.
	Retain() error
	// Free drops a reference. After the last, the memory lasts until the ops in flight have ended.
	Free() error
	// Holders returns the number of references, exports included.
	Holders() int
}

// Ownership says how a tensor relates to its memory.
type Ownership uint8

const (
	// Unbacked tensors have a shape but no memory.
	Unbacked Ownership = iota
	// Owned tensors are the whole of a buffer that a scheduler allocated.
	Owned
	// View tensors are a part or a rearrangement of such a buffer.
	View
	// External tensors lie in memory that somebody else allocated.
	External
)

// Storage returns the buffer that t views, or nil if it has none.
func (t Tensor) Storage() *Storage { return t.storage }

// Ownership says how t relates to its memory.
func (t Tensor) Ownership() Ownership {
	switch {
	case t.storage == nil:
		return Unbacked
	case t.storage.External:
		return External
	case t.IsContiguous() && t.CoversStorage():
		return Owned
	}
	return View
}

func (t Tensor) owner(verb string) (Owner, error) {
	if err := t.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", verb, err)
	}
	if t.storage == nil || t.storage.Owner == nil {
		return nil, fmt.Errorf("%s %v: %w", verb, t, ErrNoStorage)
	}
	return t.storage.Owner, nil
}

// Retain adds a reference to t's storage. Views share one count, which starts at 1.
func (t Tensor) Retain() error {
	owner, err := t.owner("retain")
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(t.storage) // its collection would free it first
	return owner.Retain()
}

// Free drops a reference to t's storage. It never blocks, and is safe with ops
// in flight. After the last reference, using any view of the storage gives [ErrFreed].
func (t Tensor) Free() error {
	owner, err := t.owner("free")
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(t.storage)
	return owner.Free()
}

// IsSoleHolder reports whether nobody else can see t's memory: the storage has
// one reference, no export, and is not external.
func (t Tensor) IsSoleHolder() bool {
	s := t.storage
	defer runtime.KeepAlive(s)
	return s != nil && s.Owner != nil && !s.External && s.Owner.Holders() == 1
}

// CoversStorage reports whether t reaches every byte of its storage exactly once, in any order.
func (t Tensor) CoversStorage() bool {
	return t.storage != nil && t.Bytes() == t.storage.Size && !t.OverlapsItself()
}

// CanTakeBroadcast reports whether the result of an elementwise op on t and
// other can be written over t: t is the sole holder of its storage, does not
// overlap itself, and already has the result's shape.
func (t Tensor) CanTakeBroadcast(other Tensor) bool {
	_, err := other.layout.broadcast(t.layout.Shape[:t.layout.Rank])
	return err == nil && other.Err() == nil && t.IsSoleHolder() && !t.OverlapsItself()
}
