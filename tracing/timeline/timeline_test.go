package timeline_test

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/tracing"
	"github.com/sluice/sluice/tracing/timeline"
)

// span describes an op. Its times are in microseconds.
type span struct {
	id, after              int
	name, device           string
	stream                 int
	waiting, running, stop int
	failed                 bool
}

func identify(id int) trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{byte(id), byte(id >> 8), byte(id >> 16)}})
}

func (s span) addTo(t *timeline.Timeline) {
	stub := tracetest.SpanStub{
		Name: s.name, SpanContext: identify(s.id), InstrumentationScope: instrumentation.Scope{Name: tracing.Scope},
		EndTime: time.Unix(1, int64(s.stop)*1000),
		Attributes: []attribute.KeyValue{
			tracing.KeyDevice.String(s.device), tracing.KeyStream.Int(s.stream), tracing.KeyKernel.String(s.name),
			tracing.KeyWaiting.Float64(float64(s.waiting)), tracing.KeyRunning.Float64(float64(s.running)),
		},
	}
	if s.after != 0 {
		stub.Links = []sdktrace.Link{{SpanContext: identify(s.after)}}
	}
	if s.failed {
		stub.Status.Code = codes.Error
	}
	t.OnEnd(stub.Snapshot())
}

// picture is both drawings of a timeline, with the SVG parsed.
type picture struct {
	text     string
	svgBytes int
	elements map[string]int
	words    []string
}

func draw(t *testing.T, line *timeline.Timeline) picture {
	t.Helper()
	var svg, text bytes.Buffer
	if err := errors.Join(line.WriteSVG(&svg), line.WriteText(&text, 45)); err != nil {
		t.Fatal(err)
	}
	p := picture{text: text.String(), svgBytes: svg.Len(), elements: map[string]int{}}
	for decoder := xml.NewDecoder(&svg); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return p
		} else if err != nil {
			t.Fatal(err)
		}
		switch token := token.(type) {
		case xml.StartElement:
			p.elements[token.Name.Local]++
		case xml.CharData:
			p.words = append(p.words, string(token))
		}
	}
}

func (p picture) says(text string) bool { return strings.Contains(strings.Join(p.words, "\n"), text) }

// arrows leaves out the path of the arrows' head.
func (p picture) arrows() int { return p.elements["path"] - 1 }

func TestLanesBarsAndArrows(t *testing.T) {
	line := timeline.New(0)
	for _, s := range []span{
		{id: 1, name: "fill", device: "cpu", stream: 10, running: 100, stop: 100},
		{id: 2, after: 1, name: "copy", device: "cpu", stream: 2, waiting: 100, running: 60, stop: 160},
		{id: 3, after: 2, name: "copy", device: "cpu", stream: 2, running: 30, stop: 200, failed: true},
		{id: 4, name: "a run, which has no stream", stop: 900},
	} {
		s.addTo(line)
	}
	p := draw(t, line)
	want := `3 ops on 2 streams in 200µs
cpu/2  |..........BBBBBB !!!| 2 ops, 45% busy
cpu/10 |AAAAAAAAAA          | 1 op, 50% busy
  A fill  B copy  . waiting  ! failed
`
	if diff := cmp.Diff(want, p.text); diff != "" {
		t.Error(diff)
	}
	if p.elements["title"] != 3 || p.arrows() != 1 || !p.says("waited 100µs, ran 60µs") || !p.says("cpu/10") {
		t.Errorf("elements %v, words %q", p.elements, p.words)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	line := timeline.New(0)
	const name = `</text><b a="&">%s`
	span{name: name + "\x1b[2J\x00\n\xff\uffff\u202e", device: "<i>\r", running: 10, stop: 10}.addTo(line)
	p := draw(t, line)
	if p.elements["b"]+p.elements["i"] > 0 || !p.says(name) || !strings.Contains(p.text, name) {
		t.Errorf("elements %v, words %q", p.elements, p.words)
	}
	if strings.Count(p.text, "\n") != 3 || strings.ContainsFunc(p.text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
		t.Errorf("text %q", p.text)
	}
}

func TestManyOpsGiveABoundedPicture(t *testing.T) {
	line := timeline.New(20_000)
	for i := 1; i <= 25_000; i++ {
		span{id: i, after: i - 1, name: fmt.Sprint("op ", i), device: "cpu", stream: i % 4, waiting: 3, running: 1, stop: i, failed: i == 9999}.addTo(line)
	}
	p := draw(t, line)
	const summary = "20000 ops on 4 streams in 20ms, after 5000 more that are not shown"
	if !p.says(summary) || !strings.HasPrefix(p.text, summary) || strings.Count(p.text, "!") != 2 {
		t.Error(p.text)
	}
	if p.svgBytes > 400<<10 || p.arrows() != 20 || !p.says("of 19999 dependencies") {
		t.Errorf("%d bytes and %d arrows", p.svgBytes, p.arrows())
	}
}

func TestNothingOrAnInstant(t *testing.T) {
	line := timeline.New(0)
	if p := draw(t, line); !p.says("no ops") || !strings.Contains(p.text, "no ops") {
		t.Errorf("%+v", p)
	}
	span{name: "fill", device: "cpu"}.addTo(line)
	if p := draw(t, line); p.elements["title"] != 1 || !strings.Contains(p.text, "|A") {
		t.Errorf("%+v", p)
	}
}

func TestAWriteErrorIsReturned(t *testing.T) {
	line := timeline.New(0)
	span{name: "fill", device: "cpu"}.addTo(line)
	reader, closed := io.Pipe()
	reader.Close()
	if !errors.Is(line.WriteSVG(closed), io.ErrClosedPipe) || !errors.Is(line.WriteText(closed, 0), io.ErrClosedPipe) {
		t.Error("an error was dropped")
	}
}
