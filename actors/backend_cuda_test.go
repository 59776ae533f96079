//go:build cuda

package actors_test

import (
	"testing"

	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda"
)

func init() {
	backends["cuda"] = func(t testing.TB) streams.Device {
		device, err := cuda.Open(0)
		if err != nil {
			t.Fatal(err)
		}
		// This runs after the scheduler has closed the device. A leak is a violation too.
		t.Cleanup(func() {
			if !simcuda.Active() {
				return
			}
			if count, last := simcuda.TakeViolations(); count > 0 {
				t.Errorf("the driver was misused %d times, the last: %s", count, last)
			}
		})
		return device
	}
}
