//go:build !cuda

package devices

import (
	"fmt"

	"github.com/sluice/sluice/streams"
)

func openCUDA(ordinal int) (streams.Device, error) {
	return nil, fmt.Errorf("device cuda:%d: this program was built without CUDA; build it with `make cuda`", ordinal)
}
