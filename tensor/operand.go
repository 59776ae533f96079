package tensor

import "fmt"

// Operand describes a matrix, or a batch of them, in the column-major terms of cuBLAS.
type Operand struct {
	// Address is that of the first element.
	Address uintptr
	// Rows and Cols are the sizes of the last two axes, and Batch that of the first of three.
	Rows, Cols, Batch int
	// Transpose selects CUBLAS_OP_T, under which cuBLAS sees Rows x Cols. It is set for row-major data.
	Transpose bool
	// Leading is the leading dimension, and BatchStride the distance between matrices, in elements.
	Leading, BatchStride int
}

// Operand describes a view of rank 2 or 3 whose first element is at address,
// which a custom op or an export provides. One of the last two axes must be dense.
func (t Tensor) Operand(address uintptr) (Operand, error) {
	if err := t.Err(); err != nil {
		return Operand{}, err
	}
	l := &t.layout
	if l.Rank != 2 && l.Rank != 3 {
		return Operand{}, fmt.Errorf("matrix operand %v: %w: the rank must be 2 or 3", t, ErrShape)
	}
	row, col := l.Rank-2, l.Rank-1
	op := Operand{Address: address, Rows: l.Shape[row], Cols: l.Shape[col], Batch: 1}
	if l.Rank == 3 {
		op.Batch = l.Shape[0]
	}
	if op.Batch > 1 {
		op.BatchStride = l.Strides[0]
	}
	for _, axes := range [][2]int{{col, row}, {row, col}} {
		dense, outer := axes[0], axes[1]
		op.Transpose, op.Leading = dense == col, l.Strides[outer]
		least := max(l.Shape[dense], 1)
		if l.Shape[outer] <= 1 || l.Len() == 0 {
			op.Leading = least
		}
		if (l.Strides[dense] == 1 || l.Shape[dense] <= 1 || l.Len() == 0) && op.Leading >= least && op.BatchStride >= 0 {
			return op, nil
		}
	}
	return Operand{}, fmt.Errorf("matrix operand %v: %w: it needs one dense axis, and other strides that go forward past it", t, ErrView)
}
