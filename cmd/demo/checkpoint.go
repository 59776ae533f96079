package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/checkpoint"
)

// checkpointJob is what reshard and merge share: a bound on memory, and a progress bar.
type checkpointJob struct {
	Memory byteSize `default:"512MiB" placeholder:"SIZE" help:"Most resident memory, whatever the size of the model (default: ${default})."`
}

type byteSize int

// UnmarshalText reads a size such as 512MiB or 2GB.
func (b *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n == 0 || n > math.MaxInt {
		return fmt.Errorf("%q is not a size such as 512MiB", text)
	}
	*b = byteSize(n)
	return nil
}

// limitHeap keeps garbage from using up the bound. The rest is for the program's code and the buffers.
func (j checkpointJob) limitHeap() (restore func()) {
	earlier := debug.SetMemoryLimit(-1)
	debug.SetMemoryLimit(min(earlier, max(int64(j.Memory)/4*3-32<<20, 16<<20)))
	return func() { debug.SetMemoryLimit(earlier) }
}

func (j checkpointJob) run(ctx context.Context, s *session, name string,
	work func(context.Context, *actors.Scheduler, checkpoint.Options) (checkpoint.Summary, error),
) (summary checkpoint.Summary, err error) {
	options := checkpoint.Options{Memory: int(j.Memory)}
	if file, ok := s.stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		var bar *progressbar.ProgressBar
		options.Progress = func(done, total int) {
			if bar == nil {
				// One more than the total keeps the bar up while the files are flushed.
				bar = progressbar.NewOptions(total+1, progressbar.OptionSetWriter(file), progressbar.OptionSetDescription(name),
					progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetWidth(30),
					progressbar.OptionThrottle(100*time.Millisecond))
			}
			_ = bar.Set(done) // a terminal that has gone is no reason to stop
		}
		defer func() {
			if bar != nil {
				_ = bar.Clear()
			}
		}()
	}
	err = s.schedule(ctx, name, actors.Config{}, func(ctx context.Context, sched *actors.Scheduler) (err error) {
		summary, err = work(ctx, sched, options)
		return err
	})
	return summary, err
}

func printSummary(s *session, path string, summary checkpoint.Summary) error {
	_, err := fmt.Fprintf(s.stdout, "wrote %s to %s: %s, %s of them split over %s\n", humanize.IBytes(uint64(summary.Bytes)), printable(path),
		english.Plural(summary.Tensors, "tensor", ""), humanize.Comma(int64(summary.Split)), english.Plural(summary.Ways, "rank", ""))
	return err
}

// spare refuses a timeline that would replace an input or one of the outputs.
func (s *session) spare(isInput func(path string) bool, outputs ...string) error {
	if isInput(s.Timeline) {
		return fmt.Errorf("--timeline %s is an input, and inputs are never modified", s.Timeline)
	}
	for _, path := range outputs {
		if s.Timeline != "" && (sameFile(path, s.Timeline) ||
			filepath.Base(path) == filepath.Base(s.Timeline) && sameFile(filepath.Dir(path), filepath.Dir(s.Timeline))) {
			return fmt.Errorf("--out and --timeline are both %s", path)
		}
	}
	return nil
}
