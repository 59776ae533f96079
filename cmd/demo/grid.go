package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

const (
	// gap stands for the positions that a grid leaves out, and ellipsis for their values.
	gap      = -1
	ellipsis = "..."
)

// grid is the corners of a view, as matrices over its last two axes.
type grid []matrix

type matrix struct {
	// label is the matrix's index on the leading axes, if there are any.
	label string
	rows  [][]string
}

// shown returns the positions to print on an axis of n.
func shown(n, edge int) (positions []int) {
	for i := 0; i < n; i++ {
		if i == edge && n > 4*edge {
			positions, i = append(positions, gap), n-edge
		}
		positions = append(positions, i)
	}
	return positions
}

// readGrid reads only the elements that it shows.
func readGrid(ctx context.Context, sched *actors.Scheduler, view tensor.Tensor, edge int) (g grid, err error) {
	if view.Len() == 0 {
		return nil, nil
	}
	for view.Rank() < 2 {
		view = view.Unsqueeze(0)
	}
	leading := view.Shape()[:view.Rank()-2]
	for _, flat := range shown(view.Len()/view.Dim(-2)/view.Dim(-1), edge) {
		if flat == gap {
			g = append(g, matrix{label: ellipsis})
			continue
		}
		index := make([]int, len(leading))
		for axis, n := range slices.Backward(leading) {
			index[axis], flat = flat%n, flat/n
		}
		var m matrix
		if len(index) > 0 {
			m.label = commaShape(index)
		}
		if m.rows, err = readMatrix(ctx, sched, view.Index(index...), edge); err != nil {
			return nil, err
		}
		g = append(g, m)
	}
	return g, nil
}

func readMatrix(ctx context.Context, sched *actors.Scheduler, m tensor.Tensor, edge int) (rows [][]string, err error) {
	columns := shown(m.Dim(1), edge)
	starts, count := []int{0}, m.Dim(1)
	if slices.Contains(columns, gap) {
		starts, count = []int{0, count - edge}, edge
	}
	for _, row := range shown(m.Dim(0), edge) {
		if row == gap {
			rows = append(rows, slices.Repeat([]string{ellipsis}, len(columns)))
			continue
		}
		var ends []string
		for _, start := range starts {
			sample, err := sched.PrintSample(ctx, m.Index(row), start, count).Await(ctx)
			if err != nil {
				return nil, err
			}
			ends = append(ends, sample.String())
		}
		rows = append(rows, strings.Fields(strings.Join(ends, " "+ellipsis+" ")))
	}
	return rows, nil
}

// print aligns each column to the right, over all the matrices.
func (g grid) print(out io.Writer) {
	widths := map[int]int{}
	for _, m := range g {
		for _, row := range m.rows {
			for column, cell := range row {
				widths[column] = max(widths[column], len(cell))
			}
		}
	}
	for _, m := range g {
		if m.label != "" {
			fmt.Fprintln(out, m.label)
		}
		for _, row := range m.rows {
			for column, cell := range row {
				fmt.Fprintf(out, "  %*s", widths[column], cell)
			}
			fmt.Fprintln(out)
		}
	}
}
