// Package kernel holds the innermost loops of the CPU back end, at each level
// of vector instructions. It knows nothing of transfers: package plan decides
// which kernels run on what.
//
// A kernel works on one cell for each step of two nested loops. It writes no
// byte outside its cells, though it may write one twice. It reads none outside
// the lowest and the highest byte of a cell's source. Pointers need no alignment,
// except for streaming stores.
package kernel

import (
	"math/bits"
	"unsafe"

	"github.com/sluice/sluice/tensor"
)

//go:generate go -C ../gen run . ../kernel

const (
	// Line is the bytes in a cache line.
	Line = 64
	// Lane is the bytes in the narrowest vector.
	Lane = 16
	// Batch is the shortest run that a vector conversion takes, in elements.
	Batch = 16
	// PatternSize is the bytes that the source of a fill has.
	PatternSize = 2 * Line
)

// Func is a kernel. Feed may be nil. Only scaling uses scale and bias.
type Func func(dst, src unsafe.Pointer, a *Args, feed *Feed, scale, bias unsafe.Pointer)

// Feed is a list of addresses, not necessarily valid, for vector kernels to
// prefetch while they work, so that memory is busy in every pass over a tile. A
// kernel has a beat for every line that it copies, and otherwise for every four
// short runs, terms or batches, every Medium run, every block of Lanes, Wide or Tall
// and every quarter of one of Lines.
// On each it advances At by Burst > 0 entries, up to End.
type Feed struct {
	List           *int
	At, End, Burst int
}

// Loop repeats a cell N > 0 times. Its strides are in bytes.
type Loop struct{ N, Dst, Src, Coef int }

// Args describes the cells of one call. [Set] says what each kernel makes of them.
type Args struct {
	Inner, Outer Loop
	N, M         int
	Rows, Cols   *int
	Terms        *Term
	// Stream asks for stores that bypass the cache, which need a [Fence]. Copy and
	// Fill take any address. The others need cells that are whole, aligned lines.
	Stream bool
	// SkipHead and SkipTail make a streaming Copy leave out a partial line at that end of each run.
	SkipHead, SkipTail bool
}

// Term is one step of a shuffle: it reads a window of the source, and places
// some of its bytes in a window of the destination. Masks have a bit for each byte.
type Term struct {
	// Index gives the source of each destination byte, or [Skip].
	Index [Line]byte
	// Src and Dst are the offsets of the windows in the cell.
	Src, Dst int
	// Load marks the source bytes that are used, and Merge where they go.
	Load, Merge uint64
	// Store marks the bytes to write. It is 0 in all but a window's last term.
	Store uint64
	_     [Line - 40]byte // keeps Index aligned
}

// Skip marks a byte that a [Term] does not supply.
const Skip = 0x80

// Set is the kernels of one level. A nil kernel is one that the level lacks.
type Set struct {
	Name string
	// Vector is the bytes in a register, or 0 for the portable level, which has no streaming stores.
	Vector int

	// Copy copies a run of N >= Line bytes. Fill does too, from a source of
	// PatternSize bytes that repeats every Lane.
	Copy, Fill Func
	// Medium copies a run of N >= Line bytes with no regard to alignment, and cannot stream.
	Medium Func
	// BulkCopy and BulkFill do the same faster for runs of many kilobytes, without streaming or a feed.
	BulkCopy, BulkFill Func
	// Move is BulkCopy for one run that fills dst.
	Move        func(dst, src []byte)
	exact, pair [6]Func

	// Lines and Lanes transpose: element j of the source row at Rows[i] becomes
	// element i of the destination row at Cols[j], for i < N and j < M. Rows on both
	// sides have at least a Line or a Lane. The index is the logarithm of the width.
	// With vectors, if M fills just a Lane, the destination's rows are written in order.
	Lines, Lanes [5]Func
	// Wide and Tall are for a matrix with one short side. Wide needs a Lane in the
	// destination's rows and Line/2 or Line bytes, by the first index, in the source's.
	// Tall needs the reverse. Like Lines, it can stream if it writes lines.
	Wide, Tall [2][5]Func

	// Shuffle runs N Terms on windows of Window bytes. Unless Window is a Line, it
	// ignores the masks, reads and writes whole windows, and cannot stream.
	Shuffle Func
	Window  int

	// Convert converts a run of N elements. Scale and ScaleEach also multiply and
	// add: with one float64 scale and bias, or with N of each in the dtype of the
	// arithmetic. Unless the level is the portable one, N is at least Batch.
	Convert, Scale, ScaleEach Conversions
}

// Conversions holds kernels by the dtypes of their destination and their source.
type Conversions [tensor.Bool + 1][tensor.Bool + 1]Func

// Short returns the kernel that copies a run of N < Line bytes.
func (s *Set) Short(n int) Func {
	if n&(n-1) == 0 {
		return s.exact[bits.Len(uint(n))-1]
	}
	return s.pair[bits.Len(uint(n))-1]
}

// Portable is the level that is written in Go. It converts only to and from F32 and F64, and between integers.
var Portable = portable()

// Levels lists the levels that this processor runs, from Portable to the best.
var Levels = append([]*Set{Portable}, vectorLevels()...)
