// Package safetensors reads and writes the headers of safetensors files. It
// touches no element; package actors/files does that.
//
// A header from [Read] has been checked against the size of its file: names
// are distinct, and the entries cover the data exactly, with no gap or overlap.
// An entry that sluice cannot use, for its dtype or its rank, is still listed.
package safetensors

import (
	"errors"
	"fmt"
	"math/big"

	"github.com/sluice/sluice/tensor"
)

const (
	// MaxHeader is the most bytes of JSON in a header, as in the format's reference reader.
	MaxHeader = 100_000_000
	// MaxAxes is the longest shape that a header may list. Only [tensor.MaxRank] axes can be used.
	MaxAxes = 64

	// LengthSize is the size of the number that starts a file. While it is zero, no reader takes the file.
	LengthSize = 8

	metadataKey = "__metadata__"
)

var (
	// ErrFormat reports a file that does not start as a safetensors file does.
	ErrFormat = errors.New("not a safetensors file")
	// ErrHeader reports a header that is malformed or contradicts itself.
	ErrHeader = errors.New("bad safetensors header")
)

// Header describes a file.
type Header struct {
	// Entries are in the order in which the header names them.
	Entries  []Entry
	Metadata map[string]string
}

// Entry describes one tensor, whose elements are little-endian and row-major.
type Entry struct {
	Name string
	// DType is the format's name for the elements, which may be one that sluice lacks.
	DType string
	Shape []int
	// Offset counts bytes from the start of the file.
	Offset, Size int
}

// EntryOf describes a dense copy of t.
func EntryOf(name string, t tensor.Tensor) Entry {
	return Entry{Name: name, DType: t.DType().String(), Shape: t.Shape(), Size: t.Bytes()}
}

// Layout describes e as a tensor without memory. It carries an error if sluice cannot use e.
func (e Entry) Layout() tensor.Tensor {
	dtype, ok := dtypes[e.DType]
	if !ok {
		return tensor.Failed(fmt.Errorf("%w: sluice has no dtype %q", tensor.ErrDType, e.DType))
	}
	return tensor.Describe(dtype, e.Shape...)
}

var dtypes = func() map[string]tensor.DType {
	byName := map[string]tensor.DType{}
	for _, d := range tensor.DTypes() {
		byName[d.String()] = d
	}
	return byName
}()

// foreignBits gives the widths of the format's dtypes that sluice lacks.
var foreignBits = map[string]int{"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "C64": 64}

// bits returns the width of an element, or 0 if it is unknown.
func (e Entry) bits() int { return max(8*dtypes[e.DType].Size(), foreignBits[e.DType]) }

// check reports a shape or a size that e cannot have.
func (e Entry) check() error {
	if len(e.Shape) > MaxAxes {
		return errAxes
	}
	bits := big.NewInt(int64(e.bits()))
	for axis, n := range e.Shape {
		if n < 0 {
			return fmt.Errorf("axis %d of its shape %v is negative", axis, e.Shape)
		}
		bits.Mul(bits, big.NewInt(int64(n)))
	}
	size, spare := new(big.Int).DivMod(bits, big.NewInt(8), new(big.Int))
	switch {
	case !size.IsInt64() || e.Size < 0:
		return fmt.Errorf("%w: shape %v", tensor.ErrOverflow, e.Shape)
	case spare.Sign() != 0:
		return fmt.Errorf("%s%v is not a whole number of bytes", e.DType, e.Shape)
	case e.bits() > 0 && size.Int64() != int64(e.Size):
		return fmt.Errorf("%s%v needs %d bytes, but it is given %d", e.DType, e.Shape, size, e.Size)
	}
	return nil
}

var errAxes = fmt.Errorf("its rank is above the limit of %d", MaxAxes)
