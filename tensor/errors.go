package tensor

import "errors"

// The kinds of bad input. Test for them with [errors.Is].
var (
	// ErrView reports an axis, index, step or stride that a tensor cannot have.
	ErrView = errors.New("bad view")
	// ErrShape reports shapes that are invalid or do not match.
	ErrShape = errors.New("bad shape")
	// ErrDType reports dtypes that are unknown or do not match.
	ErrDType = errors.New("bad dtype")
	// ErrOverflow reports a size that does not fit in 63 bits.
	ErrOverflow = errors.New("size overflows")
	// ErrRange reports a value that a dtype cannot hold.
	ErrRange = errors.New("value out of range")
	// ErrNoStorage reports a tensor that has a shape but no memory.
	ErrNoStorage = errors.New("tensor has no storage")
	// ErrFreed reports the use of a tensor after its last Free.
	ErrFreed = errors.New("tensor was freed")
	// ErrStructure reports containers whose names differ or repeat.
	ErrStructure = errors.New("container mismatch")
)
