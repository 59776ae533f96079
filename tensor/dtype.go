package tensor

import (
	"fmt"
	"slices"
	"strings"
)

// DType is the type of a tensor's elements. The zero value is no type.
type DType uint8

// The dtypes. Their String methods give the names that safetensors uses.
const (
	F64 DType = iota + 1
	F32
	F16
	BF16
	F8E4M3
	F8E5M2
	I64
	I32
	I16
	I8
	U64
	U32
	U16
	U8
	Bool
)

var dtypes = [...]struct {
	size  int
	names []string
}{
	F64:    {8, []string{"F64", "float64", "double"}},
	F32:    {4, []string{"F32", "float32"}},
	F16:    {2, []string{"F16", "float16", "half"}},
	BF16:   {2, []string{"BF16", "bfloat16"}},
	F8E4M3: {1, []string{"F8_E4M3", "float8_e4m3fn"}},
	F8E5M2: {1, []string{"F8_E5M2", "float8_e5m2"}},
	I64:    {8, []string{"I64", "int64", "long"}},
	I32:    {4, []string{"I32", "int32"}},
	I16:    {2, []string{"I16", "int16", "short"}},
	I8:     {1, []string{"I8", "int8"}},
	U64:    {8, []string{"U64", "uint64"}},
	U32:    {4, []string{"U32", "uint32"}},
	U16:    {2, []string{"U16", "uint16"}},
	U8:     {1, []string{"U8", "uint8"}},
	Bool:   {1, []string{"BOOL", "bool_"}},
}

// DTypes returns all the dtypes.
func DTypes() []DType {
	all := make([]DType, 0, Bool)
	for d := F64; d <= Bool; d++ {
		all = append(all, d)
	}
	return all
}

// ParseDType reads a safetensors, NumPy or PyTorch dtype name in any letter
// case, such as "BF16", "float32" or "torch.float8_e4m3fn". It refuses "float"
// and "int", whose widths differ between NumPy and PyTorch.
func ParseDType(name string) (DType, error) {
	bare := strings.ToLower(strings.TrimSpace(name))
	for _, module := range []string{"torch.", "numpy.", "np."} {
		bare = strings.TrimPrefix(bare, module)
	}
	for d := F64; d <= Bool; d++ {
		if slices.ContainsFunc(dtypes[d].names, func(n string) bool { return strings.EqualFold(n, bare) }) {
			return d, nil
		}
	}
	return 0, fmt.Errorf("%w: %q is not one of %v", ErrDType, name, DTypes())
}

// Valid reports whether d is one of the dtypes.
func (d DType) Valid() bool { return d >= F64 && d <= Bool }

// Size returns the bytes in one element, or 0 if d is not valid.
func (d DType) Size() int {
	if d > Bool {
		return 0
	}
	return dtypes[d].size
}

// IsFloat reports whether d is a floating-point type.
func (d DType) IsFloat() bool { return d >= F64 && d <= F8E5M2 }

// IsSigned reports whether d is a signed integer type.
func (d DType) IsSigned() bool { return d >= I64 && d <= I8 }

func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("DType(%d)", uint8(d))
	}
	return dtypes[d].names[0]
}

// Element is the set of Go types that stand for a dtype.
type Element interface {
	float64 | float32 | Float16 | BFloat16 | Float8E4M3 | Float8E5M2 |
		int64 | int32 | int16 | int8 | uint64 | uint32 | uint16 | uint8 | bool
}

// DTypeOf returns the dtype whose elements are of type T.
func DTypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case float64:
		return F64
	case float32:
		return F32
	case Float16:
		return F16
	case BFloat16:
		return BF16
	case Float8E4M3:
		return F8E4M3
	case Float8E5M2:
		return F8E5M2
	case int64:
		return I64
	case int32:
		return I32
	case int16:
		return I16
	case int8:
		return I8
	case uint64:
		return U64
	case uint32:
		return U32
	case uint16:
		return U16
	case uint8:
		return U8
	default:
		return Bool
	}
}

// CheckElement returns an error that names both dtypes unless T stands for d.
func CheckElement[T Element](d DType) error {
	if asked := DTypeOf[T](); asked != d {
		return fmt.Errorf("%w: asked for %v elements of a tensor of %v", ErrDType, asked, d)
	}
	return nil
}
