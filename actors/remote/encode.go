package remote

import (
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
)

const (
	// maxList bounds the blocks, or the scales, of a move on the wire.
	maxList = 8192
	// inlineBytes bounds the data of a move that goes in its command or its outcome.
	inlineBytes = 128 << 10
	// The bounds of an op's name, and of a W3C trace state.
	maxName, maxState = 32, 512
)

// encodedSize bounds the bytes of a move's command.
func encodedSize(m *wire.Move) int {
	return commandBytes + len(m.GetData()) + len(m.GetTrace().GetState()) + 20*len(m.GetToBlocks()) + 16*len(m.GetScale())
}

// split yields transfers that together do what t does, and whose lists fit in a message.
func split(t *ops.Transfer, yield func(*ops.Transfer) error) error {
	if t.BlockCount() <= maxList && len(t.Scale) <= maxList {
		return yield(t)
	}
	first, rest := *t, *t
	if b := t.Blocks; b != nil {
		half := len(b.To) / 2
		first.Blocks = &ops.Blocks{From: b.From[:half], To: b.To[:half], SrcStep: b.SrcStep, DstStep: b.DstStep}
		rest.Blocks = &ops.Blocks{From: b.From[half:], To: b.To[half:], SrcStep: b.SrcStep, DstStep: b.DstStep}
	} else {
		low, high, widest, most := t.Coef, t.Coef, 0, 0
		for i, a := range t.Axes[:t.Rank] {
			reach := (a.N - 1) * a.Coef
			low, high = low+min(reach, 0), high+max(reach, 0)
			if reach = max(reach, -reach); reach > most {
				widest, most = i, reach
			}
		}
		if high-low < maxList {
			first.Scale, first.Bias, first.Coef = t.Scale[low:high+1], t.Bias[low:high+1], t.Coef-low
			first.Normalize()
			return yield(&first)
		}
		a := t.Axes[widest]
		half := a.N / 2
		first.Axes[widest].N, rest.Axes[widest].N = half, a.N-half
		rest.Dst, rest.Src, rest.Coef = t.Dst+half*a.Dst, t.Src+half*a.Src, t.Coef+half*a.Coef
	}
	if err := split(&first, yield); err != nil {
		return err
	}
	return split(&rest, yield)
}

// encode describes t, a part of m, with no reference to either, and without its memory.
func encode(t *ops.Transfer, m *streams.Move, urgent bool) *wire.Move {
	w := &wire.Move{
		Mode: uint32(t.Mode), DstType: uint32(t.DstType), SrcType: uint32(t.SrcType),
		DstWidth: uint32(t.DstWidth), SrcWidth: uint32(t.SrcWidth), Align: uint32(t.Align),
		Dst: int64(t.Dst), Src: int64(t.Src), Coef: int64(t.Coef), Axes: make([]int64, 0, 4*t.Rank),
		Scale: slices.Clone(t.Scale), Bias: slices.Clone(t.Bias), Urgent: urgent,
	}
	for _, a := range t.Axes[:t.Rank] {
		w.Axes = append(w.Axes, int64(a.N), int64(a.Dst), int64(a.Src), int64(a.Coef))
	}
	if t.Mode == ops.Pattern {
		w.Pattern = slices.Clone(t.Pattern[:t.DstWidth])
	}
	if b := t.Blocks; b != nil {
		w.ToBlocks, w.DstStep = convert[int64](b.To), int64(b.DstStep)
		w.FromBlocks, w.SrcStep = convert[int64](b.From), int64(b.SrcStep)
	}
	if m.Ctx != nil {
		if span := trace.SpanContextFromContext(m.Ctx); span.IsSampled() {
			traceID, spanID := span.TraceID(), span.SpanID()
			w.Trace = &wire.Trace{Op: printable(m.Op, maxName), TraceId: traceID[:], SpanId: spanID[:]}
			if state := span.TraceState().String(); len(state) <= maxState {
				w.Trace.State = state
			}
		}
	}
	return w
}

func convert[To, From int | int64](list []From) []To {
	out := make([]To, len(list))
	for i, v := range list {
		out[i] = To(v)
	}
	return out
}
