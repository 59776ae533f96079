package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/tensor"
)

// Encode sets the Offset of each entry, and returns the bytes that come before
// the data. The header keeps the order of the entries. The data has the widest
// elements first, so that every tensor is aligned for readers that map the file.
func (h *Header) Encode() ([]byte, error) {
	if err := h.layOut(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrHeader, err)
	}
	b := bytes.NewBuffer(make([]byte, LengthSize))
	encoder := json.NewEncoder(b)
	encoder.SetEscapeHTML(false)
	put := func(value any, then byte) {
		_ = encoder.Encode(value) // strings and numbers always encode
		b.Bytes()[b.Len()-1] = then
	}
	b.WriteByte('{')
	if len(h.Metadata) > 0 {
		put(metadataKey, ':')
		put(h.Metadata, ',')
	}
	for _, e := range h.Entries {
		put(e.Name, ':')
		put(record{e.DType, append(numbers{}, e.Shape...), numbers{e.Offset, e.Offset + e.Size}}, ',')
	}
	text := append(bytes.TrimSuffix(b.Bytes(), []byte(",")), '}')
	text = append(text, "       "[:-len(text)&7]...)
	length := uint64(len(text) - LengthSize)
	if length > MaxHeader {
		return nil, tooLarge(length)
	}
	binary.LittleEndian.PutUint64(text, length)
	for i := range h.Entries {
		h.Entries[i].Offset += len(text)
	}
	return text, nil
}

// layOut validates h, and sets offsets relative to the data.
func (h *Header) layOut() error {
	for key, value := range h.Metadata {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("metadata %q is not UTF-8", key)
		}
	}
	seen := map[string]bool{}
	order := make([]*Entry, len(h.Entries))
	for i := range h.Entries {
		e := &h.Entries[i]
		err := e.check()
		switch {
		case e.Name == metadataKey:
			err = errors.New("the format reserves that name")
		case seen[e.Name]:
			err = errors.New("it is named twice")
		case !utf8.ValidString(e.Name):
			err = errors.New("its name is not UTF-8")
		case e.DType == "":
			err = errors.New("it has no dtype")
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", e.Name, err)
		}
		seen[e.Name], order[i] = true, e
	}
	slices.SortStableFunc(order, func(a, b *Entry) int { return cmp.Compare(max(b.bits(), 8), max(a.bits(), 8)) })
	end := 0
	for _, e := range order {
		if e.Size > math.MaxInt64-2*MaxHeader-end {
			return fmt.Errorf("tensor %q: %w", e.Name, tensor.ErrOverflow)
		}
		e.Offset, end = end, end+e.Size
	}
	return nil
}
