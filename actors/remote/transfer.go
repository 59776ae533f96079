package remote

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
)

// route is what the moves of one transfer have in common. A nil client is this host.
type route struct {
	to, from        *client
	asSource, tiled bool
}

// transfer is moves whose bytes go over a link, as their client arranges it.
type transfer struct {
	route
	moves []*wire.Move
	size  int // of the command
	// For each move, if one end is this host.
	decoded []ops.Transfer
	memory  []*streams.Memory
}

// addBulk puts t, a part of m, in one of the launch's transfers.
func (l *launch) addBulk(to, from block, m *streams.Move, t *ops.Transfer) error {
	r := route{to: to.client, from: from.client, tiled: true}
	var local *streams.Memory
	// The host only packs. Between nodes, the narrower dtype travels.
	switch {
	case from.client == nil:
		m.Kernel, local, r.asSource = "upload", m.From, true
	case to.client == nil:
		m.Kernel, local = "download", m.To
	default:
		m.Kernel, r.asSource = "node to node", t.SrcWidth <= t.DstWidth
	}
	if local != nil && local.File != nil {
		r.tiled = false // each run in a file costs a system call
	}
	w := encode(t, m, l.urgent)
	w.To, w.From = to.id, from.id
	size := encodedSize(w)
	i := slices.IndexFunc(l.transfers, func(x *transfer) bool { return x.route == r && x.size+size <= batchBytes })
	if i < 0 {
		i, l.transfers = len(l.transfers), append(l.transfers, &transfer{route: r, size: commandBytes})
	}
	x := l.transfers[i]
	x.moves, x.size = append(x.moves, w), x.size+size
	if local == nil {
		return nil
	}
	// To cut the same pieces as the node does, this end starts from what the node gets.
	x.decoded, x.memory = append(x.decoded, ops.Transfer{}), append(x.memory, local)
	return decode(&x.decoded[len(x.decoded)-1], w, maxExtent, maxExtent)
}

func (x *transfer) message(sending bool) *wire.Transfer {
	return &wire.Transfer{Moves: x.moves, Sending: sending, AsSource: x.asSource, Tiled: x.tiled}
}

// end is one end of a transfer in progress.
type end struct {
	outcome <-chan result
	cancel  func()
}

func (x *transfer) beginOn(c *client, t *wire.Transfer) end {
	command := &wire.Command{Kind: &wire.Command_Transfer{Transfer: t}}
	return end{c.ask(command, x.size), func() {
		c.tell(&wire.Command{Kind: &wire.Command_Cancel{Cancel: command.GetId()}}, commandBytes)
	}}
}

func (x *transfer) beginHere(c *client, peer *wire.Peer) end {
	here := &exchange{Transfer: x.message(x.from == nil), moves: x.decoded}
	here.start = func(move int, half *ops.Transfer, staging []byte) func() error {
		to, from, done := x.memory[move], streams.HostMemory(staging), make(chan error, 1)
		if here.GetSending() {
			to, from = from, to
		}
		go func() { done <- onHost(half, to, from) }()
		return func() error { return <-done }
	}
	ctx, cancel := context.WithCancel(c.ctx)
	outcome := make(chan result, 1)
	go func() {
		defer cancel()
		outcome <- result{err: c.links.with(ctx, peer, func(l *link) error { return here.run(ctx, l) })}
	}()
	return end{outcome, cancel}
}

// outageMemory is how long transfers between two ends fail at once after one has
// timed out. Otherwise each op in a queue would wait out the silence in its turn.
const outageMemory = time.Second

type outage struct {
	seen time.Time
	err  error
}

// run returns when each end of the transfer has stopped or is lost.
func (x *transfer) run() error {
	nodes := slices.DeleteFunc([]*client{x.from, x.to}, func(c *client) bool { return c == nil })
	// Taking turns in one order keeps opposite transfers from waiting for each other.
	slices.SortFunc(nodes, func(a, b *client) int { return cmp.Compare(a.serial, b.serial) })
	for _, c := range nodes {
		if c.transfers.Acquire(c.ctx, 1) != nil {
			return c.err()
		}
		defer c.transfers.Release(1)
	}
	outages, other := &nodes[0].outages, nodes[len(nodes)-1].serial
	if o, ok := outages.Load(other); ok && time.Since(o.(outage).seen) < outageMemory {
		return o.(outage).err
	}
	err := x.arrange()
	if errors.Is(err, errSilent) {
		outages.Store(other, outage{time.Now(), err})
	}
	return err
}

// arrange has one node issue a ticket, which the other end brings to it over a link.
func (x *transfer) arrange() error {
	issuer := cmp.Or(x.from, x.to)
	offer := x.message(issuer == x.from)
	var issued <-chan result
	offer.TicketId, issued = issuer.promise()
	first := x.beginOn(issuer, offer)
	ticket := <-issued
	if ticket.err != nil {
		return ticket.err
	}
	peer := &wire.Peer{Address: issuer.address, Instance: issuer.welcome.GetInstance(), Ticket: ticket.GetData()}
	if x.from == nil || x.to == nil {
		return both(first, x.beginHere(issuer, peer))
	}
	fetch := x.message(false)
	fetch.Peer, peer.Address = peer, cmp.Or(issuer.welcome.GetAddress(), peer.GetAddress())
	return both(first, x.beginOn(x.to, fetch))
}

// both waits for two ends. If one fails it stops the other, and returns the error that is not a mere consequence.
func both(a, b end) error {
	var early result
	select {
	case early = <-a.outcome:
	case early = <-b.outcome:
		b = a
	}
	if early.err != nil {
		b.cancel()
	}
	late := <-b.outcome
	if insight(late.err) > insight(early.err) {
		return late.err
	}
	return early.err
}

// insight ranks the errors of a transfer's ends by how near they are to the cause.
func insight(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, streams.ErrDeviceLost):
		return 5
	case errors.Is(err, context.Canceled):
		return 1
	case errors.Is(err, errSilent):
		return 3
	case errors.Is(err, ErrLink):
		return 2
	}
	return 4
}
