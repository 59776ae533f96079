package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote"
	"github.com/sluice/sluice/actors/remote/keys"
	"github.com/sluice/sluice/internal/devices"
)

type serveCommand struct {
	Listen    string `default:"127.0.0.1:7411" placeholder:"HOST:PORT" help:"Where to listen (default: ${default}). Port 0 picks a free one."`
	Keys      string `required:"" placeholder:"DIR" help:"The folder from demo keys."`
	Advertise string `placeholder:"HOST:PORT" help:"Where other nodes reach this one, if not where clients do."`
	Quota     uint32 `default:"4096" placeholder:"MiB" help:"The most memory that one client holds (default: ${default})."`
	Memory    uint32 `placeholder:"MiB" help:"The most memory that all clients hold (default: four quotas)."`
}

// Run prints the node's address once it listens, and serves until ctx ends.
func (c *serveCommand) Run(ctx context.Context, s *session) error {
	if c.Quota == 0 {
		return fmt.Errorf("--quota %d leaves a client no memory", c.Quota)
	}
	certificates, err := keys.Node(c.Keys)
	if err != nil {
		return err
	}
	config := actors.Config{Streams: s.Streams, UrgentStreams: 1, MemoryLimit: int(c.Memory) << 20}
	config.Logger = slog.New(slog.NewTextHandler(s.stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	// An interrupt is the normal end, so it must not keep the timeline from being saved.
	return s.observe(context.WithoutCancel(ctx), "serve", config, func(lasting context.Context, config actors.Config) error {
		device, err := devices.Open(s.Device)
		if err != nil {
			return err
		}
		config.Devices = append(config.Devices, device)
		node, err := remote.Serve(remote.Config{Address: c.Listen, Advertise: c.Advertise, TLS: certificates, Quota: int(c.Quota) << 20, Scheduler: config})
		if err != nil {
			return err
		}
		fmt.Fprintln(s.stdout, node.Addr())
		<-ctx.Done()
		return node.Close(lasting)
	})
}

// dial connects to the node that --node names.
func (s *session) dial(ctx context.Context, address, dir string) (*remote.Device, error) {
	if s.Device != "cpu" {
		return nil, fmt.Errorf("--device %s does not go with --node; give it to demo serve", s.Device)
	}
	certificates, err := keys.Client(dir)
	if err != nil {
		return nil, err
	}
	return remote.Dial(ctx, address, certificates)
}
