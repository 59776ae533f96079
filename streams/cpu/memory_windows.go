package cpu

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func mapMemory(size int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	// The address is outside the Go heap, so it is sound to make a pointer of it.
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), nil
}

func unmapMemory(whole []byte) {
	_ = windows.VirtualFree(uintptr(unsafe.Pointer(&whole[0])), 0, windows.MEM_RELEASE) // Free has no way to report an error
}
