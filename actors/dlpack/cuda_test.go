//go:build cuda

package dlpack

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/devices"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func TestDeviceAndPinnedMemoryCross(t *testing.T) {
	var both [2]*actors.Scheduler
	for i := range both {
		gpu, err := devices.Open("cuda")
		must(t, err)
		both[i], err = actors.Start(actors.Config{Devices: []streams.Device{gpu}})
		must(t, err)
		defer func() { must(t, both[i].Close(t.Context())) }()
	}
	from, to := both[0], both[1]
	for kind, deviceType := range map[tensor.Kind]int32{tensor.Device: deviceCUDA, tensor.Pinned: deviceCUDAHost, tensor.Host: deviceCPU} {
		x := from.AllocIn(tensor.Place{Kind: kind}, tensor.U8, 2, 3)
		from.Copy(t.Context(), x, actors.Wrap(from, counting(6), 2, 3))
		m, err := Export(t.Context(), from, x.Slice(1, 1, 3).Permute(1, 0), Options{})
		must(t, err)
		if got := (*versioned)(m.Pointer).deviceType; got != deviceType {
			t.Errorf("%v memory has device type %d", kind, got)
		}
		imported := Import(to, m)
		dense, _ := to.Materialize(t.Context(), imported)
		if got := read(t, to, dense); imported.Storage().Place.Kind != kind || !slices.Equal(got, []byte{1, 4, 2, 5}) {
			t.Errorf("%v memory came back as %v, holding %v", kind, imported, got)
		}
	}
}
