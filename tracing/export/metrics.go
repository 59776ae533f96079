package export

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/sluice/sluice/tracing"
)

// metricSender keeps an exporter's errors for Shutdown. The SDK's reader would print them.
type metricSender struct {
	sdkmetric.Exporter

	mu     sync.Mutex
	failed int
	cause  error // of the first failure
}

func newMetricSender(ctx context.Context, p protocol) (s *metricSender, err error) {
	s = &metricSender{}
	if p == overGRPC {
		s.Exporter, err = otlpmetricgrpc.New(ctx, otlpmetricgrpc.WithRetry(otlpmetricgrpc.RetryConfig(retry)))
	} else {
		s.Exporter, err = otlpmetrichttp.New(ctx, otlpmetrichttp.WithRetry(otlpmetrichttp.RetryConfig(retry)))
	}
	return s, err
}

func (s *metricSender) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	if err := s.Exporter.Export(ctx, metrics); err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failed, s.cause = s.failed+1, cmp.Or(s.cause, err)
	}
	return nil
}

// finish sends the last values, and reports all loss.
func (s *metricSender) finish(ctx context.Context, provider *sdkmetric.MeterProvider) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := provider.Shutdown(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failed > 0 {
		return fmt.Errorf("%w: %d of the reports of metrics did not reach the collector: %w", ErrLost, s.failed, s.cause)
	}
	return err
}

// reportLoss makes the count of lost spans a metric, for a service that runs too long to wait for Shutdown.
func (t *Telemetry) reportLoss() error {
	_, err := t.metrics.Meter(tracing.Scope).Int64ObservableCounter("sluice.spans.lost", metric.WithUnit("{span}"),
		metric.WithDescription("Sampled spans that did not reach the collector."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(t.Stats().Lost)
			return nil
		}))
	return err
}
