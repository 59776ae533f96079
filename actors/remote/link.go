package remote

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/actors/remote/internal/wire"
)

// A link is a TLS connection that carries one transfer at a time. The end that
// dialled opens each with the protocol's version and a ticket. Both ends then
// send frames, each of which starts with one of these bytes, and end with frameEnd.
const (
	frameAlive   = iota + 1
	framePiece   // followed by a checksum of the piece's layout, and its bytes
	frameEnd     // at the receiving end, all pieces are in place
	frameRefused // the version or the ticket is wrong
)

// A node keeps a link without a transfer for linkIdle. Who dialled it reuses it for half as long.
const linkIdle = 30 * time.Second

type ticket [32]byte

type link struct {
	conn   *tls.Conn
	socket *socket
	// writing keeps a heartbeat out of a piece.
	writing sync.Mutex

	peer   string // the instance in the welcome of the node that was dialled
	rested time.Time
}

func newLink(conn *tls.Conn) *link { return &link{conn: conn, socket: socketOf(conn)} }

func linkError(err error) error {
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		err = fmt.Errorf("%w: %w", errSilent, err)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrLink, err)
}

// write sends a frame. A small piece waits for the next frame, of which there always is one.
func (l *link) write(head, body []byte) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.socket.gather()
	_, err := l.conn.Write(head)
	if err == nil {
		_, err = l.conn.Write(body)
	}
	if err == nil && (len(body) == 0 || len(body) > inlineBytes) {
		err = l.socket.release()
	}
	return linkError(err)
}

// signal sends a frame that is only its kind.
func (l *link) signal(kind byte) error { return l.write([]byte{kind}, nil) }

func (l *link) read(p []byte) error {
	_, err := io.ReadFull(l.conn, p)
	return linkError(err)
}

// expect skips heartbeats, and reads the start of a frame of the given kind.
func (l *link) expect(kind byte) error {
	for got := make([]byte, 1); ; {
		switch err := l.read(got); {
		case err != nil || got[0] == kind:
			return err
		case got[0] == frameRefused:
			return fmt.Errorf("%w: the node refused the ticket, or has another version than %d", ErrLink, wire.Version)
		case got[0] != frameAlive:
			return fmt.Errorf("%w: frame %d came in place of %d", ErrLink, got[0], kind)
		}
	}
}

func (l *link) showTicket(t []byte) error {
	return l.write(append(binary.BigEndian.AppendUint32(nil, wire.Version), t...), nil)
}

func (l *link) readTicket() (t ticket, err error) {
	l.socket.patience = linkIdle
	defer func() { l.socket.patience = silence }()
	var version [4]byte
	if err := l.read(version[:]); err != nil {
		return t, err
	}
	if theirs := binary.BigEndian.Uint32(version[:]); theirs != wire.Version {
		return t, versionError(theirs, wire.Version)
	}
	err = l.read(t[:])
	return t, err
}

// converse runs one end of a transfer, with heartbeats while it does. After an error the link is closed.
func (l *link) converse(ctx context.Context, sending bool, pieces func() error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	keep := context.AfterFunc(ctx, l.socket.hangUp)
	check := func(err error) {
		if err != nil {
			fail(err)
		}
	}
	var pulse, hearing sync.WaitGroup
	ended := make(chan struct{})
	pulse.Go(func() {
		for beat := time.Tick(heartbeat); ; {
			select {
			case <-ended:
				return
			case <-beat:
				check(l.signal(frameAlive))
			}
		}
	})
	if sending {
		// A write has no deadline. It is the receiver's silence that ends one that is stuck.
		hearing.Go(func() { check(l.expect(frameEnd)) })
	}
	if check(pieces()); !sending && ctx.Err() == nil {
		check(l.expect(frameEnd))
	}
	close(ended)
	pulse.Wait()
	if ctx.Err() == nil {
		check(l.signal(frameEnd))
	}
	hearing.Wait()
	if keep() && ctx.Err() == nil {
		return nil
	}
	l.socket.hangUp()
	return context.Cause(ctx)
}

// links dials nodes for one session, and keeps a few idle links.
type links struct {
	tls *tls.Config

	mu     sync.Mutex
	idle   []*link     // oldest first
	expiry *time.Timer // prunes the oldest
	closed bool
}

// with shows a ticket to a node, and calls use, which closes the link if it fails.
func (ls *links) with(ctx context.Context, peer *wire.Peer, use func(*link) error) error {
	var broken error
	if l := ls.take(peer.GetInstance()); l != nil {
		// A link may have broken while it was idle. Trying another is safe, since a ticket that has arrived is used up.
		if broken = ls.over(l, peer, use); !errors.Is(broken, ErrLink) || errors.Is(broken, errSilent) {
			return broken
		}
	}
	conn, err := dialTLS(ctx, peer.GetAddress(), ls.tls, linkProtocol)
	if err != nil {
		return linkError(fmt.Errorf("connecting to %s: %w", peer.GetAddress(), err))
	}
	l := newLink(conn)
	l.peer = peer.GetInstance()
	if err = ls.over(l, peer, use); broken != nil && errors.Is(err, ErrLink) && !errors.Is(err, errSilent) {
		return broken // it says more than a refused ticket does
	}
	return err
}

func (ls *links) over(l *link, peer *wire.Peer, use func(*link) error) error {
	if err := l.showTicket(peer.GetTicket()); err != nil {
		l.socket.hangUp()
		return err
	}
	if err := use(l); err != nil {
		return err
	}
	ls.keep(l)
	return nil
}

func (ls *links) keep(l *link) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l.rested, ls.idle = time.Now(), append(ls.idle, l)
	ls.prune()
}

func (ls *links) take(instance string) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.prune()
	for i, l := range slices.Backward(ls.idle) {
		if l.peer == instance {
			ls.idle = slices.Delete(ls.idle, i, i+1)
			return l
		}
	}
	return nil
}

// prune needs ls.mu.
func (ls *links) prune() {
	for len(ls.idle) > 0 && (ls.closed || len(ls.idle) > maxTransfers || time.Since(ls.idle[0].rested) >= linkIdle/2) {
		ls.idle[0].socket.hangUp()
		ls.idle = slices.Delete(ls.idle, 0, 1)
	}
	if ls.expiry != nil {
		ls.expiry.Stop()
	}
	if len(ls.idle) > 0 {
		ls.expiry = time.AfterFunc(linkIdle/2-time.Since(ls.idle[0].rested), func() {
			ls.mu.Lock()
			defer ls.mu.Unlock()
			ls.prune()
		})
	}
}

func (ls *links) close() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.closed = true
	ls.prune()
}
