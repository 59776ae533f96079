package export_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	metricspb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tracing/export"
)

const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT"

// TestMain keeps the tests from the collector of whoever runs them, and fails if the SDK reports an error, which it would print.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			os.Unsetenv(name)
		}
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Fatal("the SDK would print: ", err) }))
	goleak.VerifyTestMain(m)
}

// collector takes OTLP over HTTP and gRPC.
type collector struct {
	tracepb.UnimplementedTraceServiceServer
	mu      sync.Mutex
	spans   int
	service string
	metrics []string
}

func (c *collector) Export(_ context.Context, request *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, a := range resource.Resource.Attributes {
			if a.Key == "service.name" {
				c.service = a.Value.GetStringValue()
			}
		}
		for _, scope := range resource.ScopeSpans {
			c.spans += len(scope.Spans)
		}
	}
	return &tracepb.ExportTraceServiceResponse{}, nil
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var spans tracepb.ExportTraceServiceRequest
	var metrics metricspb.ExportMetricsServiceRequest
	switch {
	case r.URL.Path == "/v1/traces" && proto.Unmarshal(body, &spans) == nil:
		_, _ = c.Export(r.Context(), &spans)
	case r.URL.Path == "/v1/metrics" && proto.Unmarshal(body, &metrics) == nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, scope := range metrics.ResourceMetrics[0].ScopeMetrics {
			for _, m := range scope.Metrics {
				c.metrics = append(c.metrics, m.Name)
			}
		}
	default:
		w.WriteHeader(http.StatusBadRequest)
	}
}

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv(endpoint, server.URL)
	return server
}

// run submits n ops with the provided set-up, and returns once they have ended.
func run(t *testing.T, n int, config export.Config) *export.Telemetry {
	t.Helper()
	telemetry, err := export.Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	sched, err := actors.Start(actors.Config{TracerProvider: telemetry.TracerProvider(), MeterProvider: telemetry.MeterProvider()})
	if err != nil {
		t.Fatal(err)
	}
	a := sched.Alloc(tensor.U8, 8)
	for i := range n {
		sched.Stream(i%4).FillZero(t.Context(), a)
	}
	if err := sched.Close(t.Context()); err != nil {
		t.Fatal(err)
	}
	return telemetry
}

func TestABurstLosesNoSpan(t *testing.T) {
	var c collector
	burstOver := make(chan struct{})
	serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-burstOver
		c.ServeHTTP(w, r)
	}))
	global := otel.GetTracerProvider()
	telemetry := run(t, 20_000, export.Config{Service: "burst"})
	close(burstOver)
	if err := telemetry.Shutdown(t.Context()); err != nil || telemetry.Stats() != (export.Stats{Exported: 20_000}) {
		t.Errorf("%+v, %v", telemetry.Stats(), err)
	}
	if c.spans != 20_000 || c.service != "burst" || c.metrics != nil || otel.GetTracerProvider() != global {
		t.Errorf("the collector got %d spans of %q and metrics %v, or the global provider changed", c.spans, c.service, c.metrics)
	}
}

func TestGRPC(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var c collector
	server := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(server, &c)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	t.Setenv(endpoint, "http://"+listener.Addr().String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	t.Setenv("OTEL_SERVICE_NAME", "named")
	if err := run(t, 3000, export.Config{Service: "default"}).Shutdown(t.Context()); err != nil || c.spans != 3000 || c.service != "named" {
		t.Errorf("%d spans of %q, %v", c.spans, c.service, err)
	}
}

func TestMetricsAreExportedOnRequest(t *testing.T) {
	var c collector
	serve(t, &c)
	t.Setenv("OTEL_METRICS_EXPORTER", "otlp")
	err := run(t, 1, export.Config{}).Shutdown(t.Context())
	if got := strings.Join(c.metrics, " "); err != nil || !strings.Contains(got, "sluice.ops") || !strings.Contains(got, "sluice.spans.lost") {
		t.Errorf("metrics %v, %v", got, err)
	}
}

func TestLossIsCountedAndExplained(t *testing.T) {
	refuse := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no token", http.StatusUnauthorized) }
	hang := func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	hangUp := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		ctx     context.Context
		cause   string
	}{
		"refuses":                {refuse, t.Context(), "no token"},
		"hangs":                  {hang, t.Context(), "took nothing for 3s"},
		"hangs up, with no time": {hangUp, ended, ""},
	} {
		t.Run(name, func(t *testing.T) {
			serve(t, c.handler)
			t.Setenv("OTEL_BSP_MAX_QUEUE_SIZE", "100")
			t.Setenv("OTEL_METRICS_EXPORTER", "otlp")
			extra := tracetest.NewSpanRecorder()
			telemetry := run(t, 1000, export.Config{Processors: []sdktrace.SpanProcessor{extra}})
			if pending := telemetry.Stats().Pending; pending > 100 {
				t.Errorf("%d spans are pending", pending)
			}
			err := telemetry.Shutdown(c.ctx)
			if !errors.Is(err, export.ErrLost) || !strings.Contains(err.Error(), "1000 of 1000 spans") || !strings.Contains(err.Error(), c.cause) {
				t.Errorf("Shutdown: %v", err)
			}
			if telemetry.Stats() != (export.Stats{Lost: 1000}) || len(extra.Ended()) != 1000 || !errors.Is(telemetry.Shutdown(t.Context()), err) {
				t.Errorf("%+v, and the extra processor saw %d", telemetry.Stats(), len(extra.Ended()))
			}
		})
	}
}

func TestABusyCollectorIsTriedAgain(t *testing.T) {
	var c collector
	var first sync.Once
	serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first.Do(func() { r.Body = io.NopCloser(&bytes.Buffer{}); w.WriteHeader(http.StatusServiceUnavailable) })
		c.ServeHTTP(w, r)
	}))
	if err := run(t, 10, export.Config{}).Shutdown(t.Context()); err != nil || c.spans != 10 {
		t.Errorf("%d spans, %v", c.spans, err)
	}
}

func TestSwitchedOff(t *testing.T) {
	for name, value := range map[string]string{endpoint: "", "OTEL_SDK_DISABLED": "TRUE", "OTEL_TRACES_EXPORTER": "none"} {
		t.Run(name, func(t *testing.T) {
			serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the collector was called") }))
			t.Setenv(name, value)
			extra := tracetest.NewSpanRecorder()
			for _, processors := range [][]sdktrace.SpanProcessor{nil, {extra}} {
				telemetry := run(t, 5, export.Config{Processors: processors})
				if telemetry.Exporting() {
					t.Fatal("it exports")
				}
				if err := telemetry.Shutdown(t.Context()); err != nil {
					t.Error(err)
				}
			}
			if len(extra.Ended()) != 5 {
				t.Errorf("the extra processor saw %d spans", len(extra.Ended()))
			}
		})
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	address := serve(t, &collector{}).Listener.Addr().String()
	for name, value := range map[string]string{
		endpoint: address, "OTEL_EXPORTER_OTLP_PROTOCOL": "udp", "OTEL_TRACES_EXPORTER": "zipkin",
		"OTEL_BSP_MAX_QUEUE_SIZE": "-1", "OTEL_RESOURCE_ATTRIBUTES": "team",
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			if _, err := export.Start(t.Context(), export.Config{}); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
		})
	}
}
