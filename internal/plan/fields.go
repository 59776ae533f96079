package plan

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/tensor"
)

// Error is a fault in a plan, with its place.
type Error struct {
	File string
	Line int
	// Part is such as `step 3 (copy)` or `tensor "w"`. It is empty at the top level.
	Part string
	Err  error
}

func (e *Error) Error() string {
	if e.Part == "" {
		return fmt.Sprintf("%s: line %d: %v", e.File, e.Line, e.Err)
	}
	return fmt.Sprintf("%s: line %d: %s: %v", e.File, e.Line, e.Part, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// place is where a part of a plan stands.
type place struct {
	file string
	line int
	part string
}

func (p place) fault(err error) error { return &Error{p.file, p.line, p.part, err} }

func (p place) at(n *yaml.Node) place { return place{p.file, n.Line, p.part} }

func (p place) within(part string) place {
	if p.part != "" {
		part = p.part + ": " + part
	}
	return place{p.file, p.line, part}
}

// fields reads a YAML mapping. It keeps the first fault, and takes any key that nobody asks for as unknown.
type fields struct {
	place
	entries []entry
	asked   []string
	err     error
}

type entry struct{ key, value *yaml.Node }

func newFields(p place, n *yaml.Node) *fields {
	f := &fields{place: p.at(n)}
	f.collect(n, map[string]bool{})
	return f
}

// collect adds a mapping's entries, and then those that it merges in with "<<".
func (f *fields) collect(n *yaml.Node, taken map[string]bool) {
	if n.Kind != yaml.MappingNode {
		f.fail(n, fmt.Errorf("expected keys with values, found %s", describe(n)))
		return
	}
	var merged []*yaml.Node
	own := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case key.Kind != yaml.ScalarNode:
			f.fail(key, fmt.Errorf("expected a key, found %s", describe(key)))
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.Tag == "!!merge":
			merged = append(merged, value)
		case own[key.Value]:
			f.fail(key, fmt.Errorf("%s is given twice", quote(key.Value)))
		case !taken[key.Value]:
			own[key.Value], taken[key.Value] = true, true
			f.entries = append(f.entries, entry{key, value})
		}
	}
	for _, other := range merged {
		f.collect(other, taken)
	}
}

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "keys with values"
	case yaml.SequenceNode:
		return "a list"
	}
	return quote(n.Value)
}

func (f *fields) fail(n *yaml.Node, err error) { f.keep(f.at(n).fault(err)) }

func (f *fields) keep(err error) {
	if f.err == nil {
		f.err = err
	}
}

// get returns a key's value, or nil if it is absent or null.
func (f *fields) get(key string) *yaml.Node {
	if !slices.Contains(f.asked, key) {
		f.asked = append(f.asked, key)
	}
	for _, e := range f.entries {
		if e.key.Value == key && !isNull(e.value) {
			return e.value
		}
	}
	return nil
}

// finish returns the first fault. An unknown key goes first, because a misspelt key is also a missing one.
func (f *fields) finish() error {
	for _, e := range f.entries {
		if key := e.key.Value; !slices.Contains(f.asked, key) {
			advice := hint(key, f.asked)
			if isNull(e.value) && e.value.Value == "" && strings.ContainsAny(key, ")0123456789") {
				advice = "; " + quoteViews
			}
			return f.at(e.key).fault(fmt.Errorf("unknown key %s%s", quote(key), advice))
		}
	}
	return f.err
}

// A reader turns a node into a value.
type reader[T any] func(*yaml.Node) (T, error)

func optional[T any](f *fields, key string, read reader[T], fallback T) T {
	n := f.get(key)
	if n == nil {
		return fallback
	}
	value, err := read(n)
	if placed, ok := errors.AsType[*Error](err); ok {
		f.keep(placed)
	} else if err != nil {
		f.fail(n, fmt.Errorf("%s: %w", key, err))
	}
	return value
}

func required[T any](f *fields, key string, read reader[T]) (value T) {
	if f.get(key) == nil {
		f.keep(f.fault(fmt.Errorf("%q is missing", key)))
	}
	return optional(f, key, read, value)
}

// nested reads a mapping inside f.
func nested[T any](f *fields, read func(*fields) T) reader[T] {
	return func(n *yaml.Node) (T, error) {
		inner := newFields(f.place, n)
		return read(inner), inner.finish()
	}
}

func listOf[T any](read reader[T]) reader[[]T] {
	return func(n *yaml.Node) (values []T, err error) {
		if n.Kind != yaml.SequenceNode {
			return nil, fmt.Errorf("expected a list, found %s", describe(n))
		}
		values = make([]T, len(n.Content))
		for i, item := range n.Content {
			if values[i], err = read(item); err != nil {
				return nil, err
			}
		}
		return values, nil
	}
}

// oneOrList is listOf that also takes a lone value.
func oneOrList[T any](read reader[T]) reader[[]T] {
	return func(n *yaml.Node) ([]T, error) {
		if n.Kind == yaml.ScalarNode {
			n = &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{n}}
		}
		return listOf(read)(n)
	}
}

// text reads a value as it is spelt, so that 007 and true can be names.
func text(n *yaml.Node) (string, error) {
	if n.Kind != yaml.ScalarNode {
		return "", fmt.Errorf("expected text, found %s", describe(n))
	}
	return n.Value, nil
}

// oneOf reads a word in any letter case, as its position among the choices.
func oneOf(choices ...string) reader[int] {
	return func(n *yaml.Node) (int, error) {
		word, err := text(n)
		at := slices.Index(choices, strings.ToLower(strings.TrimSpace(word)))
		if at < 0 && err == nil {
			err = fmt.Errorf("%s is unknown%s", quote(word), hint(word, choices))
		}
		return max(at, 0), err
	}
}

func dtype(n *yaml.Node) (tensor.DType, error) {
	name, err := text(n)
	if err != nil {
		return 0, err
	}
	return tensor.ParseDType(name)
}

// number keeps every digit of a 64-bit integer. Leading zeros do not mean octal.
func number(n *yaml.Node) (tensor.Scalar, error) {
	word, base := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(n.Value), "_", "")), 10
	if strings.Contains(word, "0x") {
		base = 0
	}
	signed, signedErr := strconv.ParseInt(word, base, 64)
	if signedErr == nil {
		return tensor.Int(signed), nil
	}
	if unsigned, err := strconv.ParseUint(strings.TrimPrefix(word, "+"), base, 64); err == nil {
		return tensor.Uint(unsigned), nil
	}
	if word == ".nan" || strings.HasSuffix(word, ".inf") {
		word = strings.Replace(word, ".", "", 1)
	}
	v, err := strconv.ParseFloat(word, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return tensor.Scalar{}, fmt.Errorf("%w: no dtype can hold %s", tensor.ErrRange, describe(n))
	case err != nil:
		return tensor.Scalar{}, fmt.Errorf("expected a number, found %s", describe(n))
	case v == math.MinInt64 && errors.Is(signedErr, strconv.ErrRange):
		v = math.Nextafter(v, math.Inf(-1)) // it must not round into the range of I64
	}
	return tensor.Float(v), nil
}

// element reads a number, true or false.
func element(n *yaml.Node) (tensor.Scalar, error) {
	if truth, err := strconv.ParseBool(n.Value); err == nil && len(n.Value) > 1 {
		if truth {
			return tensor.Int(1), nil
		}
		return tensor.Int(0), nil
	}
	return number(n)
}

func float(n *yaml.Node) (float64, error) {
	value, err := number(n)
	return value.Float64(), err
}

func integer(n *yaml.Node) (int, error) {
	value, err := number(n)
	if err == nil {
		value, err = value.Fit(tensor.I64)
	}
	if err != nil {
		return 0, fmt.Errorf("expected a 64-bit integer, found %s", describe(n))
	}
	return int(value.Bits()), nil
}

// between reads an integer from low to high.
func between(low, high int) reader[int] {
	return func(n *yaml.Node) (int, error) {
		value, err := integer(n)
		if err == nil && (value < low || value > high) {
			return low, fmt.Errorf("%d is outside the limits of %d to %d", value, low, high)
		}
		return value, err
	}
}
