// Package export sets up OpenTelemetry's SDK and OTLP exporters for a program
// that has no providers of its own, from the standard OTEL_* variables.
//
// # Invariants
//
//   - Nothing is exported or dialled unless an endpoint is set.
//   - Ending a span never waits for the collector. A span that does not reach it is counted.
//   - [Telemetry.Shutdown] waits for the collector for ten seconds at most, whatever it does.
//   - No global is changed, and no failure to export is printed.
package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
)

// Shutdown waits for at most shutdownLimit, and for at most patience since the collector last took something.
const (
	shutdownLimit = 10 * time.Second
	patience      = 3 * time.Second
)

// ErrLost reports spans or metrics that did not reach the collector.
var ErrLost = errors.New("telemetry was lost")

// Config configures [Start]. The zero value is usable.
type Config struct {
	// Service names the program, unless OTEL_SERVICE_NAME does. The default is "sluice".
	Service string
	// Processors see every sampled span, whether or not it is exported. Shutdown shuts them down.
	Processors []sdktrace.SpanProcessor
}

// Telemetry holds the providers to give to a scheduler. It is safe for concurrent use.
type Telemetry struct {
	traces  *sdktrace.TracerProvider // nil if nothing would see a span
	spans   *spanQueue               // nil if spans are not exported
	metrics *sdkmetric.MeterProvider // nil if metrics are not exported
	sender  *metricSender

	once sync.Once
	err  error
}

// Start reads the environment and makes the providers. It does not contact the collector.
func Start(ctx context.Context, config Config) (*Telemetry, error) {
	t := &Telemetry{}
	if err := t.start(ctx, config); err != nil {
		return nil, errors.Join(fmt.Errorf("telemetry: %w", err), t.Shutdown(ctx))
	}
	return t, nil
}

func (t *Telemetry) start(ctx context.Context, config Config) error {
	spanProtocol, spanErr := protocolFor("TRACES")
	metricProtocol, metricErr := protocolFor("METRICS")
	if err := cmp.Or(spanErr, metricErr); err != nil {
		return err
	}
	if spanProtocol == off && metricProtocol == off && len(config.Processors) == 0 {
		return nil
	}
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", cmp.Or(config.Service, "sluice"))),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}

	var options []sdktrace.TracerProviderOption
	if spanProtocol != off {
		if t.spans, err = newSpanQueue(ctx, spanProtocol); err != nil {
			return err
		}
		// It comes first, so that a panic in another processor does not cost it the span.
		options = append(options, sdktrace.WithSpanProcessor(t.spans))
	}
	for _, p := range config.Processors {
		options = append(options, sdktrace.WithSpanProcessor(p))
	}
	if len(options) > 0 {
		t.traces = sdktrace.NewTracerProvider(append(options, sdktrace.WithResource(service))...)
	}

	if metricProtocol == off {
		return nil
	}
	if t.sender, err = newMetricSender(ctx, metricProtocol); err != nil {
		return err
	}
	t.metrics = sdkmetric.NewMeterProvider(sdkmetric.WithResource(service), sdkmetric.WithReader(sdkmetric.NewPeriodicReader(t.sender)))
	return t.reportLoss()
}

// TracerProvider is never nil. It records nothing if there is no endpoint and no processor.
func (t *Telemetry) TracerProvider() trace.TracerProvider {
	if t.traces == nil {
		return tracenoop.NewTracerProvider()
	}
	return t.traces
}

// MeterProvider is never nil. It records nothing unless metrics are exported, which
// takes OTEL_EXPORTER_OTLP_METRICS_ENDPOINT, or OTEL_METRICS_EXPORTER=otlp beside the
// common endpoint. That endpoint is often a Jaeger, which refuses metrics.
func (t *Telemetry) MeterProvider() metric.MeterProvider {
	if t.metrics == nil {
		return metricnoop.NewMeterProvider()
	}
	return t.metrics
}

// Exporting reports whether spans are sent to a collector.
func (t *Telemetry) Exporting() bool { return t.spans != nil }

// Stats counts the sampled spans that have ended.
type Stats struct {
	// Exported spans were accepted by the collector, and Pending ones are on their way.
	Exported, Pending int64
	// Lost spans found the queue full, or were in a batch that the collector did not accept in full.
	Lost int64
}

// Stats returns the counts so far. After Shutdown none is pending.
func (t *Telemetry) Stats() Stats {
	if t.spans == nil {
		return Stats{}
	}
	stats, _ := t.spans.state()
	return stats
}

// Shutdown sends what is pending and stops the exporters. Call it after the
// scheduler is closed. It gives up when ctx ends, when the collector has taken
// nothing for three seconds, or after ten. If anything was ever lost, it returns
// an [ErrLost] that says how much and why. Later calls return the same.
func (t *Telemetry) Shutdown(ctx context.Context) error {
	t.once.Do(func() {
		var errs [3]error
		var both sync.WaitGroup
		if t.metrics != nil {
			both.Go(func() { errs[0] = t.sender.finish(ctx, t.metrics) })
		}
		if t.spans != nil {
			errs[1] = t.spans.finish(ctx)
		}
		if t.traces != nil {
			// The processors are shut down even if the collector has used up ctx.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
			defer cancel()
			errs[2] = t.traces.Shutdown(ctx)
		}
		both.Wait()
		t.err = errors.Join(errs[:]...)
	})
	return t.err
}
