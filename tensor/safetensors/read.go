package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

// Read parses the header of a file of the given size. A file that is cut short
// is reported as [io.ErrUnexpectedEOF].
func Read(r io.ReaderAt, size int64) (*Header, error) {
	text, err := readText(io.NewSectionReader(r, 0, size))
	if err != nil {
		return nil, err
	}
	h, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrHeader, err)
	}
	start := LengthSize + len(text)
	if err := h.checkCoverage(int(size) - start); err != nil {
		return nil, err
	}
	for i := range h.Entries {
		h.Entries[i].Offset += start
	}
	return h, nil
}

func readText(r *io.SectionReader) ([]byte, error) {
	var start [LengthSize + 1]byte
	if r.Size() < int64(len(start)) {
		return nil, fmt.Errorf("%w: it has only %d bytes", ErrFormat, r.Size())
	}
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return nil, err
	}
	// Text has no zero bytes, and every length that a writer could mean ends in some.
	switch length := binary.LittleEndian.Uint64(start[:]); {
	case length == 0 || length >= 1<<48 || !bytes.ContainsAny(start[LengthSize:], "{ \t\r\n"):
		return nil, fmt.Errorf("%w: it starts with %q", ErrFormat, start)
	case length > MaxHeader:
		return nil, tooLarge(length)
	case int64(length) > r.Size()-LengthSize:
		return nil, fmt.Errorf("the file is truncated: it has %d bytes, and its header alone needs %d: %w", r.Size(), LengthSize+length, io.ErrUnexpectedEOF)
	default:
		text := make([]byte, length)
		text[0] = start[LengthSize]
		_, err := io.ReadFull(r, text[1:])
		return text, err
	}
}

func tooLarge(length uint64) error {
	return fmt.Errorf("%w: its %d bytes are above the limit of %d", ErrHeader, length, MaxHeader)
}

// parse leaves offsets relative to the data. It reads the keys one at a time, to keep their order and see repeats.
func parse(text []byte) (*Header, error) {
	if !utf8.Valid(text) {
		return nil, errors.New("it is not UTF-8")
	}
	if !json.Valid(text) {
		return nil, fmt.Errorf("it is not JSON: %w", json.Unmarshal(text, new(struct{})))
	}
	d := json.NewDecoder(bytes.NewReader(text))
	if open, err := d.Token(); err != nil || open != json.Delim('{') {
		return nil, errors.New("it is not a JSON object")
	}
	h, seen := &Header{}, map[string]bool{}
	for d.More() {
		key, err := d.Token()
		if err != nil {
			return nil, err
		}
		name, _ := key.(string) // the text is valid JSON
		if seen[name] {
			return nil, fmt.Errorf("it names %q twice", name)
		}
		seen[name] = true
		if name == metadataKey {
			if d.Decode(&h.Metadata) != nil {
				return nil, fmt.Errorf("%s is not a map of strings", metadataKey)
			}
			continue
		}
		e, err := parseEntry(d, name)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		h.Entries = append(h.Entries, e)
	}
	return h, nil
}

// record is an entry as JSON.
type record struct {
	DType   string  `json:"dtype"`
	Shape   numbers `json:"shape"`
	Offsets numbers `json:"data_offsets"`
}

// numbers is a list that is refused before it takes much memory.
type numbers []int

func (n *numbers) UnmarshalJSON(text []byte) error {
	if bytes.Count(text, []byte(",")) >= MaxAxes {
		return errAxes
	}
	if bytes.Contains(text, []byte("null")) || json.Unmarshal(text, (*[]int)(n)) != nil {
		return fmt.Errorf("%.80q is not a list of 63-bit whole numbers", text)
	}
	return nil
}

func parseEntry(d *json.Decoder, name string) (Entry, error) {
	var r record
	var mistyped *json.UnmarshalTypeError
	switch err := d.Decode(&r); {
	case errors.As(err, &mistyped), err == nil && (r.DType == "" || r.Shape == nil || r.Offsets == nil):
		return Entry{}, errors.New("it needs a dtype, a shape and data_offsets")
	case err != nil:
		return Entry{}, err
	case len(r.Offsets) != 2 || r.Offsets[0] < 0 || r.Offsets[1] < r.Offsets[0]:
		return Entry{}, fmt.Errorf("its data_offsets %v are not a start and an end", r.Offsets)
	}
	e := Entry{Name: name, DType: r.DType, Shape: r.Shape, Offset: r.Offsets[0], Size: r.Offsets[1] - r.Offsets[0]}
	return e, e.check()
}

// checkCoverage checks that the entries tile size bytes of data.
func (h *Header) checkCoverage(size int) error {
	sorted := make([]*Entry, len(h.Entries))
	for i := range sorted {
		sorted[i] = &h.Entries[i]
	}
	slices.SortStableFunc(sorted, func(a, b *Entry) int { return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size)) })
	end := 0
	var gap error // an overlap often leaves a gap too, and is then the cause
	for i, e := range sorted {
		if e.Offset < end {
			return fmt.Errorf("%w: tensors %q and %q overlap, at byte %d of the data", ErrHeader, sorted[i-1].Name, e.Name, e.Offset)
		}
		if e.Offset > end && gap == nil {
			gap = fmt.Errorf("%w: its offsets leave a gap of %d bytes before tensor %q", ErrHeader, e.Offset-end, e.Name)
		}
		end = e.Offset + e.Size
	}
	switch {
	case gap != nil:
		return gap
	case end > size:
		return fmt.Errorf("the file is truncated: it has %d of the %d bytes of data that its header lists: %w", size, end, io.ErrUnexpectedEOF)
	case end < size:
		return fmt.Errorf("%w: the file has %d trailing bytes that belong to no tensor", ErrHeader, size-end)
	}
	return nil
}
