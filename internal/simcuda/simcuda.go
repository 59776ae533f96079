//go:build cuda

package simcuda

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include "driver/control.h"

// The functions are looked up at run time, so that the same test binary also runs on a real driver.
static int active(void) { return dlsym(RTLD_DEFAULT, "simcuda_control") != 0; }

static int64_t control(int command, int64_t a, int64_t b) {
	return ((simcuda_control_function *)dlsym(RTLD_DEFAULT, "simcuda_control"))(command, a, b);
}

static simcuda_counts count(int forget_violations) {
	simcuda_counts counts;
	((simcuda_count_function *)dlsym(RTLD_DEFAULT, "simcuda_count"))(&counts, forget_violations);
	return counts;
}
*/
import "C"

import (
	"testing"

	_ "gorgonia.org/cu" // loads the driver
)

// Active reports whether the process has the simulated driver. If not, only Require and Watch may be called.
func Active() bool { return C.active() != 0 }

// Require skips a test on a real driver, and otherwise is Watch.
func Require(t testing.TB) {
	t.Helper()
	if !Active() {
		t.Skip("needs the simulated driver")
	}
	Watch(t)
}

// Watch fails a test if, by its end, it has misused the driver or left an object alive. It
// then clears injected faults. Call it before opening a device. On a real driver it does nothing.
func Watch(t testing.TB) {
	t.Helper()
	if !Active() {
		return
	}
	before := Count().Live
	t.Cleanup(func() {
		Heal()
		if count, last := TakeViolations(); count > 0 {
			t.Errorf("the driver was misused %d times, the last: %s", count, last)
		}
		if after := Count().Live; after != before {
			t.Errorf("the driver held %+v before the test and %+v after it", before, after)
		}
	})
}

// Seed sets the source of the order of work, of garbage and of random faults. $SIMCUDA_SEED is the first.
func Seed(seed int64) { C.control(C.SIMCUDA_SEED, C.int64_t(seed), 0) }

// Fault is a kind of failure.
type Fault int64

const (
	// OutOfMemory fails an allocation of device memory, pinned memory or an event.
	OutOfMemory Fault = C.SIMCUDA_OUT_OF_MEMORY
	// FailedLaunch refuses a kernel, a copy or a memset. The context lives on.
	FailedLaunch Fault = C.SIMCUDA_FAILED_LAUNCH
	// Sticky kills the context when a kernel, a copy or a memset comes to run. Every later call in it
	// fails, until its last user releases it.
	Sticky Fault = C.SIMCUDA_STICKY
)

// FailAfter injects a fault once, after n chances have passed.
func FailAfter(f Fault, n int) { C.control(C.SIMCUDA_FAIL_AFTER, C.int64_t(f), C.int64_t(n)) }

// FailRandomly injects a fault at one chance in n, or never if n is 0.
func FailRandomly(f Fault, n int) { C.control(C.SIMCUDA_FAIL_RANDOMLY, C.int64_t(f), C.int64_t(n)) }

// Heal stops injecting faults. A dead context stays dead.
func Heal() {
	for f := range Fault(C.SIMCUDA_FAULTS) {
		FailAfter(f, -1)
		FailRandomly(f, 0)
	}
}

// Kill gives the context of device 0 or 1 a sticky error now.
func Kill(ordinal int) { C.control(C.SIMCUDA_KILL, C.int64_t(ordinal), 0) }

// DenyPeerAccess makes devices that a test opens afterwards unable to reach each other's memory.
func DenyPeerAccess(t testing.TB) {
	C.control(C.SIMCUDA_PEER_ACCESS, 0, 0)
	t.Cleanup(func() { C.control(C.SIMCUDA_PEER_ACCESS, 1, 0) })
}

// Stall holds up a stream's later work, as a long kernel would, until resume is called. Call it in an ops.Native.
func Stall(stream uintptr) (resume func()) {
	stall := C.control(C.SIMCUDA_STALL, C.int64_t(stream), 0)
	return func() { C.control(C.SIMCUDA_RESUME, stall, 0) }
}

// Live counts the objects that exist.
type Live struct {
	DeviceBuffers, DeviceBytes, PinnedBuffers, PinnedBytes int
	Streams, UrgentStreams, Events, Modules, Contexts      int
}

// Counts holds what exists, and totals since the process began.
type Counts struct {
	Live
	// Allocations counts requests for memory, streams and events.
	Allocations              int
	Kernels, Copies, Memsets int
	// LastGrid is the number of blocks in the latest kernel.
	LastGrid int
}

// Count returns the present counts.
func Count() Counts {
	c := C.count(0)
	return Counts{
		Live{
			int(c.device_buffers), int(c.device_bytes), int(c.pinned_buffers), int(c.pinned_bytes),
			int(c.streams), int(c.urgent_streams), int(c.events), int(c.modules), int(c.contexts),
		},
		int(c.allocations), int(c.kernels), int(c.copies), int(c.memsets), int(c.last_grid),
	}
}

// TakeViolations returns how often the driver was misused since the last call, and the latest misuse.
// Releasing a healthy context that still holds objects is one.
func TakeViolations() (count int, last string) {
	c := C.count(1)
	return int(c.violations), C.GoString(&c.last_violation[0])
}
