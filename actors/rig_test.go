package actors_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// A test that waits for something that never happens ends at the time limit of go test.
var ctx = context.Background()

var (
	pinned = tensor.Place{Kind: tensor.Pinned}
	host   = tensor.Place{Kind: tensor.Host}
	disk   = tensor.Place{Kind: tensor.Disk}
)

// backends opens each kind of device. The cuda tag adds one.
var backends = map[string]func(testing.TB) streams.Device{
	"cpu":   func(testing.TB) streams.Device { return cpu.New() },
	"async": func(testing.TB) streams.Device { return newAsyncDevice() },
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a scheduler that is closed when its test ends.
type rig struct {
	*actors.Scheduler
	t testing.TB
}

func start(t testing.TB, config actors.Config, devices ...streams.Device) rig {
	t.Helper()
	config.Devices = devices
	sched, err := actors.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sched.Close(ctx); err != nil {
			t.Error(err)
		}
	})
	return rig{sched, t}
}

func onEach(t *testing.T, config actors.Config, test func(r rig)) {
	for name, open := range backends {
		t.Run(name, func(t *testing.T) { test(start(t, config, open(t))) })
	}
}

// stall blocks a stream until release is called or the test ends.
func (r rig) stall(stream int) (release func()) {
	entered, gate := make(chan struct{}), make(chan struct{})
	r.Stream(stream).Do(ctx, ops.Func{Run: func(context.Context, []ops.Arg, []ops.Arg) error {
		close(entered)
		<-gate
		return nil
	}})
	<-entered
	release = sync.OnceFunc(func() { close(gate) })
	r.t.Cleanup(release)
	return release
}

// arange returns an I32 device tensor that holds 0, 1, 2 and so on.
func (r rig) arange(shape ...int) tensor.Tensor {
	x := r.Alloc(tensor.I32, shape...)
	values := make([]int32, x.Len())
	for i := range values {
		values[i] = int32(i)
	}
	src := actors.Wrap(r.Scheduler, values, shape...)
	r.ok(r.Copy(ctx, x, src))
	r.is(src.Free(), nil)
	return x
}

type waiter interface{ Wait(context.Context) error }

func (r rig) ok(futures ...waiter) {
	r.t.Helper()
	for _, f := range futures {
		r.is(f.Wait(ctx), nil)
	}
}

func (r rig) is(err error, kinds ...error) {
	r.t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			r.t.Fatalf("got error %v, want %v", err, kind)
		}
	}
}

func (r rig) says(err error, text string) {
	r.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func (r rig) read(x tensor.Tensor) *actors.Future[[]int32] {
	return actors.Read[int32](ctx, r.Scheduler, x)
}

func (r rig) holds(x tensor.Tensor, want ...int32) {
	r.t.Helper()
	if got, err := r.read(x).Await(ctx); err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("%v holds %v, %v; want %v", x, got, err, want)
	}
}

func (r rig) unresolved(f interface{ Done() <-chan struct{} }) {
	r.t.Helper()
	select {
	case <-f.Done():
		r.t.Fatal("a future resolved too early")
	default:
	}
}

func (r rig) inUse(kind tensor.Kind) (bytes int) {
	for _, pool := range r.Stats().Pools {
		if pool.Kind == kind {
			bytes += pool.InUse
		}
	}
	return bytes
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

// writing returns an op that calls f, and claims to write the tensors.
func writing(f func(ctx context.Context) error, writes ...tensor.Tensor) ops.Func {
	return ops.Func{Writes: writes, Run: func(ctx context.Context, _, _ []ops.Arg) error { return f(ctx) }}
}
