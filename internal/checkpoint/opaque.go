package checkpoint

import (
	"fmt"

	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// A tensor whose dtype or rank sluice lacks is opaque. It is moved as a matrix
// of bytes, with a row for each position on the axes before the one that is split.

// rowBytes returns the length of such a row, which must divide into parts.
func rowBytes(e safetensors.Entry, axis, parts int) (int, error) {
	row, left := e.Size, 0
	for _, n := range e.Shape[:axis] {
		left |= row % max(n, 1)
		row /= max(n, 1)
	}
	if left|row%parts != 0 {
		return 0, fmt.Errorf("the parts of axis %d of %s%v do not start on whole bytes", axis, e.DType, e.Shape)
	}
	return row, nil
}

// asRows views the bytes of an opaque tensor, which is not empty, so that its axis becomes axis 1.
func asRows(bytes tensor.Tensor, e safetensors.Entry, axis int) tensor.Tensor {
	if axis == whole {
		return bytes
	}
	row, err := rowBytes(e, axis, 1)
	if err != nil {
		return tensor.Failed(err)
	}
	return bytes.View(-1, row)
}

// rowAxis is what asRows makes of an axis.
func rowAxis(axis int) int {
	if axis == whole {
		return whole
	}
	return 1
}
