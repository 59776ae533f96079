//go:build cuda

package cuda

import (
	"bytes"
	"encoding/binary"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/ops"
)

const (
	// engineBytes cross PCIe in about 20 microseconds, which hides the few that each call costs.
	engineBytes = 1 << 20
	// engineRowBytes is the shortest row of a pitched copy or fill that the driver gets.
	engineRowBytes = 512
)

// runOnEngine gives dense runs and pitched rows to the driver's copies and memsets. It returns "" for other routes.
func (s *stream) runOnEngine(r *route) (method string, err error) {
	d := s.device
	if r.Class > ops.Rows || r.Mode == ops.Convert || (r.distance == local && d.gridLimit > 0) {
		return "", nil
	}
	run, rows := r.Axes[0].N*r.DstWidth, r.Axes[1]
	// Within the card, the batch moves whole vectors as fast as the driver would, and saves a launch.
	batches := r.distance == local && r.DstWidth == ops.MaxWidth
	single := r.Blocks == nil && (r.alone || (r.bytes() >= engineBytes && !batches))
	pitch := func(bytes int) bool { return bytes >= run && bytes <= d.maxPitch }
	pitched := single && r.Rank == 2 && run >= engineRowBytes && pitch(rows.Dst)
	to, from := r.To+uint64(r.Dst), r.From+uint64(r.Src)
	switch {
	case r.Mode == ops.Pattern:
		periodic := bytes.Equal(r.Pattern[:4], r.Pattern[4:8])
		if r.distance == local && periodic && ((single && r.Rank == 1) || (pitched && !batches)) {
			return "memset", s.memset(r.Transfer, cu.DevicePtr(to))
		}
	case (single && r.Rank == 1) || (r.distance != local && run >= engineBytes):
		for i := 0; err == nil && i < r.BlockCount(); i++ {
			dst, src := r.Block(i)
			err = s.copyRuns(r.Axes[1:r.Rank], r.To+uint64(dst), r.From+uint64(src), run)
		}
		return "memcpy", err
	case pitched && r.distance == pinned && pitch(rows.Src):
		// Within a GPU, cuda.h lets this call fail for pitches that the driver did not choose.
		return "memcpy 2D", copyRows(to, rows.Dst, from, rows.Src, run, rows.N, s.raw)
	}
	return "", nil
}

func (s *stream) copyRuns(outer []ops.Axis, to, from uint64, size int) (err error) {
	if len(outer) == 0 {
		return cu.MemcpyAsync(cu.DevicePtr(to), cu.DevicePtr(from), int64(size), s.raw)
	}
	for i, a := 0, outer[len(outer)-1]; err == nil && i < a.N; i++ {
		err = s.copyRuns(outer[:len(outer)-1], to+uint64(i*a.Dst), from+uint64(i*a.Src), size)
	}
	return err
}

// memset fills dense rows with a pattern that repeats every 4 bytes.
func (s *stream) memset(t *ops.Transfer, to cu.DevicePtr) error {
	unit, value := min(t.DstWidth, 4), binary.LittleEndian.Uint32(t.Pattern[:])
	count, pitch, rows := int64(t.Axes[0].N*t.DstWidth/unit), int64(t.Axes[1].Dst), int64(t.Axes[1].N)
	switch dense := t.Rank == 1; {
	case dense && unit == 4:
		return cu.MemsetD32Async(to, uint(value), count, s.raw)
	case dense && unit == 2:
		return cu.MemsetD16Async(to, uint16(value), count, s.raw)
	case dense:
		return cu.MemsetD8Async(to, byte(value), count, s.raw)
	case unit == 4:
		return cu.MemsetD2D32Async(to, pitch, uint(value), count, rows, s.raw)
	case unit == 2:
		return cu.MemsetD2D16Async(to, pitch, uint16(value), count, rows, s.raw)
	}
	return cu.MemsetD2D8Async(to, pitch, byte(value), count, rows, s.raw)
}
