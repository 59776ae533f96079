//go:build cuda

package cuda

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/streams/streamtest"
)

// The GPU kit reads the model from this test's log.
func TestInfo(t *testing.T) {
	info := open(t, 0).Info()
	t.Logf("model: %s", info.Model)
	if info.Name != "cuda:0" || !info.Async || info.OnHost || strings.Contains(info.Model, "simulated") != simcuda.Active() {
		t.Errorf("Info is %+v", info)
	}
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
