// Bench times plans through sluice's public API, checks each result, and sets
// it beside a plain copy, NumPy and PyTorch. See docs/bench.md.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/internal/plan"
)

//go:embed cases.json
var publicCases []byte

type commandLine struct {
	Run    runCommand    `cmd:"" default:"withargs" help:"Time cases. This is the default."`
	Random randomCommand `cmd:"" help:"Print a cases file of random layouts."`
}

type runCommand struct {
	Cases  string         `placeholder:"FILE" help:"Cases file (default: the public cases, built in)."`
	Group  []string       `placeholder:"G" help:"Run only these groups."`
	Name   *regexp.Regexp `placeholder:"REGEXP" help:"Run only the cases whose name matches."`
	Device string         `default:"cpu" help:"cpu or cuda[:N]."`
	Scale  scale          `placeholder:"N|SIZE" help:"Run each large case on a batch of N, or on one that moves at least SIZE, such as 512MiB."`
	Sector int            `placeholder:"BYTES" help:"Count memory in sectors of this size (default: 32 on a GPU, else 1)."`
	Time   time.Duration  `default:"150ms" help:"How long to sample each figure."`

	Peers  bool   `help:"Time NumPy and PyTorch too, and compare with the targets."`
	Python string `default:"python3" help:"The interpreter for --peers."`

	JSON     bool   `help:"Print a line of JSON for each case, and no table."`
	Worst    bool   `help:"Sort by distance from a plain copy, farthest first."`
	Markdown string `placeholder:"FILE" help:"Also write the tables as Markdown."`
	SVG      string `placeholder:"FILE" help:"Also draw a chart."`
}

func main() {
	command := kong.Parse(new(commandLine), kong.Name("bench"), kong.BindTo(os.Stdout, (*io.Writer)(nil)))
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (c *runCommand) Run(out io.Writer) error {
	ctx := context.Background()
	workloads, err := c.workloads()
	if err != nil {
		return err
	}
	r, err := newRig(c.Device, workloads, c.Time)
	if err != nil {
		return err
	}
	defer r.sched.Close(ctx)
	var others *peers
	if c.Peers {
		if others, err = startPeers(c.Python, r.device, c.Time); err != nil {
			return err
		}
		defer others.close()
	}
	rep := report{device: r.device, peers: others.describe()}
	for _, w := range workloads {
		res, err := r.measure(ctx, w)
		if err == nil && others != nil {
			err = others.measure(w, &res)
		}
		if err == nil && c.JSON {
			err = json.NewEncoder(out).Encode(res)
		}
		if err != nil {
			return fmt.Errorf("case %q: %w", w.name, err)
		}
		rep.results = append(rep.results, res)
	}
	rep.sort(c.Worst)
	if !c.JSON {
		_, err = io.WriteString(out, rep.text())
	}
	return errors.Join(err, writeIfNamed(c.Markdown, rep.markdown), writeIfNamed(c.SVG, rep.chart))
}

func writeIfNamed(path string, content func() string) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, []byte(content()), 0o666)
}

// workloads reads, filters, checks and scales the cases.
func (c *runCommand) workloads() ([]*workload, error) {
	if c.Sector < 0 || c.Sector > maxSector {
		return nil, fmt.Errorf("--sector %d is outside the limits of 1 to %d", c.Sector, maxSector)
	}
	cases, err := plan.ParseCases("cases.json", publicCases)
	if c.Cases != "" {
		cases, err = plan.LoadCases(c.Cases)
	}
	if err != nil {
		return nil, err
	}
	var all []*workload
	for _, one := range cases {
		if (c.Group != nil && !slices.Contains(c.Group, one.Group)) || (c.Name != nil && !c.Name.MatchString(one.Name)) {
			continue
		}
		w, err := newWorkload(one)
		if err == nil {
			err = w.batch(c.Scale.factor(w))
		}
		if err != nil {
			return nil, err
		}
		w.sector = c.Sector
		all = append(all, w)
	}
	if len(all) == 0 {
		return nil, errors.New("no case matches")
	}
	return all, nil
}
