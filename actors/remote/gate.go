package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	protoremote "github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote/internal/wire"
)

// door does TLS for the listener of protoactor's gRPC server, and serves the links itself.
type door struct {
	credentials.TransportCredentials // nil: a server calls only ServerHandshake
	node                             *Node
}

// guest is what the door tells a session about its connection.
type guest struct{ *socket }

func (guest) AuthType() string { return "tls" }

// ServerHandshake implements [credentials.TransportCredentials].
func (d *door) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	n := d.node
	n.firstGuest.Do(func() { close(n.serving) })
	s, err := n.track(raw)
	conn := tls.Server(s, n.tls)
	if err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), silence)
		defer cancel()
		err = conn.HandshakeContext(ctx)
	}
	if err == nil && conn.ConnectionState().NegotiatedProtocol != linkProtocol {
		return conn, guest{s}, nil
	}
	if err == nil {
		err = raw.SetDeadline(time.Time{}) // gRPC has set one for its own handshake
	}
	defer s.hangUp()
	if err == nil {
		n.serveLink(newLink(conn)) // on this goroutine, since gRPC resets the deadlines when it returns
	} else if !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
		n.log.Warn("sluice: refused a connection", "from", raw.RemoteAddr().String(), "error", err)
	}
	return nil, nil, credentials.ErrConnDispatched
}

// track counts a connection, and has Close end it.
func (n *Node) track(raw net.Conn) (s *socket, err error) {
	s = newSocket(raw, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.sockets, s)
	})
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.sockets == nil:
		return s, net.ErrClosed
	case len(n.sockets)/(4*maxTransfers) >= n.config.MaxClients:
		return s, fmt.Errorf("the node has %d connections already", len(n.sockets))
	}
	n.sockets[s] = struct{}{}
	return s, nil
}

// refuseCall stands before ListProcesses and GetProcessDiagnostics, which would panic.
func refuseCall(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
	return nil, status.Error(codes.PermissionDenied, "a node takes only sessions")
}

// serveSession gives a client's stream a session actor, and runs protoactor's reader on it behind a gate.
func (n *Node) serveSession(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, read grpc.StreamHandler) error {
	n.mu.Lock()
	n.clients++
	full := n.clients > n.config.MaxClients
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.clients--
	}()
	from, _ := peer.FromContext(stream.Context()) // a server's stream has one
	if full {
		reason := fmt.Sprintf("the node has its limit of %d clients", n.config.MaxClients)
		n.log.Warn("sluice: refused a connection", "from", from.Addr.String(), "error", reason)
		return status.Error(codes.ResourceExhausted, reason)
	}
	s := n.newSession(stream)
	// The actor runs on the reader's goroutine, so a busy session slows its client, and no mailbox grows.
	pid := n.system.Root.Spawn(actor.PropsFromFunc(s.receive, actor.WithDispatcher(actor.NewSynchronizedDispatcher(300))))
	s.end(read(server, &gate{ServerStream: stream, session: s, pid: pid}))
	n.system.Root.Stop(pid)

	// A client that reads nothing would hold the last reply up for ever.
	deadline := time.AfterFunc(silence, from.AuthInfo.(guest).hangUp)
	defer deadline.Stop()
	s.close()
	cause := context.Cause(s.ctx)
	level := slog.LevelInfo
	if _, panicked := errors.AsType[*actors.PanicError](cause); panicked {
		level = slog.LevelError
	}
	n.log.Log(s.ctx, level, "sluice: a client has gone", "from", from.Addr.String(), "cause", cause)
	if errors.Is(cause, ErrVersion) {
		return status.Error(codes.FailedPrecondition, cause.Error())
	}
	return status.Error(codes.Aborted, cause.Error())
}

// gate lets only requests through to protoactor's reader, and only for one
// actor. The reader would deliver anything to any actor, and panics at a bad index.
type gate struct {
	grpc.ServerStream
	session *session
	pid     *actor.PID
}

func (g *gate) RecvMsg(into any) error {
	if g.session.ctx.Err() != nil {
		return context.Cause(g.session.ctx)
	}
	if err := g.ServerStream.RecvMsg(into); err != nil {
		return err
	}
	m := into.(*protoremote.RemoteMessage)
	envelope, err := unwrap(m, (*wire.Request)(nil))
	if err != nil {
		return err
	}
	batch := m.GetMessageBatch()
	batch.Targets[0], batch.Envelopes[0] = g.pid, envelope
	return nil
}
