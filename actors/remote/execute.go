package remote

import (
	"context"
	"fmt"
	"time"
	"unsafe"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/internal/region"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// submitter is a scheduler or one of its streams.
type submitter interface {
	Do(context.Context, ops.Command) *actors.Completion
}

// nodeOp is a decoded move, as an op for the node's scheduler.
type nodeOp struct {
	name string
	move ops.Move
}

func (op *nodeOp) Name() string { return op.name }

func (op *nodeOp) Lower(w *ops.Work) error {
	op.move.Align = ops.MaxWidth // true of all the node's memory, whatever the client said
	op.move.Normalize()
	w.Add(&op.move)
	return nil
}

func (s *session) submit(ctx context.Context, m *wire.Move, op *nodeOp) *actors.Completion {
	op.name = spanName(m)
	if m.GetUrgent() {
		return s.node.urgent.Do(ctx, op)
	}
	return s.node.sched.Do(ctx, op)
}

func spanName(m *wire.Move) string {
	if m.GetTrace() == nil {
		return "node move"
	}
	return "node " + printable(m.GetTrace().GetOp(), maxName)
}

// unsampled returns a context under which a scheduler starts no trace.
func unsampled(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}}))
}

// contextOf returns the session's context, under the span that a move has on the client.
func (s *session) contextOf(m *wire.Move) context.Context {
	t := m.GetTrace()
	if len(t.GetTraceId()) != len(trace.TraceID{}) || len(t.GetSpanId()) != len(trace.SpanID{}) || len(t.GetState()) > maxState {
		return s.untraced
	}
	state, _ := trace.ParseTraceState(t.GetState()) // W3C says to drop a bad one
	return trace.ContextWithRemoteSpanContext(s.ctx, trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID(t.GetTraceId()), SpanID: trace.SpanID(t.GetSpanId()), TraceFlags: trace.FlagsSampled, TraceState: state,
	}))
}

// wrap makes a tensor of aligned bytes, for the caller to free.
func (n *Node) wrap(b []byte) tensor.Tensor {
	return n.sched.WrapMemory(actors.Foreign{
		Place: tensor.Place{Kind: tensor.Host}, Size: len(b), Pointer: unsafe.Pointer(unsafe.SliceData(b)), // also keeps b alive
	}, tensor.Describe(tensor.U8, len(b)))
}

// execution is a move within the node, or with its data inline, and all that it holds.
type execution struct {
	op       nodeOp
	to, from *holding
	inline   tensor.Tensor
	reply    []byte
	scratch  int // bytes of the quota
}

// move admits a move to the node's scheduler, and has its outcome follow.
func (s *session) move(id uint64, m *wire.Move) {
	e, outcome := &execution{}, &wire.Outcome{Id: id}
	var share int64
	err := s.prepare(e, m)
	if err == nil {
		share = weight(m, &e.op.move.Transfer)
		err = s.window.Acquire(s.ctx, share)
	}
	if err != nil {
		s.letGo(e)
		s.answer(outcome, err)
		return
	}
	var began time.Time
	if m.GetTrace() != nil {
		began = time.Now()
	}
	done := s.submit(s.contextOf(m), m, &e.op)
	finish := func() {
		err := done.Wait(context.Background()) // the session's end drops the op
		if s.letGo(e); err == nil {
			outcome.Data = e.reply
		}
		if !began.IsZero() {
			outcome.Elapsed = int64(time.Since(began))
		}
		s.post(outcome, err, share)
	}
	select {
	case <-done.Done():
		finish()
	default:
		s.workers.Go(finish)
	}
}

// prepare checks a move against the client's memory, and binds it.
func (s *session) prepare(e *execution, m *wire.Move) (err error) {
	move, fills := &e.op.move, m.GetMode() == uint32(ops.Pattern)
	dstSize, srcSize := int(m.GetReplySize()), len(m.GetData())
	if max(dstSize, srcSize) > inlineBytes || (m.GetTo() == 0 && (m.GetFrom() == 0 || fills)) {
		return fmt.Errorf("%w: a move needs memory on the node, and has at most %d bytes inline", ops.ErrInvalid, inlineBytes)
	}
	if m.GetTo() != 0 {
		if e.to, err = s.hold(m.GetTo()); err != nil {
			return err
		}
		move.To, dstSize = e.to.tensor.Storage(), e.to.tensor.Bytes()
	}
	if m.GetFrom() != 0 && !fills {
		if e.from, err = s.hold(m.GetFrom()); err != nil {
			return err
		}
		move.From, srcSize = e.from.tensor.Storage(), e.from.tensor.Bytes()
	}
	if err := decode(&move.Transfer, m, dstSize, srcSize); err != nil {
		return err
	}
	switch {
	case e.to == nil:
		e.reply = aligned(dstSize)
		e.inline = s.node.wrap(e.reply)
		move.To = e.inline.Storage()
		return e.inline.Err()
	case e.from == nil && !fills:
		e.inline = s.node.wrap(append(aligned(srcSize)[:0], m.GetData()...))
		move.From = e.inline.Storage()
		return e.inline.Err()
	case e.from == e.to:
		// The scheduler copies a source that may overlap its destination, and the client pays for that.
		var written, read region.Region
		move.Footprint(&written, ops.DstSide, 0)
		move.Footprint(&read, ops.SrcSide, 0)
		if size := move.Len() * move.BlockCount() * move.SrcWidth; written.Overlaps(&read) {
			if err = s.charge(size); err == nil {
				e.scratch = size
			}
		}
	}
	return err
}

func (s *session) letGo(e *execution) {
	e.to.release()
	e.from.release()
	s.used.Add(-int64(e.scratch))
	if e.inline.Storage() != nil {
		_ = e.inline.Free() // this is its only Free
	}
}
