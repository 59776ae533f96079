// Package dlpack exchanges tensors with NumPy, PyTorch and other libraries in
// the same process, through DLPack's C structs and without a copy. It needs
// cgo; without it the package is empty.
//
// # Invariants
//
//   - A [Managed] has one owner at a time, and its deleter is called once. [Import]
//     becomes the owner even when it fails.
//   - Exported memory holds the result of all earlier ops, and stays valid until
//     the deleter is called, from any thread, even after Free or Close.
//   - Memory that is flagged read-only is written by no op, and keeps the flag when exported again.
//   - The scheduler does not order ops against what the other library does.
package dlpack
