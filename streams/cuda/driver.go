//go:build cuda

package cuda

// The driver calls that gorgonia.org/cu lacks, or makes with an allocation or a fault.

/*
#cgo linux CFLAGS: -I/usr/local/cuda/include
#cgo linux LDFLAGS: -L/usr/local/cuda/lib64/stubs
#cgo LDFLAGS: -lcuda
#include <stdint.h>
#include <stdlib.h>
#include <cuda.h>

typedef struct { CUresult status; CUdeviceptr address; } located;
typedef struct { CUresult status; void *pointer; } allocation;
typedef struct { CUresult status; CUmodule module; char log[4096]; } loaded;
typedef struct { unsigned grid[3], block[3], shared; } geometry;

static CUresult pop_context(void) {
	CUcontext context;
	return cuCtxPopCurrent(&context);
}

static located device_pointer(CUdeviceptr pointer) {
	located l = {0};
	l.status = cuPointerGetAttribute(&l.address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer);
	return l;
}

static allocation alloc_pinned(size_t size) {
	allocation a = {0};
	a.status = cuMemHostAlloc(&a.pointer, size, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
	return a;
}

static const char *describe(CUresult status) {
	const char *text;
	return cuGetErrorString(status, &text) == CUDA_SUCCESS ? text : "unknown to this driver";
}

static CUresult copy_rows(CUdeviceptr to, size_t to_pitch, CUdeviceptr from, size_t from_pitch, size_t width, size_t height, CUstream stream) {
	CUDA_MEMCPY2D copy = {
		.dstMemoryType = CU_MEMORYTYPE_UNIFIED, .dstDevice = to, .dstPitch = to_pitch,
		.srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = from, .srcPitch = from_pitch,
		.WidthInBytes = width, .Height = height,
	};
	return cuMemcpy2DAsync(&copy, stream);
}

static CUresult launch(CUfunction function, geometry g, CUstream stream, char *values, const int *offsets, int count) {
	void *params[count + 1];
	for (int i = 0; i < count; i++) params[i] = values + offsets[i];
	return cuLaunchKernel(function, g.grid[0], g.grid[1], g.grid[2], g.block[0], g.block[1], g.block[2], g.shared, stream, params, NULL);
}

static loaded load_module(const char *ptx) {
	loaded l = {0};
	CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
	void *values[] = {l.log, (void *)(sizeof l.log - 1)};
	l.status = cuModuleLoadDataEx(&l.module, ptx, 2, options, values);
	return l;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unsafe"

	"gorgonia.org/cu"
)

// resultType is the unexported type of cu's errors, which are the driver's codes.
var resultType = reflect.TypeOf(cu.Success)

// check gives a status the same type as the errors of cu.
func check(status C.CUresult) error {
	if status == C.CUDA_SUCCESS {
		return nil
	}
	return reflect.ValueOf(int(status)).Convert(resultType).Interface().(error)
}

// status returns the driver's code within an error, or 0.
func status(err error) C.CUresult {
	code := cu.Success
	errors.As(err, &code)
	return C.CUresult(code)
}

// explain returns the driver's description of the code within an error.
func explain(err error) string { return C.GoString(C.describe(status(err))) }

// fatal reports whether a context does no more work after an error. It lists each for which cuda.h says so.
func fatal(err error) bool {
	const contained, tensorMemoryLeak = 226, 721 // newer than CUDA 12.0
	switch status(err) {
	case C.CUDA_ERROR_ILLEGAL_ADDRESS, C.CUDA_ERROR_LAUNCH_TIMEOUT, C.CUDA_ERROR_ASSERT, C.CUDA_ERROR_HARDWARE_STACK_ERROR,
		C.CUDA_ERROR_ILLEGAL_INSTRUCTION, C.CUDA_ERROR_MISALIGNED_ADDRESS, C.CUDA_ERROR_INVALID_ADDRESS_SPACE,
		C.CUDA_ERROR_INVALID_PC, C.CUDA_ERROR_LAUNCH_FAILED, C.CUDA_ERROR_EXTERNAL_DEVICE, C.CUDA_ERROR_ECC_UNCORRECTABLE,
		C.CUDA_ERROR_NVLINK_UNCORRECTABLE, C.CUDA_ERROR_CONTEXT_IS_DESTROYED, C.CUDA_ERROR_DEINITIALIZED,
		C.CUDA_ERROR_MPS_CLIENT_TERMINATED, contained, tensorMemoryLeak:
		return true
	}
	return false
}

// handle converts between the driver's handles and cu's structs, each of which holds just that handle.
func handle[To, From any](from From) To { return *(*To)(unsafe.Pointer(&from)) }

// Stream returns the raw stream of an [ops.Native] as gorgonia.org/cu takes it.
// For a C library, convert the number to a CUstream or cudaStream_t in C.
func Stream(raw uintptr) cu.Stream { return handle[cu.Stream](raw) }

func rawStream(s cu.Stream) uintptr { return handle[uintptr](s) }

func popContext() error { return check(C.pop_context()) }

// allocPinned returns memory that every device reaches at its host address.
func allocPinned(size int) (unsafe.Pointer, error) {
	a := C.alloc_pinned(C.size_t(size))
	return a.pointer, check(a.status)
}

// devicePointer returns the address at which the current context's kernels reach a byte.
func devicePointer(pointer uintptr) (uint64, error) {
	l := C.device_pointer(C.CUdeviceptr(pointer))
	return uint64(l.address), check(l.status)
}

func copyRows(to uint64, toPitch int, from uint64, fromPitch, width, height int, s cu.Stream) error {
	return check(C.copy_rows(C.CUdeviceptr(to), C.size_t(toPitch), C.CUdeviceptr(from), C.size_t(fromPitch),
		C.size_t(width), C.size_t(height), handle[C.CUstream](s)))
}

// launch starts a kernel whose parameters lie at offsets from values. The driver copies them before it returns.
func launch(f cu.Function, c Config, s cu.Stream, values unsafe.Pointer, offsets []int32) error {
	g := C.geometry{shared: C.uint(c.Shared)}
	for i := range c.Grid {
		g.grid[i], g.block[i] = C.uint(max(c.Grid[i], 1)), C.uint(max(c.Block[i], 1))
	}
	return check(C.launch(handle[C.CUfunction](f), g, handle[C.CUstream](s),
		(*C.char)(values), (*C.int)(unsafe.SliceData(offsets)), C.int(len(offsets))))
}

// allowShared raises a kernel's limit of dynamic shared memory, which starts at 48 KiB, if size needs that.
func allowShared(f cu.Function, size int) error {
	const attribute = C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
	if allowed, err := f.Attribute(attribute); err != nil || size <= allowed {
		return err
	}
	return check(C.cuFuncSetAttribute(handle[C.CUfunction](f), attribute, C.int(size)))
}

// loadModule compiles PTX. Its error holds the compiler's log.
func loadModule(ptx string) (cu.Module, error) {
	text := C.CString(ptx)
	defer C.free(unsafe.Pointer(text))
	l := C.load_module(text)
	err := check(l.status)
	if report := strings.TrimSpace(C.GoString(&l.log[0])); err != nil && report != "" {
		err = fmt.Errorf("%w: %s", err, report)
	}
	return handle[cu.Module](l.module), err
}
