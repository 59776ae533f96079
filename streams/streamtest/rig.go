package streamtest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// guard is the number of bytes on each side of a view that must not change.
const guard = 64

// place is where a buffer lies. A wrapped one starts off its allocation's alignment, as a user's pointer may.
type place struct {
	kind    tensor.Kind
	peer    streams.Device
	wrapped bool
}

func (p place) String() string {
	return fmt.Sprintf("%v(peer %t, wrapped %t)", p.kind, p.peer != nil, p.wrapped)
}

var onDevice = place{kind: tensor.Device}

// buffer is a memory and what it should hold.
type buffer struct {
	memory  *streams.Memory
	storage *tensor.Storage
	want    []byte
	// loose marks the elements where any NaN of a dtype is right.
	loose map[int]tensor.DType
}

// rig runs ops on one stream of a device, and on the reference.
type rig struct {
	*testing.T
	*rand.Rand
	noise   *rand.ChaCha8
	device  streams.Device
	stream  streams.Stream
	places  []place // all but files
	buffers map[*tensor.Storage]*buffer
	undo    []func()
}

func newRig(t *testing.T, device streams.Device, peers []streams.Device) *rig {
	r := &rig{T: t, device: device, buffers: map[*tensor.Storage]*buffer{}}
	r.Rand, r.noise = rand.New(rand.NewPCG(*seed, 0)), rand.NewChaCha8([32]byte{byte(*seed)})
	r.stream = r.newStream(false)
	r.places = []place{onDevice, {kind: tensor.Host}, {kind: tensor.Host, wrapped: true}}
	for _, kind := range []tensor.Kind{tensor.Device, tensor.Pinned} {
		m, err := device.Alloc(kind, 1)
		if kind == tensor.Pinned && errors.Is(err, errors.ErrUnsupported) {
			continue
		}
		r.must(err)
		if kind == tensor.Pinned {
			r.places = append(r.places, place{kind: kind})
		}
		if m.Address != 0 {
			r.places = append(r.places, place{kind: kind, wrapped: true})
		}
		device.Free(m)
	}
	for _, peer := range peers {
		if device.Reaches(peer) {
			r.places = append(r.places, place{peer: peer}, place{kind: tensor.Pinned, peer: peer})
		}
	}
	t.Cleanup(r.release)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) newStream(urgent bool) streams.Stream {
	s, err := r.device.NewStream(urgent)
	r.must(err)
	r.Cleanup(func() { r.must(s.Close()) })
	return s
}

// takes reports whether the device takes a move between two places.
func (r *rig) takes(a, b place) bool {
	own := func(p place) bool { return p.kind == tensor.Device && p.peer == nil }
	return r.device.Info().OnHost || own(a) || own(b)
}

// release frees every buffer.
func (r *rig) release() {
	for _, undo := range r.undo {
		undo()
	}
	r.undo = nil
	clear(r.buffers)
}

// alloc makes a buffer of random bytes, for elements of a given width.
func (r *rig) alloc(p place, size, width int) *buffer {
	contents := make([]byte, size)
	_, _ = r.noise.Read(contents) // never fails
	return r.holding(p, contents, width)
}

// holding makes a buffer with the given contents.
func (r *rig) holding(p place, contents []byte, width int) *buffer {
	size, skip := len(contents), 0
	if p.wrapped {
		skip = width * (1 + r.IntN(3))
	}
	var m *streams.Memory
	switch p.kind {
	case tensor.Host:
		room := make([]byte, size+skip+ops.MaxWidth)
		m = streams.HostMemory(room[-uintptr(unsafe.Pointer(&room[0]))%ops.MaxWidth:][skip:][:size])
	case tensor.Disk:
		file, err := os.CreateTemp(r.TempDir(), "")
		r.must(err)
		r.undo = append(r.undo, func() { r.must(file.Close()) })
		m = &streams.Memory{Kind: tensor.Disk, Size: size, File: file, FileOffset: int64(skip)}
	default:
		owner := r.device
		if p.peer != nil {
			owner = p.peer
		}
		whole, err := owner.Alloc(p.kind, size+skip)
		r.must(err)
		r.undo = append(r.undo, func() { owner.Free(whole) })
		if m = whole; p.wrapped {
			m = &streams.Memory{Kind: p.kind, Device: owner, Size: size, Address: whole.Address + uintptr(skip)}
			if whole.Ptr != nil {
				m.Ptr = unsafe.Add(whole.Ptr, skip)
			}
		}
	}
	b := &buffer{memory: m, want: contents, loose: map[int]tensor.DType{}}
	b.storage = &tensor.Storage{Size: size, Space: uint64(len(r.buffers)), Base: skip}
	r.buffers[b.storage] = b
	switch {
	case m.Ptr != nil:
		copy(m.Bytes(), contents)
	case m.File != nil:
		_, err := m.File.WriteAt(contents, m.FileOffset)
		r.must(err)
	default:
		r.must(r.copyAll(m, streams.HostMemory(bytes.Clone(contents))))
	}
	return b
}

// copyAll copies a whole memory, on a stream of the device that holds one of the two.
func (r *rig) copyAll(to, from *streams.Memory) error {
	owner, stream := to.Device, r.stream
	if to.HostSide() {
		owner = from.Device
	}
	if owner != r.device {
		var err error
		if stream, err = owner.NewStream(false); err != nil {
			return err
		}
		defer stream.Close()
	}
	return streams.Run(stream, copyJob(to, from))
}

func copyJob(to, from *streams.Memory) *streams.Job {
	t := &ops.Transfer{DstType: tensor.U8, SrcType: tensor.U8, Rank: 1, DstWidth: 1, SrcWidth: 1, Align: 1}
	t.Axes[0] = ops.Axis{N: to.Size, Dst: 1, Src: 1}
	t.Normalize()
	return &streams.Job{Moves: []streams.Move{{Transfer: t, To: to, From: from, Op: "copy"}}}
}

// dense makes a contiguous tensor of random bits, between guards.
func (r *rig) dense(p place, dtype tensor.DType, shape ...int) tensor.Tensor {
	strides, err := tensor.ContiguousStrides(shape...)
	r.must(err)
	return r.strided(p, dtype, shape, strides, 0)
}

// strided makes a tensor of random bits whose lowest element is skip elements past a guard.
func (r *rig) strided(p place, dtype tensor.DType, shape, strides []int, skip int) tensor.Tensor {
	layout := tensor.Strided(nil, dtype, shape, strides, 0).Layout()
	low, high := layout.Span()
	size := dtype.Size()
	b := r.alloc(p, 2*guard+(skip+high-low)*size, size)
	return tensor.Strided(b.storage, dtype, shape, strides, guard/size+skip-low)
}

// job lowers independent ops into one job, and applies them to the reference.
func (r *rig) job(commands ...ops.Command) *streams.Job {
	r.Helper()
	job := &streams.Job{}
	for _, op := range commands {
		var w ops.Work
		r.must(op.Lower(&w))
		for i := range w.Moves {
			m := &w.Moves[i]
			move := streams.Move{Transfer: &m.Transfer, To: r.buffers[m.To].memory, Op: op.Name()}
			if m.From != nil {
				move.From = r.buffers[m.From].memory
			}
			job.Moves = append(job.Moves, move)
		}
		r.predict(op)
	}
	return job
}

// check runs independent ops as one job, compares every buffer with the reference, and frees them.
func (r *rig) check(commands ...ops.Command) {
	r.Helper()
	job := r.job(commands...)
	if len(job.Moves) > 0 {
		r.must(streams.Run(r.stream, job))
	}
	for _, m := range job.Moves {
		if m.Kernel == "" {
			r.Fatalf("Launch named no kernel for %s", describe(job))
		}
	}
	if err := r.compare(); err != nil {
		r.Fatalf("seed %d: %v\n%s", *seed, err, describe(job))
	}
	r.release()
}

func describe(job *streams.Job) string {
	const shown = 4
	text := fmt.Sprintf("%d moves", len(job.Moves))
	for _, m := range job.Moves[:min(len(job.Moves), shown)] {
		text += fmt.Sprintf("\n%s by %q to %v", m.Op, m.Kernel, m.To.Kind)
		if m.From != nil {
			text += fmt.Sprintf(" from %v", m.From.Kind)
		}
		text += fmt.Sprintf(": %v/%d at %d <- %v/%d at %d, %v, align %d, %d blocks, scaled %t, axes %+v", m.DstType, m.DstWidth,
			m.Dst, m.SrcType, m.SrcWidth, m.Src, m.Class, m.Align, m.BlockCount(), m.Scale != nil, m.Axes[:m.Rank])
	}
	return text
}

// read returns what a buffer holds.
func (r *rig) read(b *buffer) []byte {
	m := b.memory
	if m.Ptr != nil {
		return m.Bytes()
	}
	got := make([]byte, m.Size)
	if m.File != nil {
		_, err := m.File.ReadAt(got, m.FileOffset)
		r.must(err)
	} else {
		r.must(r.copyAll(streams.HostMemory(got), m))
	}
	return got
}

func (r *rig) compare() error {
	for _, b := range r.buffers {
		got := r.read(b)
		for at, dtype := range b.loose {
			if isNaN(dtype, load(got[at:], dtype)) {
				copy(b.want[at:], got[at:][:dtype.Size()])
			}
		}
		if bytes.Equal(got, b.want) {
			continue
		}
		at := 0
		for got[at] == b.want[at] {
			at++
		}
		from, to := at&^7, min(at&^7+16, len(got))
		return fmt.Errorf("byte %d of %d in %v memory is wrong: from byte %d it holds\n% x, not\n% x",
			at, len(got), b.memory.Kind, from, got[from:to], b.want[from:to])
	}
	return nil
}
