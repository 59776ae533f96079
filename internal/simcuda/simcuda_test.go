//go:build cuda

package simcuda_test

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda"
	"github.com/sluice/sluice/tensor"
)

func get[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// gpu is a device with 64 bytes of each kind of memory and two streams, for calls straight to the driver.
type gpu struct {
	*cuda.Device
	device, pinned *streams.Memory
	streams        [2]streams.Stream
	poker          *cuda.Kernel
}

func open(t *testing.T, ordinal int) *gpu {
	g := &gpu{Device: get(cuda.Open(ordinal))}
	g.device, g.pinned = get(g.Alloc(tensor.Device, 64)), get(g.Alloc(tensor.Pinned, 64))
	g.streams = [2]streams.Stream{get(g.NewStream(false)), get(g.NewStream(false))}
	g.poker = get(g.LoadKernel(string(get(os.ReadFile("../../streams/cuda/testdata/user.ptx"))), "poke"))
	t.Cleanup(func() {
		g.Free(g.device)
		g.Free(g.pinned)
		if err := errors.Join(g.streams[0].Close(), g.streams[1].Close(), g.Close()); err != nil {
			t.Error(err)
		}
	})
	return g
}

func native(f func(s cu.Stream) error) *streams.Job {
	return &streams.Job{Native: func(stream uintptr) error { return f(cuda.Stream(stream)) }}
}

func (g *gpu) run(f func(s cu.Stream) error) error { return streams.Run(g.streams[0], native(f)) }

func (g *gpu) poke(t *testing.T, address uintptr) error {
	op := g.poker.Op(cuda.Config{}, cuda.Value(uint64(address)))
	return streams.Run(g.streams[0], &streams.Job{Native: func(stream uintptr) error { return op.Launch(t.Context(), stream, nil, nil) }})
}

func at(m *streams.Memory) cu.DevicePtr { return cu.DevicePtr(m.Address) }

func TestMisuseIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		misuse func(t *testing.T, g *gpu) error
		status error
		text   string
	}{
		"out of bounds": {func(t *testing.T, g *gpu) error { return g.poke(t, g.device.Address+64) }, cu.IllegalAddress, "out-of-bounds"},
		"misaligned":    {func(t *testing.T, g *gpu) error { return g.poke(t, g.device.Address+8) }, cu.MisalignedAddress, "misaligned"},
		"another GPU":   {func(t *testing.T, g *gpu) error { return g.poke(t, open(t, 1).device.Address) }, cu.IllegalAddress, "out-of-bounds"},
		"freed in flight": {func(_ *testing.T, g *gpu) error {
			m := get(g.Alloc(tensor.Device, 64))
			return streams.Run(g.streams[0], &streams.Job{Native: func(stream uintptr) error {
				defer simcuda.Stall(stream)()
				return errors.Join(cu.MemsetD8Async(at(m), 0, 64, cuda.Stream(stream)), cu.MemFree(at(m)))
			}})
		}, cu.IllegalAddress, "after its memory was freed"},
		"long copy": {func(_ *testing.T, g *gpu) error {
			return g.run(func(s cu.Stream) error { return cu.MemcpyAsync(at(g.device), at(g.pinned), 65, s) })
		}, cu.InvalidValue, "to.in(context)"},
		"default stream": {func(_ *testing.T, g *gpu) error {
			return g.run(func(cu.Stream) error { return cu.MemsetD8Async(at(g.device), 0, 1, cu.NoStream) })
		}, cu.InvalidHandle, "default stream"},
		"unrecorded event": {func(_ *testing.T, g *gpu) error {
			return g.run(func(s cu.Stream) error {
				e := get(cu.MakeEvent(cu.DisableTiming))
				return errors.Join(s.Wait(e, 0), cu.DestroyEvent(&e))
			})
		}, cu.InvalidHandle, "event->mark"},
		"another thread": {func(_ *testing.T, g *gpu) error {
			return g.run(func(s cu.Stream) error {
				result := make(chan error)
				go func() { result <- cu.MemsetD8Async(at(g.device), 0, 1, s) }()
				return <-result
			})
		}, cu.InvalidContext, "no current context"},
		"another context": {func(t *testing.T, g *gpu) error {
			other := open(t, 1)
			return g.run(func(s cu.Stream) error { return other.Do(s.Synchronize) })
		}, cu.InvalidHandle, "another context"},
		"not simulated": {func(_ *testing.T, g *gpu) error { return g.Do(cu.Synchronize) }, cu.NotSupported, "cuCtxSynchronize"},
	} {
		t.Run(name, func(t *testing.T) {
			simcuda.Require(t)
			g := open(t, 0)
			if err := g.poke(t, g.device.Address+48); err != nil {
				t.Fatal(err)
			}
			err := c.misuse(t, g)
			if count, last := simcuda.TakeViolations(); !errors.Is(err, c.status) || count != 1 || !strings.Contains(last, c.text) {
				t.Errorf("got %v and %d violations, the last %q", err, count, last)
			}
		})
	}
}

func TestLaunchLimits(t *testing.T) {
	simcuda.Require(t)
	g := open(t, 0)
	for _, c := range [][7]int{{0, 1, 1, 1, 1, 1, 0}, {1, 65536, 1, 1, 1, 1, 0}, {1, 1, 65536, 1, 1, 1, 0}, {1, 1, 1, 65, 1, 1, 0}, {1, 1, 1, 1, 1, 1, 49 << 10}} {
		err := g.run(func(s cu.Stream) error {
			module := get(cu.LoadData(string(get(os.ReadFile("../../streams/cuda/testdata/user.ptx")))))
			params := []unsafe.Pointer{unsafe.Pointer(&g.device.Address)}
			return errors.Join(get(module.Function("poke")).Launch(c[0], c[1], c[2], c[3], c[4], c[5], c[6], s, params), module.Unload())
		})
		if count, _ := simcuda.TakeViolations(); !errors.Is(err, cu.InvalidValue) || count != 1 {
			t.Errorf("the launch %v gave %v", c, err)
		}
	}
}

func TestLeakIsCaught(t *testing.T) {
	simcuda.Require(t)
	d := get(cuda.Open(0))
	get(d.Alloc(tensor.Device, 1))
	err := d.Close()
	if _, last := simcuda.TakeViolations(); err != nil || !strings.Contains(last, "leak of 1 buffers") {
		t.Errorf("got %v and %q", err, last)
	}
}

func TestDeviceMemoryIsHiddenGarbage(t *testing.T) {
	simcuda.Require(t)
	g := open(t, 0)
	clear(g.pinned.Bytes())
	if err := g.run(func(s cu.Stream) error { return cu.MemcpyAsync(at(g.pinned), at(g.device), 64, s) }); err != nil || g.pinned.Bytes()[63] == 0 {
		t.Errorf("new memory holds % x, %v", g.pinned.Bytes(), err)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if _, faulted := recover().(runtime.Error); !faulted {
			t.Error("the host read device memory")
		}
	}()
	t.Log(peek(&g.device.Address))
}

// The race detector has no record of such an address, and must not look.
//
//go:norace
//go:nocheckptr
func peek(address *uintptr) byte { return **(**byte)(unsafe.Pointer(address)) }

// Two streams each set one byte. Which is last depends on the seed alone, and most often neither has run by the end of Launch.
func TestWorkRunsLateAndBySeed(t *testing.T) {
	simcuda.Require(t)
	g := open(t, 0)
	race := func(seed int64) string {
		simcuda.Seed(seed)
		cell := g.pinned.Bytes()
		cell[0] = 0
		var events []streams.Event
		for i, stream := range g.streams {
			events = append(events, get(stream.Launch(native(func(s cu.Stream) error { return cu.MemsetD8Async(at(g.pinned), byte(i+1), 1, s) }))))
		}
		early := cell[0]
		for _, e := range events {
			if err := e.Wait(); err != nil {
				t.Error(err)
			}
			e.Release()
		}
		return fmt.Sprint(early, cell[0])
	}
	seen := map[string]int{}
	for seed := range int64(100) {
		outcome := race(seed)
		if again := race(seed); again != outcome {
			t.Fatalf("seed %d gave %s and then %s", seed, outcome, again)
		}
		seen[outcome]++
	}
	if seen["0 1"] == 0 || seen["0 2"] == 0 || seen["0 1"]+seen["0 2"] < 50 {
		t.Errorf("the outcomes were %v", seen)
	}
}
