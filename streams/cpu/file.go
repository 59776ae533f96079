package cpu

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// Files are read and written by position, and never mapped: a file that has
// shrunk or a disk that is full is then an ordinary error, and a move of any
// size keeps no more than a tile and two stages resident.
const (
	// stageSize keeps a piece in the cache between the system call and the kernel that rearranges it.
	stageSize = 512 << 10
	// tileSize gives a transposition between files runs of about a page on both sides.
	tileSize = 4 << 20
	// directRun is the shortest row that is worth a system call of its own, to save a pass through a stage.
	directRun = 32 << 10
)

var stages, tiles = stagingPool(stageSize), stagingPool(tileSize)

func stagingPool(size int) *sync.Pool {
	return &sync.Pool{New: func() any {
		b := make([]byte, size+63)
		return streams.HostMemory(b[-uintptr(unsafe.Pointer(&b[0]))&63:][:size]) // the address only aligns the slice
	}}
}

// allocDisk makes size bytes of Disk memory.
func (d *Device) allocDisk(size int) (*streams.Memory, error) {
	file, err := scratchFile()
	if err != nil {
		return nil, fmt.Errorf("disk memory: %w", err)
	}
	if err := file.Truncate(int64(size)); err != nil {
		_ = file.Close() // it holds nothing
		return nil, fmt.Errorf("%w: %d bytes of disk memory: %w", streams.ErrOutOfMemory, size, err)
	}
	return &streams.Memory{Kind: tensor.Disk, Device: d, Size: size, File: file, Zeroed: true}, nil
}

// freeDisk releases memory from allocDisk.
func (*Device) freeDisk(m *streams.Memory) {
	_ = m.File.Close() // its contents are no longer wanted
}

// moveFile runs a move that has a File on at least one side, and sets its Kernel.
func moveFile(m *streams.Move) error {
	switch {
	case m.From == nil:
		m.Kernel = "file_fill"
		return fillFile(m.Transfer, m.To)
	case m.From.File == nil:
		m.Kernel = "file_write"
		return fromMemory(m.Transfer, m.To, m.From)
	case m.To.File == nil:
		m.Kernel = "file_read"
		return fromFile(m.Transfer, m.To, m.From)
	case keepsOrder(m.Transfer):
		m.Kernel = "file_copy"
		return fromFile(m.Transfer, m.To, m.From)
	}
	m.Kernel = "file_transpose"
	return gatherAndWrite(m.Transfer, m.To, m.From, tiles, ops.SrcSide, ops.DstSide)
}

// keepsOrder reports whether t's source nests its axes as its destination does.
func keepsOrder(t *ops.Transfer) bool {
	inner := 0
	for _, a := range t.Axes[:t.Rank] {
		if stride := max(a.Src, -a.Src); stride >= inner {
			inner = stride
		} else if stride != 0 {
			return false
		}
	}
	return true
}

// isDirect reports whether t's runs can go between a file and memory as they are.
func isDirect(t *ops.Transfer) bool {
	return t.Mode == ops.Bits && (t.Class == ops.Contiguous || (t.Class == ops.Rows && t.Axes[0].N*t.DstWidth >= directRun))
}

// fromFile reads t's source straight to its destination, or a stage at a time.
func fromFile(t *ops.Transfer, to, from *streams.Memory) error {
	if to.File == nil && isDirect(t) {
		return runsOf(t).read(to, from)
	}
	in, out, size := window(t)
	if size > stageSize {
		// Gaps and broadcasts make a window larger or smaller than its elements, so a piece may need cutting again.
		limit := t.Len() * t.BlockCount() * max(t.DstWidth, t.SrcWidth) / ((size + stageSize - 1) / stageSize)
		for piece := range t.Pieces(limit, ops.SrcSide) {
			if err := fromFile(piece, to, from); err != nil {
				return err
			}
		}
		return nil
	}
	stage := stages.Get().(*streams.Memory)
	defer stages.Put(stage)
	if err := in.read(stage, from); err != nil {
		return err
	}
	return fromMemory(&out, to, stage)
}

// fromMemory runs a transfer whose source is in memory.
func fromMemory(t *ops.Transfer, to, from *streams.Memory) error {
	if to.File == nil {
		return Execute([]streams.Move{{Transfer: t, To: to, From: from}})
	}
	if isDirect(t) {
		return runsOf(t).write(to, from)
	}
	return gatherAndWrite(t, to, from, stages, ops.DstSide)
}

// gatherAndWrite packs each piece of t in the order of its destination, a file, and writes it.
func gatherAndWrite(t *ops.Transfer, to, from *streams.Memory, staging *sync.Pool, longRuns ...ops.Side) error {
	gather := fromMemory
	if from.File != nil {
		gather = fromFile
	}
	stage := staging.Get().(*streams.Memory)
	defer staging.Put(stage)
	for piece := range t.Pieces(stage.Size, longRuns...) {
		in, out, _ := piece.Through(ops.DstSide, 0)
		if err := gather(&in, stage, from); err != nil {
			return err
		}
		if err := runsOf(&out).write(to, stage); err != nil {
			return err
		}
	}
	return nil
}

// fillFile runs a transfer in Pattern mode.
func fillFile(t *ops.Transfer, to *streams.Memory) error {
	stage := stages.Get().(*streams.Memory)
	defer stages.Put(stage)
	r := runsOf(t)
	pattern := stage.Bytes()[:min(r.length, stageSize)]
	for n := copy(pattern, t.Pattern[:]); n < len(pattern); n *= 2 {
		copy(pattern[n:], pattern[:n])
	}
	return r.each(func(dst, _, length int) error {
		for end := dst + length; dst < end; dst += len(pattern) {
			if _, err := to.File.WriteAt(pattern[:min(end-dst, len(pattern))], to.FileOffset+int64(dst)); err != nil {
				return err
			}
		}
		return nil
	})
}

// read copies the runs from a file to memory.
func (r runs) read(to, from *streams.Memory) error {
	return r.each(func(dst, src, length int) error {
		at := from.FileOffset + int64(src)
		_, err := from.File.ReadAt(to.Bytes()[dst:][:length], at)
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("read %s: %w: the file has shrunk or is too short, and ends before byte %d",
				from.File.Name(), io.ErrUnexpectedEOF, at+int64(length))
		}
		return err
	})
}

// write copies the runs from memory to a file. It bridges no gap, since other streams may be writing there.
func (r runs) write(to, from *streams.Memory) error {
	return r.each(func(dst, src, length int) error {
		_, err := to.File.WriteAt(from.Bytes()[src:][:length], to.FileOffset+int64(dst))
		return err
	})
}
