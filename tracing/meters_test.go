package tracing_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

// collect returns each sum, and each histogram's count, by "name{attributes}".
func collect(t *testing.T, reader sdkmetric.Reader) map[string]int64 {
	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	all := map[string]int64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			add := func(set attribute.Set, n int64) {
				all[m.Name+"{"+strings.ReplaceAll(set.Encoded(attribute.DefaultEncoder()), "sluice.", "")+"}"] = n
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(p.Attributes, int64(p.Count))
				}
			}
		}
	}
	return all
}

func expect(t *testing.T, got, want map[string]int64) {
	t.Helper()
	for series, n := range want {
		if have, ok := got[series]; !ok || have != n {
			t.Errorf("%s is %d, want %d; all: %v", series, have, n, got)
		}
	}
}

func meteredRig(t *testing.T, provider *sdkmetric.MeterProvider) *rig {
	return newRig(t, actors.Config{MeterProvider: provider, MemoryLimit: 1 << 20}, sdktrace.WithSampler(sdktrace.NeverSample()))
}

func TestMetricsCountUnsampledOps(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	r, second := meteredRig(t, provider), meteredRig(t, provider)
	ctx, a, b := t.Context(), r.Alloc(tensor.F32, 256), r.Alloc(tensor.F32, 256)
	defer second.Alloc(tensor.U8, 4096).Free()
	release := r.stall(2)
	for range 3 {
		r.Stream(2).Copy(ctx, a, b)
	}
	r.Stream(2).Do(ctx, returning("step", errors.New("no")))
	r.Copy(ctx, r.Alloc(tensor.U8, 0), b)
	expect(t, collect(t, reader), map[string]int64{
		"sluice.queue.depth{device=cpu,stream=2}":                5,
		"sluice.queue.depth{device=cpu,stream=0}":                0,
		"sluice.pool.usage{device=cpu,memory=device,state=used}": 2048 + 4096,
		"sluice.pool.limit{device=cpu,memory=device}":            2 << 20,
	})
	release()
	r.close()
	second.close()

	got := collect(t, reader)
	expect(t, got, map[string]int64{
		"sluice.ops{device=cpu,op=copy}":                        3,
		"sluice.bytes{device=cpu,op=copy}":                      3 * 2048,
		"sluice.op.duration{device=cpu,op=copy}":                3,
		"sluice.op.delay{device=cpu,op=copy}":                   3,
		"sluice.failures{error.type=_OTHER,device=cpu,op=step}": 1,
		"sluice.failures{error.type=invalid,op=copy}":           1,
	})
	if _, ok := got["sluice.queue.depth{device=cpu,stream=2}"]; ok || len(r.spans.Ended()) > 0 {
		t.Error("a closed scheduler still reports its queues, or an unsampled op has a span")
	}
}

type userKind string

func (k userKind) Error() string     { return string(k) }
func (k userKind) ErrorType() string { return string(k) }

func TestSeriesAreBounded(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	r := meteredRig(t, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	for i := range 500 {
		r.Stream(0).Do(t.Context(), returning(fmt.Sprint("request ", i), userKind(fmt.Sprint(i))))
	}
	r.FillZero(t.Context(), r.Alloc(tensor.U8, 1))
	r.close()
	expect(t, collect(t, reader), map[string]int64{
		"sluice.ops{device=cpu,op=request 63}":                   1,
		"sluice.ops{device=cpu,op=fill_zero}":                    1,
		"sluice.failures{error.type=_OTHER,device=cpu,op=other}": 500 - 64,
	})
}
