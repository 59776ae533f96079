//go:build unix

package plan

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// fenced returns memory between two pages that fault when they are touched.
func fenced(t *testing.T, size int) []byte {
	page := os.Getpagesize()
	whole, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(whole) })
	if err := errors.Join(unix.Mprotect(whole[:page], unix.PROT_NONE), unix.Mprotect(whole[page+size:], unix.PROT_NONE)); err != nil {
		t.Fatal(err)
	}
	return whole[page : page+size : page+size]
}
