package actors

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
)

// MaxStreams is the most ordinary streams, and the most urgent ones, on one device.
const MaxStreams = 1024

// Config configures a scheduler. The zero value gives four CPU streams.
type Config struct {
	// Devices are what the scheduler runs on; the first is the default. It owns
	// them from the call of Start on, and closes them. The default is the CPU.
	Devices []streams.Device
	// Streams is the number of ordinary streams on each device. The default is 4.
	Streams int
	// UrgentStreams is the number of high-priority streams on each device, besides those.
	UrgentStreams int
	// QueueDepth is the most unfinished ops that a stream holds. The default is 1,024.
	QueueDepth int

	// MemoryLimit bounds each device's own memory, PinnedLimit the memory that
	// each device pins, and HostLimit pageable memory, in bytes. Zero leaves the
	// bound to the device.
	MemoryLimit, PinnedLimit, HostLimit int
	// PoolIdle is how long freed memory stays cached, at least. The default is 10 s.
	PoolIdle time.Duration

	// System hosts the actors, and is never shut down. The default is a private one.
	System *actor.ActorSystem
	// TracerProvider records a span for each op. By default the global provider
	// is used, and only for ops whose context has a sampled span.
	TracerProvider trace.TracerProvider
	// MeterProvider receives the metrics. By default there are none.
	MeterProvider metric.MeterProvider
	// Logger is told of panics, lost devices and forgotten Frees. By default nothing is logged.
	Logger *slog.Logger
}

func (c *Config) complete() error {
	c.Devices = slices.Clone(c.Devices)
	if len(c.Devices) == 0 {
		c.Devices = []streams.Device{cpu.New()}
	}
	c.Streams, c.QueueDepth = cmp.Or(c.Streams, 4), cmp.Or(c.QueueDepth, 1024)
	c.PoolIdle = cmp.Or(c.PoolIdle, 10*time.Second)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	switch {
	case slices.Contains(c.Devices, nil):
		return fmt.Errorf("%w: a device is nil", ErrNoStream)
	case c.Streams < 0 || c.Streams > MaxStreams || c.UrgentStreams < 0 || c.UrgentStreams > MaxStreams:
		return fmt.Errorf("%w: %d streams and %d urgent ones; the limit is %d of each", ErrNoStream, c.Streams, c.UrgentStreams, MaxStreams)
	case min(c.QueueDepth, c.MemoryLimit, c.PinnedLimit, c.HostLimit, int(c.PoolIdle)) < 0:
		return fmt.Errorf("QueueDepth %d, PoolIdle %v and the memory limits must not be negative", c.QueueDepth, c.PoolIdle)
	}
	return nil
}
