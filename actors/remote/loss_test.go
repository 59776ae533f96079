package remote

import (
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// big is a number of I32 elements that no socket's buffers hold.
const big = 4 << 20

// trio is this process and two nodes. What is fetched from the first passes a cable.
type trio struct {
	*actors.Scheduler
	nodes    [2]*process
	devices  [2]*Device
	cable    *cable
	src, dst tensor.Tensor
}

func newTrio(t *testing.T) *trio {
	r := &trio{nodes: [2]*process{spawn(t, "node", anyPort), spawn(t, "node", anyPort)}}
	r.cable = cableTo(t, r.nodes[0].said)
	r.devices = [2]*Device{dial(t, r.cable.address), dial(t, r.nodes[1].said)}
	r.Scheduler = start(t, r.devices[0], r.devices[1])
	r.src, r.dst = upload(t, r.Scheduler, 0, big), r.AllocIn(on(1), tensor.I32, 2, big)
	return r
}

// halfway starts a copy into the first row of dst, and returns when a part of it has gone over.
func (r *trio) halfway(t *testing.T) *actors.Completion {
	r.cable.budget.Store(2 * big)
	copied := r.Copy(t.Context(), r.dst.Index(0), r.src)
	<-r.cable.stalled
	return copied
}

// spoiled checks that the half-written row is marked, and nothing else.
func (r *trio) spoiled(t *testing.T, cause error) {
	t.Helper()
	ctx := t.Context()
	fails(t, actors.At[int32](ctx, r.Scheduler, r.dst, 0, 1).Wait(ctx), actors.ErrBadData, cause)
	holds(t, r.Scheduler, r.dst.Index(1).Slice(0, 0, 2), []int32{0, 0})
	r.FillZero(ctx, r.dst.Index(0))
	holds(t, r.Scheduler, r.dst.Index(0), make([]int32, big))
}

func TestSourceKilledDuringTransfer(t *testing.T) {
	t.Parallel()
	r := newTrio(t)
	copied := r.halfway(t)
	r.nodes[0].kill()
	fails(t, copied.Wait(promptly(t)), streams.ErrDeviceLost)
	fails(t, r.Health(), streams.ErrDeviceLost)
	r.spoiled(t, streams.ErrDeviceLost)
}

func TestDestinationKilledDuringTransfer(t *testing.T) {
	t.Parallel()
	r := newTrio(t)
	copied := r.halfway(t)
	r.nodes[1].kill()
	fails(t, copied.Wait(promptly(t)), streams.ErrDeviceLost)
	r.cable.budget.Store(1 << 62)
	holds(t, r.Scheduler, r.src, counting(big))
}

func TestKilledDuringDownload(t *testing.T) {
	t.Parallel()
	r, ctx := newTrio(t), t.Context()
	r.cable.budget.Store(6 * big) // the upload used the same link
	host := r.AllocIn(tensor.Place{Kind: tensor.Host}, tensor.I32, big)
	copied := r.Copy(ctx, host, r.src)
	<-r.cable.stalled
	r.nodes[0].kill()
	fails(t, copied.Wait(promptly(t)), streams.ErrDeviceLost)
	fails(t, actors.At[int32](ctx, r.Scheduler, host, 0).Wait(ctx), actors.ErrBadData, streams.ErrDeviceLost)
}

// Both nodes answer the client, but not each other. The queued copies must not each wait out the silence.
func TestLinkBetweenNodesIsCut(t *testing.T) {
	t.Parallel()
	r := newTrio(t)
	copies := []*actors.Completion{r.halfway(t)}
	for range 3 {
		copies = append(copies, r.Copy(t.Context(), r.dst.Index(0), r.src))
	}
	ctx := promptly(t)
	for _, copied := range copies {
		fails(t, copied.Wait(ctx), ErrLink)
	}
	ok(t, r.Health())
	r.spoiled(t, ErrLink)
}

func TestRestartedNodeIsUsedAgain(t *testing.T) {
	t.Parallel()
	a, b := spawn(t, "node", anyPort), spawn(t, "node", anyPort)
	d, ctx := dial(t, a.said), t.Context()
	s := start(t, d, dial(t, b.said))
	const n = 1 << 18
	old, pooled, far := upload(t, s, 0, n), upload(t, s, 0, n), s.AllocIn(on(1), tensor.I32, n)
	ok(t, s.Copy(ctx, far, pooled).Wait(ctx)) // leaves the second node a link to the first
	ok(t, pooled.Free())

	a.kill()
	fails(t, s.FillZero(ctx, old.Slice(0, 0, 1)).Wait(promptly(t)), streams.ErrDeviceLost)
	fails(t, s.Alloc(tensor.I32, n).Err(), streams.ErrDeviceLost)
	spawn(t, "node", a.said)
	ok(t, d.Ready(ctx))
	ok(t, s.Health())

	fresh := upload(t, s, 0, n)
	fails(t, actors.At[int32](ctx, s, old, 5).Wait(ctx), streams.ErrDeviceLost)
	fails(t, s.FillZero(ctx, old).Wait(ctx), streams.ErrDeviceLost)

	// Ops on lost memory take no others with them, even in one launch.
	var good, bad []*actors.Completion
	for i := 1; i < 200; i++ {
		bad = append(bad, s.Stream(0).FillZero(ctx, old.Slice(0, i, i+1)))
		good = append(good, s.Stream(0).Copy(ctx, fresh.Slice(0, i, i+1), far.Slice(0, i, i+1)))
	}
	ok(t, actors.All(good...).Wait(ctx))
	for _, f := range bad {
		fails(t, f.Wait(ctx), streams.ErrDeviceLost)
	}

	ok(t, old.Free())
	holds(t, s, s.Alloc(tensor.I32, n), make([]int32, n))
	s.FillZero(ctx, far)
	s.Copy(ctx, far, fresh)
	holds(t, s, far, counting(n))
}

func TestKilledClientsMemoryIsFreed(t *testing.T) {
	config, freed := watch()
	spawn(t, "client", serve(t, Config{Scheduler: config}).Addr()).kill()
	if size := <-freed; size != 1<<20 {
		t.Errorf("the node freed %d bytes", size)
	}
}

// Clients vanish with moves and pieces in the node's queues, while another checks its own data.
func TestVanishingClientsHarmNoOther(t *testing.T) {
	n, ctx := serve(t, Config{Scheduler: actors.Config{Streams: 1}}), t.Context()
	const size = 1 << 19
	var vanishing sync.WaitGroup
	defer vanishing.Wait()
	for range 3 {
		vanishing.Go(func() {
			for round := range 6 {
				devices := []streams.Device{must(Dial(ctx, n.Addr(), clientTLS)), must(Dial(ctx, n.Addr(), clientTLS))}
				s := must(actors.Start(actors.Config{Devices: devices}))
				var copies []*actors.Completion
				src := s.Alloc(tensor.I32, size)
				for i := range 12 {
					dst := s.AllocIn([]tensor.Place{{Kind: tensor.Host}, on(1), on(0)}[i%3], tensor.I32, size>>(i%2*8))
					copies = append(copies, s.Stream(i%4).Copy(ctx, dst, src.Slice(0, 0, dst.Len())))
				}
				if err := errors.Join(copies[round].Wait(ctx), devices[round%2].Close(), s.Close(ctx)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	s := start(t, dial(t, n.Addr()))
	for range 12 {
		holds(t, s, upload(t, s, 0, size), counting(size))
	}
}

// stuck is a CPU whose launches wait for a channel to close.
type stuck struct {
	streams.Device
	streams.Stream
	open chan struct{}
}

func (d *stuck) NewStream(bool) (streams.Stream, error) { return d, nil }
func (d *stuck) Close() error                           { return nil }

func (d *stuck) Launch(job *streams.Job) (streams.Event, error) {
	<-d.open
	return nil, cpu.Execute(job.Moves)
}

// A lost client's queued pieces fail, and mark their staging, only after the next client's have been admitted.
func TestDroppedPiecesSpoilNoLaterTransfer(t *testing.T) {
	device := &stuck{Device: cpu.New(), open: make(chan struct{})}
	n, ctx := serve(t, Config{Scheduler: actors.Config{Streams: 1, Devices: []streams.Device{device}}}), t.Context()
	until := func(queued, clients int) {
		for reached := false; !reached; runtime.Gosched() {
			n.mu.Lock()
			reached = n.clients == clients
			n.mu.Unlock()
			reached = reached && n.Stats().Streams[0].Queued == queued
		}
	}
	const size = stages * pieceBytes
	lost := dial(t, n.Addr())
	first, second := start(t, lost), start(t, dial(t, n.Addr()))
	second.FillZero(ctx, second.Alloc(tensor.I32, size))
	until(1, 2)
	actors.Read[int32](ctx, first, first.Alloc(tensor.I32, size))
	until(1+stages, 2)
	ok(t, lost.Close())
	until(1+stages, 1)
	copied := second.Copy(ctx, second.Alloc(tensor.I32, size), actors.Wrap(second, counting(size)))
	until(1+2*stages, 1)
	close(device.open)
	ok(t, copied.Wait(ctx))
}
