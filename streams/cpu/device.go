// Package cpu is the back end that runs on the host's cores.
//
// A launch has ended when it returns. A small job runs on the calling goroutine,
// and a large one is shared with helpers, of which the process has fewer than
// GOMAXPROCS, and none when it is idle. A move writes only the bytes of its
// destination, so other streams may write the bytes between them at the same time.
package cpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/sluice/sluice/streams"
)

// Device is the host. Its Device, Pinned and Host memory are all ordinary memory.
type Device struct{ _ byte }

// New returns a CPU device.
func New() *Device { return &Device{} }

// Info implements [streams.Device]. The model names the level of the kernels in use.
func (*Device) Info() streams.Info {
	model := fmt.Sprintf("%s, %d threads, %s kernels", runtime.GOARCH, runtime.GOMAXPROCS(0), plans.Kernels.Name)
	return streams.Info{Name: "cpu", Backend: "cpu", Model: model, OnHost: true}
}

// NewStream implements [streams.Device].
func (*Device) NewStream(urgent bool) (streams.Stream, error) { return &stream{urgent: urgent}, nil }

// Reaches implements [streams.Device].
func (*Device) Reaches(streams.Device) bool { return false }

// Err implements [streams.Device].
func (*Device) Err() error { return nil }

// Close implements [streams.Device].
func (*Device) Close() error { return nil }

// Close implements [streams.Stream].
func (*stream) Close() error { return nil }

// Launch implements [streams.Stream].
func (s *stream) Launch(job *streams.Job) (streams.Event, error) {
	if job.Native != nil {
		return nil, fmt.Errorf("the CPU has no raw stream: %w", errors.ErrUnsupported)
	}
	return nil, s.execute(job.Moves)
}
