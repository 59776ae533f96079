//go:build cuda

package cuda

import (
	"fmt"
	"math/bits"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda/internal/kernels"
	"github.com/sluice/sluice/tensor"
)

// These follow from the published latencies and bandwidths, and are not measured.
const (
	// A move that is not alone in its job leaves the batch for a launch of its own from
	// ownLaunchBytes on, or from ownLinkBytes if it crosses a link, where scattered access costs more.
	ownLaunchBytes = 512 << 10
	ownLinkBytes   = 16 << 10
	// Up to tinyBytes, planning tiles takes longer than they save.
	tinyBytes = 4 << 10
	// pinnedBlocks keep about a megabyte in flight, several times what PCIe needs. More would only hold multiprocessors.
	pinnedBlocks = 64
)

// route is a move that the GPU can run.
type route struct {
	kernels.Move
	distance distance
	alone    bool // in its job
}

func (r *route) bytes() int { return r.Len() * r.BlockCount() * max(r.DstWidth, r.SrcWidth) }

// move enqueues a move, or adds it to the batch.
func (s *stream) move(m *streams.Move, alone bool) (err error) {
	r := route{Move: kernels.Move{Transfer: m.Transfer}, alone: alone}
	var to, from distance
	if r.To, to, err = s.device.locate(m.To); err != nil {
		return err
	}
	if m.From != nil {
		if r.From, from, err = s.device.locate(m.From); err != nil {
			return err
		}
		r.FromSize = m.From.Size
	}
	switch r.distance = max(to, from); {
	case to == pageable && (from == pageable || m.From == nil):
		return fmt.Errorf("%w: no side of the move is on a GPU", ops.ErrInvalid)
	case to == pageable:
		m.Kernel = "staged download"
		return s.stage(m, r, ops.DstSide)
	case from == pageable:
		m.Kernel = "staged upload"
		return s.stage(m, r, ops.SrcSide)
	}
	m.Kernel, err = s.run(&r)
	return err
}

// run chooses a method for a route, and returns its name.
func (s *stream) run(r *route) (method string, err error) {
	size := r.bytes()
	if size > kernels.MaxBytes {
		return s.runPieces(*r)
	}
	if method, err := s.runOnEngine(r); method != "" {
		return method, err
	}
	if size > tinyBytes && (r.alone || size >= ownLaunchBytes || (r.distance != local && size >= ownLinkBytes)) && kernels.Tiles(r.Transfer) {
		l := s.tiler.Launch(&r.Move, 2*s.device.multiprocessors)
		return kernels.Names[l.Kernel], s.start(&l, r.distance)
	}
	if s.batch.Len() == 0 || r.distance < s.nearest {
		s.nearest = r.distance
	}
	s.batch.Add(&r.Move)
	if s.batch.Full() {
		err = s.flush()
	}
	if r.alone {
		return "walk", err
	}
	return "batch", err
}

func (s *stream) runPieces(r route) (method string, err error) {
	for r.Transfer = range r.Pieces(kernels.MaxBytes, ops.DstSide, ops.SrcSide) {
		if method, err = s.run(&r); err != nil {
			break
		}
	}
	return method, err
}

// flush launches the batch.
func (s *stream) flush() error {
	if s.batch.Len() == 0 {
		return nil
	}
	defer s.batch.Reset()
	l := s.batch.Launch()
	return s.start(&l, s.nearest)
}

var oneParam = []int32{0}

func (s *stream) start(l *kernels.Launch, far distance) error {
	if len(l.Table) > 0 {
		if err := s.upload(l.Table); err != nil {
			return err
		}
		l.SetTable(uint64(s.table.Address))
	}
	if far == pinned {
		l.Blocks = min(l.Blocks, pinnedBlocks)
	}
	if limit := s.device.gridLimit; limit > 0 {
		l.Blocks = min(l.Blocks, limit)
	}
	return launch(s.device.functions[l.Kernel], Config{Grid: [3]int{l.Blocks}, Block: [3]int{l.Threads}}, s.raw, l.Params, oneParam)
}

// upload enqueues a copy of a table to s.table.
func (s *stream) upload(table []byte) (err error) {
	if s.table != nil && s.table.Size < len(table) {
		if err := s.await(); err != nil {
			return err
		}
		s.device.Free(s.table)
		s.table = nil
	}
	if s.table == nil {
		if s.table, err = s.device.Alloc(tensor.Device, max(2<<20, 1<<bits.Len(uint(len(table)-1)))); err != nil {
			return err
		}
	}
	for done := 0; done < len(table); {
		size := min(len(table)-done, s.tables.slotBytes)
		at, err := s.tables.reserve(size)
		if err != nil {
			return err
		}
		copy(s.tables.memory.Bytes()[at:], table[done:][:size])
		from := s.tables.memory.Address + uintptr(at)
		if err := cu.MemcpyAsync(cu.DevicePtr(s.table.Address+uintptr(done)), cu.DevicePtr(from), int64(size), s.raw); err != nil {
			return err
		}
		done += size
	}
	return nil
}
