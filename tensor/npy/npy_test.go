package npy_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/tensor/npy"
)

func header(version byte, dict string) string {
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(dict)))
	if version == 1 {
		length = length[:2]
	}
	return npy.Magic + string([]byte{version, 0}) + string(length) + dict
}

func dict(descr, fortran, shape string) string {
	return fmt.Sprintf("{'descr': %s, 'fortran_order': %s, 'shape': %s, }   \n", descr, fortran, shape)
}

// Each file has 48 bytes of data.
var cases = []struct{ file, want string }{
	{header(1, dict("'<f4'", "False", "(3, 4)")), "F32[3 4] false"},
	{header(2, dict("'>f2'", "True", "(2, 3, 4)")), "F16[2 3 4] strides [1 2 6] true"},
	{header(3, dict("'|b1'", "False", "(48,)")), "BOOL[48] false"},
	{header(1, dict("'>u1'", "True", "()")), "U8[] false"},
	{header(1, dict("u'=i8'", "False", "(2L, 3L)")), "I64[2 3] false"},
	{header(1, `{"shape":(0,7),"fortran_order":False,"descr":"u2"}`), "U16[0 7] false"},

	{header(1, dict("'<f4'", "False", "(13,)")), "truncated"},
	{npy.Magic + "\x01\x00\xff\x00{'", "truncated"},
	{npy.Magic + "\x02\x00\xff\xff\xff\xff", "limit of 65536"},
	{header(4, "{}"), "version 4.0"},
	{"NUMPY NUMPY NUMPY", "starts with"},
	{header(1, dict("'|O'", "False", "()")), "pickled"},
	{header(1, dict("'<c8'", "False", "()")), "complex"},
	{header(1, dict("'<V2'", "False", "()")), "bfloat16"},
	{header(1, dict("'<f16'", "False", "()")), `no dtype "<f16"`},
	{header(1, dict("''", "False", "()")), `no dtype ""`},
	{header(1, dict("[('x', '<f4')]", "False", "()")), "structured"},
	{header(1, dict("'<f4'", "False", "(-1,)")), "negative"},
	{header(1, dict("'<f4'", "True", "(4294967296, 4294967296)")), "overflows"},
	{header(1, dict("'<f4'", "False", "(1,1,1,1,1,1,1,1,1)")), "limit of 8"},
	{header(1, dict("'<f4'", "0", "()")), "not a dict"},
	{header(1, dict("'<f4'", "False", "(1,,2)")), "not a dict"},
	{header(1, "{'descr': '<f4', 'shape': ()}"), "not a dict"},
}

func TestRead(t *testing.T) {
	for _, c := range cases {
		h, err := npy.Read(strings.NewReader(c.file), int64(len(c.file)+48))
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%q: %v; want %s", c.file, err, c.want)
			}
		} else if got := fmt.Sprint(h.Layout, h.BigEndian); got != c.want || h.Offset != len(c.file) {
			t.Errorf("%q: %s at %d; want %s", c.file, got, h.Offset, c.want)
		}
	}
}

// FuzzRead checks that an array that is taken lies within its file.
func FuzzRead(f *testing.F) {
	for _, c := range cases {
		f.Add(c.file + strings.Repeat("\x00", 48))
	}
	f.Fuzz(func(t *testing.T, file string) {
		h, err := npy.Read(strings.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		layout := h.Layout.Layout()
		if low, high := layout.Span(); h.Layout.Err() != nil || low != 0 || h.Offset+high*h.Layout.DType().Size() > len(file) {
			t.Fatalf("took %+v", h)
		}
	})
}

func ExampleRead() {
	file := npy.Magic + "\x01\x00\x38\x00{'descr': '<i2', 'fortran_order': True, 'shape': (2,3)}\n" + "aabbccddeeff"
	h, err := npy.Read(strings.NewReader(file), int64(len(file)))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(h.Layout, "at byte", h.Offset)
	// Output: I16[2 3] strides [1 2] at byte 66
}
