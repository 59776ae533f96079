package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

var (
	errQueueFull = errors.New("the queue was full; the collector is slower than the program")
	errSilent    = fmt.Errorf("the collector took nothing for %v", patience)
	errTooSlow   = fmt.Errorf("the collector had not taken them all after %v", shutdownLimit)
	errShutDown  = errors.New("they ended after Shutdown")
)

// retry starts sooner than the SDK's 5 s, so that one refusal does not outlast Shutdown's patience.
var retry = otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 200 * time.Millisecond, MaxInterval: 2 * time.Second, MaxElapsedTime: 30 * time.Second}

// spanQueue keeps the books of the SDK's batch processor, which by itself drops
// spans without a count and prints its errors. It stands on both sides of it: it
// lets no more spans in than fit, and it sees how each batch fares.
type spanQueue struct {
	sdktrace.SpanProcessor
	capacity int64
	// sending ends when Shutdown gives up.
	sending  context.Context
	giveUp   context.CancelCauseFunc
	progress chan struct{}

	mu     sync.Mutex
	stats  Stats
	cause  error // of the first loss
	closed bool
}

func newSpanQueue(ctx context.Context, p protocol) (*spanQueue, error) {
	// The queue holds a burst of three times 20,000 ops. A batch stays within gRPC's 4 MiB.
	capacity, capacityErr := count("OTEL_BSP_MAX_QUEUE_SIZE", 1<<16)
	batch, batchErr := count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 1024)
	err := cmp.Or(capacityErr, batchErr)
	if err != nil {
		return nil, err
	}
	var exporter sdktrace.SpanExporter
	if p == overGRPC {
		exporter, err = otlptracegrpc.New(ctx, otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(retry)))
	} else {
		exporter, err = otlptracehttp.New(ctx, otlptracehttp.WithRetry(retry))
	}
	if err != nil {
		return nil, err
	}
	q := &spanQueue{capacity: int64(capacity), progress: make(chan struct{}, 1)}
	q.sending, q.giveUp = context.WithCancelCause(context.Background())
	// The spare places are for the markers that ForceFlush queues.
	const spare = 1024
	q.SpanProcessor = sdktrace.NewBatchSpanProcessor(spanSender{exporter, q},
		sdktrace.WithMaxQueueSize(capacity+spare), sdktrace.WithMaxExportBatchSize(min(batch, capacity)))
	return q, nil
}

func (q *spanQueue) OnEnd(span sdktrace.ReadOnlySpan) {
	if !span.SpanContext().IsSampled() {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		q.lose(1, errShutDown)
	case q.stats.Pending >= q.capacity:
		q.lose(1, errQueueFull)
	default:
		q.stats.Pending++
		q.SpanProcessor.OnEnd(span)
	}
}

// lose needs q.mu. What the collector said explains a full queue, so it takes that cause's place.
func (q *spanQueue) lose(n int64, cause error) {
	q.stats.Lost += n
	if q.cause == nil || errors.Is(q.cause, errQueueFull) {
		q.cause = cause
	}
}

func (q *spanQueue) state() (Stats, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.stats, q.cause
}

// finish drains the queue for as long as that is worth waiting for, and reports all loss.
func (q *spanQueue) finish(ctx context.Context) error {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	ctx, cancel := context.WithTimeoutCause(ctx, shutdownLimit, errTooSlow)
	defer cancel()
	// Once sending has ended every batch fails at once, so the drain needs no deadline of its own.
	drained := make(chan error, 1)
	go func() { drained <- q.Shutdown(context.WithoutCancel(ctx)) }()
	for q.sending.Err() == nil {
		select {
		case err := <-drained:
			drained <- err
			q.giveUp(nil)
		case <-q.progress:
		case <-time.After(patience):
			q.giveUp(errSilent)
		case <-ctx.Done():
			q.giveUp(context.Cause(ctx))
		}
	}
	err := <-drained
	if stats, cause := q.state(); stats.Lost > 0 {
		return fmt.Errorf("%w: %d of %d spans did not reach the collector: %w", ErrLost, stats.Lost, stats.Lost+stats.Exported, cause)
	}
	return err
}

// spanSender is the exporter as the batch processor sees it. It never fails.
type spanSender struct {
	sdktrace.SpanExporter
	queue *spanQueue
}

func (s spanSender) ExportSpans(ctx context.Context, spans []sdktrace.ReadOnlySpan) error {
	q, n := s.queue, int64(len(spans))
	err := context.Cause(q.sending)
	if err == nil {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(q.sending, cancel)()
		if err = s.SpanExporter.ExportSpans(ctx, spans); err != nil && q.sending.Err() != nil {
			err = fmt.Errorf("%w (%w)", context.Cause(q.sending), err)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stats.Pending -= n; err != nil {
		q.lose(n, err)
		return nil
	}
	q.stats.Exported += n
	select {
	case q.progress <- struct{}{}:
	default:
	}
	return nil
}
