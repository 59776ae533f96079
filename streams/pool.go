package streams

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/tensor"
)

// Pool caches one kind of a device's memory, so that a steady workload calls
// no allocator. It keeps no more spare memory than was ever in use at once,
// and returns what has lain idle. It is safe for concurrent use.
type Pool struct {
	device Device
	kind   tensor.Kind
	limit  int
	idle   time.Duration

	mu     sync.Mutex
	spare  map[int][]spareBlock // by size, oldest first
	usage  Usage
	peak   int
	epoch  int // counts the ticks of timer
	timer  *time.Timer
	closed bool
}

type spareBlock struct {
	memory *Memory
	epoch  int
}

// Usage counts the bytes of a pool.
type Usage struct {
	InUse, Cached int
	// Limit bounds their sum, unless it is 0.
	Limit int
}

// NewPool returns a pool that holds at most limit bytes, if that is not 0, and
// frees a block that has been spare for between idle and twice that.
func NewPool(device Device, kind tensor.Kind, limit int, idle time.Duration) *Pool {
	return &Pool{device: device, kind: kind, limit: limit, idle: idle, spare: map[int][]spareBlock{}, usage: Usage{Limit: limit}}
}

// BlockSize returns the size of the block that normally serves a request: at most an eighth larger.
func BlockSize(size int) int {
	step := max(1<<bits.Len(uint(size))>>4, 64)
	return (size + step - 1) &^ (step - 1)
}

// Get returns at least size bytes, and leaves room under the limit for reserved more.
func (p *Pool) Get(size, reserved int) (*Memory, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	block := BlockSize(size)
	if p.limit > 0 {
		room := p.limit - p.usage.InUse - reserved
		if size > room {
			return nil, fmt.Errorf("%w: %d bytes of %v memory on %s would pass the limit of %d, with %d in use",
				ErrOutOfMemory, size, p.kind, p.device.Info().Name, p.limit, p.usage.InUse+reserved)
		}
		if block > room {
			block = size
		}
	}
	m := p.takeSpare(block)
	for ; m != nil && m.Lost(); m = p.takeSpare(block) {
		p.device.Free(m)
	}
	if m == nil {
		var err error
		if m, err = p.allocate(block); err != nil {
			return nil, err
		}
	}
	p.usage.InUse += m.Size
	p.peak = max(p.peak, p.usage.InUse)
	return m, nil
}

func (p *Pool) takeSpare(size int) *Memory {
	list := p.spare[size]
	if len(list) == 0 {
		return nil
	}
	last := len(list) - 1
	m := list[last].memory
	p.spare[size] = slices.Delete(list, last, last+1)
	p.usage.Cached -= size
	return m
}

func (p *Pool) allocate(size int) (*Memory, error) {
	keep := p.peak
	if p.limit > 0 {
		keep = min(keep, p.limit-p.usage.InUse-size)
	}
	p.evict(func(spareBlock) bool { return p.usage.Cached > keep })
	m, err := p.device.Alloc(p.kind, size)
	if errors.Is(err, ErrOutOfMemory) && p.usage.Cached > 0 {
		p.evict(func(spareBlock) bool { return true })
		m, err = p.device.Alloc(p.kind, size)
	}
	return m, err
}

// evict frees the oldest blocks of each size for as long as unwanted says so.
func (p *Pool) evict(unwanted func(spareBlock) bool) {
	for size, list := range p.spare {
		n := 0
		for ; n < len(list) && unwanted(list[n]); n++ {
			p.device.Free(list[n].memory)
			p.usage.Cached -= size
		}
		if p.spare[size] = slices.Delete(list, 0, n); n == len(list) {
			delete(p.spare, size)
		}
	}
}

// Put takes back memory from Get that no job uses any more.
func (p *Pool) Put(m *Memory) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usage.InUse -= m.Size
	if p.closed || p.kind == tensor.Disk {
		p.device.Free(m)
		return
	}
	m.Zeroed = false
	p.usage.Cached += m.Size
	p.spare[m.Size] = append(p.spare[m.Size], spareBlock{m, p.epoch})
	if p.timer == nil {
		p.timer = time.AfterFunc(p.idle, p.tick)
	}
}

func (p *Pool) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evict(func(b spareBlock) bool { return b.epoch < p.epoch })
	p.epoch++
	if p.usage.Cached > 0 {
		p.timer.Reset(p.idle)
	} else {
		p.timer, p.peak = nil, p.usage.InUse
	}
}

// Trim frees all spare memory.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evict(func(spareBlock) bool { return true })
}

// Usage returns the current counts.
func (p *Pool) Usage() Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usage
}

// Close frees all spare memory, and makes Put free what it is given.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.timer != nil {
		p.timer.Stop()
	}
	p.evict(func(spareBlock) bool { return true })
}
