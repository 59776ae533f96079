package plan

import (
	"sync"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

// scratch holds a *[]byte for each goroutine that is running a plan with buffers.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

// memories are the places of one tile. Each pointer stays inside its memory,
// as the collector requires, because it is always that of an element.
type memories [places]unsafe.Pointer

// Run does the tiles from first up to end, counted across the blocks of t, between
// memories that start at dst and src. Different tiles may run at the same time.
func (p *Plan) Run(t *ops.Transfer, dst, src unsafe.Pointer, first, end int) {
	var m memories
	var buffers *[]byte
	if p.buffer > 0 {
		buffers = scratch.Get().(*[]byte)
		p.place(&m, buffers)
		if t.Mode == ops.Pattern {
			src = m[firstBuffer]
			kernel.Repeat(unsafe.Slice((*byte)(src), kernel.PatternSize), &t.Pattern)
		}
	}
	if p.Tiles == 1 && t.Blocks == nil {
		m.point(t, dst, src, t.Dst, t.Src, 0)
		m.run(p.programs[0].setup, 0)
		m.run(p.programs[0].steps, 0)
	} else {
		p.sweep(&m, t, dst, src, first, end)
	}
	if p.key.streaming {
		kernel.Fence()
	}
	if buffers != nil {
		scratch.Put(buffers)
	}
}

// place lays the buffers out in scratch memory.
func (p *Plan) place(m *memories, buffers *[]byte) {
	// The odd spacing keeps a load from one buffer from seeming to depend on a store to another.
	size, count := p.buffer+5*kernel.Line, 2
	if p.key.scaled {
		count = 4
	}
	if need := count*size + kernel.Line; len(*buffers) < need {
		*buffers = make([]byte, need)
	}
	start := unsafe.Pointer(&(*buffers)[0])
	start = unsafe.Add(start, -uintptr(start)%kernel.Line)
	for i := range count {
		m[firstBuffer+place(i)] = unsafe.Add(start, i*size)
	}
}

// point aims m at the tile with the given offsets.
func (m *memories) point(t *ops.Transfer, dst, src unsafe.Pointer, dstAt, srcAt, coef int) {
	m[destination], m[source] = unsafe.Add(dst, dstAt), src
	if t.Mode != ops.Pattern {
		m[source] = unsafe.Add(src, srcAt)
	}
	if t.Scale != nil {
		at := t.Coef + coef/coefWidth
		m[givenScale], m[givenBias] = unsafe.Pointer(&t.Scale[at]), unsafe.Pointer(&t.Bias[at])
	}
}

// cursor is the position of a tile.
type cursor struct {
	block, shape   int
	dst, src, coef int // from the start of the block
	index          [tensor.MaxRank]int
}

func (p *Plan) seek(c *cursor, tile int) {
	for i := range p.sweeps {
		s := &p.sweeps[i]
		at := tile % s.N
		tile, c.index[i] = tile/s.N, at
		c.dst, c.src, c.coef = c.dst+at*s.Dst, c.src+at*s.Src, c.coef+at*s.Coef
		if at == s.N-1 {
			c.shape |= s.edge
		}
	}
	c.block = tile
}

func (p *Plan) advance(c *cursor) {
	for i := range p.sweeps {
		s := &p.sweeps[i]
		if c.index[i]++; c.index[i] < s.N {
			c.dst, c.src, c.coef = c.dst+s.Dst, c.src+s.Src, c.coef+s.Coef
			if c.index[i] == s.N-1 {
				c.shape |= s.edge
			}
			return
		}
		back := s.N - 1
		c.dst, c.src, c.coef = c.dst-back*s.Dst, c.src-back*s.Src, c.coef-back*s.Coef
		c.index[i], c.shape = 0, c.shape&^s.edge
	}
	c.block++
}

// sweep runs tiles one after another. Each prefetches the source of the next.
func (p *Plan) sweep(m *memories, t *ops.Transfer, dst, src unsafe.Pointer, first, end int) {
	var c cursor
	p.seek(&c, first)
	var ready *program
	readyCoef, lastBlock := 0, t.BlockCount()-1
	for range end - first {
		program, coef := &p.programs[c.shape], c.coef
		dstAt, srcAt := t.Block(c.block)
		srcAt += c.src
		m.point(t, dst, src, dstAt+c.dst, srcAt, coef)
		if program.setup != nil && (program != ready || coef != readyCoef) {
			m.run(program.setup, 0)
			ready, readyCoef = program, coef
		}
		p.advance(&c)
		ahead := 0
		if p.prefetch {
			next := c.block
			if p.Tiles == 1 {
				next += p.lookahead - 1
			}
			_, nextAt := t.Block(min(next, lastBlock))
			ahead = nextAt + c.src - srcAt
		}
		m.run(program.steps, ahead)
	}
}

func (m *memories) run(steps []step, ahead int) {
	for i := range steps {
		s := &steps[i]
		if s.src.place != source {
			ahead = 0
		}
		dst, src := unsafe.Add(m[s.dst.place%places], s.dst.at), unsafe.Add(m[s.src.place%places], s.src.at)
		scale, bias := m[s.scale%places], m[(s.scale+1)%places]
		if s.coef != 0 {
			scale, bias = unsafe.Add(scale, s.coef), unsafe.Add(bias, s.coef)
		}
		if len(s.loops) == 0 {
			s.run(dst, src, &s.args, ahead, scale, bias)
		} else {
			s.nest(s.loops, dst, src, ahead, scale, bias)
		}
	}
}

func (s *step) nest(loops []kernel.Loop, dst, src unsafe.Pointer, ahead int, scale, bias unsafe.Pointer) {
	l, inner := &loops[len(loops)-1], loops[:len(loops)-1]
	for i := range l.N {
		dst, src := unsafe.Add(dst, i*l.Dst), unsafe.Add(src, i*l.Src)
		scale, bias := unsafe.Add(scale, i*l.Coef), unsafe.Add(bias, i*l.Coef)
		if len(inner) == 0 {
			s.run(dst, src, &s.args, ahead, scale, bias)
		} else {
			s.nest(inner, dst, src, ahead, scale, bias)
		}
	}
}
