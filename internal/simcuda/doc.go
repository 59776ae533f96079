// Package simcuda controls the simulated CUDA driver from a test. It is empty
// without the build tag cuda.
//
// The driver, in the folder driver, is a libcuda.so.1 that runs sluice's real
// kernel source on the host. It is a test double: no timing is taken from it.
// Run tests against it with `make sim-test PKGS=./actors`. Its state is that of
// the process, so tests that inject faults or count objects must not be parallel.
package simcuda
