package timeline

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// letters stand for the names that ran longest.
const letters = "ABCDEFGHIJKL"

// WriteText draws a line for each stream, in about as many columns as given, or 80 if that is not positive.
// A letter stands for an op that ran, '.' for a wait on another stream, and '!' for a failure.
func (t *Timeline) WriteText(w io.Writer, columns int) error {
	c, out := t.chart(), bufio.NewWriter(w)
	if len(c.bars) == 0 {
		_, err := fmt.Fprintln(w, nothing)
		return err
	}
	if columns <= 0 {
		columns = 80
	}
	nameWidth, loadWidth := 0, 0
	for _, l := range c.lanes {
		nameWidth, loadWidth = max(nameWidth, utf8.RuneCountInString(l.name)), max(loadWidth, len(c.load(l)))
	}
	rows, width := c.cells(min(max(columns-nameWidth-loadWidth-4, 10), 1000))
	named := c.names[:min(len(c.names), len(letters))]
	var drawn strings.Builder
	fmt.Fprintln(out, c.summary())
	for i, row := range rows {
		line := make([]byte, len(row))
		for j, at := range row {
			switch {
			case at.main != nil && at.main.failed:
				line[j] = '!'
			case at.main != nil:
				line[j] = ("*" + letters)[slices.Index(named, at.main.name)+1]
			case 2*at.waiting >= width:
				line[j] = '.'
			default:
				line[j] = ' '
			}
		}
		drawn.Write(line)
		fmt.Fprintf(out, "%-*s |%s| %s\n", nameWidth, c.lanes[i].name, line, c.load(c.lanes[i]))
	}

	used := 0
	for i, meaning := range slices.Concat(named, []string{"other ops", "waiting", "failed"}) {
		symbol := (letters[:len(named)] + "*.!")[i]
		if strings.IndexByte(drawn.String(), symbol) < 0 {
			continue
		}
		entry := fmt.Sprintf("  %c %s", symbol, plain(meaning, 32))
		size := utf8.RuneCountInString(entry)
		if used > 0 && used+size > columns {
			entry, used = "\n"+entry, 0
		}
		used += size
		fmt.Fprint(out, entry)
	}
	fmt.Fprintln(out)
	return out.Flush()
}

const nothing = "no ops were recorded"
