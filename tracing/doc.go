// Package tracing is sluice's vocabulary of spans and metrics, over the
// OpenTelemetry API. A scheduler makes its own [Recorder]; users give it their
// providers and read the results by the keys below. The subpackage export sets
// up OTLP exporters, and timeline draws spans without a server.
//
// # Invariants
//
//   - An op has one span, from its submission to its end, even when it shares a
//     launch with others. Its three times add up to the span's duration.
//   - No element, fill value, scale or panic value enters a span or a metric.
//     The text of an error that a user's function returns does.
//   - A span's size and a metric's number of series are bounded, whatever the op.
//   - A panic in a provider or a span processor costs that record and nothing else.
package tracing
