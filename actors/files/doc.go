// Package files loads and saves tensors: safetensors files, NumPy's .npy files
// and Hugging Face folders. Reads and writes are ordinary ops on disk tensors,
// so they are ordered, traced and fault-handled like any other.
//
//   - [Open] reads headers alone, and opens its files read-only.
//   - A file that is being written has no name, or a temporary one and an
//     invalid header. It takes its name once all of it is on the disk, so a
//     failure leaves no partial output, and an earlier file stays whole.
//   - What a failed op was to write is never saved.
package files
