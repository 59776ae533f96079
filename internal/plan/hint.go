package plan

import (
	"fmt"
	"strconv"
	"strings"
)

// maxQuoted is the most bytes of a user's text that a message repeats or compares.
const maxQuoted = 200

func quote(text string) string {
	if len(text) > maxQuoted {
		return strconv.Quote(strings.ToValidUTF8(text[:maxQuoted], "")) + "..."
	}
	return strconv.Quote(text)
}

// hint ends a message about an unknown word with the nearest choice, or else with a short list of all.
func hint(word string, choices []string) string {
	const maxListed = 16
	best, least := -1, min(len(word)/3, 3)+1
	for i, choice := range choices {
		if len(word) <= maxQuoted && max(len(word)-len(choice), len(choice)-len(word)) < least {
			if d := distance(strings.ToLower(word), strings.ToLower(choice)); d < least {
				best, least = i, d
			}
		}
	}
	if best >= 0 {
		return fmt.Sprintf("; did you mean %s?", quote(choices[best]))
	}
	if len(choices) == 0 || len(choices) > maxListed {
		return ""
	}
	quoted := make([]string, len(choices))
	for i, choice := range choices {
		quoted[i] = quote(choice)
	}
	return "; the choices are " + strings.Join(quoted, ", ")
}

// distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(row[j], old[j], old[j+1]) + 1
			if a[i] == b[j] {
				row[j+1] = old[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
