// Package npy reads the headers of NumPy's .npy files, in versions 1, 2 and 3.
// It touches no element; package actors/files does that.
//
// A header from [Read] has been checked against the size of its file. Nothing
// in a file is evaluated or unpickled.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/tensor"
)

const (
	// Magic starts every file.
	Magic = "\x93NUMPY"
	// MaxHeader is the most bytes in a header. NumPy's own limit is 10,000.
	MaxHeader = 1 << 16
)

// ErrHeader reports a header that is malformed.
var ErrHeader = errors.New("bad .npy header")

// Header describes the array in a file.
type Header struct {
	// Layout has no memory. Its strides are column-major if the file is in Fortran order.
	Layout tensor.Tensor
	// Offset is where the elements start, in bytes.
	Offset int
	// BigEndian is set if the bytes of each element need reversing.
	BigEndian bool
}

// Read parses the header of a file of the given size. A file that is cut short
// is reported as [io.ErrUnexpectedEOF], and elements that sluice lacks as
// [tensor.ErrDType]. As in NumPy, bytes after the array are ignored.
func Read(r io.ReaderAt, size int64) (*Header, error) {
	need := func(n int) error {
		if int64(n) <= size {
			return nil
		}
		return fmt.Errorf("the file is truncated: it has %d bytes, and needs %d: %w", size, n, io.ErrUnexpectedEOF)
	}
	start := make([]byte, len(Magic)+6) // the magic, the version, and a length of two or four bytes
	if err := need(len(start)); err != nil {
		return nil, err
	}
	if _, err := r.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	version, at := start[len(Magic):], len(start)
	length := int(binary.LittleEndian.Uint32(version[2:]))
	switch {
	case string(start[:len(Magic)]) != Magic:
		return nil, fmt.Errorf("%w: it starts with %q", ErrHeader, start[:len(Magic)])
	case version[0] < 1 || version[0] > 3 || version[1] != 0:
		return nil, fmt.Errorf("%w: version %d.%d is not 1.0, 2.0 or 3.0", ErrHeader, version[0], version[1])
	case version[0] == 1:
		length, at = length&0xffff, at-2
	case length > MaxHeader:
		return nil, fmt.Errorf("%w: its %d bytes are above the limit of %d", ErrHeader, length, MaxHeader)
	}
	if err := need(at + length); err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.NewSectionReader(r, int64(at), int64(length)))
	if err != nil {
		return nil, err
	}
	h, err := parse(string(text))
	if err != nil {
		return nil, err
	}
	h.Offset = at + length
	if err := need(h.Offset + h.Layout.Bytes()); err != nil {
		return nil, err
	}
	return h, nil
}

// A header is a Python dict with three keys. Python 2 wrote an L after a long, and a u before some strings.
var (
	item       = regexp.MustCompile(`^\s*u?['"](\w+)['"]\s*:\s*(u?'[^']*'|u?"[^"]*"|True|False|\([^()]*\))\s*(?:,|$)`)
	structured = regexp.MustCompile(`['"]descr['"]\s*:\s*\[`)
)

func parse(text string) (*Header, error) {
	if structured.MatchString(text) {
		return nil, fmt.Errorf("%w: sluice has no structured dtypes", tensor.ErrDType)
	}
	text = strings.TrimSpace(text)
	rest, opened := strings.CutPrefix(text, "{")
	rest, closed := strings.CutSuffix(rest, "}")
	values := map[string]string{}
	for m := item.FindStringSubmatch(rest); m != nil; m = item.FindStringSubmatch(rest) {
		values[m[1]], rest = m[2], rest[len(m[0]):]
	}
	order := values["fortran_order"]
	shape, isTuple := parseShape(values["shape"])
	if !opened || !closed || strings.TrimSpace(rest) != "" || len(values) != 3 ||
		values["descr"] == "" || !isTuple || (order != "True" && order != "False") {
		return nil, fmt.Errorf("%w: %.200q is not a dict of descr, fortran_order and shape", ErrHeader, text)
	}
	dtype, bigEndian, err := parseDescr(strings.Trim(strings.TrimPrefix(values["descr"], "u"), `'"`))
	if err != nil {
		return nil, err
	}
	layout := tensor.Describe(dtype, shape...)
	if order == "True" && layout.Err() == nil {
		axes := make([]int, len(shape))
		for i := range axes {
			axes[i] = len(axes) - 1 - i
		}
		slices.Reverse(shape)
		layout = tensor.Describe(dtype, shape...).Permute(axes...)
	}
	return &Header{Layout: layout, BigEndian: bigEndian}, layout.Err()
}

func parseShape(tuple string) (shape []int, ok bool) {
	if !strings.HasPrefix(tuple, "(") {
		return nil, false
	}
	words := strings.Split(strings.Trim(tuple, "()"), ",")
	if last := len(words) - 1; strings.TrimSpace(words[last]) == "" {
		words = words[:last]
	}
	for _, word := range words {
		n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(word), "L"))
		if err != nil {
			return nil, false
		}
		shape = append(shape, n)
	}
	return shape, true
}

var dtypes = map[string]tensor.DType{
	"f8": tensor.F64, "f4": tensor.F32, "f2": tensor.F16,
	"i8": tensor.I64, "i4": tensor.I32, "i2": tensor.I16, "i1": tensor.I8,
	"u8": tensor.U64, "u4": tensor.U32, "u2": tensor.U16, "u1": tensor.U8,
	"b1": tensor.Bool, "?": tensor.Bool,
}

var lacking = map[byte]string{
	'O': "pickled Python objects", 'c': "complex numbers", 'S': "strings", 'U': "strings", 'M': "dates", 'm': "durations",
	'V': "untyped bytes, which is how NumPy saves bfloat16 and 8-bit floats; save those as safetensors",
}

func parseDescr(descr string) (dtype tensor.DType, bigEndian bool, err error) {
	code := strings.TrimLeft(descr, "<>|=")
	if dtype, ok := dtypes[code]; ok {
		return dtype, descr[0] == '>' && dtype.Size() > 1, nil
	}
	if code != "" && lacking[code[0]] != "" {
		return 0, false, fmt.Errorf("%w: sluice has no dtype %q: the file holds %s", tensor.ErrDType, descr, lacking[code[0]])
	}
	return 0, false, fmt.Errorf("%w: sluice has no dtype %q", tensor.ErrDType, descr)
}
