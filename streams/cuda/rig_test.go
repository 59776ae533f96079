//go:build cuda

package cuda

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"gorgonia.org/cu"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

var ctx = context.Background()

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails checks that err is of a kind, if one is given, and has a text.
func fails(t testing.TB, err, kind error, text string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %v with %q", err, kind, text)
	}
}

func open(t testing.TB, ordinal int, options ...Option) *Device {
	t.Helper()
	d, err := Open(ordinal, options...)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

// lastGPU is 1 on the simulated driver, and 0 on a machine with one GPU.
func lastGPU(t testing.TB) int {
	count, err := cu.NumDevices()
	must(t, err)
	return min(count, 2) - 1
}

// needsHardware skips a benchmark on the simulated driver, unless -benchtime=1x only asks whether it runs.
func needsHardware(b *testing.B) {
	if simcuda.Active() && flag.Lookup("test.benchtime").Value.String() != "1x" {
		b.Skip("no timing is taken from the simulated driver")
	}
}

func schedule(t testing.TB, devices ...streams.Device) *actors.Scheduler {
	t.Helper()
	sched, err := actors.Start(actors.Config{Devices: devices})
	must(t, err)
	t.Cleanup(func() { must(t, sched.Close(ctx)) })
	return sched
}

func upload[T tensor.Element](sched *actors.Scheduler, values []T, shape ...int) tensor.Tensor {
	x, _ := sched.Materialize(ctx, actors.Wrap(sched, values, shape...))
	return x
}

func holds[T tensor.Element](t testing.TB, sched *actors.Scheduler, x tensor.Tensor, want ...T) {
	t.Helper()
	got, err := actors.Read[T](ctx, sched, x).Await(ctx)
	must(t, err)
	if !slices.Equal(got, want) {
		t.Fatalf("%v holds %v, not %v", x, got[:min(len(got), 20)], want[:min(len(want), 20)])
	}
}

// lane is one stream with memory, below the scheduler.
type lane struct {
	streams.Stream
	t        testing.TB
	device   *Device
	memories map[*tensor.Storage]*streams.Memory
}

func newLane(t testing.TB, d *Device) *lane {
	s, err := d.NewStream(false)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return &lane{s, t, d, map[*tensor.Storage]*streams.Memory{}}
}

func (l *lane) alloc(kind tensor.Kind, dtype tensor.DType, shape ...int) tensor.Tensor {
	x := tensor.Describe(dtype, shape...)
	storage := &tensor.Storage{Size: x.Bytes(), Space: uint64(len(l.memories))}
	if kind == tensor.Host {
		l.memories[storage] = streams.HostMemory(make([]byte, x.Bytes()))
		return x.In(storage)
	}
	m, err := l.device.Alloc(kind, x.Bytes())
	must(l.t, err)
	l.t.Cleanup(func() { l.device.Free(m) })
	l.memories[storage] = m
	return x.In(storage)
}

func (l *lane) bytes(x tensor.Tensor) []byte { return l.memories[x.Storage()].Bytes() }

func (l *lane) job(commands ...ops.Command) *streams.Job {
	job := &streams.Job{}
	for _, op := range commands {
		var w ops.Work
		must(l.t, op.Lower(&w))
		for i := range w.Moves {
			m := &w.Moves[i]
			job.Moves = append(job.Moves, streams.Move{Transfer: &m.Transfer, To: l.memories[m.To], From: l.memories[m.From]})
		}
	}
	return job
}

func (l *lane) run(commands ...ops.Command) error { return streams.Run(l, l.job(commands...)) }

func countTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}
