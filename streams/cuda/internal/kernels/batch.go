package kernels

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/sluice/sluice/tensor"
)

const (
	walkThreads = 256
	chunkLength = 4 * walkThreads
)

type walkMove struct {
	head head
	axes [tensor.MaxRank]axis
}

type walkParams struct {
	table uint64
	move  walkMove
}

type batchParams struct {
	table, spilled uint64
	moves, chunks  uint32
	words          [4000]byte // a kernel takes 4 KiB of parameters
}

type entry struct{ chunk, word int }

// Batch gathers moves of any kind into one launch of the walk kernels. The zero value is empty.
type Batch struct {
	lists     lists
	directory []entry
	moves     []byte
	chunks    int
	walk      *walkParams
	batch     *batchParams
}

// Len returns the number of moves.
func (b *Batch) Len() int { return len(b.directory) }

// Full reports whether the batch must be launched before the next Add.
func (b *Batch) Full() bool { return len(b.lists.bytes)+len(b.moves) >= 1<<20 || b.chunks >= 1<<30 }

// Reset empties the batch.
func (b *Batch) Reset() {
	b.lists.reset()
	b.directory, b.moves, b.chunks = b.directory[:0], b.moves[:0], 0
}

// Add appends a move.
func (b *Batch) Add(m *Move) {
	if b.walk == nil {
		b.walk, b.batch = new(walkParams), new(batchParams)
	}
	w, count := &b.walk.move, m.Len()*m.BlockCount()
	w.head = b.lists.describe(m)
	w.head.count = uint32(count)
	for i, a := range m.Axes[:m.Rank] {
		w.axes[i] = newAxis(a.N, a)
	}
	b.directory = append(b.directory, entry{b.chunks, len(b.moves) / 4})
	b.moves = append(b.moves, bytesOf(w)[:unsafe.Sizeof(w.head)+uintptr(m.Rank)*unsafe.Sizeof(axis{})]...)
	b.chunks += ceilDiv(count, chunkLength)
}

// Launch returns the launch of a batch that is not empty. Reset must follow.
func (b *Batch) Launch() Launch {
	l := Launch{Kernel: walkKernel, Blocks: b.chunks, Threads: walkThreads, Params: unsafe.Pointer(b.walk), Table: b.lists.bytes}
	if b.Len() == 1 {
		return l
	}
	p := b.batch
	p.moves, p.chunks, p.spilled = uint32(b.Len()), uint32(b.chunks), uint64(len(l.Table))
	b.directory = append(b.directory, entry{b.chunks, len(b.moves) / 4})
	table := b.lists.bytes
	for _, e := range b.directory {
		table = binary.LittleEndian.AppendUint32(table, uint32(e.chunk))
		table = binary.LittleEndian.AppendUint32(table, uint32(e.word+2*len(b.directory)))
	}
	table = append(table, b.moves...)
	b.lists.bytes = table
	if words := table[p.spilled:]; len(words) <= len(p.words) {
		copy(p.words[:], words)
		p.spilled = math.MaxUint64
		table = table[:len(l.Table)]
	}
	l.Kernel, l.Params, l.Table = batchKernel, unsafe.Pointer(p), table
	return l
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
