package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
	"github.com/sluice/sluice/tensor"
)

// The pauses between attempts to reach a lost node grow from the one to the other.
const firstPause, longestPause = 50 * time.Millisecond, time.Second

// Device is a node, as one of a scheduler's devices. Its Device memory is on the
// node, and its Pinned memory is ordinary memory of this process.
//
// Unlike a GPU, it can recover from a loss: it connects again as soon as the
// node answers. Ops on memory from before then go on failing with [streams.ErrDeviceLost].
type Device struct {
	info    streams.Info
	host    *cpu.Device
	current atomic.Pointer[client]
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	renewed chan struct{} // closed when current changes
}

// Dial connects to the node at a host and port. Ctx bounds only this first
// attempt. The node's certificate is checked against config.ServerName, or else the host.
func Dial(ctx context.Context, address string, config *tls.Config) (*Device, error) {
	var c *client
	err := checkTLS(config)
	if err == nil {
		config = config.Clone()
		c, err = connect(ctx, address, config)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to node %s: %w", address, err)
	}
	d := &Device{
		info: streams.Info{Name: "remote:" + address, Backend: "remote", Model: printable(c.welcome.GetModel(), maxText), Async: true},
		host: cpu.New(), stopped: make(chan struct{}), renewed: make(chan struct{}),
	}
	d.current.Store(c)
	ctx, d.stop = context.WithCancel(context.Background())
	go d.keepConnected(ctx, config)
	return d, nil
}

func (d *Device) keepConnected(ctx context.Context, config *tls.Config) {
	defer close(d.stopped)
	for {
		old := d.current.Load()
		select {
		case <-old.ctx.Done():
		case <-ctx.Done():
		}
		old.close()
		var c *client
		for pause := firstPause; c == nil; pause = min(2*pause, longestPause) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause/2 + rand.N(pause/2)): // the clients of one node spread out
				var err error
				if c, err = connect(ctx, old.address, config); err != nil {
					old.retried.Store(new(fmt.Errorf("%w; connecting again: %w", old.err(), err)))
				}
			}
		}
		d.mu.Lock()
		d.current.Store(c)
		close(d.renewed)
		d.renewed = make(chan struct{})
		d.mu.Unlock()
	}
}

// Ready blocks until the device is connected, it is closed, or ctx ends. It returns nil in the first case.
func (d *Device) Ready(ctx context.Context) error {
	for {
		d.mu.Lock()
		renewed, err := d.renewed, d.Err()
		d.mu.Unlock()
		if err == nil {
			return nil
		}
		select {
		case <-renewed:
		case <-d.stopped:
			return err
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

// Info implements [streams.Device].
func (d *Device) Info() streams.Info { return d.info }

// block is the Handle of memory on a node.
type block struct {
	client *client
	id     uint64
}

// Lost implements [streams.Perishable].
func (b *block) Lost() bool { return b.client.ctx.Err() != nil }

// ClearMarks implements [streams.Marked].
func (b *block) ClearMarks() error {
	return (<-b.client.ask(&wire.Command{Kind: &wire.Command_ClearMarks{ClearMarks: b.id}}, commandBytes)).err
}

// Alloc implements [streams.Device]. Device memory costs a round trip, which a scheduler's pool saves when it reuses a block.
func (d *Device) Alloc(kind tensor.Kind, size int) (*streams.Memory, error) {
	switch kind {
	case tensor.Device:
		c, command := d.current.Load(), &wire.Command{Kind: &wire.Command_Alloc{Alloc: int64(size)}}
		if r := <-c.ask(command, commandBytes); r.err != nil {
			return nil, r.err
		}
		return &streams.Memory{Kind: kind, Device: d, Size: size, Zeroed: true, Handle: &block{c, command.GetId()}}, nil
	case tensor.Pinned:
		local, err := d.host.Alloc(kind, size)
		if err != nil {
			return nil, err
		}
		m := *local
		m.Device, m.Handle = d, local
		return &m, nil
	}
	return nil, fmt.Errorf("%v memory on %s: %w", kind, d.info.Name, errors.ErrUnsupported)
}

// Free implements [streams.Device].
func (d *Device) Free(m *streams.Memory) {
	switch h := m.Handle.(type) {
	case *block:
		h.client.tell(&wire.Command{Kind: &wire.Command_Free{Free: h.id}}, commandBytes)
	case *streams.Memory:
		d.host.Free(h)
	}
}

// NewStream implements [streams.Device]. The node's scheduler chooses among its
// own streams, and has an urgent one if it is configured to.
func (d *Device) NewStream(urgent bool) (streams.Stream, error) { return &stream{d, urgent}, nil }

// Reaches implements [streams.Device]. Any two nodes exchange data directly.
func (d *Device) Reaches(other streams.Device) bool {
	_, ok := other.(*Device)
	return ok
}

// Err implements [streams.Device]. It says why the device has not reconnected, and is nil once it has.
func (d *Device) Err() error {
	c := d.current.Load()
	if err := c.retried.Load(); err != nil {
		return *err
	}
	return c.err()
}

// Close disconnects, upon which the node frees this client's memory. A scheduler closes its devices itself.
func (d *Device) Close() error {
	d.stop()
	<-d.stopped
	return nil
}
