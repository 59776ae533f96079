//go:build unix

package remote

import (
	"syscall"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote/internal/wire"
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
	entered, resume := make(chan struct{}), make(chan struct{})
	n := serve(t, Config{Scheduler: config, AllowPeer: func(string) bool { close(entered); <-resume; return false }})
	t.Parallel()

	// Two others are quiet for longer and must not be taken for lost. One is
	// idle, and one has sent all that it may to a session that is held up.
	idle, held := rawClient(t, n.Addr()), rawClient(t, n.Addr())
	m := encode(dense(inlineBytes), &streams.Move{}, false)
	m.To, m.Data = must(held.alloc(inlineBytes)), make([]byte, inlineBytes)
	held.ask(&wire.Command{Kind: &wire.Command_Transfer{Transfer: &wire.Transfer{Peer: &wire.Peer{Ticket: make([]byte, len(ticket{}))}}}}, commandBytes)
	<-entered
	for range 2 * flowBytes / inlineBytes {
		held.ask(&wire.Command{Kind: &wire.Command_Move{Move: m}}, encodedSize(m))
	}

	spawn(t, "client", n.Addr()).freeze(t)
	select {
	case size := <-freed:
		if size != 1<<20 {
			t.Errorf("the node freed %d bytes of another client", size)
		}
	case <-promptly(t).Done():
		t.Error("the node still holds the memory")
	}
	close(resume)
	ok(t, held.try(m).err)
	_, err := idle.alloc(1)
	ok(t, err)
}
