//go:build !windows

package cpu

import "os"

// scratchFile returns a temporary file that goes when it is closed or the process dies.
func scratchFile() (*os.File, error) {
	file, err := os.CreateTemp("", "sluice-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		_ = file.Close() // it holds nothing
		return nil, err
	}
	return file, nil
}
