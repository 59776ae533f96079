package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// read parses a file that has the given JSON and bytes of data.
func read(text string, data int) (*safetensors.Header, error) {
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
	return safetensors.Read(bytes.NewReader(file), int64(len(file)+data))
}

func entry(name, dtype, shape string, start, end int) string {
	return fmt.Sprintf(`%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, name, dtype, shape, start, end)
}

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

var scalar = entry("a", "F32", "[]", 0, 4)

func TestOddHeadersEqualCleanOnes(t *testing.T) {
	for _, text := range []string{
		object(scalar),
		object(scalar) + "   \n",
		" " + object(scalar),
		object(`"__metadata__":null`, scalar),
		object(scalar, `"__metadata__":{}`),
		`{ "\u0061" : { "data_offsets" : [ 0, 4 ], "later": 1, "shape" : [ ], "dtype" : "F32" } }`,
	} {
		h, err := read(text, 4)
		want := &safetensors.Header{Entries: []safetensors.Entry{{Name: "a", DType: "F32", Offset: 8 + len(text), Size: 4}}}
		if diff := cmp.Diff(want, h, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%s: %v\n%s", text, err, diff)
		}
		if n := h.Entries[0].Layout().Len(); n != 1 {
			t.Errorf("a scalar has %d elements", n)
		}
	}
}

func TestUnusableEntriesAreListed(t *testing.T) {
	h, err := read(object(entry("z", "F4", "[2,3]", 1, 4), entry("new", "Q9", "[5]", 4, 11),
		entry("deep", "U8", "[1,1,1,1,1,1,1,1,1]", 0, 1), entry("empty", "I64", "[3,0]", 4, 4)), 11)
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []error{tensor.ErrDType, tensor.ErrDType, tensor.ErrShape, nil} {
		if err := h.Entries[i].Layout().Err(); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", h.Entries[i].Name, err, want)
		}
	}
}

var damaged = []struct {
	text string
	data int
	want string
}{
	{object(scalar), 3, "truncated: it has 3 of the 4 bytes"},
	{object(scalar), -2, "truncated"},
	{object(scalar), 5, "1 trailing bytes"},
	{object(scalar, entry("b", "F32", "[]", 2, 6)), 6, `"a" and "b" overlap`},
	{object(scalar, entry("b", "F32", "[]", 0, 4)), 8, "overlap"},
	{object(scalar, entry("b", "F32", "[]", 8, 12)), 12, `gap of 4 bytes before tensor "b"`},
	{object(scalar, entry("a", "F32", "[]", 4, 8)), 8, `names "a" twice`},
	{object(entry("a", "F32", "[2]", 0, 4)), 4, "needs 8 bytes"},
	{object(entry("a", "C64", "[2]", 0, 4)), 4, "needs 16 bytes"},
	{object(entry("a", "F4", "[3]", 0, 2)), 2, "whole number of bytes"},
	{object(entry("a", "U8", "[4294967296,4294967296]", 0, 0)), 0, "overflows"},
	{object(entry("a", "U8", "[-1,-1]", 0, 1)), 1, "negative"},
	{object(entry("a", "U8", "[1.5]", 0, 1)), 1, "whole numbers"},
	{object(entry("a", "U8", "[null]", 0, 0)), 0, "whole numbers"},
	{object(entry("a", "U8", "["+strings.Repeat("1,", 64)+"1]", 0, 1)), 1, "limit of 64"},
	{object(entry("a", "U8", "[0]", 4, 0)), 4, "not a start and an end"},
	{`{"a":{"dtype":"U8","data_offsets":[0,1]}}`, 1, `tensor "a": it needs`},
	{`{"a":7}`, 0, `tensor "a": it needs`},
	{`{"__metadata__":{"n":1}}`, 0, "map of strings"},
	{"{\"\xff\":{}}", 0, "UTF-8"},
	{`{"a"`, 0, "not JSON"},
	{`{}{}`, 0, "not JSON"},
	{` []`, 0, "not a JSON object"},
	{`[]`, 0, "not a safetensors file"},
}

func TestDamageIsNamed(t *testing.T) {
	for _, c := range damaged {
		_, err := read(c.text, c.data)
		if err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, io.ErrUnexpectedEOF) != strings.HasPrefix(c.want, "truncated") {
			t.Errorf("%s: %v; want %s", c.text, err, c.want)
		}
	}
}

func TestHugeHeaderIsRefusedUnread(t *testing.T) {
	start := append(binary.LittleEndian.AppendUint64(nil, safetensors.MaxHeader+1), '{')
	if _, err := safetensors.Read(bytes.NewReader(start), 1<<40); err == nil || !strings.Contains(err.Error(), "limit of 100000000") {
		t.Error(err)
	}
}

func TestEncodeRefusesWhatCannotBeRead(t *testing.T) {
	good := safetensors.EntryOf("a", tensor.Describe(tensor.U8))
	for want, h := range map[string]safetensors.Header{
		"reserves":  {Entries: []safetensors.Entry{safetensors.EntryOf("__metadata__", tensor.Describe(tensor.U8))}},
		"twice":     {Entries: []safetensors.Entry{good, good}},
		"its name":  {Entries: []safetensors.Entry{safetensors.EntryOf("\xff", tensor.Describe(tensor.U8))}},
		"needs 1":   {Entries: []safetensors.Entry{{Name: "a", DType: "U8"}}},
		"not UTF-8": {Metadata: map[string]string{"k": "\xff"}},
	} {
		if _, err := h.Encode(); !errors.Is(err, safetensors.ErrHeader) || !strings.Contains(err.Error(), want) {
			t.Errorf("%v; want %s", err, want)
		}
	}
}

// FuzzRead checks that a header that is taken lies within its file, and survives being written again.
func FuzzRead(f *testing.F) {
	f.Add(object(`"__metadata__":{"k":"v"}`, entry("b", "U8", "[3]", 0, 3), entry("c", "F64", "[1,2]", 3, 19), entry("", "F4", "[0]", 3, 3)), uint32(19))
	for _, c := range damaged {
		f.Add(c.text, uint32(max(c.data, 0)))
	}
	f.Fuzz(func(t *testing.T, text string, data uint32) {
		h, err := read(text, int(data))
		if err != nil {
			return
		}
		for _, e := range h.Entries {
			if layout := e.Layout(); e.Offset < 8+len(text) || e.Offset+e.Size > 8+len(text)+int(data) || (layout.Err() == nil && layout.Bytes() != e.Size) {
				t.Fatalf("took %+v", e)
			}
		}
		encoded, err := h.Encode()
		if err != nil {
			t.Fatal(err)
		}
		again, err := safetensors.Read(bytes.NewReader(encoded), int64(len(encoded))+int64(data))
		if diff := cmp.Diff(h, again, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
		for _, e := range again.Entries {
			if size := e.Layout().DType().Size(); size > 0 && e.Offset%size != 0 {
				t.Fatalf("%+v is misaligned", e)
			}
		}
	})
}

func ExampleHeader_Encode() {
	h := safetensors.Header{Entries: []safetensors.Entry{
		safetensors.EntryOf("mask", tensor.Describe(tensor.Bool, 3)),
		safetensors.EntryOf("w", tensor.Describe(tensor.F32, 2, 2)),
	}}
	text, err := h.Encode()
	fmt.Println(h.Entries, err)
	fmt.Println(string(text[safetensors.LengthSize:]))
	// Output:
	// [{mask BOOL [3] 144 3} {w F32 [2 2] 128 16}] <nil>
	// {"mask":{"dtype":"BOOL","shape":[3],"data_offsets":[16,19]},"w":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]}}
}
