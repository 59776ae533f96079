package tracing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sluice/sluice/ops"
)

// maxLabels is how many names of users' ops get series of their own. Later ones count as "other".
const maxLabels = 64

var builtIn = []string{
	ops.FillZero{}.Name(), ops.Fill{}.Name(), ops.Copy{}.Name(), ops.Cast{}.Name(), ops.Dequantize{}.Name(),
	ops.Materialize{}.Name(), ops.PrintSample{}.Name(), ops.CopyBlocks{}.Name(), ops.Concat{}.Name(),
	ops.Pad{}.Name(), ops.ClearMarks{}.Name(), "read", "export",
}

// latencies are the histograms' bounds in seconds. The SDK's own are meant for milliseconds.
var latencies = metric.WithExplicitBucketBoundaries(1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1, 3, 10)

// meters holds a scheduler's instruments.
type meters struct {
	ops, bytes, failures metric.Int64Counter
	duration, delay      metric.Float64Histogram
	gauges               metric.Registration

	// known is replaced, never changed, so that an op reads it without a lock.
	known  atomic.Pointer[map[seriesKey]*series]
	mu     sync.Mutex
	labels map[string]bool
}

type seriesKey struct{ op, device string }

// series holds the options for one name on one device, ready made.
type series struct {
	attrs  []attribute.KeyValue
	add    []metric.AddOption
	record []metric.RecordOption
}

func newMeters(meter metric.Meter, state func() Snapshot) (*meters, error) {
	m := &meters{labels: map[string]bool{}}
	m.known.Store(&map[seriesKey]*series{})
	var errs [6]error
	m.ops, errs[0] = meter.Int64Counter("sluice.ops", metric.WithUnit("{op}"),
		metric.WithDescription("Ops that have ended, failed and refused ones included."))
	m.bytes, errs[1] = meter.Int64Counter("sluice.bytes", metric.WithUnit("By"),
		metric.WithDescription("Bytes read plus bytes written by the ops that succeeded."))
	m.failures, errs[2] = meter.Int64Counter("sluice.failures", metric.WithUnit("{op}"),
		metric.WithDescription("Ops that failed, were dropped or were refused."))
	m.duration, errs[3] = meter.Float64Histogram("sluice.op.duration", metric.WithUnit("s"), latencies,
		metric.WithDescription("Time from an op's submission to its end."))
	m.delay, errs[4] = meter.Float64Histogram("sluice.op.delay", metric.WithUnit("s"), latencies,
		metric.WithDescription("Time from an op's submission to its launch."))
	if errors.Join(errs[:]...) == nil {
		m.gauges, errs[5] = observe(meter, state)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return nil, fmt.Errorf("metrics: %w", err)
	}
	return m, nil
}

// observe reports the scheduler's state. The instruments are sums, so that those of several schedulers add up.
func observe(meter metric.Meter, state func() Snapshot) (metric.Registration, error) {
	depth, depthErr := meter.Int64ObservableUpDownCounter("sluice.queue.depth", metric.WithUnit("{op}"),
		metric.WithDescription("Ops that a stream has admitted and not ended."))
	usage, usageErr := meter.Int64ObservableUpDownCounter("sluice.pool.usage", metric.WithUnit("By"),
		metric.WithDescription("Memory that a pool has handed out or keeps cached."))
	limit, limitErr := meter.Int64ObservableUpDownCounter("sluice.pool.limit", metric.WithUnit("By"),
		metric.WithDescription("The most memory that a pool may hold, if it has a limit."))
	if err := errors.Join(depthErr, usageErr, limitErr); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		now := state()
		for _, s := range now.Streams {
			o.ObserveInt64(depth, int64(s.Queued), metric.WithAttributes(s.appendTo(nil)...))
		}
		for _, p := range now.Pools {
			device, memory := KeyDevice.String(p.Device), KeyMemory.String(p.Kind.String())
			o.ObserveInt64(usage, int64(p.InUse), metric.WithAttributes(device, memory, KeyState.String("used")))
			o.ObserveInt64(usage, int64(p.Cached), metric.WithAttributes(device, memory, KeyState.String("cached")))
			if p.Limit > 0 {
				o.ObserveInt64(limit, int64(p.Limit), metric.WithAttributes(device, memory))
			}
		}
		return nil
	}, depth, usage, limit)
}

func (m *meters) count(o *Op, bytes int, total time.Duration, err error) {
	defer contain()
	s := m.seriesOf(seriesKey{o.name, o.lane.Device})
	m.ops.Add(o.Ctx, 1, s.add...)
	m.duration.Record(o.Ctx, total.Seconds(), s.record...)
	if o.ready > 0 {
		m.delay.Record(o.Ctx, o.ready.Seconds(), s.record...)
	}
	if err == nil {
		m.bytes.Add(o.Ctx, int64(bytes), s.add...)
		return
	}
	m.failures.Add(o.Ctx, 1, metric.WithAttributes(append(slices.Clip(s.attrs), KeyErrorType.String(errorType(err)))...))
}

func (m *meters) seriesOf(key seriesKey) *series {
	if s := (*m.known.Load())[key]; s != nil {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.labels[key.op] || slices.Contains(builtIn, key.op):
	case len(m.labels) < maxLabels:
		m.labels[key.op] = true
	default:
		key.op = "other"
	}
	known := *m.known.Load()
	if s := known[key]; s != nil {
		return s
	}
	s := &series{attrs: []attribute.KeyValue{KeyOp.String(clip(key.op, maxName))}}
	if key.device != "" { // a refused op has none
		s.attrs = append(s.attrs, KeyDevice.String(key.device))
	}
	set := metric.WithAttributes(s.attrs...)
	s.add, s.record = []metric.AddOption{set}, []metric.RecordOption{set}
	known = maps.Clone(known)
	known[key] = s
	m.known.Store(&known)
	return s
}
