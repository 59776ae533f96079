package plan

import (
	"sync"
	"unsafe"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/tensor"
)

// shortFeed is the most lines that are prefetched all at once.
const shortFeed = 24

// scratch is the memory of one goroutine while it runs a plan.
type scratch struct {
	buffers []byte
	list    []int
	feed    kernel.Feed
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// memories are the places of one tile. Each pointer stays inside its memory,
// as the collector requires, because it is always that of an element.
type memories [places]unsafe.Pointer

// Run does the tiles from first up to end, counted across the blocks of t, between
// memories that start at dst and src. Different tiles may run at the same time.
func (p *Plan) Run(t *ops.Transfer, dst, src unsafe.Pointer, first, end int) {
	var m memories
	var s *scratch
	single := p.Tiles == 1 && t.Blocks == nil
	if p.buffer > 0 || !single {
		s = scratches.Get().(*scratch)
		p.place(&m, &s.buffers)
		if t.Mode == ops.Pattern {
			src = m[firstBuffer]
			kernel.Repeat(unsafe.Slice((*byte)(src), kernel.PatternSize), &t.Pattern)
		}
	}
	if single {
		m.point(t, dst, src, t.Dst, t.Src, 0)
		m.run(p.programs[0].setup, nil, 0)
		m.run(p.programs[0].steps, nil, 0)
	} else {
		p.sweep(&m, s, t, dst, src, first, end)
	}
	if p.key.tier > Near {
		kernel.Fence()
	}
	if s != nil {
		scratches.Put(s)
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
		c.shape += s.shapeAt(at)
	}
	c.block = tile
}

func (p *Plan) advance(c *cursor) {
	for i := range p.sweeps {
		s := &p.sweeps[i]
		c.shape -= s.shapeAt(c.index[i])
		if c.index[i]++; c.index[i] < s.N {
			c.dst, c.src, c.coef = c.dst+s.Dst, c.src+s.Src, c.coef+s.Coef
			c.shape += s.shapeAt(c.index[i])
			return
		}
		back := s.N - 1
		c.dst, c.src, c.coef = c.dst-back*s.Dst, c.src-back*s.Src, c.coef-back*s.Coef
		c.index[i] = 0
	}
	c.block++
}

// sweep runs tiles one after another. Each prefetches for a later one.
func (p *Plan) sweep(m *memories, s *scratch, t *ops.Transfer, dst, src unsafe.Pointer, first, end int) {
	var c, later cursor
	p.seek(&c, first)
	p.seek(&later, first+p.lookahead)
	if len(s.list) < p.feed {
		s.list = make([]int, p.feed)
		s.feed.List = &s.list[0]
	}
	var ready *program
	readyCoef, blocks := 0, t.BlockCount()
	for range end - first {
		program := &p.programs[c.shape]
		dstAt, srcAt := t.Block(c.block)
		m.point(t, dst, src, dstAt+c.dst, srcAt+c.src, c.coef)
		if program.setup != nil && (program != ready || c.coef != readyCoef) {
			m.run(program.setup, nil, 0)
			ready, readyCoef = program, c.coef
		}
		var feed *kernel.Feed
		length := 0
		if p.feed > 0 && later.block < blocks {
			dstAt, srcAt = t.Block(later.block)
			to, from, next := uintptr(dst)+uintptr(dstAt+later.dst), uintptr(src)+uintptr(srcAt+later.src), &p.programs[later.shape]
			if p.feed > shortFeed {
				feed, length, s.feed.At = &s.feed, next.addresses(s.list, to, from), 0
			} else if kernel.Prefetch(next.reads, from); len(next.writes) > 0 {
				kernel.Prefetch(next.writes, to)
			}
			p.advance(&later)
		}
		m.run(program.steps, feed, float64(length))
		if feed != nil && feed.At < length {
			kernel.Prefetch(s.list[feed.At:length], 0)
		}
		p.advance(&c)
	}
}

// run runs steps, which share out a feed of the given length.
func (m *memories) run(steps []step, feed *kernel.Feed, length float64) {
	for i := range steps {
		s := &steps[i]
		if feed != nil {
			feed.End, feed.Burst = int(s.until*length), max(1, int(s.pace*length+0.9))
		}
		dst, src := unsafe.Add(m[s.dst.place%places], s.dst.at), unsafe.Add(m[s.src.place%places], s.src.at)
		scale, bias := m[s.scale%places], m[(s.scale+1)%places]
		if s.coef != 0 {
			scale, bias = unsafe.Add(scale, s.coef), unsafe.Add(bias, s.coef)
		}
		if len(s.loops) == 0 {
			s.run(dst, src, &s.args, feed, scale, bias)
		} else {
			s.nest(s.loops, dst, src, feed, scale, bias)
		}
	}
}

func (s *step) nest(loops []kernel.Loop, dst, src unsafe.Pointer, feed *kernel.Feed, scale, bias unsafe.Pointer) {
	l, inner := &loops[len(loops)-1], loops[:len(loops)-1]
	for i := range l.N {
		dst, src := unsafe.Add(dst, i*l.Dst), unsafe.Add(src, i*l.Src)
		scale, bias := unsafe.Add(scale, i*l.Coef), unsafe.Add(bias, i*l.Coef)
		if len(inner) == 0 {
			s.run(dst, src, &s.args, feed, scale, bias)
		} else {
			s.nest(inner, dst, src, feed, scale, bias)
		}
	}
}
