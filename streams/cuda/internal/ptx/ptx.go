// Package ptx reads the signatures of kernels from PTX. A driver older than CUDA 12.4 does
// not tell them, and reads a launch's arguments without knowing their sizes.
package ptx

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	comment = regexp.MustCompile(`//.*|/\*(?s:.*?)\*/`)
	entry   = regexp.MustCompile(`\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?`)
	param   = regexp.MustCompile(`^\s*\.param\b[^[]*?\.[busf](8|16|32|64|128)\b[^[]*(?:\[\s*(\d{1,5})\s*\]\s*)?$`)
)

// ParamSizes returns the size in bytes of each parameter of a kernel.
func ParamSizes(source, name string) ([]int, error) {
	var names []string
	for _, match := range entry.FindAllStringSubmatch(comment.ReplaceAllString(source, ""), -1) {
		if match[1] == name {
			return sizes(match[2])
		}
		names = append(names, match[1])
	}
	if names == nil {
		return nil, fmt.Errorf("the source has no .entry, so it is not the PTX of a kernel")
	}
	return nil, fmt.Errorf(`the PTX has only the kernels %q; C++ changes a name unless it is extern "C"`, names)
}

func sizes(list string) ([]int, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	var sizes []int
	for declaration := range strings.SplitSeq(list, ",") {
		match := param.FindStringSubmatch(declaration)
		if match == nil {
			return nil, fmt.Errorf("the parameter %q is not a number or an array", strings.TrimSpace(declaration))
		}
		size, _ := strconv.Atoi(match[1]) // the pattern admits only short numbers
		if count, err := strconv.Atoi(match[2]); err == nil {
			size *= count
		}
		sizes = append(sizes, size/8)
	}
	return sizes, nil
}
