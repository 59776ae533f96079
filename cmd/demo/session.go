package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/devices"
	"github.com/sluice/sluice/internal/draft"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tracing"
	"github.com/sluice/sluice/tracing/export"
	"github.com/sluice/sluice/tracing/timeline"
)

// session is what all commands share: the flags that say where ops run, and the two outputs.
type session struct {
	Device   string `default:"cpu" placeholder:"cpu|cuda[:N]" help:"Where ops run (default: ${default})."`
	Streams  int    `default:"4" placeholder:"N" help:"Number of streams (default: ${default})."`
	Timeline string `placeholder:"FILE.svg" help:"Draw what ran on which stream."`

	// Results go to stdout, and all else to stderr.
	stdout, stderr io.Writer
	// timeline collects the ops' spans. A command sets it to have one without --timeline.
	timeline *timeline.Timeline
	// traceID is that of the last schedule.
	traceID trace.TraceID
}

// Validate is called by kong.
func (s *session) Validate() error {
	if s.Streams < 1 || s.Streams > actors.MaxStreams {
		return fmt.Errorf("--streams %d is outside the limits of 1 to %d", s.Streams, actors.MaxStreams)
	}
	return nil
}

// schedule calls body with a scheduler, under a root span of the given name,
// and then closes the scheduler and tracing. Devices in config take the place
// of --device, and config.Streams raises --streams.
func (s *session) schedule(ctx context.Context, name string, config actors.Config, body func(context.Context, *actors.Scheduler) error) error {
	return s.observe(ctx, name, config, func(ctx context.Context, config actors.Config) error { return s.withScheduler(ctx, config, body) })
}

// observe is schedule for a body that starts its own scheduler, with the config that it is given.
func (s *session) observe(ctx context.Context, name string, config actors.Config, body func(context.Context, actors.Config) error) error {
	if err := checkWritable(s.Timeline); err != nil {
		return fmt.Errorf("--timeline: %w", err)
	}
	if s.Timeline != "" && s.timeline == nil {
		s.timeline = timeline.New(0)
	}
	setup := export.Config{}
	if s.timeline != nil {
		setup.Processors = []sdktrace.SpanProcessor{s.timeline}
	}
	telemetry, err := export.Start(ctx, setup)
	if err != nil {
		return err
	}
	config.TracerProvider, config.MeterProvider = telemetry.TracerProvider(), telemetry.MeterProvider()
	traced, span := config.TracerProvider.Tracer(tracing.Scope).Start(ctx, name)
	if err = body(traced, config); err != nil {
		span.SetStatus(codes.Error, "failed") // the message may hold a user's names and paths
	}
	span.End()
	s.traceID = span.SpanContext().TraceID()
	lost := telemetry.Shutdown(context.WithoutCancel(ctx))
	switch {
	case err != nil:
		return err
	case lost != nil: // the results stand without a collector
		fmt.Fprintf(s.stderr, "demo: warning: %s\n", printable(lost.Error()))
	case telemetry.Exporting() && span.SpanContext().IsSampled():
		fmt.Fprintf(s.stderr, "demo: exported trace %s\n", s.traceID)
	}
	return s.saveTimeline(ctx)
}

func (s *session) withScheduler(ctx context.Context, config actors.Config, body func(context.Context, *actors.Scheduler) error) error {
	if config.Devices == nil {
		device, err := devices.Open(s.Device)
		if err != nil {
			return err
		}
		config.Devices = []streams.Device{device}
	}
	config.Streams = max(config.Streams, s.Streams)
	sched, err := actors.Start(config)
	if err != nil {
		return err
	}
	err = body(ctx, sched)
	// After an interrupt the ops' own contexts drop them, so this waits only for those already launched.
	return cmp.Or(err, sched.Close(context.WithoutCancel(ctx)))
}

func (s *session) saveTimeline(ctx context.Context) error {
	if s.Timeline == "" {
		return nil
	}
	file, err := draft.Create(s.Timeline, 0)
	if err != nil {
		return err
	}
	defer file.Discard()
	if err := cmp.Or(s.timeline.WriteSVG(file), file.Sync()); err != nil {
		return err
	}
	return draft.Publish(ctx, file)
}

// checkWritable finds a bad output path before the work instead of after it. An empty path is no output.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	file, err := draft.Create(path, 0)
	if err == nil {
		file.Discard()
	}
	return err
}
