package remote

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	protoremote "github.com/asynkron/protoactor-go/remote"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/streams"
)

// client is one connection to a node, and the session behind it. It sends to
// the session actor over protoactor's remote protocol, and hears back on the same stream.
type client struct {
	address string
	serial  uint64 // orders the clients of this process
	welcome *wire.Welcome
	// ctx ends with the connection. Its cause is an ErrDeviceLost.
	ctx       context.Context
	cancel    context.CancelCauseFunc
	commands  *outbox[*wire.Command]
	window    *semaphore.Weighted
	transfers *semaphore.Weighted
	links     links
	workers   sync.WaitGroup
	lastID    atomic.Uint64
	// retried is the loss of the connection, with the latest failure to replace it.
	retried atomic.Pointer[error]
	// outages has the latest link time-out by the serial of the other end, where the host has this client's.
	outages sync.Map

	mu      sync.Mutex
	pending map[uint64]expectation // nil once the connection is lost
}

// expectation is a command that has no outcome yet.
type expectation struct {
	weight int64
	// move is the place in its job of the move that the command is part of.
	move int
	// deliver is called once, and does not block.
	deliver func(move int, r result)
}

type result struct {
	*wire.Outcome
	err error
}

var lastClient atomic.Uint64

// lentConn is a connection in gRPC's hands, whose first bytes have been read ahead.
type lentConn struct {
	net.Conn
	reader   *bufio.Reader
	giveBack func()
}

func (c lentConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c lentConn) Close() error {
	defer c.giveBack()
	return c.Conn.Close()
}

// dialControl opens protoactor's stream to a node. Both last as long as life, and until hangUp.
func dialControl(ctx, life context.Context, address string, config *tls.Config) (_ protoremote.Remoting_ReceiveClient, hangUp func(), _ error) {
	conn, err := dialTLS(ctx, address, config, controlProtocol)
	if err != nil {
		return nil, nil, err
	}
	socket := socketOf(conn)
	defer context.AfterFunc(ctx, socket.hangUp)()
	// In TLS 1.3 a refused certificate shows at the first read, and gRPC would bury the reason.
	reader := bufio.NewReaderSize(conn, 16)
	if _, err := reader.Peek(1); err != nil {
		socket.hangUp()
		return nil, nil, err
	}
	var used atomic.Bool
	returned := make(chan struct{})
	channel, err := grpc.NewClient("passthrough:///node",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed // a session does not outlive its connection
			}
			return lentConn{conn, reader, sync.OnceFunc(func() { close(returned) })}, nil
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // conn has TLS already
		grpc.WithDisableRetry(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(messageBytes)),
		grpc.WithStaticStreamWindowSize(flowBytes), grpc.WithStaticConnWindowSize(flowBytes))
	if err != nil {
		socket.hangUp()
		return nil, nil, err
	}
	hangUp = func() {
		socket.hangUp()
		_ = channel.Close() // it fails only if called twice
		if used.Swap(true) {
			<-returned // Close does not wait for a transport that has failed by itself
		}
	}
	stream, err := protoremote.NewRemotingClient(channel).Receive(life)
	if err != nil {
		hangUp()
		return nil, nil, err
	}
	return stream, hangUp, nil
}

func connect(ctx context.Context, address string, config *tls.Config) (*client, error) {
	c := &client{
		address: address, serial: lastClient.Add(1), commands: newOutbox[*wire.Command](), links: links{tls: config},
		window: semaphore.NewWeighted(window), transfers: semaphore.NewWeighted(maxTransfers), pending: map[uint64]expectation{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	stream, hangUp, err := dialControl(ctx, c.ctx, address, config)
	if err != nil {
		c.cancel(err)
		return nil, cmp.Or(context.Cause(ctx), err) // the end of ctx shows as a closed socket
	}
	c.workers.Go(func() {
		// If a send fails, so does the next receive, which has the reason.
		_ = c.commands.drain(c.ctx, func(commands []*wire.Command) error {
			message, err := envelop(&wire.Request{Version: wire.Version, Commands: commands})
			if err != nil {
				c.lose(err)
				return err
			}
			return stream.Send(message)
		})
	})
	c.workers.Go(func() {
		c.lose(c.listen(stream))
		hangUp()
		c.links.close()
	})
	abandon := context.AfterFunc(ctx, func() { c.lose(context.Cause(ctx)) })
	hello := <-c.ask(&wire.Command{Kind: &wire.Command_Hello{Hello: true}}, commandBytes)
	if abandon(); hello.err != nil {
		c.close()
		if lost, ok := errors.AsType[lostError](hello.err); ok {
			return nil, lost.cause
		}
		return nil, hello.err
	}
	c.welcome = hello.GetWelcome()
	return c, nil
}

// listen delivers outcomes until the connection fails.
func (c *client) listen(stream protoremote.Remoting_ReceiveClient) error {
	for {
		message, err := stream.Recv()
		if err != nil {
			s := status.Convert(err)
			failure := &wire.Failure{Text: s.Message()}
			if s.Code() == codes.FailedPrecondition {
				failure.Kinds = []string{"version"}
			}
			return reportedError{failure}
		}
		var reply wire.Reply
		envelope, err := unwrap(message, &reply)
		if err == nil {
			err = proto.Unmarshal(envelope.GetMessageData(), &reply)
		}
		if err != nil {
			return err
		}
		if reply.GetVersion() != wire.Version {
			return versionError(wire.Version, reply.GetVersion())
		}
		for _, o := range reply.GetOutcomes() {
			r := result{Outcome: o}
			if o.GetFailure() != nil {
				cause := reportedError{o.GetFailure()}
				if errors.Is(cause, streams.ErrDeviceLost) {
					return cause
				}
				r.err = fmt.Errorf("node %s: %w", c.address, cause)
			}
			c.mu.Lock()
			e, expected := c.pending[o.GetId()]
			delete(c.pending, o.GetId())
			c.mu.Unlock()
			if expected {
				c.window.Release(e.weight)
				e.deliver(e.move, r)
			}
		}
	}
}

// lostError is the end of a connection.
type lostError struct {
	address string
	cause   error
}

func (e lostError) Error() string {
	return fmt.Sprintf("%v: node %s: %v", streams.ErrDeviceLost, e.address, e.cause)
}

func (e lostError) Unwrap() []error { return []error{streams.ErrDeviceLost, e.cause} }

// lose ends the connection, and fails every command that has no outcome.
func (c *client) lose(cause error) {
	c.cancel(lostError{c.address, cause})
	c.mu.Lock()
	pending := c.pending
	c.pending = nil
	c.mu.Unlock()
	for _, e := range pending {
		e.deliver(e.move, result{err: c.err()})
	}
}

func (c *client) err() error {
	if c.ctx.Err() == nil {
		return nil
	}
	return context.Cause(c.ctx)
}

func (c *client) close() {
	c.lose(net.ErrClosed)
	c.workers.Wait()
}

// expect returns the id of an outcome that will go to e.
func (c *client) expect(e expectation) uint64 {
	id := c.lastID.Add(1)
	c.mu.Lock()
	lost := c.pending == nil
	if !lost {
		c.pending[id] = e
	}
	c.mu.Unlock()
	if lost {
		e.deliver(e.move, result{err: c.err()})
	}
	return id
}

// promise is expect for an outcome that somebody waits for.
func (c *client) promise() (uint64, <-chan result) {
	outcome := make(chan result, 1)
	return c.expect(expectation{deliver: func(_ int, r result) { outcome <- r }}), outcome
}

// tell queues a command behind all earlier ones.
func (c *client) tell(command *wire.Command, size int) {
	if c.ctx.Err() == nil {
		c.commands.post(command, size)
	}
}

// ask gives a command its id, and queues it.
func (c *client) ask(command *wire.Command, size int) (outcome <-chan result) {
	command.Id, outcome = c.promise()
	c.tell(command, size)
	return outcome
}

// move queues a move once the window has room. E gets an outcome in any case.
func (c *client) move(m *wire.Move, e expectation) {
	if c.window.Acquire(c.ctx, e.weight) != nil {
		e.deliver(e.move, result{err: c.err()})
		return
	}
	c.tell(&wire.Command{Id: c.expect(e), Kind: &wire.Command_Move{Move: m}}, encodedSize(m))
}
