// Package cuda is the back end for NVIDIA GPUs of compute capability 8.0 and
// newer. It is empty without the build tag cuda. With the tag, a program needs
// cgo to build, and exits at start-up on a machine that has no driver or no GPU.
// docs/cuda.md says how to build it.
//
// It is tested against a simulated driver, and has not run on hardware.
//
//   - It uses the GPU's primary context, so it shares memory and modules with the
//     CUDA runtime, cuBLAS and PyTorch. It changes none of that context's settings.
//   - Every call makes the context current for its own length, and leaves the
//     thread's context as it was. It starts no goroutine.
//   - Its streams never wait for the default stream, nor it for them.
//   - The driver never sees pageable memory. That, and files, go through a
//     bounded ring of pinned memory for each stream.
package cuda

import _ "embed"

// Header is the text of sluice.cuh, for kernels that are compiled at run time.
//
//go:embed include/sluice.cuh
var Header string
