// Package kernels holds the GPU kernels, as CUDA in src and as PTX, and turns
// lowered transfers into their parameters. It makes no driver call.
//
// The structs here mirror those in src field for field. Parameters hold no Go
// pointer, and start with the device address of the launch's table.
package kernels

import (
	_ "embed"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/sluice/sluice/ops"
)

//go:generate make -C ../../../.. ptx

// PTX is the module that holds every kernel.
//
//go:embed kernels.ptx
var PTX string

// MaxBytes bounds the elements of one Move, so that kernels count in 31 bits. Offsets have 64.
const MaxBytes = 1 << 30

// Kernel is a position in Names.
type Kernel int

const (
	walkKernel Kernel = iota
	batchKernel
	byteTileKernel
	tileKernels // by width
	castKernels = tileKernels + 5
)

// Names lists the entry points of PTX.
var Names = func() []string {
	names := []string{"walk", "batch", "tile_1x8", "tile_1x16", "tile_2x8", "tile_4x4", "tile_8x2", "tile_16x1"}
	for i := range 16 {
		names = append(names, fmt.Sprintf("cast_%dto%d", 1<<(i/4), 1<<(i%4)))
	}
	return names
}()

func byWidth(width int) Kernel { return Kernel(bits.TrailingZeros(uint(width))) }

// Move is a transfer between two addresses that a kernel can use.
type Move struct {
	*ops.Transfer
	To, From uint64
	// FromSize is the size of the source's memory. A kernel may read any of it.
	FromSize int
}

// Launch is a kernel with its parameters. It is valid until its maker is used again.
type Launch struct {
	Kernel Kernel
	// Blocks is the largest useful grid. Any smaller one does the same work.
	Blocks, Threads int
	Params          unsafe.Pointer
	// Table, unless it is empty, must be in device memory, at the address given to SetTable.
	Table []byte
}

// SetTable says where Table is.
func (l *Launch) SetTable(address uint64) { *(*uint64)(l.Params) = address }

// bytesOf views a value that has no pointers.
func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }
