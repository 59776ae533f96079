package remote

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/streams/cpu"
)

// stream has no state: a session keeps the order of all of a device's launches, which also honours Job.After.
type stream struct {
	device *Device
	urgent bool
}

func (*stream) Close() error { return nil }

// event counts a job's commands that have no outcome yet.
type event struct {
	pending sync.WaitGroup

	mu       sync.Mutex
	err      error
	failures map[int]error // by move
	elapsed  time.Duration
}

func (e *event) took(elapsed time.Duration) {
	if elapsed > 0 {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.elapsed = max(e.elapsed, elapsed)
	}
}

func (e *event) deliver(move int, r result) {
	defer e.pending.Done()
	if e.took(time.Duration(r.GetElapsed())); r.err == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.err == nil {
		e.err, e.failures = r.err, map[int]error{}
	}
	e.failures[move] = cmp.Or(e.failures[move], r.err)
}

// MoveErr implements [streams.Itemized].
func (e *event) MoveErr(i int) error { return e.failures[i] }

func (e *event) Wait() error {
	e.pending.Wait()
	return e.err
}

func (e *event) Elapsed() time.Duration { return e.elapsed }

func (*event) Release() {}

// launch is a job on its way out.
type launch struct {
	event
	urgent bool
	move   int               // the one that is being added
	settle func(int, result) // the event's deliver
	// Launch waits for these, since they touch memory that the session does not order.
	downloads []download
	transfers []*transfer
}

// download is a move whose data returns in its outcome.
type download struct {
	outcome chan result
	unpack  ops.Transfer
	to      *streams.Memory
	size    int
}

// Launch implements [streams.Stream]. It queues the moves within the node and
// the small uploads, and runs the others to their end.
func (s *stream) Launch(job *streams.Job) (streams.Event, error) {
	if job.Native != nil {
		return nil, fmt.Errorf("a node runs no custom kernel: %w", errors.ErrUnsupported)
	}
	if err := s.device.Err(); err != nil {
		return nil, err
	}
	l := &launch{urgent: s.urgent}
	l.settle = l.deliver
	var err error
	for ; l.move < len(job.Moves) && err == nil; l.move++ {
		err = l.add(s.device, &job.Moves[l.move])
	}
	for i := 0; i < len(l.transfers) && err == nil; i++ {
		began := time.Now()
		err = l.transfers[i].run()
		l.took(time.Since(began))
	}
	for i := range l.downloads {
		err = cmp.Or(err, l.finish(&l.downloads[i]))
	}
	l.downloads, l.transfers = nil, nil
	if err != nil {
		l.pending.Wait()
		return nil, err
	}
	return &l.event, nil
}

// locate returns where m is on a node, or the zero value if it is on this host.
func locate(m *streams.Memory) (block, error) {
	if m == nil || m.HostSide() {
		return block{}, nil
	}
	b, ok := m.Handle.(*block)
	switch {
	case !ok:
		return block{}, fmt.Errorf("a node cannot reach memory on %s: %w", m.Device.Info().Name, errors.ErrUnsupported)
	case b.Lost():
		return block{}, fmt.Errorf("the tensor's memory is gone: %w", b.client.err())
	}
	return *b, nil
}

func (l *launch) add(d *Device, m *streams.Move) error {
	to, err := locate(m.To)
	if err != nil {
		return err
	}
	from, err := locate(m.From)
	switch {
	case err != nil:
		return err
	case (to.client == nil || m.To.Device != d) && (from.client == nil || m.From.Device != d):
		return fmt.Errorf("%w: the move has no side on %s", ops.ErrInvalid, d.info.Name)
	}
	return split(m.Transfer, func(t *ops.Transfer) error {
		small := t.Len()*t.BlockCount()*max(t.DstWidth, t.SrcWidth) <= inlineBytes
		switch {
		case m.From == nil || to.client == from.client:
			m.Kernel = "remote"
			w := encode(t, m, l.urgent)
			w.To, w.From = to.id, from.id
			l.queue(to.client, w, t)
		case small && from.client == nil:
			m.Kernel = "upload"
			return l.upload(to, m, t)
		case small && to.client == nil:
			m.Kernel = "download"
			l.download(from, m, t)
		default:
			return l.addBulk(to, from, m, t)
		}
		return nil
	})
}

func (l *launch) queue(c *client, w *wire.Move, t *ops.Transfer) {
	l.pending.Add(1)
	c.move(w, expectation{weight(w, t), l.move, l.settle})
}

func (l *launch) upload(to block, m *streams.Move, t *ops.Transfer) error {
	pack, rest, size := t.Through(ops.SrcSide, 0)
	w := encode(&rest, m, l.urgent)
	w.To, w.Data = to.id, aligned(size)
	err := onHost(&pack, streams.HostMemory(w.GetData()), m.From)
	if err == nil {
		l.queue(to.client, w, &rest)
	}
	return err
}

func (l *launch) download(from block, m *streams.Move, t *ops.Transfer) {
	gather, unpack, size := t.Through(ops.DstSide, 0)
	w, outcome := encode(&gather, m, l.urgent), make(chan result, 1)
	w.From, w.ReplySize = from.id, uint32(size)
	from.client.move(w, expectation{weight: weight(w, &gather), deliver: func(_ int, r result) { outcome <- r }})
	l.downloads = append(l.downloads, download{outcome, unpack, m.To, size})
}

func (l *launch) finish(d *download) error {
	r := <-d.outcome
	switch {
	case r.err != nil:
		return r.err
	case len(r.GetData()) != d.size:
		return fmt.Errorf("the node sent %d bytes in place of %d", len(r.GetData()), d.size)
	}
	l.took(time.Duration(r.GetElapsed()))
	return onHost(&d.unpack, d.to, streams.HostMemory(append(aligned(d.size)[:0], r.GetData()...)))
}

func onHost(t *ops.Transfer, to, from *streams.Memory) error {
	return cpu.Execute([]streams.Move{{Transfer: t, To: to, From: from}})
}
