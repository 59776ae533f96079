//go:build cuda

package cuda

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func TestOpenRefuses(t *testing.T) {
	simcuda.Watch(t)
	for text, call := range map[string]func() (*Device, error){
		"cuda:99: open: there is no such GPU": func() (*Device, error) { return Open(99) },
		"no such GPU":                         func() (*Device, error) { return Open(-1) },
		"grid limit is 0":                     func() (*Device, error) { return Open(0, WithGridLimit(0)) },
		"staging is 8 bytes":                  func() (*Device, error) { return Open(0, WithStaging(8)) },
	} {
		_, err := call()
		fails(t, err, nil, text)
	}
}

func TestAllocRefuses(t *testing.T) {
	simcuda.Watch(t)
	d := open(t, 0)
	_, err := d.Alloc(tensor.Device, 1<<50)
	fails(t, err, streams.ErrOutOfMemory, "1125899906842624 bytes of device memory")
	_, err = d.Alloc(tensor.Disk, 1)
	fails(t, err, errors.ErrUnsupported, "disk")
	must(t, d.Err())
	must(t, d.Close())
	_, err = d.Alloc(tensor.Device, 1)
	fails(t, err, errClosed, "cuda:0")
}

// Each fault is injected at each of its chances in a job that takes every route.
func TestEveryFailurePoint(t *testing.T) {
	for fault, kind := range map[simcuda.Fault]error{
		simcuda.OutOfMemory: streams.ErrOutOfMemory, simcuda.FailedLaunch: cu.LaunchOutOfResources, simcuda.Sticky: streams.ErrDeviceLost,
	} {
		for chance, injected := 0, true; injected && !t.Failed(); chance++ {
			injected = false
			t.Run(fmt.Sprint(kind, chance), func(t *testing.T) {
				simcuda.Require(t)
				if injected = failJob(t, fault, kind, chance); !injected && chance < 5 {
					t.Errorf("the job has only %d chances to fail", chance)
				}
			})
		}
	}
}

func failJob(t *testing.T, fault simcuda.Fault, kind error, chance int) (injected bool) {
	l := newLane(t, open(t, 0, WithStaging(8<<10)))
	alloc := func(kind tensor.Kind) tensor.Tensor { return l.alloc(kind, tensor.U8, 128, 128) }
	sevens, pinned, host := alloc(tensor.Device), alloc(tensor.Pinned), alloc(tensor.Host)
	must(t, l.run(ops.Fill{Dst: sevens, Value: tensor.Int(7)}))
	job := l.job(
		ops.Copy{Dst: pinned, Src: sevens.Permute(1, 0)},
		ops.CopyBlocks{Dst: alloc(tensor.Device), Src: sevens, From: []int{1, 2}, To: []int{3, 4}},
		ops.Copy{Dst: host, Src: sevens},
		ops.Copy{Dst: alloc(tensor.Device), Src: alloc(tensor.Host)},
	)
	job.Timed = true
	simcuda.FailAfter(fault, chance)
	err := streams.Run(l, job)
	simcuda.Heal()
	if err == nil {
		return false
	}
	fails(t, err, kind, "cuda:0")
	if fault == simcuda.Sticky {
		fails(t, l.device.Err(), kind, "LaunchFailed")
		fails(t, streams.Run(l, job), kind, "LaunchFailed")
		return true
	}

	must(t, l.device.Err())
	clear(l.bytes(pinned))
	clear(l.bytes(host))
	must(t, l.run(ops.Copy{Dst: alloc(tensor.Host), Src: sevens}))
	if bytes.Contains(l.bytes(pinned), []byte{7}) || bytes.Contains(l.bytes(host), []byte{7}) {
		t.Error("a part of the job ran after Launch had failed")
	}
	must(t, streams.Run(l, job))
	if bytes.Contains(l.bytes(pinned), []byte{0}) || bytes.Contains(l.bytes(host), []byte{0}) {
		t.Error("the job did not run whole the second time")
	}
	return true
}

func TestLostDevice(t *testing.T) {
	simcuda.Require(t)
	sched := schedule(t, open(t, 0), open(t, 1))
	x, other := sched.Alloc(tensor.I32, 4), sched.AllocIn(tensor.Place{Device: 1}, tensor.I32, 2)
	stalled := make(chan struct{})
	pending := sched.Stream(0).Do(ctx, ops.Native{Writes: []tensor.Tensor{x}, Launch: func(_ context.Context, stream uintptr, _, _ []ops.Arg) error {
		t.Cleanup(simcuda.Stall(stream))
		close(stalled)
		return nil
	}})
	dependant := sched.Stream(1).FillZero(ctx, x)
	<-stalled
	simcuda.Kill(0)
	for _, err := range []error{pending.Wait(ctx), dependant.Wait(ctx), sched.Health(), sched.FillZero(ctx, x).Wait(ctx)} {
		fails(t, err, streams.ErrDeviceLost, "cuda:0")
	}
	sched.StreamOn(1, 0).Fill(ctx, other, tensor.Int(5))
	holds[int32](t, sched, other, 5, 5)
}

func TestStalledStreamHoldsUpNoOther(t *testing.T) {
	simcuda.Require(t)
	d := open(t, 0)
	slow, fast := newLane(t, d), newLane(t, d)
	var resume func()
	stall, err := slow.Launch(&streams.Job{Native: func(stream uintptr) error { resume = simcuda.Stall(stream); return nil }})
	must(t, err)
	queued, err := slow.Launch(slow.job(ops.Copy{Dst: slow.alloc(tensor.Device, tensor.U8, 99), Src: slow.alloc(tensor.Host, tensor.U8, 99)}))
	must(t, err)
	must(t, fast.run(ops.Copy{Dst: fast.alloc(tensor.Host, tensor.U8, 20<<20), Src: fast.alloc(tensor.Device, tensor.U8, 20<<20)}))
	resume()
	for _, e := range []streams.Event{stall, queued} {
		must(t, e.Wait())
		e.Release()
	}
}

func TestThreadKeepsItsContext(t *testing.T) {
	simcuda.Watch(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	is := func(want cu.CUContext) error {
		if got, err := cu.CurrentContext(); err != nil || got != want {
			return fmt.Errorf("the context is %v, not %v: %w", got, want, errors.Join(err, ops.ErrInvalid))
		}
		return nil
	}
	outer, l := open(t, lastGPU(t)), newLane(t, open(t, 0))
	native := &streams.Job{Native: func(uintptr) error { return is(l.device.context) }}
	must(t, streams.Run(l, native))
	must(t, is(cu.CUContext{}))
	must(t, outer.Do(func() error { return errors.Join(streams.Run(l, native), is(outer.context)) }))
}

// A goroutine that blocks hands its thread to the one that it has just started, unless it is locked to that thread.
func TestNativeThatYields(t *testing.T) {
	simcuda.Watch(t)
	l, done := newLane(t, open(t, 0)), make(chan struct{})
	defer close(done)
	must(t, streams.Run(l, &streams.Job{Native: func(stream uintptr) (err error) {
		for i := 0; i < 20 && err == nil; i++ {
			taken := make(chan struct{})
			go func() {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				close(taken)
				<-done
			}()
			<-taken
			err = Stream(stream).Synchronize()
		}
		return err
	}}))
}

func TestNativeThatEndsItsGoroutine(t *testing.T) {
	simcuda.Watch(t)
	l, ended := newLane(t, open(t, 0)), make(chan struct{})
	go func() {
		defer close(ended)
		_, err := l.Launch(&streams.Job{Native: func(uintptr) error { runtime.Goexit(); return nil }})
		t.Errorf("Launch returned %v", err)
	}()
	<-ended
	must(t, l.run(ops.FillZero{Dst: l.alloc(tensor.Device, tensor.U8, 9)}))
}

// A wrong pointer from a user must not reach a kernel. Some real GPUs reach all host memory, so there these are not wrong.
func TestWrongWrappedMemory(t *testing.T) {
	simcuda.Require(t)
	d := open(t, 0)
	sched, values := schedule(t, d), []float32{1, 2, 3, 4}
	dst, layout, pointer := sched.Alloc(tensor.F32, 4), tensor.Describe(tensor.F32, 4), unsafe.Pointer(&values[0])

	notDevice := sched.WrapMemory(actors.Foreign{Address: uintptr(pointer), Size: 16}, layout)
	fails(t, sched.Copy(ctx, dst, notDevice.Flip(0)).Wait(ctx), ops.ErrInvalid, "not memory that this GPU reaches")
	must(t, notDevice.Free())

	notPinned := sched.WrapMemory(actors.Foreign{Place: tensor.Place{Kind: tensor.Pinned}, Pointer: pointer, Size: 16}, layout)
	sched.Copy(ctx, dst, notPinned.Flip(0))
	holds[float32](t, sched, dst, 4, 3, 2, 1)
	op := load(t, d, "axpy").Op(Config{}, Updates(dst), Reads(notPinned), Value(float32(1)))
	fails(t, sched.Do(ctx, op).Wait(ctx), ops.ErrInvalid, "")
	must(t, sched.Health())
}

func TestShortFile(t *testing.T) {
	simcuda.Watch(t)
	l := newLane(t, open(t, 0, WithStaging(leastStaging)))
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(6000))
	dst := l.alloc(tensor.Device, tensor.U8, 9000)
	job := l.job(ops.Copy{Dst: dst, Src: l.alloc(tensor.Host, tensor.U8, 9000)})
	job.Moves[0].From = &streams.Memory{Kind: tensor.Disk, Size: 9000, File: file}
	fails(t, streams.Run(l, job), nil, file.Name())
	must(t, l.run(ops.FillZero{Dst: dst}))
}
