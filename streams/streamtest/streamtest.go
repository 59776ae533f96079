// Package streamtest is the suite that every back end passes. It works at the
// level of [streams.Device], below the scheduler: it lowers ops itself, runs
// them, and compares every byte of every buffer with a slow reference that
// shares no code with lowering or with any back end.
//
// It reaches Device memory only through moves, and leaves out what a device
// reports as [errors.ErrUnsupported].
package streamtest

import (
	"flag"
	"testing"

	"github.com/sluice/sluice/streams"
)

var (
	seed   = flag.Uint64("streamtest.seed", 1, "seed of the back-end suite's random cases")
	rounds = flag.Int("streamtest.rounds", 1, "multiplies the number of the back-end suite's random cases")
)

// Run tests a device, and leaves it open with nothing allocated. The Device
// memory of each peer that it reaches takes part in the moves too.
func Run(t *testing.T, device streams.Device, peers ...streams.Device) {
	t.Helper()
	for _, part := range []struct {
		name string
		test func(*rig)
	}{
		{"Alloc", testAlloc},
		{"Layouts", testLayouts},
		{"Random", testRandom},
		{"Places", testPlaces},
		{"Files", testFiles},
		{"Fused", testFused},
		{"Conversions", testConversions},
		{"KnownFaults", testKnownFaults},
		{"Order", testOrder},
		{"Goroutines", testGoroutines},
		{"Native", testNative},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(newRig(t, device, peers)) })
	}
	if err := device.Err(); err != nil {
		t.Errorf("after the suite: %v", err)
	}
}
