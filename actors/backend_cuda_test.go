//go:build cuda

package actors_test

import (
	"errors"
	"testing"

	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/simcuda"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda"
)

func init() {
	driverFaults["cuda"] = func(t testing.TB) func(error) bool {
		if !simcuda.Active() {
			return nil
		}
		simcuda.FailRandomly(simcuda.FailedLaunch, 100)
		t.Cleanup(simcuda.Heal)
		return func(err error) bool {
			code := cu.Success
			return errors.As(err, &code)
		}
	}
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
