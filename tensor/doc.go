// Package tensor describes strided tensors: their element types, layouts,
// views, storage, shards and containers. It starts no goroutine and touches no
// element; package actors does that.
//
// A [Tensor] is a small immutable value. These invariants hold for each one
// whose Err is nil:
//
//   - Every element lies inside its storage.
//   - Its element count, its size in bytes and its span fit in an int.
//   - Strides are signed and counted in elements.
//
// Views chain and share their storage. A view that cannot be made carries an
// error, which later views pass on and which any op that uses it reports.
// Negative axes and indices count from the end.
package tensor

import "math"

// Sizes are ints, so this fails to compile where int has 32 bits.
const _ int = math.MaxInt64
