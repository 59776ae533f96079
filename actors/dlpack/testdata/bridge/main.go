// Command bridge is a shared library through which C and Python drive one scheduler.
// Tensors cross it as handles. A function that fails returns 0 and leaves its error in sluice_error.
package main

// #include <stdint.h>
import "C"

import (
	"context"
	"runtime/cgo"
	"unsafe"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/dlpack"
	"github.com/sluice/sluice/tensor"
)

var (
	ctx       = context.Background()
	sched     *actors.Scheduler
	lastError error
)

func main() {}

func succeeded(err error) C.int {
	if lastError = err; err != nil {
		return 0
	}
	return 1
}

func handleOf(t tensor.Tensor) C.uintptr_t {
	if succeeded(t.Err()) == 0 {
		return 0
	}
	return C.uintptr_t(cgo.NewHandle(t))
}

func tensorOf(h C.uintptr_t) tensor.Tensor { return cgo.Handle(h).Value().(tensor.Tensor) }

//export sluice_start
func sluice_start() C.int {
	var err error
	sched, err = actors.Start(actors.Config{})
	return succeeded(err)
}

//export sluice_close
func sluice_close() C.int { return succeeded(sched.Close(ctx)) }

//export sluice_error
func sluice_error() *C.char { return C.CString(lastError.Error()) }

//export sluice_import
func sluice_import(pointer unsafe.Pointer, legacy C.int) C.uintptr_t {
	return handleOf(dlpack.Import(sched, dlpack.Managed{Pointer: pointer, Legacy: legacy != 0}))
}

//export sluice_export
func sluice_export(h C.uintptr_t, legacy, readOnly C.int) unsafe.Pointer {
	m, err := dlpack.Export(ctx, sched, tensorOf(h), dlpack.Options{Legacy: legacy != 0, ReadOnly: readOnly != 0, NegativeStrides: true})
	succeeded(err)
	return m.Pointer
}

//export sluice_describe
func sluice_describe(h C.uintptr_t) *C.char { return C.CString(tensorOf(h).String()) }

//export sluice_materialize
func sluice_materialize(h C.uintptr_t) C.uintptr_t {
	dense, _ := sched.Materialize(ctx, tensorOf(h))
	return handleOf(dense)
}

//export sluice_fill
func sluice_fill(h C.uintptr_t, value C.int) C.int {
	return succeeded(sched.Fill(ctx, tensorOf(h), tensor.Int(int64(value))).Wait(ctx))
}

//export sluice_free
func sluice_free(h C.uintptr_t) C.int {
	defer cgo.Handle(h).Delete()
	return succeeded(tensorOf(h).Free())
}

//export sluice_bytes_in_use
func sluice_bytes_in_use() (bytes C.size_t) {
	for _, pool := range sched.Stats().Pools {
		bytes += C.size_t(pool.InUse)
	}
	return bytes
}
