package tracing

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/ops"
)

const (
	// maxLinks bounds a span's links. An op waits for at most one op on each stream.
	maxLinks = 32
	// noticeable is the shortest delay whose end is marked by an event, which Jaeger draws as a tick on the bar.
	noticeable = 50 * time.Microsecond
)

// Op observes one op. The scheduler calls its methods in the order in which
// they are declared, one at a time, and none on a nil Op. A refused op gets
// only End. A dropped one may miss Ready and Launched.
type Op struct {
	// Ctx carries the op's span, if it has one. It never changes.
	Ctx context.Context

	// The ops that wait for this one read these, which do not change after Admitted.
	name  string
	lane  Lane
	span  trace.Span // nil if only metrics are kept
	start time.Time

	// The moments are measured from start, and are 0 until they have come.
	head, ready time.Duration
	end         atomic.Int64

	meters *meters
	work   *ops.Work
	after  []*Op
	kernel string
	fused  int
}

// Traced reports whether the op has a span, and so needs its tensors described and its launch timed.
// It may be called at any time, and on a nil Op.
func (o *Op) Traced() bool { return o != nil && o.span != nil }

func (o *Op) now() time.Duration { return max(time.Since(o.start), 1) }

// Admitted notes the op's stream and what it touches. The scheduler's lock is
// held, so it must be cheap. The work stays valid until End returns.
func (o *Op) Admitted(lane Lane, work *ops.Work) { o.lane, o.work = lane, work }

// AtHead notes that the ops before this one on its stream have been launched.
func (o *Op) AtHead() {
	if o.Traced() {
		o.head = o.now()
	}
}

// WaitsFor links to an op that had not ended when this one was admitted, and
// that it conflicts with. The other op may be running, or may have ended.
func (o *Op) WaitsFor(other *Op) {
	if o.Traced() {
		o.after = append(o.after, other)
	}
}

// Ready notes that the op's dependencies are met, and that it is about to be launched.
func (o *Op) Ready() { o.ready = o.now() }

// Launched notes the kernel chosen, and the number of ops in the same launch.
func (o *Op) Launched(kernel string, fused int) { o.kernel, o.fused = kernel, fused }

// End finishes the op. The duration is what the device measured for the whole launch, or 0.
func (o *Op) End(measured time.Duration, err error) {
	total := o.now()
	o.end.Store(int64(total))
	bytes := bytesOf(o.work)
	if o.meters != nil {
		o.meters.count(o, bytes, total, err)
	}
	if o.Traced() {
		o.endSpan(bytes, total, measured, err)
	}
	// A conflict table may keep the Op, and must not keep the chain of all before it.
	o.work, o.after = nil, nil
}

// endsAt returns when other ended, measured from o's start. It is 0 if that was earlier or is not known.
func (o *Op) endsAt(other *Op) time.Duration {
	end := time.Duration(other.end.Load())
	if end == 0 {
		return 0
	}
	return max(other.start.Sub(o.start)+end, 0)
}

// split divides the op's life into its three times.
func (o *Op) split(total, measured time.Duration) (queued, waiting, running time.Duration) {
	switch {
	case o.head == 0:
		return total, 0, 0
	case o.ready == 0:
		return o.head, total - o.head, 0
	}
	waiting, running = o.ready-o.head, total-o.ready
	if measured > 0 && measured < running {
		// The rest passed on the device: waiting until the last dependency ended, and otherwise queued.
		var held time.Duration
		for _, other := range o.after {
			if other.lane != o.lane {
				held = max(held, o.endsAt(other)-o.ready)
			}
		}
		waiting, running = waiting+min(held, running-measured), measured
	}
	return total - waiting - running, waiting, running
}

// scratch holds a span's attributes until the SDK has copied them.
type scratch struct {
	attrs [28]attribute.KeyValue
	text  [512]byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (o *Op) endSpan(bytes int, total, measured time.Duration, err error) {
	defer contain()
	queued, waiting, running := o.split(total, measured)
	room := scratches.Get().(*scratch)
	attrs := append(room.attrs[:0], KeyQueued.Float64(micros(queued)), KeyWaiting.Float64(micros(waiting)), KeyRunning.Float64(micros(running)))
	if o.work != nil {
		attrs = append(o.lane.appendTo(attrs), KeyBytes.Int(bytes))
		attrs = describe(attrs, room.text[:0], o.work)
		if err == nil && running > 0 && len(o.work.Moves) > 0 {
			attrs = append(attrs, KeyRate.Float64(math.Round(1e3*float64(bytes)/float64(running))/1e3))
		}
	}
	if o.kernel != "" {
		attrs = append(attrs, KeyKernel.String(o.kernel))
	}
	if o.fused > 1 {
		attrs = append(attrs, KeyFused.Int(o.fused))
	}
	if last := o.link(); last != nil {
		attrs = append(attrs, KeyWaitedFor.String(clip(last.name, maxName)+" on "+last.lane.Name()))
	}
	o.span.SetAttributes(attrs...)
	scratches.Put(room)

	if waiting >= noticeable {
		o.span.AddEvent("waiting for dependencies", trace.WithTimestamp(o.start.Add(queued)))
	}
	if running > 0 && queued+waiting >= noticeable {
		o.span.AddEvent("running", trace.WithTimestamp(o.start.Add(queued+waiting)))
	}
	setOutcome(o.span, err)
	o.span.End(trace.WithTimestamp(o.start.Add(total)))
}

// link links the span to the ops that it waited for, and returns the one that ended last.
func (o *Op) link() *Op {
	if len(o.after) == 0 {
		return nil
	}
	for i, other := range o.after {
		if o.endsAt(other) > o.endsAt(o.after[0]) {
			o.after[0], o.after[i] = other, o.after[0]
		}
	}
	for _, other := range o.after[:min(len(o.after), maxLinks)] {
		if other.Traced() {
			o.span.AddLink(trace.Link{SpanContext: other.span.SpanContext()})
		}
	}
	return o.after[0]
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
