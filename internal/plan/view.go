package plan

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/tensor"
)

var suffixStart = regexp.MustCompile(`\[|\.\s*[\pL\pN_]+\s*\(`)

// maxNameEnds bounds the search for a name that itself looks like a view.
const maxNameEnds = 16

// View evaluates a view expression, such as "layers.0.wq[:, 128:256].permute(1, 0)",
// on a member of tensors. A failure is carried by the result.
func View(tensors *tensor.Container, expression string) tensor.Tensor {
	_, t := evaluate(tensors, expression)
	return t
}

// evaluate is View that also returns the member's name.
func evaluate(tensors *tensor.Container, expression string) (string, tensor.Tensor) {
	name, rest, err := splitName(tensors, expression)
	if err != nil {
		return "", tensor.Failed(err)
	}
	t := tensors.Get(name)
	for rest = strings.TrimSpace(rest); rest != "" && t.Err() == nil; rest = strings.TrimSpace(rest) {
		if t, rest, err = applySuffix(t, rest); err != nil {
			return name, tensor.Failed(fmt.Errorf("%w: %w", tensor.ErrView, err))
		}
	}
	return name, t
}

// splitName ends the name at the first suffix. Only if no tensor has that name
// does it look further, which makes names such as "h[0].w" usable.
func splitName(tensors *tensor.Container, expression string) (name, rest string, err error) {
	first := expression
	for end, tries := 0, 0; end <= len(expression); end, tries = end+1, tries+1 {
		if at := suffixStart.FindStringIndex(expression[end:]); at != nil && tries < maxNameEnds {
			end += at[0]
		} else {
			end = len(expression)
		}
		for _, name := range [...]string{expression[:end], strings.TrimSpace(expression[:end])} {
			if tensors.Has(name) {
				return name, expression[end:], nil
			}
		}
		if tries == 0 {
			first = expression[:end]
		}
	}
	return "", "", noTensor(tensors, strings.TrimSpace(first))
}

func noTensor(tensors *tensor.Container, name string) error {
	return fmt.Errorf("there is no tensor %s%s", quote(name), hint(name, tensors.Names()))
}

// applySuffix applies the suffix that text starts with.
func applySuffix(t tensor.Tensor, text string) (_ tensor.Tensor, rest string, err error) {
	if inside, ok := strings.CutPrefix(text, "["); ok {
		if inside, rest, ok = strings.Cut(inside, "]"); !ok {
			return t, "", fmt.Errorf("%s has no closing ]", quote(text))
		}
		t, err = index(t, commaList(inside))
		return t, rest, err
	}
	word, inside, ok := strings.Cut(text[1:], "(")
	if text[0] != '.' || !ok {
		return t, "", fmt.Errorf("expected [ or .word( at %s", quote(text))
	}
	closer := ")"
	// Python programmers also write .view((2, 3)) and .permute([1, 0]).
	if inside = strings.TrimSpace(inside); strings.HasPrefix(inside, "(") {
		inside, closer = inside[1:], "))"
	} else if strings.HasPrefix(inside, "[") {
		inside, closer = inside[1:], "])"
	}
	if inside, rest, ok = strings.Cut(inside, closer); !ok {
		return t, "", fmt.Errorf("%s has no closing %s", quote(text), closer)
	}
	var args []int
	for _, item := range commaList(inside) {
		n, err := strconv.Atoi(item)
		if err != nil {
			return t, "", fmt.Errorf("%s is not a 64-bit integer", quote(item))
		}
		args = append(args, n)
	}
	t, err = call(t, strings.TrimSpace(word), args)
	return t, rest, err
}

// commaList splits at commas, allowing one at the end.
func commaList(text string) []string {
	items := strings.Split(text, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	if last := len(items) - 1; items[last] == "" {
		return items[:last]
	}
	return items
}

func call(t tensor.Tensor, word string, args []int) (tensor.Tensor, error) {
	switch word {
	case "permute":
		return t.Permute(args...), nil
	case "view":
		return t.View(args...), nil
	case "broadcast":
		return t.Broadcast(args...), nil
	case "flip":
		if len(args) != 1 {
			return t, fmt.Errorf("flip takes one axis, not %d", len(args))
		}
		return t.Flip(args[0]), nil
	case "shard":
		if len(args) != 3 {
			return t, fmt.Errorf("shard takes an axis, an index and a count, not %d numbers", len(args))
		}
		return t.Shard(args[0], args[1], args[2]), nil
	}
	return t, fmt.Errorf("unknown suffix %s%s", quote(word), hint(word, []string{"permute", "flip", "view", "broadcast", "shard"}))
}

// index is NumPy's basic indexing.
func index(t tensor.Tensor, items []string) (tensor.Tensor, error) {
	named, ellipses := 0, 0
	for _, item := range items {
		if item == "..." {
			ellipses++
		} else if item != "None" {
			named++
		}
	}
	switch {
	case len(items) == 0:
		return t, errors.New("[] has no index")
	case ellipses > 1:
		return t, errors.New("an index has only one ellipsis")
	case named > t.Rank():
		return t, fmt.Errorf("%d indices for %v, which has rank %d", named, t, t.Rank())
	}
	// Going backward keeps the axis numbers in errors those of t. New axes come
	// last, so that the rank never exceeds that of t or of the result.
	skipped, axis, kept := t.Rank()-named, t.Rank(), 0
	if ellipses == 0 {
		axis, kept = named, skipped
	}
	var added []int
	for _, item := range slices.Backward(items) {
		var err error
		switch {
		case item == "...":
			axis, kept = axis-skipped, kept+skipped
		case item == "None":
			kept++
			added = append(added, -kept)
		case strings.Contains(item, ":"):
			axis, kept = axis-1, kept+1
			t, err = slice(t, axis, item)
		default:
			axis--
			var at int
			at, err = strconv.Atoi(item)
			t = t.Select(axis, at)
		}
		if err != nil {
			return t, fmt.Errorf("%s on axis %d is not an integer, start:stop:step, ... or None", quote(item), axis)
		}
	}
	for _, fromEnd := range added {
		t = t.Unsqueeze(fromEnd)
	}
	return t, nil
}

func slice(t tensor.Tensor, axis int, item string) (tensor.Tensor, error) {
	parts := [...]int{tensor.Open, tensor.Open, 1}
	for i, part := range strings.SplitN(item, ":", len(parts)) {
		if part = strings.TrimSpace(part); part == "" || part == "None" {
			continue
		}
		n, err := strconv.Atoi(part)
		if err != nil && !errors.Is(err, strconv.ErrRange) { // Atoi clamps, as slices do
			return t, err
		}
		parts[i] = max(n, -math.MaxInt)
	}
	return t.SliceStep(axis, parts[0], parts[1], parts[2]), nil
}
