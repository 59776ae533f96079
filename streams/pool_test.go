package streams_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// counting is a device that only counts, and has a fixed capacity.
type counting struct {
	streams.Device
	capacity, held, calls int
}

func (d *counting) Alloc(_ tensor.Kind, size int) (*streams.Memory, error) {
	if d.calls++; d.held+size > d.capacity {
		return nil, streams.ErrOutOfMemory
	}
	d.held += size
	return &streams.Memory{Size: size, Zeroed: true}, nil
}

func (d *counting) Free(m *streams.Memory) { d.held -= m.Size }

func newPool(t *testing.T, capacity, limit int) (*streams.Pool, *counting, func(int) *streams.Memory) {
	d := &counting{Device: cpu.New(), capacity: capacity}
	pool := streams.NewPool(d, tensor.Device, limit, time.Second)
	t.Cleanup(pool.Close)
	return pool, d, func(size int) *streams.Memory {
		t.Helper()
		m, err := pool.Get(size)
		if err != nil || m.Size < size {
			t.Fatalf("Get(%d) = %+v, %v", size, m, err)
		}
		return m
	}
}

func TestPoolReusesThenReturnsIdleMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, d, get := newPool(t, 1<<20, 0)
		pool.Put(get(1000))
		for range 10 {
			time.Sleep(900 * time.Millisecond) // the clock is fake
			m := get(1010)
			if m.Zeroed || d.calls != 1 {
				t.Fatalf("got %+v after %d allocations", m, d.calls)
			}
			pool.Put(m)
		}
		time.Sleep(2 * time.Second)
		synctest.Wait()
		if use := pool.Usage(); use != (streams.Usage{}) || d.held != 0 {
			t.Errorf("an idle pool has %+v", use)
		}
	})
}

func TestPoolLimit(t *testing.T) {
	pool, d, get := newPool(t, 1<<20, 10_001)
	pool.Put(get(4000))
	all := get(10_001) // evicts the spare block, and is not rounded up
	if _, err := pool.Get(1); !errors.Is(err, streams.ErrOutOfMemory) || d.held != 10_001 {
		t.Errorf("got %v with %d held", err, d.held)
	}
	pool.Put(all)
	if !pool.Promise(6000, 0) || pool.Promise(6000, 1998) || !pool.Promise(6000, 6000) {
		t.Errorf("%d bytes are promised", pool.Promised())
	}
	if _, err := pool.Get(1); !errors.Is(err, streams.ErrOutOfMemory) {
		t.Errorf("promised room was given away: %v", err)
	}
	if m, err := pool.Redeem(6000); err != nil || m.Size != 6000 {
		t.Errorf("the first promise gave %+v, %v", m, err)
	}
	if _, err := pool.Redeem(6000); !errors.Is(err, streams.ErrOutOfMemory) || pool.Promised() != 6000 {
		t.Errorf("a promise that was redeemed early gave %v, and left %d", err, pool.Promised())
	}
}

func TestPoolGivesUpSpareMemory(t *testing.T) {
	pool, _, get := newPool(t, 10_000, 0)
	pool.Put(get(6000))
	pool.Put(get(8000)) // fits only without the first

	pool, d, get := newPool(t, 1<<30, 0)
	for size := 1 << 10; size <= 1<<20; size += 1 << 10 {
		pool.Put(get(size))
	}
	if d.held > 2<<20 {
		t.Errorf("%d bytes are held, for a peak of 1 MiB", d.held)
	}
	if pool.Trim(); d.held != 0 {
		t.Errorf("%d bytes are held after Trim", d.held)
	}
}

func ExamplePool() {
	pool := streams.NewPool(cpu.New(), tensor.Host, 1<<20, time.Minute)
	defer pool.Close()
	m, _ := pool.Get(1000)
	pool.Put(m)
	fmt.Printf("%+v\n", pool.Usage())
	// Output: {InUse:0 Cached:1024 Limit:1048576}
}

type perishable struct{ lost bool }

func (p *perishable) Lost() bool { return p.lost }

func TestPoolFreesLostMemory(t *testing.T) {
	pool, d, get := newPool(t, 1<<20, 0)
	kept, gone, handle := get(1024), get(1024), &perishable{}
	gone.Handle = handle
	pool.Put(kept)
	pool.Put(gone)
	handle.lost = true
	if m := get(1024); m != kept || d.held != 1024 || pool.Usage() != (streams.Usage{InUse: 1024}) {
		t.Errorf("got %+v, with %d bytes held and %+v", m, d.held, pool.Usage())
	}
}

// crowded calls between after an allocation has failed, and before the pool hears of it.
type crowded struct {
	counting
	between func()
}

func (d *crowded) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	m, err := d.counting.Alloc(kind, size)
	if err != nil {
		d.between()
	}
	return m, err
}

func TestPoolRetriesAfterAnotherCallersTrim(t *testing.T) {
	d := &crowded{counting: counting{Device: cpu.New(), capacity: 10_000}}
	pool := streams.NewPool(d, tensor.Device, 0, time.Minute)
	defer pool.Close()
	d.between = pool.Trim
	for _, size := range []int{6000, 8000} {
		m, err := pool.Get(size)
		if err != nil {
			t.Fatalf("Get(%d) = %v, with %d bytes held", size, err, d.held)
		}
		pool.Put(m)
	}
}
