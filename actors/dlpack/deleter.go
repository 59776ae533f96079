package dlpack

/*
#include <stdlib.h>

extern void sluiceDLPackDelete(void *self);

// A file that exports a function may define only static ones.
static inline void call_deleter(void *deleter, void *self) { ((void (*)(void *))deleter)(self); }
*/
import "C"

import (
	"runtime/cgo"
	"unsafe"

	"github.com/sluice/sluice/tensor"
)

// parcel is all that an export puts in C memory. Either struct starts at its first byte.
type parcel struct {
	header         versioned // a legacy one is smaller
	shape, strides [tensor.MaxRank]int64
	release        cgo.Handle
}

// newParcel returns a zeroed parcel, and the deleter that frees it and calls release.
func newParcel(release func()) (p *parcel, deleter unsafe.Pointer) {
	memory := C.malloc(C.size_t(unsafe.Sizeof(parcel{}))) // cgo's malloc does not return nil
	// It is cleared as bytes, because the collector would look at the garbage in its pointers.
	clear(unsafe.Slice((*byte)(memory), unsafe.Sizeof(parcel{})))
	p = (*parcel)(memory)
	p.release = cgo.NewHandle(release)
	return p, C.sluiceDLPackDelete
}

// sluiceDLPackDelete may be called on any thread. The runtime adopts one that it does not know.
//
//export sluiceDLPackDelete
func sluiceDLPackDelete(self unsafe.Pointer) {
	if self == nil {
		return
	}
	handle := (*parcel)(self).release
	C.free(self)
	release := handle.Value().(func())
	handle.Delete()
	release()
}

func callDeleter(deleter, self unsafe.Pointer) {
	if deleter != nil {
		C.call_deleter(deleter, self)
	}
}
