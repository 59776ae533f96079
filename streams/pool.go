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

	// sweeping is held while spare blocks are freed, so that Close can wait for that.
	sweeping sync.Mutex
	swept    int // counts those blocks; guarded by sweeping

	// mu is never held across a call of the device, which can take milliseconds.
	mu       sync.Mutex
	spare    map[int][]spareBlock // by size, oldest first
	usage    Usage
	promised int // bytes that Promise has granted and Redeem has yet to take
	peak     int
	epoch    int // counts the ticks of timer
	timer    *time.Timer
	closed   bool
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

// Get returns at least size bytes, and leaves room under the limit for all that is promised.
func (p *Pool) Get(size int) (*Memory, error) { return p.get(size, 0) }

// Promise reports whether size bytes fit under the limit once returning bytes
// of those in use or promised have come back, and if so keeps room for them.
func (p *Pool) Promise(size, returning int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limit > 0 && size > p.limit-p.usage.InUse-p.promised+returning {
		return false
	}
	p.promised += size
	return true
}

// Redeem is Get for a promise, once the bytes that it counted on have come
// back. Later promises may count on it in turn. After an error the promise stands.
func (p *Pool) Redeem(size int) (*Memory, error) { return p.get(size, size) }

// Forgo ends a promise that was not redeemed.
func (p *Pool) Forgo(size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.promised -= size
}

// Promised returns the bytes of the promises that stand.
func (p *Pool) Promised() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.promised
}

func (p *Pool) get(size, owed int) (m *Memory, err error) {
	m, block, keep, err := p.take(size, owed)
	for m != nil && m.Lost() {
		p.device.Free(m)
		p.mu.Lock()
		m = p.takeSpare(block)
		p.mu.Unlock()
	}
	if err != nil || m != nil {
		return m, err
	}
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if m == nil {
			p.usage.InUse, p.promised = p.usage.InUse-block, p.promised+owed
		}
		p.peak = max(p.peak, p.usage.InUse)
	}()
	swept := p.evict(func(spareBlock) bool { return p.usage.Cached > keep })
	m, err = p.device.Alloc(p.kind, block)
	// Another caller may be the one to free the blocks that were in the way.
	if errors.Is(err, ErrOutOfMemory) && p.evict(anyBlock) > swept {
		m, err = p.device.Alloc(p.kind, block)
	}
	return m, err
}

// take counts a block as in use, in place of the bytes that were owed. If there is no
// spare one, it returns the size to allocate and how much spare memory may stay beside it.
func (p *Pool) take(size, owed int) (m *Memory, block, keep int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	block, keep = BlockSize(size), p.peak
	if p.limit > 0 {
		free := p.limit - p.usage.InUse
		room := free - (p.promised - owed)
		if size > free || (size > room && owed == 0) {
			return nil, 0, 0, fmt.Errorf("%w: %d bytes of %v memory on %s would pass the limit of %d, with %d in use",
				ErrOutOfMemory, size, p.kind, p.device.Info().Name, p.limit, p.limit-room)
		}
		if block > room {
			block = size
		}
		keep = min(keep, free-block)
	}
	p.usage.InUse, p.promised = p.usage.InUse+block, p.promised-owed
	if m = p.takeSpare(block); m != nil {
		p.peak = max(p.peak, p.usage.InUse)
	}
	return m, block, keep, nil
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

// evict frees the oldest blocks of each size for as long as unwanted, which is called under p.mu, says so.
// It returns how many blocks all calls so far have freed.
func (p *Pool) evict(unwanted func(spareBlock) bool) (swept int) {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	var victims []*Memory
	p.mu.Lock()
	for size, list := range p.spare {
		n := 0
		for ; n < len(list) && unwanted(list[n]); n++ {
			victims = append(victims, list[n].memory)
			p.usage.Cached -= size
		}
		if p.spare[size] = slices.Delete(list, 0, n); n == len(list) {
			delete(p.spare, size)
		}
	}
	p.mu.Unlock()
	for _, m := range victims {
		p.device.Free(m)
	}
	p.swept += len(victims)
	return p.swept
}

func anyBlock(spareBlock) bool { return true }

// Put takes back memory from Get that no job uses any more. It calls the
// device only for Disk and lost memory, which are not cached, and after Close.
func (p *Pool) Put(m *Memory) {
	if !p.keep(m) {
		p.device.Free(m)
	}
}

func (p *Pool) keep(m *Memory) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.usage.InUse -= m.Size
	if p.closed || p.kind == tensor.Disk || m.Lost() {
		return false
	}
	m.Zeroed = false
	p.usage.Cached += m.Size
	p.spare[m.Size] = append(p.spare[m.Size], spareBlock{m, p.epoch})
	if p.timer == nil {
		p.timer = time.AfterFunc(p.idle, p.tick)
	}
	return true
}

func (p *Pool) tick() {
	p.evict(func(b spareBlock) bool { return b.epoch < p.epoch })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.epoch++
	if p.usage.Cached > 0 && !p.closed {
		p.timer.Reset(p.idle)
	} else {
		p.timer, p.peak = nil, p.usage.InUse
	}
}

// Trim frees all spare memory.
func (p *Pool) Trim() { p.evict(anyBlock) }

// Usage returns the current counts.
func (p *Pool) Usage() Usage {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usage
}

// Close frees all spare memory, and makes Put free what it is given.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	if p.timer != nil {
		p.timer.Stop()
	}
	p.mu.Unlock()
	p.Trim()
}
