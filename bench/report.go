package main

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/streams"
)

// report is the outcome of a whole run.
type report struct {
	device streams.Info
	// peers gives their versions, if they ran.
	peers   string
	results []result
}

// sort puts the cases farthest from a plain copy first, or else brings each group together.
func (r *report) sort(worst bool) {
	first := map[string]int{}
	for i, res := range slices.Backward(r.results) {
		first[res.Group] = i
	}
	slices.SortStableFunc(r.results, func(a, b result) int {
		if worst {
			return cmp.Compare(overPlain(a), overPlain(b))
		}
		return cmp.Compare(first[a.Group], first[b.Group])
	})
}

func (r *report) heading() string {
	heading := fmt.Sprintf("%s (%s), GOMAXPROCS %d, %s", r.device.Name, r.device.Model, runtime.GOMAXPROCS(0), runtime.Version())
	if r.peers != "" {
		heading += "; " + r.peers
	}
	return heading
}

// A table's first row is its header.
type table [][]string

// tables returns the cases, and then the targets if any applies.
func (r *report) tables() []table {
	cases := table{{"Case", "Group", "sluice", "GB/s", "Plain copy", "vs plain", "NumPy", "PyTorch", "vs better"}}
	for _, res := range r.results {
		cases = append(cases, []string{
			label(res.Name), label(res.Group), duration(res.NS), fmt.Sprintf("%.1f", quotient(float64(res.Bytes), res.NS)),
			duration(res.Plain), times(overPlain(res)), duration(res.NumPy), duration(res.Torch), times(overPeers(res)),
		})
	}
	goals := cpuGoals
	if !r.device.OnHost {
		goals = gpuGoals
	}
	summary := table{{"Cases", "Speed against", "Geometric mean", "Target", "Worst", "Least allowed", "Worst case", "Result"}}
	for _, g := range goals {
		s, verdict := g.judge(r.results), "met"
		if s.mean < g.mean || s.least < g.each {
			verdict = "MISSED"
		} else if g.mean+g.each == 0 {
			verdict = blank
		}
		if s.count > 0 {
			summary = append(summary, []string{g.cases, g.against, times(s.mean), times(g.mean), times(s.least), times(g.each), label(s.worst), verdict})
		}
	}
	if len(summary) == 1 {
		return []table{cases.compact()}
	}
	return []table{cases.compact(), summary.compact()}
}

const blank = "-"

// compact drops the columns that are blank throughout.
func (t table) compact() table {
	for column := len(t[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(t[1:], func(row []string) bool { return row[column] != blank }) {
			for i := range t {
				t[i] = slices.Delete(t[i], column, column+1)
			}
		}
	}
	return t
}

// label escapes the control characters in a name.
func label(name string) string {
	quoted := strconv.QuoteToGraphic(name)
	return cmp.Or(quoted[1:len(quoted)-1], blank)
}

func times(v float64) string {
	if v == 0 {
		return blank
	}
	return fmt.Sprintf("%.2fx", v)
}

func duration(ns float64) string {
	switch {
	case ns == 0:
		return blank
	case ns < 1e3:
		return fmt.Sprintf("%.0f ns", ns)
	case ns < 1e6:
		return fmt.Sprintf("%.2f us", ns/1e3)
	}
	return fmt.Sprintf("%.2f ms", ns/1e6)
}

func (r *report) text() string {
	var out strings.Builder
	fmt.Fprintln(&out, r.heading())
	for _, t := range r.tables() {
		fmt.Fprintln(&out)
		aligned := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		for _, row := range t {
			fmt.Fprintln(aligned, strings.Join(row, "\t"))
		}
		_ = aligned.Flush() // a strings.Builder does not fail
	}
	return out.String()
}

var markdownEscapes = strings.NewReplacer("|", `\|`, "<", "&lt;", "[", `\[`, "*", `\*`, "`", "\\`")

func (r *report) markdown() string {
	var out strings.Builder
	fmt.Fprintln(&out, r.heading())
	for _, t := range r.tables() {
		fmt.Fprintln(&out)
		for i, row := range t {
			for _, cell := range row {
				fmt.Fprintf(&out, "| %s ", markdownEscapes.Replace(cell))
			}
			fmt.Fprintln(&out, "|")
			if i == 0 {
				fmt.Fprintln(&out, strings.Repeat("|---", len(row))+"|")
			}
		}
	}
	return out.String()
}
