//go:build cuda

package tracing_test

import (
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/devices"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing"
)

func TestFusedOpsKeepTheirSpansAndShareTheLaunchsTime(t *testing.T) {
	gpu, err := devices.Open("cuda")
	if err != nil {
		t.Fatal(err)
	}
	r := newRig(t, actors.Config{Devices: []streams.Device{gpu}})
	const n = 20
	rows := r.Alloc(tensor.F32, n, 64)
	r.must(r.FillZero(t.Context(), rows).Wait(t.Context()))
	release := r.stall(0)
	for i := range n {
		r.Stream(0).Fill(t.Context(), rows.Index(i), tensor.Int(1))
	}
	release()
	r.close()

	running := map[any]int{}
	for _, span := range r.spans.Ended() {
		if a := attributesOf(span); span.Name() == "fill" {
			running[a[tracing.KeyRunning]]++
			if a[tracing.KeyFused] != int64(n) || a[tracing.KeyDevice] != "cuda:0" || a[tracing.KeyBytes] != int64(256) || a[tracing.KeyKernel] == nil {
				t.Errorf("attributes %v", a)
			}
		}
	}
	// The host's clock would give each op a time of its own.
	if len(running) != 1 || running[0.0] > 0 {
		t.Errorf("running times %v", running)
	}
}
