package main

import (
	"bytes"
	"context"
	"encoding/json"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tracing/export"
)

type service struct {
	url   string
	spans *tracetest.SpanRecorder
	// closed is closed when the service has stopped listening.
	closed chan struct{}
	stop   func()
	net.Listener
}

func (s *service) Close() error {
	defer close(s.closed)
	return s.Listener.Close()
}

func start(t *testing.T, m model) *service {
	t.Setenv("OTEL_TRACES_EXPORTER", "none")
	t.Setenv("OTEL_METRICS_EXPORTER", "none")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &service{url: "http://" + listener.Addr().String() + "/score", spans: tracetest.NewSpanRecorder(), closed: make(chan struct{}), Listener: listener}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- serve(ctx, s, export.Config{Processors: []sdktrace.SpanProcessor{s.spans}}, m) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(s.stop)
	return s
}

var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func post(client *http.Client, url string, body []byte) (status int, text string) {
	response, err := client.Post(url, "", bytes.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}

// picture is a PNG whose middle square has one colour, in a white frame.
func picture(c color.RGBA) []byte {
	m := image.NewRGBA(image.Rect(0, 0, side+20, side+6))
	draw.Draw(m, m.Rect, image.White, image.Point{}, draw.Src)
	draw.Draw(m, image.Rect(10, 3, 10+side, 3+side), image.NewUniform(c), image.Point{}, draw.Src)
	var out bytes.Buffer
	_ = png.Encode(&out, m)
	return out.Bytes()
}

func TestEachRequestGetsItsOwnScoresAndTrace(t *testing.T) {
	s := start(t, channelMeans)
	var clients sync.WaitGroup
	for i := range maxRequests {
		clients.Go(func() {
			c := color.RGBA{uint8(10 * i), 128, uint8(255 - i), 255}
			want := []float64{(float64(c.R)/255 - 0.485) / 0.229, (float64(c.G)/255 - 0.456) / 0.224, (float64(c.B)/255 - 0.406) / 0.225}
			_, text := post(oneShot, s.url, picture(c))
			var got [3]float64
			if json.Unmarshal([]byte(text), &got) != nil || math.Abs(got[0]-want[0])+math.Abs(got[1]-want[1])+math.Abs(got[2]-want[2]) > 1e-5 {
				t.Errorf("got %s, want %v", text, want)
			}
		})
	}
	clients.Wait()
	s.stop()

	children := map[trace.SpanID]string{}
	for _, span := range s.spans.Ended() {
		children[span.Parent().SpanID()] += span.Name() + " "
	}
	requests := 0
	for _, span := range s.spans.Ended() {
		if got := children[span.SpanContext().SpanID()]; span.SpanKind() == trace.SpanKindServer && (got == "cast read " || got == "cast model read ") {
			requests++
		}
	}
	if requests != maxRequests {
		t.Errorf("%d requests have their ops below them: %v", requests, children)
	}
}

func TestOverloadIsRefusedAndAStopFinishesTheRest(t *testing.T) {
	gate := make(chan struct{})
	s := start(t, func(ctx context.Context, reads, writes []ops.Arg) error {
		<-gate
		return channelMeans(ctx, reads, writes)
	})
	const extra = 5
	statuses, body := make(chan int), picture(color.RGBA{A: 255})
	for range maxRequests + extra {
		go func() {
			status, _ := post(oneShot, s.url, body)
			statuses <- status
		}()
	}
	expect := func(n, want int) {
		for range n {
			if status := <-statuses; status != want {
				t.Errorf("status %d, want %d", status, want)
			}
		}
	}
	expect(extra, http.StatusTooManyRequests)
	go s.stop()
	<-s.closed
	close(gate)
	expect(maxRequests, http.StatusOK)
}

func TestBadUploads(t *testing.T) {
	s, good := start(t, channelMeans), picture(color.RGBA{A: 255})
	var huge bytes.Buffer
	_ = png.Encode(&huge, image.NewGray(image.Rect(0, 0, 4097, 4096)))
	for cause, body := range map[string][]byte{"JPEG or a PNG": []byte("hello"), "png: invalid format": good[:len(good)/2], "4097 by 4096": huge.Bytes()} {
		if status, text := post(oneShot, s.url, body); status != http.StatusBadRequest || !strings.Contains(text, cause) {
			t.Errorf("%s: got %d %s", cause, status, text)
		}
	}
}

func TestAPanicInTheModelFailsOnlyItsBatch(t *testing.T) {
	var first sync.Once
	s := start(t, func(ctx context.Context, reads, writes []ops.Arg) error {
		first.Do(func() { panic("bug") })
		return channelMeans(ctx, reads, writes)
	})
	for _, want := range []int{http.StatusInternalServerError, http.StatusOK} {
		if status, text := post(oneShot, s.url, picture(color.RGBA{A: 255})); status != want {
			t.Errorf("got %d %s, want %d", status, text, want)
		}
	}
}
