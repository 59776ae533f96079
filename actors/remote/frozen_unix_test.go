//go:build unix

package remote

import (
	"syscall"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// freeze stops a process, whose sockets stay open, and returns when it has stopped.
func (p *process) freeze(t *testing.T) {
	ok(t, p.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(p.Pid, nil, syscall.WUNTRACED, nil)
	ok(t, err)
}

func TestFrozenNode(t *testing.T) {
	t.Parallel()
	r, ctx := newTrio(t), t.Context()
	other := r.Alloc(tensor.I32, big)
	r.nodes[0].freeze(t)
	deadline := promptly(t)
	futures := []*actors.Completion{
		r.StreamOn(1, 0).Copy(ctx, r.dst.Index(0), r.src),
		r.Stream(0).Copy(ctx, other, actors.Wrap(r.Scheduler, counting(big))),
		r.Stream(0).FillZero(ctx, other),
	}
	read := actors.At[int32](ctx, r.Scheduler, r.src, 3)
	fails(t, r.Alloc(tensor.U8, 5).Err(), streams.ErrDeviceLost)
	for _, f := range futures {
		fails(t, f.Wait(deadline), streams.ErrDeviceLost)
	}
	fails(t, read.Wait(deadline), streams.ErrDeviceLost)
	r.spoiled(t, streams.ErrDeviceLost)

	ok(t, r.nodes[0].Signal(syscall.SIGCONT))
	ok(t, r.devices[0].Ready(ctx))
	holds(t, r.Scheduler, upload(t, r.Scheduler, 0, 100), counting(100))
}

func TestFrozenClientsMemoryIsFreed(t *testing.T) {
	config, freed := watch()
	n := serve(t, Config{Scheduler: config})
	t.Parallel()
	idle := dial(t, n.Addr())
	kept := idle.current.Load()
	spawn(t, "client", n.Addr()).freeze(t)
	select {
	case <-freed:
	case <-promptly(t).Done():
		t.Error("the node still holds the memory")
	}
	// A client that has been idle for longer is not taken for lost.
	must(idle.Alloc(tensor.Device, 1))
	ok(t, kept.err())
}
