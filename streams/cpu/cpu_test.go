package cpu

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/streams/cpu/internal/kernel"
	"github.com/sluice/sluice/streams/cpu/internal/plan"
	"github.com/sluice/sluice/streams/streamtest"
)

// The suite holds every 8 and 16-bit pattern to a reference of its own.
func TestSuiteAtEveryLevel(t *testing.T) {
	defer func(best *plan.Cache) { plans = best }(plans)
	for _, level := range kernel.Levels {
		plans = &plan.Cache{Kernels: level}
		t.Run(level.Name, func(t *testing.T) {
			if model := New().Info().Model; !strings.Contains(model, level.Name) {
				t.Errorf("the model is %q", model)
			}
			streamtest.Run(t, New())
		})
	}
}
