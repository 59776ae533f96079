// Demo runs tensor pipelines on sluice's streams. With no arguments it runs a
// built-in one. See docs/demo.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/alecthomas/kong"
)

// commandLine is the table of commands. Each has a method Run(context.Context, *session) error.
type commandLine struct {
	Session session `embed:""`

	Pipeline pipelineCommand `cmd:"" default:"1" help:"Run a built-in pipeline on several streams, check it, and show what ran where. This is the default."`
	Run      runCommand      `cmd:"" help:"Run a plan on tensors from files."`
	Show     showCommand     `cmd:"" help:"List the tensors in a file, or print a view of one."`
	Reshard  reshardCommand  `cmd:"" help:"Split a checkpoint for tensor parallelism."`
	Merge    mergeCommand    `cmd:"" help:"Join the ranks that reshard wrote."`
	Keys     keysCommand     `cmd:"" help:"Make the certificates for a group of nodes and their clients."`
	Serve    serveCommand    `cmd:"" help:"Offer this machine's streams to other machines, until interrupted."`
}

// The exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs one command line, and returns its exit code.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	line := commandLine{Session: session{stdout: stdout, stderr: stderr}}
	helped := false
	parser := kong.Must(&line,
		kong.Name("demo"),
		kong.Description("Moves and re-lays-out strided tensors on parallel streams."),
		kong.Writers(stdout, stderr),
		kong.Exit(func(int) { helped = true }),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(&line.Session))
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "demo: %s (see demo --help)\n", printable(err.Error()))
		return exitUsage
	}
	if err = command.Run(); err == nil {
		return 0
	}
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		err = errors.New("interrupted")
	}
	fmt.Fprintf(stderr, "demo: %s\n", printable(err.Error()))
	return exitFailure
}

// printable escapes what a terminal would act on or hide, as a Go string would.
func printable(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if r == utf8.RuneError || !strconv.IsGraphic(r) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}
