package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxBytes is the size of the largest plan or cases file, before and after its YAML aliases are expanded.
const MaxBytes = 32 << 20

var errTooLarge = fmt.Errorf("it is above the limit of %d MiB for a plan", MaxBytes>>20)

// readFile reads at most one byte more than a plan may have.
func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxBytes+1))
}

// document parses text that holds one YAML document, and replaces its aliases with what they name.
func document(text []byte) (*yaml.Node, error) {
	if len(text) > MaxBytes {
		return nil, errTooLarge
	}
	decoder := yaml.NewDecoder(bytes.NewReader(resolveEscapes(text)))
	var root *yaml.Node
	for {
		var next yaml.Node
		err := decoder.Decode(&next)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			_, err = expander{}.expand(&root)
			return root, err
		case err != nil:
			return nil, syntaxError(err)
		case isNull(next.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document starts here, and a file holds only one", next.Line)
		default:
			root = next.Content[0]
		}
	}
}

var jsonEscape = regexp.MustCompile(`\\[\\/]|\\u[dD][89abAB]..\\u[dD][c-fC-F]..`)

// resolveEscapes replaces the JSON escapes that the YAML parser lacks: \/ and surrogate pairs.
func resolveEscapes(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\`)) || !json.Valid(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		return text
	}
	return jsonEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		var char string
		if string(escape) == `\\` || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &char) != nil {
			return escape
		}
		return []byte(char)
	})
}

const quoteViews = "put quotes around a view that has brackets or commas"

// grammarError matches the messages whose line the YAML parser counts from 0, and leaves out if it is 0.
var grammarError = regexp.MustCompile(`^(?:line (\d+): )?(did not find expected (?:key|node|'[-,]'|<).*)`)

func syntaxError(err error) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	if parts := grammarError.FindStringSubmatch(message); parts != nil {
		line, _ := strconv.Atoi(parts[1])
		message = fmt.Sprintf("in what starts on line %d: %s", line+1, parts[2])
	}
	switch {
	case strings.Contains(message, "expected ',' or"):
		message += "; close each bracket, and " + quoteViews
	case strings.Contains(message, "cannot start any token"):
		message += "; look for a tab in the indentation, a ``` fence, or an unquoted @ or %"
	case strings.Contains(message, "mapping values are not allowed"):
		message += "; check the indentation, start comments with #, and " + quoteViews
	}
	return fmt.Errorf("not valid YAML or JSON: %s", message)
}

// expander remembers the expanded size of each anchored node, so an alias costs one look-up.
type expander map[*yaml.Node]int

func (sizes expander) expand(slot **yaml.Node) (int, error) {
	n := *slot
	if n.Kind == yaml.AliasNode {
		size, ended := sizes[n.Alias]
		if !ended {
			return 0, fmt.Errorf("line %d: alias %s lies inside what it names", n.Line, quote(n.Value))
		}
		*slot = n.Alias
		return size, nil
	}
	size := 1 + len(n.Value)
	for i := range n.Content {
		part, err := sizes.expand(&n.Content[i])
		if err != nil {
			return 0, err
		}
		if size += part; size > MaxBytes {
			return 0, fmt.Errorf("line %d: with its aliases expanded, %w", n.Line, errTooLarge)
		}
	}
	if n.Anchor != "" {
		sizes[n] = size
	}
	return size, nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }
