// Package timeline draws what ran on which stream, for people without Jaeger.
// A [Timeline] is a span processor: give it to an SDK TracerProvider, or to
// export.Start, and give that provider to the scheduler.
//
// It keeps a small record of the most recent ops, up to a limit. The size of a
// drawing is bounded too, and the names of ops and devices stay plain text in it.
package timeline

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/tracing"
)

// DefaultLimit is the number of ops that a timeline keeps by default, at about 200 bytes each.
const DefaultLimit = 100_000

// op is what is kept of a span.
type op struct {
	name, kernel             string
	lane                     tracing.Lane
	id                       trace.SpanID
	after                    []trace.SpanID
	end                      time.Time
	queued, waiting, running time.Duration
	// lead is how long before running it began to wait.
	lead   time.Duration
	bytes  int64
	failed bool
}

// Timeline collects the spans of ops. It is safe for concurrent use, and may be drawn at any time, even after Shutdown.
type Timeline struct {
	limit int

	mu   sync.Mutex
	ring []op
	seen int
}

// New returns a timeline that keeps the last limit ops, or [DefaultLimit] if limit is not positive.
func New(limit int) *Timeline {
	if limit <= 0 {
		limit = DefaultLimit
	}
	return &Timeline{limit: limit}
}

// OnStart does nothing.
func (*Timeline) OnStart(context.Context, sdktrace.ReadWriteSpan) {}

// ForceFlush does nothing.
func (*Timeline) ForceFlush(context.Context) error { return nil }

// Shutdown does nothing.
func (*Timeline) Shutdown(context.Context) error { return nil }

// OnEnd keeps the span if it is that of an op which reached a stream.
func (t *Timeline) OnEnd(span sdktrace.ReadOnlySpan) {
	if span.InstrumentationScope().Name != tracing.Scope {
		return
	}
	o := op{name: span.Name(), id: span.SpanContext().SpanID(), end: span.EndTime(), failed: span.Status().Code == codes.Error}
	for _, a := range span.Attributes() {
		switch a.Key {
		case tracing.KeyDevice:
			o.lane.Device = a.Value.AsString()
		case tracing.KeyStream:
			o.lane.Stream = int(a.Value.AsInt64())
		case tracing.KeyUrgent:
			o.lane.Urgent = a.Value.AsBool()
		case tracing.KeyKernel:
			o.kernel = a.Value.AsString()
		case tracing.KeyBytes:
			o.bytes = a.Value.AsInt64()
		case tracing.KeyQueued:
			o.queued = fromMicros(a.Value.AsFloat64())
		case tracing.KeyWaiting:
			o.waiting = fromMicros(a.Value.AsFloat64())
		case tracing.KeyRunning:
			o.running = fromMicros(a.Value.AsFloat64())
		}
	}
	if o.lane.Device == "" {
		return
	}
	o.lead = o.waiting
	for _, event := range span.Events() {
		if event.Name == tracing.EventWaiting {
			o.lead = max(o.lead, o.end.Sub(event.Time)-o.running)
		}
	}
	for _, link := range span.Links() {
		o.after = append(o.after, link.SpanContext.SpanID())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.ring) < t.limit {
		t.ring = append(t.ring, o)
	} else {
		t.ring[t.seen%t.limit] = o
	}
	t.seen++
}

func fromMicros(us float64) time.Duration { return time.Duration(math.Round(us * 1e3)) }

// chart is a timeline laid out for drawing. Its times count from when the first op began to wait or to run.
type chart struct {
	lanes   []lane
	bars    []bar    // by start
	names   []string // of the ops, by the time that they ran, longest first
	length  time.Duration
	omitted int // earlier ops that are no longer kept
}

type lane struct {
	name string
	ops  int
	busy time.Duration
}

// bar is an op in its lane. It ran from start to stop.
type bar struct {
	*op
	row         int
	start, stop time.Duration
}

// wait returns when b began and ceased to wait.
func (b bar) wait() (from, to time.Duration) { return b.start - b.lead, b.start - b.lead + b.waiting }

func (t *Timeline) chart() *chart {
	t.mu.Lock()
	kept, seen := slices.Clone(t.ring), t.seen
	t.mu.Unlock()
	c := &chart{omitted: seen - len(kept), length: 1}

	var origin time.Time
	var lanes []tracing.Lane
	rows, spent := map[tracing.Lane]int{}, map[string]time.Duration{}
	for i := range kept {
		o := &kept[i]
		if begin := o.end.Add(-o.running - o.lead); i == 0 || begin.Before(origin) {
			origin = begin
		}
		if _, known := rows[o.lane]; !known {
			rows[o.lane], lanes = 0, append(lanes, o.lane)
		}
		if _, known := spent[o.name]; !known {
			c.names = append(c.names, o.name)
		}
		spent[o.name] += o.running
	}
	slices.SortFunc(c.names, func(a, b string) int { return cmp.Or(cmp.Compare(spent[b], spent[a]), cmp.Compare(a, b)) })
	slices.SortFunc(lanes, compareLanes)
	for row, l := range lanes {
		rows[l], c.lanes = row, append(c.lanes, lane{name: plain(l.Name(), 24)})
	}
	for i := range kept {
		o := &kept[i]
		start := o.end.Sub(origin) - o.running
		stop := start + max(o.running, 1) // so that an op which was dropped shows too
		c.bars, c.length = append(c.bars, bar{o, rows[o.lane], start, stop}), max(c.length, stop)
	}
	slices.SortStableFunc(c.bars, func(a, b bar) int { return cmp.Compare(a.start, b.start) })
	reached := make([]time.Duration, len(lanes)) // the ops of one fused launch overlap
	for _, b := range c.bars {
		l := &c.lanes[b.row]
		l.ops, l.busy = l.ops+1, l.busy+max(b.stop-max(b.start, reached[b.row]), 0)
		reached[b.row] = max(reached[b.row], b.stop)
	}
	return c
}

func compareLanes(a, b tracing.Lane) int {
	order := func(l tracing.Lane) int {
		if l.Urgent {
			return math.MinInt32 + l.Stream
		}
		return l.Stream
	}
	return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(order(a), order(b)))
}

// cell is one slice of a lane's time, when there are too many ops to draw each.
type cell struct {
	busy, waiting time.Duration
	// main is the op that ran for longest in the cell, or one that failed there.
	main *op
	most time.Duration
}

// cells cuts each lane into n equal slices.
func (c *chart) cells(n int) (rows [][]cell, width time.Duration) {
	width = (c.length-1)/time.Duration(n) + 1
	rows = make([][]cell, len(c.lanes))
	for i := range rows {
		rows[i] = make([]cell, n)
	}
	for _, b := range c.bars {
		from, to := b.wait()
		for i := from / width; i*width < b.stop; i++ {
			at, low, high := &rows[b.row][i], i*width, (i+1)*width
			at.waiting += max(min(to, high)-max(from, low), 0)
			if b.start >= high {
				continue
			}
			ran := min(b.stop, high) - max(b.start, low)
			at.busy = min(at.busy+ran, width)
			if at.main == nil || b.failed || (ran > at.most && !at.main.failed) {
				at.main, at.most = b.op, ran
			}
		}
	}
	return rows, width
}

func (c *chart) summary() string {
	text := fmt.Sprintf("%s on %s in %s", plural(len(c.bars), "op"), plural(len(c.lanes), "stream"), brief(c.length))
	if c.omitted > 0 {
		text += fmt.Sprintf(", after %d more that are not shown", c.omitted)
	}
	return text
}

func (c *chart) load(l lane) string {
	return fmt.Sprintf("%s, %.0f%% busy", plural(l.ops, "op"), 100*float64(l.busy)/float64(c.length))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// brief prints a duration to three figures.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

// plain shortens a user's text to a number of characters, and replaces those that would control a terminal or break XML.
func plain(text string, limit int) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text))
	if len(runes) > limit {
		runes = append(runes[:limit-1], '…')
	}
	return string(runes)
}
