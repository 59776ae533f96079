package remote

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/streams/streamtest"
	"github.com/sluice/sluice/tensor"
)

func TestBackEndSuite(t *testing.T) {
	a, b := serve(t, Config{Scheduler: actors.Config{UrgentStreams: 1}}), serve(t, Config{})
	streamtest.Run(t, dial(t, a.Addr()), dial(t, b.Addr()))
}

// One random program runs on two nodes and the host, and on the CPU alone. The
// tensors are large enough for several pieces, and the slices small enough to go inline.
func TestSequentialMeaningAcrossThreeProcesses(t *testing.T) {
	a, b := spawn(t, "node", anyPort), spawn(t, "node", anyPort)
	const side = 640
	program := func(s *actors.Scheduler) (results [][]int32) {
		ctx, r := t.Context(), rand.New(rand.NewPCG(8, 0))
		var xs []tensor.Tensor
		for _, place := range []tensor.Place{on(0), on(0), on(1), on(1), {Kind: tensor.Pinned}, {Kind: tensor.Host}} {
			x := s.AllocIn(place, tensor.I32, side, side)
			s.Copy(ctx, x, actors.Wrap(s, counting(side*side), side, side))
			xs = append(xs, x)
		}
		view := func(rows, columns int) tensor.Tensor {
			x := xs[r.IntN(len(xs))]
			if r.IntN(3) == 0 {
				x = x.Permute(1, 0)
			}
			if r.IntN(3) == 0 {
				x = x.Flip(r.IntN(2))
			}
			row, column := r.IntN(side-rows+1), r.IntN(side-columns+1)
			return x.Slice(0, row, row+rows).Slice(1, column, column+columns)
		}
		var all []*actors.Completion
		for i := range 300 {
			most := []int{16, 200, side}[r.IntN(3)]
			rows, columns, stream := most-r.IntN(most/2), most-r.IntN(most/2), s.StreamOn(r.IntN(2), r.IntN(4))
			var op ops.Command = ops.Copy{Dst: view(rows, columns), Src: view(rows, columns)}
			switch r.IntN(8) {
			case 0:
				op = ops.Fill{Dst: view(rows/2, columns), Value: tensor.FromBits(tensor.I32, uint64(i))}
			case 1:
				op = ops.Copy{Dst: view(rows, columns), Src: view(1, columns)}
			case 2:
				op = ops.CopyBlocks{Dst: view(side, columns), Src: view(side, columns), From: r.Perm(side)[:rows], To: r.Perm(side)[:rows]}
			case 3:
				wide := s.AllocIn(on(r.IntN(2)), tensor.F64, rows, columns)
				all = append(all, stream.Cast(ctx, wide, view(rows, columns)), s.Cast(ctx, view(rows, columns), wide))
				ok(t, wide.Free())
			}
			all = append(all, stream.Do(ctx, op))
		}
		for _, x := range xs {
			values, err := actors.Read[int32](ctx, s, x).Await(ctx)
			ok(t, err)
			results = append(results, values)
		}
		ok(t, actors.All(all...).Wait(ctx))
		return results
	}
	want := program(start(t, cpu.New(), cpu.New()))
	for i, got := range program(start(t, dial(t, a.said), dial(t, b.said))) {
		if !slices.Equal(got, want[i]) {
			t.Errorf("tensor %d differs", i)
		}
	}
}

func TestScalesBeyondOneMessage(t *testing.T) {
	s, ctx := start(t, dial(t, serve(t, Config{}).Addr())), t.Context()
	const n = 5*maxList + 3
	scale, want := make([]float64, n), make([]float32, n)
	for i := range n {
		scale[i], want[n-1-i] = float64(i%7), float32(i*(i%7))
	}
	for _, place := range []tensor.Place{on(0), {Kind: tensor.Host}} {
		dst := s.AllocIn(place, tensor.F32, n)
		ok(t, s.Do(ctx, ops.Cast{Dst: dst.Flip(0), Src: upload(t, s, 0, n), Scale: scale}).Wait(ctx))
		holds(t, s, dst, want)
	}
}

func TestDataBetweenNodesBypassesTheClient(t *testing.T) {
	var a *Node
	var started sync.WaitGroup
	started.Add(1)
	direct := newCable(t, func() string { started.Wait(); return a.Addr() })
	a = serve(t, Config{Advertise: direct.address})
	started.Done()
	b := serve(t, Config{})
	toA, toB := cableTo(t, a.Addr()), cableTo(t, b.Addr())
	s, ctx := start(t, dial(t, toA.address), dial(t, toB.address)), t.Context()
	const n = 1 << 20
	src, dst := upload(t, s, 0, n), s.AllocIn(on(1), tensor.I32, n)
	before := toA.passed.Load() + toB.passed.Load()
	ok(t, s.Copy(ctx, dst, src).Wait(ctx))
	if viaClient := toA.passed.Load() + toB.passed.Load() - before; viaClient > 4096 || direct.passed.Load() < 4*n {
		t.Errorf("%d bytes passed the client, and %d went directly", viaClient, direct.passed.Load())
	}
	holds(t, s, dst, counting(n))
}

// With the node's replies held back, ops that depend on each other still reach it.
func TestLaunchesNeedNoRoundTrip(t *testing.T) {
	wire := cableTo(t, serve(t, Config{}).Addr())
	d := dial(t, wire.address)
	x, stream := must(d.Alloc(tensor.Device, 64)), must(d.NewStream(false))
	wire.budget.Store(0)
	var last streams.Event
	for range 1000 {
		last = must(stream.Launch(&streams.Job{Moves: []streams.Move{{Transfer: dense(64), To: x, From: streams.HostMemory(aligned(64))}}}))
	}
	ok(t, d.Err())
	ok(t, d.Close())
	fails(t, last.Wait(), streams.ErrDeviceLost)
}

func TestQuotas(t *testing.T) {
	n := serve(t, Config{Quota: 1 << 20, Scheduler: actors.Config{MemoryLimit: 3 << 19}})
	s, other := start(t, dial(t, n.Addr())), start(t, dial(t, n.Addr()))
	x := upload(t, s, 0, 1<<18)
	fails(t, s.Alloc(tensor.U8, 1).Err(), streams.ErrOutOfMemory)
	fails(t, other.Alloc(tensor.U8, 1<<20).Err(), streams.ErrOutOfMemory)
	fails(t, other.Alloc(tensor.U8, 1<<50).Err(), streams.ErrOutOfMemory)
	holds(t, other, other.Alloc(tensor.U8, 1<<19), make([]uint8, 1<<19))

	// Memory that one client gives back reads as zeros to the next.
	ok(t, x.Free())
	holds(t, s, s.Alloc(tensor.U8, 1), []uint8{0})
	third := start(t, dial(t, n.Addr()))
	holds(t, third, third.Alloc(tensor.U8, 1<<19), make([]uint8, 1<<19))
}

func TestNoCustomOpsOrPointers(t *testing.T) {
	s, ctx := start(t, dial(t, serve(t, Config{}).Addr())), t.Context()
	err := s.Do(ctx, ops.Native{Writes: []tensor.Tensor{s.Alloc(tensor.U8, 4)}, Launch: func(context.Context, uintptr, []ops.Arg, []ops.Arg) error {
		return nil
	}}).Wait(ctx)
	fails(t, err, errors.ErrUnsupported)
	fails(t, s.WrapMemory(actors.Foreign{Address: 4096, Size: 4}, tensor.Describe(tensor.U8, 4)).Err(), errors.ErrUnsupported)
}

func TestOneTraceSpansAllNodes(t *testing.T) {
	var recorders [3]*tracetest.SpanRecorder
	var configs [3]actors.Config
	for i := range configs {
		recorders[i] = tracetest.NewSpanRecorder()
		configs[i].TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorders[i]))
	}
	a, b := serve(t, Config{Scheduler: configs[1]}), serve(t, Config{Scheduler: configs[2]})
	configs[0].Devices = []streams.Device{dial(t, a.Addr()), dial(t, b.Addr())}
	s := startWith(t, configs[0])
	ctx, root := configs[0].TracerProvider.Tracer("test").Start(t.Context(), "request")
	src, dst := s.Alloc(tensor.I32, 1<<20), s.AllocIn(on(1), tensor.I32, 1<<20)
	s.FillZero(ctx, src)
	ok(t, s.Copy(ctx, dst, src).Wait(ctx))

	parents := map[[8]byte]string{}
	for _, span := range recorders[0].Ended() {
		parents[span.SpanContext().SpanID()] = span.Name()
	}
	for i, want := range [][]string{{"fill_zero > node fill_zero", "copy > node send"}, {"copy > node receive"}} {
		var got []string
		for _, span := range recorders[1+i].Ended() {
			if got = append(got, parents[span.Parent().SpanID()]+" > "+span.Name()); span.SpanContext().TraceID() != root.SpanContext().TraceID() {
				t.Errorf("%s is in another trace", span.Name())
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("node %d has the spans %q, not %q", i, got, want)
		}
	}
}

func TestServeAndClose(t *testing.T) {
	bare := must(Serve(Config{Address: ":0", TLS: nodeTLS}))
	if host, _, _ := net.SplitHostPort(bare.Addr()); host != "127.0.0.1" {
		t.Errorf("without a host, the node listens on %s", bare.Addr())
	}
	ok(t, bare.Close(t.Context()))
	ok(t, must(net.Listen("tcp", bare.Addr())).Close())

	n := serve(t, Config{})
	for _, bad := range []Config{
		{Address: n.Addr(), TLS: nodeTLS}, {Address: "127.0.0.1", TLS: nodeTLS}, {Address: "127.0.0.1:99999", TLS: nodeTLS},
		{Address: anyPort, TLS: nodeTLS, Quota: -1}, {Address: anyPort, TLS: nodeTLS, Advertise: "127.0.0.1"},
	} {
		if _, err := Serve(bad); err == nil {
			t.Errorf("Serve took %+v", bad)
		}
	}
	s := start(t, dial(t, n.Addr()))
	x := upload(t, s, 0, 1<<18)
	ok(t, n.Close(t.Context()))
	fails(t, s.FillZero(t.Context(), x).Wait(promptly(t)), streams.ErrDeviceLost)
	ok(t, must(net.Listen("tcp", n.Addr())).Close())
}
