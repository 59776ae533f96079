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
			_, err = bufferOf(t.work.Accesses[i].Storage).bind()
		}
		return err
	}
	if err = s.bindMoves(t); err == nil && t.aliased {
		var gather streams.Job
		if gather.Moves, err = s.detour(t); err == nil {
			err = s.runJob(&gather, t.direct)
		}
	}
	if err == nil {
		err = s.runJob(&s.job, t.direct)
	}
	if err == nil && t.span != nil {
		t.span.Launched(s.job.Moves[0].Kernel, 1)
	}
	return err
}

// detour serves an op that reads what it writes. It returns moves that gather
// every source into scratch memory, and makes the stream's job read from there.
func (s *Stream) detour(t *task) (gather []streams.Move, err error) {
	heap := s.sched.host.heaps[tensor.Host]
	if t.direct {
		heap = s.device.heaps[tensor.Device]
	}
	size := 0
	for i := range s.job.Moves {
		if m := &s.job.Moves[i]; m.From != nil {
			in, out, n := m.Through(ops.SrcSide, size)
			size += (n + ops.MaxWidth - 1) &^ (ops.MaxWidth - 1)
			gather = append(gather, streams.Move{Transfer: &in, From: m.From, Op: m.Op, Ctx: m.Ctx})
			m.Transfer = &out
		}
	}
	if t.scratch, err = s.sched.scratch(heap, size); err != nil {
		return nil, err
	}
	t.scratchPool = heap.pool
	for i := range gather {
		gather[i].To = t.scratch
	}
	for i := range s.job.Moves {
		if m := &s.job.Moves[i]; m.From != nil {
			m.From = t.scratch
		}
	}
	return gather, nil
}

// runJob runs moves to their end: on the stream's back end if they are direct,
// and otherwise each on a device that takes it.
func (s *Stream) runJob(job *streams.Job, direct bool) error {
	if direct {
		return streams.Run(s.backend, job)
	}
	for i := range job.Moves {
		if err := s.sched.runAnywhere(job.Moves[i : i+1]); err != nil {
			return err
		}
	}
	return nil
}

// holder returns the device that has m, or nil if the host can touch it.
func (s *Scheduler) holder(m *streams.Memory) *device {
	if m != nil && !m.HostSide() {
		for _, d := range s.devices {
			if d.backend == m.Device {
				return d
			}
		}
	}
	return nil
}

// runAnywhere runs the one move in a list.
func (s *Scheduler) runAnywhere(move []streams.Move) error {
	m := &move[0]
	to, from := s.holder(m.To), s.holder(m.From)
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

// scratch returns memory for the length of one op.
func (s *Scheduler) scratch(h *memoryHeap, size int) (*streams.Memory, error) {
	m, err := h.pool.Get(size, 0)
	if err != nil {
		return nil, opError("scratch memory for a source that overlaps its destination", err)
	}
	return m, nil
}
