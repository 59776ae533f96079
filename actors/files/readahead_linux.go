package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// readFarAhead doubles how far the system reads ahead of reads that come in order.
func readFarAhead(file *os.File) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_SEQUENTIAL) // it is only a hint
}
