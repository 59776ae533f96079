//go:build cuda

package cuda

import (
	"testing"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/streams/streamtest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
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

func TestSuite(t *testing.T) {
	simcuda.Watch(t)
	streamtest.Run(t, open(t, 0), open(t, lastGPU(t)))
}

// With three blocks and a tiny ring, every kernel loops and every staged move wraps.
func TestSuiteCramped(t *testing.T) {
	simcuda.Watch(t)
	streamtest.Run(t, open(t, lastGPU(t), WithGridLimit(3), WithStaging(leastStaging)), open(t, 0))
}
