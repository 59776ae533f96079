package remote

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"
	"sync"
	"unsafe"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
)

const (
	// pieceBytes bounds a piece of a transfer.
	pieceBytes = 512 << 10
	// stages is how many pieces one end holds: one on the wire, the rest being packed or unpacked.
	stages = 3
)

var stagingBuffers = sync.Pool{New: func() any { return new(aligned(pieceBytes)) }}

// aligned returns size bytes at an address that suits the widest element.
func aligned(size int) []byte {
	b := make([]byte, size+ops.MaxWidth)
	return b[-uintptr(unsafe.Pointer(&b[0]))%ops.MaxWidth:][:size] // the pointer is only measured
}

// exchange is one end of a transfer. Each end cuts the moves that its own
// client gave it, so nothing that comes over the link says where bytes go.
type exchange struct {
	*wire.Transfer
	moves []ops.Transfer // decoded from the transfer's
	// start begins this end's half of a piece of a move, between its memory and
	// staging, which starts a buffer of pieceBytes. It returns a function
	// that waits for the end of that.
	start func(move int, half *ops.Transfer, staging []byte) (wait func() error)
}

// piece is a part of a move.
type piece struct {
	move, size int
	half       *ops.Transfer
	header     []byte
}

func (x *exchange) pieces() iter.Seq[piece] {
	plain := ops.DstSide
	if x.GetAsSource() {
		plain = ops.SrcSide
	}
	runs := []ops.Side{plain}
	if x.GetTiled() {
		runs = []ops.Side{ops.DstSide, ops.SrcSide}
	}
	return func(yield func(piece) bool) {
		for i := range x.moves {
			for t := range x.moves[i].Pieces(pieceBytes, runs...) {
				in, out, size := t.Through(plain, 0)
				p := piece{move: i, size: size, half: &out, header: checksum(size, &in, &out)}
				if x.GetSending() {
					p.half = &in
				}
				if !yield(p) {
					return
				}
			}
		}
	}
}

// checksum lets the two ends of a link confirm that they mean the same piece.
func checksum(size int, halves ...*ops.Transfer) []byte {
	numbers := append(make([]int, 0, 64), size)
	for _, t := range halves {
		numbers = append(numbers, t.Dst, t.Src, t.DstWidth, t.SrcWidth, t.BlockCount())
		for _, a := range t.Axes[:t.Rank] {
			numbers = append(numbers, a.N, a.Dst, a.Src)
		}
	}
	layout := make([]byte, 0, 4*len(numbers))
	for _, n := range numbers {
		layout = binary.AppendVarint(layout, int64(n))
	}
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(layout))
}

// stage is a staging buffer, and the piece that is being packed into it or unpacked from it.
type stage struct {
	buffer *[]byte
	piece
	wait func() error // nil if the stage is free
}

func (s *stage) bytes() []byte { return (*s.buffer)[:s.size] }

// run moves every piece over l. Nothing touches memory after it returns.
func (x *exchange) run(ctx context.Context, l *link) error {
	var ring [stages]stage
	err := l.converse(ctx, x.GetSending(), func() error { return x.cycle(l, &ring) })
	for _, s := range ring {
		if s.wait != nil {
			_ = s.wait() // the transfer has failed already
		}
		// A scheduler may yet mark the staging of a dropped piece, which must not reach another transfer.
		if s.buffer != nil && err == nil {
			stagingBuffers.Put(s.buffer)
		}
	}
	return err
}

func (x *exchange) cycle(l *link, ring *[stages]stage) (err error) {
	defer catch(func(cause error) { err = cause })
	next := 0
	for p := range x.pieces() {
		s := &ring[next%stages]
		if err := x.vacate(l, s); err != nil {
			return err
		}
		if err := x.occupy(l, s, p); err != nil {
			return err
		}
		next++
	}
	for i := range stages {
		if err := x.vacate(l, &ring[(next+i)%stages]); err != nil {
			return err
		}
	}
	return nil
}

// occupy starts to pack a piece, or receives it and starts to unpack it.
func (x *exchange) occupy(l *link, s *stage, p piece) error {
	if s.piece = p; s.buffer == nil {
		s.buffer = stagingBuffers.Get().(*[]byte)
	}
	if !x.GetSending() {
		header := make([]byte, len(p.header))
		if err := l.expect(framePiece); err != nil {
			return err
		}
		if err := l.read(header); err != nil {
			return err
		}
		if !bytes.Equal(header, p.header) {
			return fmt.Errorf("%w: the two ends of a transfer disagree about its layout", ops.ErrInvalid)
		}
		if err := l.read(s.bytes()); err != nil {
			return err
		}
	}
	s.wait = x.start(p.move, p.half, s.bytes())
	return nil
}

// vacate waits for a stage's piece, and sends it if this end does.
func (x *exchange) vacate(l *link, s *stage) error {
	if s.wait == nil {
		return nil
	}
	err := s.wait()
	if s.wait = nil; err != nil || !x.GetSending() {
		return err
	}
	return l.write(append([]byte{framePiece}, s.header...), s.bytes())
}
