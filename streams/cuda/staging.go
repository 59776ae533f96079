//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
)

// stage runs a move that has pageable memory or a file on one side, in pieces through the ring.
// The host only packs bits, in its own address order. The GPU rearranges and converts.
func (s *stream) stage(m *streams.Move, r route, host ops.Side) error {
	r.distance = pinned
	for piece := range m.Pieces(s.staging.slotBytes, host) {
		in, out, size := piece.Through(host, 0)
		if !s.staging.fits(size) {
			if err := s.flush(); err != nil {
				return err
			}
		}
		at, err := s.staging.reserve(size)
		if err != nil {
			return err
		}
		in.Dst, out.Src = in.Dst+at, out.Src+at
		ring := s.staging.memory
		if host == ops.SrcSide {
			if err := cpu.Execute([]streams.Move{{Transfer: &in, To: ring, From: m.From}}); err != nil {
				return err
			}
			r.Transfer, r.From, r.FromSize = realigned(&out, r.To), uint64(ring.Address), ring.Size
		} else {
			s.staging.unpackLater(streams.Move{Transfer: &out, To: m.To, From: ring})
			r.Transfer, r.To = realigned(&in, r.From), uint64(ring.Address)
		}
		if _, err := s.run(&r); err != nil {
			return err
		}
	}
	return nil
}

// realigned widens the GPU's half of a staged move, which the alignment of the host's memory does not limit.
func realigned(t *ops.Transfer, address uint64) *ops.Transfer {
	address |= ops.MaxWidth
	t.Align = int(address & -address)
	t.Normalize()
	return t
}
