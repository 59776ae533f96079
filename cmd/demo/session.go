package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/devices"
	"github.com/sluice/sluice/streams"
)

// session is what all commands share: the flags that say where ops run, and the two outputs.
type session struct {
	Device   string `default:"cpu" placeholder:"cpu|cuda[:N]" help:"Where ops run (default: ${default})."`
	Streams  int    `default:"4" placeholder:"N" help:"Number of streams (default: ${default})."`
	Timeline string `placeholder:"FILE.svg" help:"Draw what ran on which stream."`

	// Results go to stdout, and all else to stderr.
	stdout, stderr io.Writer
}

// Validate is called by kong.
func (s *session) Validate() error {
	if s.Streams < 1 || s.Streams > actors.MaxStreams {
		return fmt.Errorf("--streams %d is outside the limits of 1 to %d", s.Streams, actors.MaxStreams)
	}
	return nil
}

// schedule calls body with a scheduler, under a root span of the given name,
// and then closes both. Devices in config take the place of --device, and
// config.Streams raises --streams.
func (s *session) schedule(ctx context.Context, name string, config actors.Config, body func(context.Context, *actors.Scheduler) error) error {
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
		return fmt.Errorf("%s: %w", name, err)
	}
	err = body(ctx, sched)
	// After an interrupt the ops' own contexts drop them, so this waits only for those already launched.
	return cmp.Or(err, sched.Close(context.WithoutCancel(ctx)))
}
