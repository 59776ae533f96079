//go:build cuda

package cuda

import "fmt"

const (
	defaultStaging = 8 << 20
	leastStaging   = 4 << 10
	stagingSlots   = 4
)

type settings struct {
	gridLimit    int // 0 for none
	staging      int
	stagingSlots int
}

// Option changes how [Open] sets up a device.
type Option func(*settings) error

// WithGridLimit caps sluice's own kernels at a number of thread blocks, to leave
// room for a model that shares the card. Dense copies and fills within the card
// then use those kernels too, since the driver's own have no cap.
func WithGridLimit(blocks int) Option {
	return func(s *settings) error {
		if blocks < 1 {
			return fmt.Errorf("the grid limit is %d blocks, and must be at least 1", blocks)
		}
		s.gridLimit = blocks
		return nil
	}
}

// WithStaging sets the bytes of pinned memory through which each stream moves
// pageable memory and files. A stream allocates them when it first needs them.
// The default is 8 MiB, and the least is 4 KiB.
func WithStaging(bytes int) Option {
	return func(s *settings) error {
		if bytes < leastStaging {
			return fmt.Errorf("the staging is %d bytes, and must be at least %d", bytes, leastStaging)
		}
		s.staging = bytes
		return nil
	}
}
