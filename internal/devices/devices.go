// Package devices opens the device that a command line names.
package devices

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
)

// Open opens "cpu", "cuda" or "cuda:N". The caller closes the device.
func Open(spec string) (streams.Device, error) {
	switch name := strings.ToLower(strings.TrimSpace(spec)); {
	case name == "cpu":
		return cpu.New(), nil
	case name == "cuda":
		return openCUDA(0)
	case strings.HasPrefix(name, "cuda:"):
		if ordinal, err := strconv.ParseUint(name[len("cuda:"):], 10, 16); err == nil {
			return openCUDA(int(ordinal))
		}
	}
	return nil, fmt.Errorf("device %q is not cpu, cuda or cuda:N", spec)
}
