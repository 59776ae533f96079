package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	protoremote "github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/actors/remote/keys"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// works checks that nodes serve a new client, and each other.
func works(t *testing.T, first, second string) {
	t.Helper()
	s := start(t, dial(t, first), dial(t, second))
	far := s.AllocIn(on(1), tensor.I32, 1<<16)
	s.Copy(t.Context(), far, upload(t, s, 0, 1<<16))
	holds(t, s, far, counting(1<<16))
}

func TestCertificates(t *testing.T) {
	a, b := spawn(t, "node", anyPort), spawn(t, "node", anyPort)
	lax := nodeTLS.Clone()
	lax.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return nodeTLS, nil }
	laxNode, impostor := serve(t, Config{TLS: lax}), serve(t, Config{TLS: clientTLS})
	dir := t.TempDir()
	ok(t, keys.Create(dir))
	theirs := must(keys.Client(dir))
	stranger, none := clientTLS.Clone(), clientTLS.Clone()
	none.Certificates = nil
	stranger.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &theirs.Certificates[0], nil }
	for want, config := range map[string]*tls.Config{
		"unknown certificate authority": stranger, "certificate required": none, "signed by unknown authority": theirs,
	} {
		if _, err := Dial(t.Context(), a.said, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Dial gave %v, want %q", err, want)
		}
		conn, err := dialTLS(t.Context(), a.said, config, linkProtocol)
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
			socketOf(conn).hangUp()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a link gave %v, want %q", err, want)
		}
	}
	works(t, a.said, b.said)

	// No configuration turns the checks off.
	if _, err := Dial(t.Context(), laxNode.Addr(), none); err == nil {
		t.Error("GetConfigForClient let in a client without a certificate")
	}
	if _, err := Dial(t.Context(), impostor.Addr(), clientTLS); err == nil {
		t.Error("a client's certificate passed as a node's")
	}
	for _, config := range []*tls.Config{nil, {Certificates: nodeTLS.Certificates}, {ClientCAs: nodeTLS.ClientCAs}} {
		if _, err := Serve(Config{Address: anyPort, TLS: config}); err == nil {
			t.Errorf("Serve took %+v", config)
		}
	}
	for _, config := range []*tls.Config{nil, {Certificates: clientTLS.Certificates, InsecureSkipVerify: true}} {
		if _, err := Dial(t.Context(), a.said, config); err == nil {
			t.Errorf("Dial took %+v", config)
		}
	}
}

func dense(size int) *ops.Transfer {
	t := &ops.Transfer{DstType: tensor.U8, SrcType: tensor.U8, Rank: 1, DstWidth: 1, SrcWidth: 1, Align: 1}
	t.Axes[0] = ops.Axis{N: size, Dst: 1, Src: 1}
	return t
}

func rawClient(t *testing.T, address string) *client {
	c := must(connect(t.Context(), address, clientTLS))
	t.Cleanup(c.close)
	return c
}

func (c *client) alloc(size int64) (uint64, error) {
	command := &wire.Command{Kind: &wire.Command_Alloc{Alloc: size}}
	r := <-c.ask(command, commandBytes)
	return command.GetId(), r.err
}

func (c *client) try(m *wire.Move) result {
	return <-c.ask(&wire.Command{Kind: &wire.Command_Move{Move: m}}, encodedSize(m))
}

// offer begins a transfer, and returns its ticket and its outcome.
func (c *client) offer(t *wire.Transfer) (result, <-chan result) {
	var issued <-chan result
	t.TicketId, issued = c.promise()
	outcome := c.ask(&wire.Command{Kind: &wire.Command_Transfer{Transfer: t}}, batchBytes)
	return <-issued, outcome
}

func TestBadDescriptors(t *testing.T) {
	a, b := spawn(t, "node", anyPort), spawn(t, "node", anyPort)
	s := start(t, dial(t, a.said))
	bystander := upload(t, s, 0, 1024)
	c := rawClient(t, a.said)
	c.lastID.Add(10) // leaves the bystander's numbers, from 2 on, unused here
	to, from, freed := must(c.alloc(4096)), must(c.alloc(4096)), must(c.alloc(4096))
	c.tell(&wire.Command{Kind: &wire.Command_Free{Free: freed}}, commandBytes)
	good := func() *wire.Move {
		m := encode(dense(1), &streams.Move{}, false)
		m.To, m.From, m.DstWidth, m.SrcWidth, m.Axes = to, from, 4, 4, []int64{1024, 4, 4, 0}
		return m
	}
	ok(t, c.try(good()).err)
	blocks := func(m *wire.Move, step int64, to ...int64) {
		m.Axes[0], m.ToBlocks, m.FromBlocks, m.DstStep = 4, to, make([]int64, len(to)), step
	}
	scaled := func(m *wire.Move, scales int) {
		m.Mode, m.DstType, m.SrcType = uint32(ops.Convert), uint32(tensor.F32), uint32(tensor.I32)
		m.Scale, m.Bias, m.Axes[3] = make([]float64, scales), make([]float64, scales), 1
	}
	for name, bad := range map[string]struct {
		spoil func(m *wire.Move)
		want  error
	}{
		"past the end":       {func(m *wire.Move) { m.Dst, m.Src = 4, 4 }, tensor.ErrView},
		"before the start":   {func(m *wire.Move) { m.Dst, m.Src = -4, -4 }, tensor.ErrView},
		"reversed":           {func(m *wire.Move) { m.Axes[1], m.Axes[2] = -4, -4 }, tensor.ErrView},
		"misaligned":         {func(m *wire.Move) { m.Axes[0], m.Src = 8, 2 }, tensor.ErrView},
		"offset wraps":       {func(m *wire.Move) { m.Dst = math.MaxInt64 - 3 }, tensor.ErrOverflow},
		"stride wraps":       {func(m *wire.Move) { m.Axes[0], m.Axes[2] = 5, 1<<62 }, tensor.ErrOverflow},
		"least stride":       {func(m *wire.Move) { m.Axes[0], m.Axes[2] = 3, math.MinInt64 }, tensor.ErrOverflow},
		"count wraps":        {func(m *wire.Move) { m.Axes = []int64{1 << 32, 0, 0, 0, 1 << 32, 0, 0, 0} }, tensor.ErrOverflow},
		"no steps":           {func(m *wire.Move) { m.Axes[0] = 0 }, tensor.ErrShape},
		"no axes":            {func(m *wire.Move) { m.Axes = nil }, tensor.ErrShape},
		"nine axes":          {func(m *wire.Move) { m.Axes = make([]int64, 36) }, tensor.ErrShape},
		"writes twice":       {func(m *wire.Move) { m.Axes[1] = 0 }, ops.ErrSelfOverlap},
		"width 0":            {func(m *wire.Move) { m.DstWidth, m.SrcWidth = 0, 0 }, ops.ErrInvalid},
		"widths differ":      {func(m *wire.Move) { m.SrcWidth = 1 }, ops.ErrInvalid},
		"alignment":          {func(m *wire.Move) { m.Align = 3 }, ops.ErrInvalid},
		"mode":               {func(m *wire.Move) { m.Mode = 256 }, ops.ErrInvalid},
		"dtype":              {func(m *wire.Move) { m.SrcType += 256 }, tensor.ErrDType},
		"wider than it says": {func(m *wire.Move) { scaled(m, 1024); m.DstType = uint32(tensor.F64) }, ops.ErrInvalid},
		"too few scales":     {func(m *wire.Move) { scaled(m, 1023) }, tensor.ErrView},
		"no biases":          {func(m *wire.Move) { scaled(m, 1024); m.Bias = nil }, ops.ErrInvalid},
		"block out of range": {func(m *wire.Move) { blocks(m, 16, 0, 256); m.FromBlocks, m.SrcStep = m.ToBlocks, 16 }, tensor.ErrView},
		"block wraps":        {func(m *wire.Move) { blocks(m, 16, 1<<60) }, tensor.ErrOverflow},
		"negative block":     {func(m *wire.Move) { blocks(m, 16, -1) }, tensor.ErrView},
		"repeated block":     {func(m *wire.Move) { blocks(m, 16, 1, 1) }, ops.ErrSelfOverlap},
		"blocks overlap":     {func(m *wire.Move) { blocks(m, 8, 0, 1) }, ops.ErrSelfOverlap},
		"lists differ":       {func(m *wire.Move) { blocks(m, 16, 1); m.FromBlocks = nil }, ops.ErrInvalid},
		"another's memory":   {func(m *wire.Move) { m.To, m.From = 2, 2 }, tensor.ErrNoStorage},
		"freed memory":       {func(m *wire.Move) { m.To, m.From = freed, freed }, tensor.ErrNoStorage},
	} {
		m := good()
		bad.spoil(m)
		received, _ := c.offer(&wire.Transfer{Moves: []*wire.Move{m}})
		sent, _ := c.offer(&wire.Transfer{Moves: []*wire.Move{m}, Sending: true})
		for i, err := range []error{c.try(m).err, received.err, sent.err} {
			if !errors.Is(err, bad.want) {
				t.Errorf("%s, way %d: got %v, want %v", name, i, err, bad.want)
			}
		}
	}

	endless := good()
	endless.Mode, endless.Pattern, endless.Axes = uint32(ops.Pattern), make([]byte, 4), []int64{250, 4, 0, 0, 250, 4, 0, 0, 250, 4, 0, 0, 250, 4, 0, 0}
	fails(t, c.try(endless).err, ops.ErrSelfOverlap)
	short := good()
	short.From, short.Data = 0, make([]byte, 4095)
	fails(t, c.try(short).err, tensor.ErrView)
	short.From, short.To, short.ReplySize = from, 0, 4095
	fails(t, c.try(short).err, tensor.ErrView)
	short.ReplySize = math.MaxUint32
	fails(t, c.try(short).err, ops.ErrInvalid)
	for size, want := range map[int64]error{0: ops.ErrInvalid, -1: ops.ErrInvalid, math.MaxInt64: streams.ErrOutOfMemory} {
		_, err := c.alloc(size)
		fails(t, err, want)
	}
	c.tell(&wire.Command{Kind: &wire.Command_Free{Free: 2}}, commandBytes)
	ok(t, c.try(good()).err)

	holds(t, s, bystander, counting(1024))
	works(t, a.said, b.said)
}

func TestTicketIsGoodOnceForItsOwnMoves(t *testing.T) {
	n := serve(t, Config{AllowPeer: func(string) bool { return false }})
	c := rawClient(t, n.Addr())
	m := encode(dense(64), &streams.Move{}, false)
	m.From = must(c.alloc(128))
	fetch := func(ticket []byte, size int) error {
		x := &exchange{Transfer: &wire.Transfer{}, moves: []ops.Transfer{*dense(size)}}
		x.start = func(int, *ops.Transfer, []byte) func() error { return func() error { return nil } }
		return c.links.with(t.Context(), &wire.Peer{Address: n.Addr(), Ticket: ticket}, func(l *link) error { return x.run(t.Context(), l) })
	}
	issued, outcome := c.offer(&wire.Transfer{Moves: []*wire.Move{m}, Sending: true})
	fails(t, fetch(make([]byte, len(ticket{})), 64), ErrLink)
	ok(t, fetch(issued.GetData(), 64))
	ok(t, (<-outcome).err)
	fails(t, fetch(issued.GetData(), 64), ErrLink)

	issued, outcome = c.offer(&wire.Transfer{Moves: []*wire.Move{m}, Sending: true})
	fails(t, fetch(issued.GetData(), 128), ops.ErrInvalid)
	fails(t, (<-outcome).err, ErrLink)

	for range maxTransfers {
		issued, _ = c.offer(&wire.Transfer{Moves: []*wire.Move{m}, Sending: true})
		ok(t, issued.err)
	}
	issued, _ = c.offer(&wire.Transfer{Moves: []*wire.Move{m}, Sending: true})
	fails(t, issued.err, ops.ErrInvalid)

	s := start(t, dial(t, n.Addr()), dial(t, n.Addr()))
	err := s.Copy(t.Context(), s.AllocIn(on(1), tensor.I32, 4), upload(t, s, 0, 4)).Wait(t.Context())
	if !errors.Is(err, ErrLink) || !strings.Contains(err.Error(), "may not connect") {
		t.Errorf("a copy from a peer that is not allowed gave %v", err)
	}
}

func rawStream(t *testing.T, address string) protoremote.Remoting_ReceiveClient {
	stream, hangUp, err := dialControl(t.Context(), t.Context(), address, clientTLS)
	ok(t, err)
	t.Cleanup(hangUp)
	return stream
}

func TestOnlyOwnSessionIsReachable(t *testing.T) {
	n := serve(t, Config{})
	heard := make(chan any, 16)
	neighbour := n.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if _, started := ctx.Message().(*actor.Started); !started {
			heard <- ctx.Message()
		}
	}))
	for name, spoil := range map[string]func(*protoremote.MessageBatch){
		"another actor":  func(b *protoremote.MessageBatch) { b.Targets[0] = neighbour },
		"system message": func(b *protoremote.MessageBatch) { b.TypeNames[0] = "actor.Stop" },
		"unknown type":   func(b *protoremote.MessageBatch) { b.TypeNames[0] = "nothing" },
		"no target":      func(b *protoremote.MessageBatch) { b.Targets = nil },
		"not protobuf":   func(b *protoremote.MessageBatch) { b.Envelopes[0].MessageData = []byte{0xFF} },
		"too long":       func(b *protoremote.MessageBatch) { b.Envelopes[0].MessageData = make([]byte, messageBytes) },
		"wild indices": func(b *protoremote.MessageBatch) {
			b.Envelopes[0] = &protoremote.MessageEnvelope{Target: 9, Sender: 9, TypeId: -1, SerializerId: 9}
		},
	} {
		stream, message := rawStream(t, n.Addr()), must(envelop(&wire.Request{Version: wire.Version}))
		spoil(message.GetMessageBatch())
		_ = stream.Send(message) // the node may hang up first
		var err error
		for err == nil {
			_, err = stream.Recv()
		}
		if code := status.Code(err); code == codes.Unavailable || errors.Is(err, io.EOF) {
			t.Errorf("%s: got %v, not a refusal", name, err)
		}
	}
	conn := must(grpc.NewClient("passthrough:///"+n.Addr(), grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(clientTLS))))
	defer conn.Close()
	_, err := protoremote.NewRemotingClient(conn).ListProcesses(t.Context(), &protoremote.ListProcessesRequest{})
	if status.Code(err) != codes.PermissionDenied || len(heard) > 0 {
		t.Errorf("ListProcesses gave %v, and another actor got %d messages", err, len(heard))
	}
	works(t, n.Addr(), n.Addr())
}

// futureNode greets in the next version of the protocol.
type futureNode struct {
	protoremote.UnimplementedRemotingServer
}

func (futureNode) Receive(stream protoremote.Remoting_ReceiveServer) error {
	err := stream.Send(must(envelop(&wire.Reply{Version: wire.Version + 1})))
	<-stream.Context().Done()
	return err
}

func TestVersionMismatch(t *testing.T) {
	stream := rawStream(t, serve(t, Config{}).Addr())
	ok(t, stream.Send(must(envelop(&wire.Request{Version: wire.Version + 1}))))
	if err := new(client).listen(stream); !errors.Is(err, ErrVersion) || !strings.Contains(err.Error(), "the client has version 2 and the node has 1") {
		t.Errorf("a newer client got %v", err)
	}

	server, listener := grpc.NewServer(grpc.WaitForHandlers(true)), must(tls.Listen("tcp", anyPort, must(serverTLS(nodeTLS))))
	protoremote.RegisterRemotingServer(server, futureNode{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	_, err := Dial(t.Context(), listener.Addr().String(), clientTLS)
	if !errors.Is(err, ErrVersion) || !strings.Contains(err.Error(), "the client has version 1 and the node has 2") {
		t.Errorf("a newer node gave %v", err)
	}
}

// A client that asks for data and reads none is slowed to a stop, and the others go on.
func TestStalledClient(t *testing.T) {
	var log strings.Builder
	n := serve(t, Config{MaxClients: 3, Scheduler: actors.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}})
	stream := rawStream(t, n.Addr())
	send := func(commands ...*wire.Command) error {
		return stream.Send(must(envelop(&wire.Request{Version: wire.Version, Commands: commands})))
	}
	m := encode(dense(inlineBytes), &streams.Move{}, false)
	m.From, m.ReplySize = 1, inlineBytes
	ok(t, send(&wire.Command{Id: 1, Kind: &wire.Command_Alloc{Alloc: inlineBytes}}))
	const asked = 2000
	for range asked {
		ok(t, send(&wire.Command{Kind: &wire.Command_Move{Move: m}}))
	}
	works(t, n.Addr(), n.Addr())
	ran := 0
	for _, s := range n.Stats().Streams {
		ran += s.Ended + s.Queued
	}
	if ran*inlineBytes > 32<<20 {
		t.Errorf("the node has run %d of the %d moves, whose data it must hold", ran, asked)
	}
	if _, err := Dial(t.Context(), n.Addr(), clientTLS); err == nil || !strings.Contains(err.Error(), "limit of 3 clients") {
		t.Errorf("a fourth client got %v", err)
	}
	if ok(t, n.Close(t.Context())); !strings.Contains(log.String(), "limit of 3 clients") {
		t.Errorf("the log has no word of the fourth client: %s", &log)
	}
}

func TestDialHeedsItsContext(t *testing.T) {
	wire := cableTo(t, serve(t, Config{}).Addr())
	wire.budget.Store(0)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-wire.stalled; cancel() }()
	_, err := Dial(ctx, wire.address, clientTLS)
	fails(t, err, context.Canceled)
}

func TestDialHeedsItsContextAfterTheHandshake(t *testing.T) {
	listener := must(tls.Listen("tcp", anyPort, must(serverTLS(nodeTLS))))
	ctx, cancel := context.WithCancel(t.Context())
	var server sync.WaitGroup
	server.Go(func() {
		conn := must(listener.Accept()).(*tls.Conn)
		must(0, conn.Handshake())
		cancel()
		_, _ = io.Copy(io.Discard, conn) // until the client hangs up
		_ = conn.Close()
	})
	_, err := Dial(ctx, listener.Addr().String(), clientTLS)
	server.Wait()
	ok(t, listener.Close())
	fails(t, err, context.Canceled)
}
