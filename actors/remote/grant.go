package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// grant is a node's end of a transfer: checked moves, and the memory that they touch.
type grant struct {
	exchange
	session *session
	memory  []*holding // for each move
	// staging has a tensor for each of the exchange's buffers, by its first byte.
	staging map[*byte]tensor.Tensor
}

// transfer starts a node's end of a transfer. Its pieces follow the ops that
// came before it, and the client holds later ones back until it has ended.
func (s *session) transfer(id uint64, t *wire.Transfer) {
	if s.window.Acquire(s.ctx, 2) != nil {
		return
	}
	g := &grant{exchange: exchange{Transfer: t}, session: s, staging: map[*byte]tensor.Tensor{}}
	g.start = g.startPiece
	ticketed := false
	finish := func(err error) {
		for _, h := range g.memory {
			h.release()
		}
		for _, wrapped := range g.staging {
			_ = wrapped.Free() // this is its only Free
		}
		if t.GetPeer() != nil {
			s.window.Release(1)
		} else if !ticketed {
			s.post(&wire.Outcome{Id: t.GetTicketId()}, err, 1)
		}
		s.post(&wire.Outcome{Id: id}, err, 1)
	}
	var ctx context.Context
	err := g.check()
	if err == nil {
		ctx, err = s.enter(id)
	}
	if err != nil {
		finish(err)
		return
	}
	s.workers.Go(func() {
		endSpans := g.startSpans()
		var err error
		if t.GetPeer() != nil {
			err = s.peers.with(ctx, t.GetPeer(), func(l *link) error { return g.run(ctx, l) })
		} else {
			ticketed, err = true, g.await(ctx)
		}
		endSpans(err)
		s.leave(id)
		finish(err)
	})
}

func (g *grant) check() error {
	if p := g.GetPeer(); p != nil {
		if len(p.GetTicket()) != len(ticket{}) || len(p.GetAddress())+len(p.GetInstance()) > commandBytes {
			return fmt.Errorf("%w: the peer's address or ticket has a wrong length", ops.ErrInvalid)
		}
		if allow := g.session.node.config.AllowPeer; allow != nil && !allow(p.GetAddress()) {
			return fmt.Errorf("%w: this node may not connect to %s", ErrLink, p.GetAddress())
		}
	}
	if n := len(g.GetMoves()); n == 0 || n > batchBytes/commandBytes {
		return fmt.Errorf("%w: a transfer of %d moves", ops.ErrInvalid, n)
	}
	g.moves = make([]ops.Transfer, len(g.GetMoves()))
	for i, m := range g.GetMoves() {
		if m.GetMode() == uint32(ops.Pattern) {
			return fmt.Errorf("%w: a fill has no data to transfer", ops.ErrInvalid)
		}
		dstSize, srcSize := maxExtent, maxExtent
		id, size := m.GetTo(), &dstSize
		if g.GetSending() {
			id, size = m.GetFrom(), &srcSize
		}
		h, err := g.session.hold(id)
		if err != nil {
			return err
		}
		g.memory, *size = append(g.memory, h), h.tensor.Bytes()
		if err := decode(&g.moves[i], m, dstSize, srcSize); err != nil {
			return err
		}
	}
	return nil
}

// enter counts a transfer, and returns a context that its cancellation ends.
func (s *session) enter(id uint64) (context.Context, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.transfers) == maxTransfers || s.transfers[id] != nil {
		return nil, fmt.Errorf("%w: transfer %d is in progress already, or %d others are", ops.ErrInvalid, id, maxTransfers)
	}
	ctx, cancel := context.WithCancel(s.ctx)
	s.transfers[id] = cancel
	return ctx, nil
}

func (s *session) cancel(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.transfers[id]; cancel != nil {
		cancel()
	}
}

func (s *session) leave(id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.transfers[id]()
	delete(s.transfers, id)
}

// startPiece has the node's scheduler pack or unpack a piece.
func (g *grant) startPiece(move int, half *ops.Transfer, staging []byte) func() error {
	s := g.session
	wrapped, known := g.staging[&staging[0]]
	if !known {
		if wrapped = s.node.wrap(staging[:pieceBytes]); wrapped.Err() != nil {
			return wrapped.Err
		}
		g.staging[&staging[0]] = wrapped
	}
	op := &nodeOp{move: ops.Move{To: g.memory[move].tensor.Storage(), From: wrapped.Storage(), Transfer: *half}}
	if g.GetSending() {
		op.move.To, op.move.From = op.move.From, op.move.To
	}
	done := s.submit(s.untraced, g.GetMoves()[move], op)
	return func() error { return done.Wait(context.Background()) } // the session's end drops the op
}

// startSpans gives each traced op in the transfer one span, however many pieces it has.
func (g *grant) startSpans() (end func(error)) {
	direction := "receive"
	if g.GetSending() {
		direction = "send"
	}
	var spans []trace.Span
	var last trace.SpanID
	for _, m := range g.GetMoves() {
		ctx := g.session.contextOf(m)
		if parent := trace.SpanContextFromContext(ctx); parent.IsSampled() && parent.SpanID() != last {
			_, span := g.session.node.tracer.Start(ctx, "node "+direction, trace.WithSpanKind(trace.SpanKindServer),
				trace.WithAttributes(attribute.String("server.address", g.session.node.Addr())))
			spans, last = append(spans, span), parent.SpanID()
		}
	}
	return func(err error) {
		for _, span := range spans {
			if err != nil {
				span.SetStatus(codes.Error, err.Error())
			}
			span.End()
		}
	}
}

// await gives the client a ticket, and runs the transfer on the link that brings it back.
func (g *grant) await(ctx context.Context) error {
	var t ticket
	_, _ = rand.Read(t[:]) // never fails
	n, outcome := g.session.node, make(chan error, 1)
	n.mu.Lock()
	n.grants[t] = func(l *link) error {
		err := g.run(ctx, l)
		outcome <- err
		return err
	}
	n.mu.Unlock()
	g.session.post(&wire.Outcome{Id: g.GetTicketId(), Data: t[:]}, nil, 1)
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		if n.redeem(t) == nil { // a link has brought it
			return <-outcome
		}
		return ctx.Err()
	}
}

// redeem uses a ticket up, and returns its transfer, or nil if it is no good.
func (n *Node) redeem(t ticket) func(*link) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	run := n.grants[t]
	delete(n.grants, t)
	return run
}

// serveLink runs the transfer of each ticket that a link shows, until one fails or none comes.
func (n *Node) serveLink(l *link) {
	for {
		t, err := l.readTicket()
		if errors.Is(err, ErrLink) {
			return
		}
		run := n.redeem(t)
		if run == nil {
			_ = l.signal(frameRefused) // a courtesy
			return
		}
		if run(l) != nil {
			return
		}
	}
}
