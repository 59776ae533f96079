//go:build cuda

package devices

import (
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cuda"
)

func openCUDA(ordinal int) (streams.Device, error) {
	device, err := cuda.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return device, nil
}
