package tracing

import (
	"cmp"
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
	unseen bool // it also waits for an op that nothing observes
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
// that it conflicts with. The other op may be running, or may have ended. It is nil if it is not observed.
func (o *Op) WaitsFor(other *Op) {
	if other == nil {
		o.unseen = true
	} else if o.Traced() {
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

// endOf returns when other ended, measured from o's start, or the far future if it has not.
func (o *Op) endOf(other *Op) time.Duration {
	end := time.Duration(other.end.Load())
	if end == 0 {
		return math.MaxInt64
	}
	return other.start.Sub(o.start) + end
}

// split divides the op's life into its three times. It waits from the head of
// the queue until its last dependency ends. Whatever else comes before it runs,
// such as a thread's waking or the device's own queue, counts as queued.
func (o *Op) split(total, measured time.Duration) (queued, waiting, running time.Duration) {
	if o.head == 0 {
		return total, 0, 0
	}
	ready := cmp.Or(o.ready, total)
	if running = total - ready; measured > 0 {
		running = min(running, measured)
	}
	met := o.head
	if o.unseen {
		met = ready
	}
	for _, other := range o.after {
		if other.lane != o.lane {
			met = max(met, o.endOf(other))
		}
	}
	waiting = min(met, total-running) - o.head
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
	} else if o.unseen {
		attrs = append(attrs, KeyWaitedFor.String("an op without a span"))
	}
	o.span.SetAttributes(attrs...)
	scratches.Put(room)

	if waiting >= noticeable {
		o.span.AddEvent(EventWaiting, trace.WithTimestamp(o.start.Add(o.head)))
	}
	if running > 0 && queued+waiting >= noticeable {
		o.span.AddEvent(EventRunning, trace.WithTimestamp(o.start.Add(queued+waiting)))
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
		if o.endOf(other) > o.endOf(o.after[0]) {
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
