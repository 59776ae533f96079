// Package streams is the contract between the scheduler and a back end, and
// the memory pool. Its subpackages are the back ends, and streamtest is the
// suite that each of them passes. Users only pass a [Device] to actors.Start.
//
// The scheduler does all validation, ordering and fault tracking. A back end
// allocates memory and runs lowered transfers in stream order.
package streams

import (
	"context"
	"errors"
	"os"
	"time"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

var (
	// ErrOutOfMemory reports an allocation beyond a limit, or beyond what a device has.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrDeviceLost reports a fault that ends a device's work and takes its memory.
	ErrDeviceLost = errors.New("device lost")
)

// Info describes a device.
type Info struct {
	// Name is short and stable, such as "cpu" or "cuda:0".
	Name string
	// Backend is "cpu", "cuda" or "remote".
	Backend string
	// Model describes the hardware.
	Model string
	// Ordinal is the driver's number for the device.
	Ordinal int
	// OnHost is set if the device's memory is host memory and its streams take
	// any move between memories that have a Ptr or a File.
	OnHost bool
	// Async is set if Launch returns events.
	Async bool
}

// Device is a place that has memory and runs streams. Its methods may be called
// from any goroutine, concurrently.
type Device interface {
	Info() Info
	// Alloc returns size > 0 bytes of Device or Pinned memory, aligned to at
	// least 64. A device that is OnHost also provides Host and Disk memory. A
	// lack of memory is reported as ErrOutOfMemory, and a kind that the device
	// does not offer as errors.ErrUnsupported.
	Alloc(kind tensor.Kind, size int) (*Memory, error)
	// Free releases memory from Alloc that no job uses any more. It works after the device is lost.
	Free(m *Memory)
	// NewStream makes a stream. Work on an urgent one goes ahead of the rest.
	NewStream(urgent bool) (Stream, error)
	// Reaches reports whether this device's streams take moves between its own
	// Device memory and that of another device, which is not OnHost. Otherwise
	// the scheduler relays them through host memory.
	Reaches(other Device) bool
	// Err returns nil, or an ErrDeviceLost from the moment that one is known. It
	// is cheap. A lost device fails every pending Event, and every Launch for as
	// long as it is lost. Only one whose memory is [Perishable] may recover.
	Err() error
	// Close releases the device, after its streams are closed and its memory is freed.
	Close() error
}

// Memory is a buffer. Exactly one of these holds: it is a File, it has a Ptr,
// or only its Device can touch it.
type Memory struct {
	Kind tensor.Kind
	// Device allocated the memory or was named when it was wrapped.
	Device Device
	Size   int
	// Ptr is set if the host can touch the memory. It may point into the Go heap unless Kind is Pinned.
	Ptr unsafe.Pointer
	// Address is what a kernel on Device would use, or 0 if there is none.
	Address uintptr
	// File and FileOffset locate Disk memory.
	File       *os.File
	FileOffset int64
	// Zeroed is set by Alloc if the memory is known to hold zeros.
	Zeroed bool
	// Handle is the back end's own. It is nil for memory that a user wrapped.
	Handle any
}

// HostSide reports whether the host reaches m without a device's help.
func (m *Memory) HostSide() bool { return m.Ptr != nil || m.File != nil }

// Perishable is the Handle of memory that can be lost for good while its device recovers.
type Perishable interface {
	// Lost is cheap, and stays true once it is. Launch refuses lost memory with ErrDeviceLost.
	Lost() bool
}

// Marked is the Handle of memory whose device also refuses to read what a failed job was to write.
type Marked interface {
	// ClearMarks has later jobs take all of the memory as it stands.
	ClearMarks() error
}

// Lost reports whether m is of no more use, and so must be freed and not reused.
func (m *Memory) Lost() bool {
	p, ok := m.Handle.(Perishable)
	return ok && p.Lost()
}

// Bytes returns the contents of memory that has a Ptr, and otherwise nil.
func (m *Memory) Bytes() []byte {
	if m.Ptr == nil {
		return nil
	}
	return unsafe.Slice((*byte)(m.Ptr), m.Size) // sound while the memory is allocated
}

// HostMemory describes b as Host memory, for staging.
func HostMemory(b []byte) *Memory {
	return &Memory{Kind: tensor.Host, Size: len(b), Ptr: unsafe.Pointer(unsafe.SliceData(b))}
}

// Move is a transfer bound to memory. From is nil in Pattern mode.
type Move struct {
	*ops.Transfer
	To, From *Memory
	// Op names the op that the move is part of. Ctx carries its span, and is nil if it has none.
	Op  string
	Ctx context.Context
	// Kernel is set by Launch to a constant that names the method it chose.
	Kernel string
}

// Job is one launch. Launch keeps no reference to it, or to its transfers.
type Job struct {
	// After lists events from other streams of the same device. The job starts when they have fired.
	After []Event
	// Moves are independent: none writes a byte that another touches. They may
	// come from several ops. Unless the device is OnHost, each has at least one
	// side in the Device memory of this device.
	Moves []Move
	// Native, if set instead of Moves, is called with the raw stream and the
	// device's context current. A back end that has no such thing returns
	// errors.ErrUnsupported. It does not panic.
	Native func(stream uintptr) error
	// Timed asks for an event that knows how long the job ran.
	Timed bool
}

// Stream runs jobs in order. Calls on one stream do not overlap, but may come from any goroutine.
type Stream interface {
	// Launch starts a job. A device that is not Async runs it to the end and
	// returns no event. An Async one returns an event that is already recorded.
	//
	// Either way, Launch is finished with all memory other than Device and Pinned
	// memory of this back end by the time it returns, and may read it before the
	// job starts. After an error, no part of the job is still running.
	Launch(job *Job) (Event, error)
	// Close releases an idle stream.
	Close() error
}

// Event marks the end of a job.
type Event interface {
	// Wait blocks, without spinning, until the job has ended or the device is lost. It is called once.
	Wait() error
	// Elapsed returns how long a timed job ran, after Wait.
	Elapsed() time.Duration
	// Release is called once, after Wait and after every Launch that names the event has returned.
	Release()
}

// Itemized is an Event of a job whose moves can fail one by one. With any other, a failure is that of every move.
type Itemized interface {
	// MoveErr returns the failure of the job's move i, or nil if it was done. It is called between Wait and Release.
	MoveErr(i int) error
}

// Run launches a job and waits for its end.
func Run(s Stream, job *Job) error {
	event, err := s.Launch(job)
	if err != nil || event == nil {
		return err
	}
	defer event.Release()
	return event.Wait()
}
