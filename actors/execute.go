package actors

import (
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// relayBytes is the size of the pieces that pass through the host between devices that do not reach each other.
const relayBytes = 4 << 20

// takesDirectly reports whether the stream's back end can be given all of an op.
func (s *Stream) takesDirectly(t *traits) bool {
	if c := t.work.Custom; c != nil {
		return c.Launch != nil
	}
	d := s.device
	if d.info.OnHost {
		return !t.far && len(t.work.Moves) > 0
	}
	for i := range t.work.Moves {
		to, from := bufferOf(t.work.Moves[i].To).far, (*device)(nil)
		if src := t.work.Moves[i].From; src != nil {
			from = bufferOf(src).far
		}
		if !d.handles(to, from) {
			return false
		}
	}
	return len(t.work.Moves) > 0
}

// handles reports whether d takes a move between the memory of two devices, where nil is the host.
func (d *device) handles(a, b *device) bool {
	if a != d {
		a, b = b, a
	}
	return a == d && (b == nil || b == d || d.backend.Reaches(b.backend))
}

// bindMoves appends the task's moves, with their memory, to the stream's job.
func (s *Stream) bindMoves(t *task) (err error) {
	for i := range t.work.Moves {
		m := &t.work.Moves[i]
		bound := streams.Move{Transfer: &m.Transfer, Op: t.name}
		if bound.To, err = bufferOf(m.To).bind(); err == nil && m.From != nil {
			bound.From, err = bufferOf(m.From).bind()
		}
		if err != nil {
			return err
		}
		if t.span.Traced() {
			bound.Ctx = t.span.Ctx
		}
		s.job.Moves = append(s.job.Moves, bound)
	}
	return nil
}

// clearJob empties the stream's job, so that it keeps no memory alive.
func (s *Stream) clearJob() {
	clear(s.job.Moves)
	s.job = streams.Job{Moves: s.job.Moves[:0], After: s.job.After[:0]}
}

// runMoves runs a built-in op to its end.
func (s *Stream) runMoves(t *task) (err error) {
	defer s.clearJob()
	defer catch(&err)
	if len(t.work.Moves) == 0 {
		for i := 0; i < len(t.work.Accesses) && err == nil; i++ {
			if a := &t.work.Accesses[i]; a.Region.Run > 0 {
				var m *streams.Memory
				if m, err = bufferOf(a.Storage).bind(); err != nil || !t.harmless {
					continue
				}
				if marked, ok := m.Handle.(streams.Marked); ok {
					err = marked.ClearMarks() // the scheduler's own marks still guard the rest
				}
			}
		}
		return err
	}
	if err = s.bindMoves(t); err == nil && t.aliased {
		err = s.runJob(&streams.Job{Moves: s.detour(t)}, t)
	}
	if err == nil {
		err = s.runJob(&s.job, t)
	}
	if err == nil && t.span != nil {
		t.span.Launched(s.job.Moves[0].Kernel, 1)
	}
	return err
}

// reserveScratch gets the memory for an op that reads what it writes, and
// reports whether the op can go on. A device that has none to spare falls back
// on the host's, for which the op has to be looked at again.
func (s *Stream) reserveScratch(t *task) bool {
	h, size := s.sched.host.heaps[tensor.Host], 0
	if t.direct {
		h = s.device.heaps[tensor.Device]
	}
	for i := range t.work.Moves {
		if m := &t.work.Moves[i]; m.From != nil {
			size += padded(m.Len() * m.BlockCount() * m.SrcWidth)
		}
	}
	var err error
	s.sched.mu.Lock()
	t.scratch, err = s.sched.fromPool(h.pool.Get, size)
	s.sched.mu.Unlock()
	switch {
	case err == nil:
		t.scratchPool = h.pool
	case t.direct:
		t.direct, t.met = false, 0
	default:
		s.drop(t, t.verdict(s, opError("scratch memory for a source that overlaps its destination", err)))
	}
	return err == nil
}

func padded(size int) int { return (size + ops.MaxWidth - 1) &^ (ops.MaxWidth - 1) }

// detour returns moves that gather every source into the task's scratch memory,
// and makes the stream's job read from there.
func (s *Stream) detour(t *task) (gather []streams.Move) {
	at := 0
	for i := range s.job.Moves {
		if m := &s.job.Moves[i]; m.From != nil {
			in, out, size := m.Through(ops.SrcSide, at)
			at += padded(size)
			gather = append(gather, streams.Move{Transfer: &in, To: t.scratch, From: m.From, Op: m.Op, Ctx: m.Ctx})
			m.Transfer, m.From = &out, t.scratch
		}
	}
	return gather
}

// runJob runs moves of a task to their end: on the stream's back end if the
// task is direct, and otherwise each on a device that takes it.
func (s *Stream) runJob(job *streams.Job, t *task) error {
	if t.direct {
		return streams.Run(s.backend, job)
	}
	holders := map[*streams.Memory]*device{}
	if t.scratch != nil && !t.scratch.HostSide() { // the task was direct when it took that
		holders[t.scratch] = s.device
	}
	t.eachAccess(func(_ *ops.Access, b *buffer) {
		if m := b.memory.Load(); m != nil && b.far != nil {
			holders[m] = b.far
		}
	})
	for i := range job.Moves {
		m := &job.Moves[i]
		if err := s.sched.runAnywhere(job.Moves[i:i+1], holders[m.To], holders[m.From]); err != nil {
			return err
		}
	}
	return nil
}

// runAnywhere runs the one move in a list, between the memory of two devices, where nil is the host.
func (s *Scheduler) runAnywhere(move []streams.Move, to, from *device) error {
	m := &move[0]
	job := &streams.Job{Moves: move}
	switch {
	case to == nil && from == nil:
		return s.host.runAside(job)
	case to != nil && to.handles(to, from):
		return to.runAside(job)
	case from.handles(to, from):
		return from.runAside(job)
	}
	m.Kernel = "relay"
	stage := streams.HostMemory(make([]byte, min(relayBytes, m.Bytes())))
	for piece := range m.Pieces(relayBytes, ops.DstSide) {
		in, out, _ := piece.Through(ops.DstSide, 0)
		if err := from.runAside(&streams.Job{Moves: []streams.Move{{Transfer: &in, To: stage, From: m.From, Op: m.Op, Ctx: m.Ctx}}}); err != nil {
			return err
		}
		if err := to.runAside(&streams.Job{Moves: []streams.Move{{Transfer: &out, To: m.To, From: stage, Op: m.Op, Ctx: m.Ctx}}}); err != nil {
			return err
		}
	}
	return nil
}
