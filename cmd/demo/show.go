package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/internal/plan"
)

type showCommand struct {
	File string  `arg:"" help:"A .safetensors or .npy file, or a Hugging Face folder or its index."`
	View *string `arg:"" optional:"" help:"A view to print, such as 'w[:4, ::2].permute(1, 0)'."`
	Edge int     `default:"4" placeholder:"N" help:"Entries to print at each end of an axis longer than 4N (default: ${default})."`
}

const maxEdge = 32

// Validate is called by kong.
func (c *showCommand) Validate() error {
	if c.Edge < 1 || c.Edge > maxEdge {
		return fmt.Errorf("--edge %d is outside the limits of 1 to %d", c.Edge, maxEdge)
	}
	return nil
}

// Run lists a file's tensors, or prints a view.
func (c *showCommand) Run(ctx context.Context, s *session) error {
	in, err := files.Open(c.File)
	if err != nil {
		return err
	}
	defer in.Close()
	out := bufio.NewWriter(s.stdout)
	if c.View == nil {
		listTensors(out, in)
		return out.Flush()
	}
	if err := s.spare(in.Uses); err != nil {
		return err
	}
	return s.schedule(ctx, "show", actors.Config{}, func(ctx context.Context, sched *actors.Scheduler) error {
		tensors := in.Tensors(ctx, sched)
		defer tensors.Free()
		view := plan.View(tensors, *c.View)
		if err := view.Err(); err != nil {
			return fmt.Errorf("view %.200q of %s: %w", *c.View, c.File, err)
		}
		g, err := readGrid(ctx, sched, view, c.Edge)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s  %v %s\n", printable(*c.View), view.DType(), commaShape(view.Shape()))
		g.print(out)
		return out.Flush()
	})
}

func commaShape(shape []int) string { return strings.ReplaceAll(fmt.Sprint(shape), " ", ", ") }

func listTensors(out io.Writer, in *files.Input) {
	const maxPadding, maxValue = 80, 200 // one long name or value must not swamp the rest
	rows, total := make([][4]string, len(in.Entries)), 0
	var widths [4]int
	for i, e := range in.Entries {
		rows[i] = [4]string{cmp.Or(printable(e.Name), `""`), printable(e.DType), commaShape(e.Shape), humanize.IBytes(uint64(e.Size))}
		for column, cell := range rows[i] {
			if n := utf8.RuneCountInString(cell); n <= maxPadding {
				widths[column] = max(widths[column], n)
			}
		}
		total += e.Size
	}
	for i, row := range rows {
		fmt.Fprintf(out, "%-*s  %-*s  %-*s  %*s", widths[0], row[0], widths[1], row[1], widths[2], row[2], widths[3], row[3])
		if in.Entries[i].Layout().Err() != nil {
			fmt.Fprint(out, "  (unsupported)")
		}
		fmt.Fprintln(out)
	}
	fmt.Fprintf(out, "%s, %s (%d bytes)\n", english.Plural(len(rows), "tensor", ""), humanize.IBytes(uint64(total)), total)
	for _, key := range slices.Sorted(maps.Keys(in.Metadata)) {
		value := fmt.Sprintf("%.*s", maxValue, in.Metadata[key])
		if value != in.Metadata[key] {
			value += "..."
		}
		fmt.Fprintf(out, "metadata %s: %s\n", printable(key), printable(value))
	}
}
