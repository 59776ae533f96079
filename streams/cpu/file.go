package cpu

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/streams"
)

// allocDisk makes size bytes of Disk memory.
func (*Device) allocDisk(int) (*streams.Memory, error) {
	return nil, fmt.Errorf("disk memory: %w", errors.ErrUnsupported)
}

// freeDisk releases memory from allocDisk.
func (*Device) freeDisk(*streams.Memory) {}

// moveFile runs a move that has a File on at least one side, and sets its Kernel.
// It may call Execute on moves that have none.
func moveFile(*streams.Move) error {
	return fmt.Errorf("a move to or from a file: %w", errors.ErrUnsupported)
}
