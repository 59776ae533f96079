package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	protoremote "github.com/asynkron/protoactor-go/remote"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tracing"
)

// The defaults of a [Config].
const (
	DefaultAddress = "127.0.0.1:7411"
	DefaultQuota   = 4 << 30
)

// Config configures a node.
type Config struct {
	// Address is the host and port to listen on. Without a host it is loopback,
	// and port 0 picks a free one. The default is [DefaultAddress].
	Address string
	// Advertise is where other nodes reach this one, if not where their clients do.
	Advertise string
	// TLS needs a certificate and ClientCAs. Whatever else it says, each peer
	// must show a certificate of one of those authorities. The node also dials
	// other nodes with it, as [Dial] does.
	TLS *tls.Config
	// AllowPeer, if set, says which addresses a client may have the node fetch data from.
	AllowPeer func(address string) bool

	// Quota is the most bytes that one client holds. The default is [DefaultQuota].
	Quota int
	// MaxClients is the most clients at once. The default is 256.
	MaxClients int
	// Scheduler configures the node's own scheduler, whose first device is what
	// clients get. Its MemoryLimit, for all clients together, defaults to four
	// quotas. Its Logger is also told of refused and lost clients.
	Scheduler actors.Config
}

// Node offers a device's memory and streams to clients.
type Node struct {
	config Config
	tls    *tls.Config // for the connections that it accepts
	sched  *actors.Scheduler
	urgent submitter
	tracer trace.Tracer
	log    *slog.Logger
	// system holds the session actors, apart from all others.
	system *actor.ActorSystem
	remote *protoremote.Remote
	// serving is closed once the listener has accepted a connection.
	serving    chan struct{}
	firstGuest sync.Once
	stop       sync.Once

	mu      sync.Mutex
	sockets map[*socket]struct{} // nil once the node is closed
	clients int
	grants  map[ticket]func(*link) error
}

// Serve starts a node, which listens until it is closed. It owns the
// scheduler's devices from this call on.
func Serve(config Config) (*Node, error) {
	n := &Node{config: config, serving: make(chan struct{}), sockets: map[*socket]struct{}{}, grants: map[ticket]func(*link) error{}}
	c := &n.config
	c.Address, c.Quota, c.MaxClients = cmp.Or(c.Address, DefaultAddress), cmp.Or(c.Quota, DefaultQuota), cmp.Or(c.MaxClients, 256)
	c.Quota = min(c.Quota, maxExtent)
	c.Scheduler.MemoryLimit = cmp.Or(c.Scheduler.MemoryLimit, 4*max(c.Quota, 0))
	n.log = cmp.Or(c.Scheduler.Logger, slog.New(slog.DiscardHandler))
	n.tracer = cmp.Or(c.Scheduler.TracerProvider, otel.GetTracerProvider()).Tracer(tracing.Scope)
	var err error
	if n.sched, err = actors.Start(c.Scheduler); err != nil {
		return nil, fmt.Errorf("serve: %w", err)
	}
	if n.urgent = n.sched; c.Scheduler.UrgentStreams > 0 {
		n.urgent = n.sched.UrgentStream(0, 0)
	}
	if err := n.listen(); err != nil {
		return nil, errors.Join(fmt.Errorf("serve on %s: %w", c.Address, err), n.Close(context.Background()))
	}
	return n, nil
}

// starting keeps two nodes from replacing gRPC's logger at once.
var starting sync.Mutex

func (n *Node) listen() (err error) {
	if n.config.Quota < 0 || n.config.MaxClients < 0 {
		return fmt.Errorf("the quota %d and the number of clients %d must not be negative", n.config.Quota, n.config.MaxClients)
	}
	if n.tls, err = serverTLS(n.config.TLS); err != nil {
		return err
	}
	if _, _, err := net.SplitHostPort(n.config.Advertise); err != nil && n.config.Advertise != "" {
		return fmt.Errorf("advertise: %w", err)
	}
	host, service, err := net.SplitHostPort(n.config.Address)
	if err != nil {
		return err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return fmt.Errorf("port %q is not a number up to 65535", service)
	}
	// protoactor joins the host and the port itself, so an IPv6 host keeps its brackets.
	host = net.JoinHostPort(cmp.Or(host, "127.0.0.1"), "")
	n.system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	remote := protoremote.NewRemote(n.system, protoremote.Configure(host[:len(host)-1], int(port), protoremote.WithServerOptions(
		grpc.Creds(&door{node: n}), grpc.StreamInterceptor(n.serveSession), grpc.UnaryInterceptor(refuseCall),
		grpc.MaxConcurrentStreams(1), grpc.MaxRecvMsgSize(messageBytes), grpc.MaxHeaderListSize(8<<10),
		grpc.StaticStreamWindowSize(flowBytes), grpc.StaticConnWindowSize(flowBytes), grpc.WaitForHandlers(true),
		// Flow control holds up the heartbeats of a client whose session is busy, but not its answers to pings.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Second, Timeout: silence, MaxConnectionIdle: silence}),
	)))

	starting.Lock()
	defer starting.Unlock()
	defer func() {
		if cause := recover(); cause != nil { // it is how Start says that it cannot listen
			err = fmt.Errorf("%v", cause)
		}
	}()
	remote.Start()
	n.remote = remote
	// Start hands its listener to a goroutine, and until that accepts, Close would leave the port open.
	probe, err := net.DialTimeout("tcp", n.Addr(), silence)
	if err != nil {
		return err
	}
	<-n.serving
	return probe.Close()
}

// Addr returns the address that the node listens on.
func (n *Node) Addr() string { return n.system.Address() }

// Stats returns the state of the node's streams and memory pools.
func (n *Node) Stats() tracing.Snapshot { return n.sched.Stats() }

// Close stops listening, drops every client as if the node had died, and
// closes the node's scheduler with ctx. It may be called more than once.
func (n *Node) Close(ctx context.Context) error {
	n.stop.Do(func() {
		n.mu.Lock()
		sockets := n.sockets
		n.sockets = nil
		n.mu.Unlock()
		for s := range sockets {
			s.hangUp()
		}
		if n.remote != nil {
			n.remote.Shutdown(false) // waits for sessions and links; the graceful kind races with its own readers
		}
	})
	return n.sched.Close(ctx)
}
