// Command batching is an HTTP service that gathers uploaded images into a
// normalised NCHW batch for a model. It is traced from the request down to each
// launch, answers 429 when it is full, and finishes its requests before it stops.
//
//	go run ./examples/batching
//	curl --data-binary @photo.jpg http://127.0.0.1:8080/score
//
// Read main.go, then handler.go, then batcher.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tracing/export"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "the address to serve")
	flag.Parse()
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	fmt.Printf("http://%s/score\n", listener.Addr())
	err = serve(ctx, listener, export.Config{Service: "batching"}, channelMeans)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// serve answers requests until ctx ends. Then it stops from the outside in, so that each part outlives its users.
func serve(ctx context.Context, listener net.Listener, config export.Config, model model) error {
	telemetry, err := export.Start(ctx, config)
	if err != nil {
		return err
	}
	traces, metrics := telemetry.TracerProvider(), telemetry.MeterProvider()
	sched, err := actors.Start(actors.Config{TracerProvider: traces, MeterProvider: metrics, MemoryLimit: 256 << 20})
	if err != nil {
		return errors.Join(err, telemetry.Shutdown(ctx))
	}
	batcher := &batcher{sched: sched, model: model, jobs: make(chan job)}
	batching, stopBatching := context.WithCancel(context.Background())
	defer stopBatching()
	go batcher.run(batching)

	mux := http.NewServeMux()
	mux.Handle("POST /score", newHandler(batcher))
	server := &http.Server{ReadTimeout: 10 * time.Second, Handler: otelhttp.NewHandler(mux, "score",
		otelhttp.WithTracerProvider(traces), otelhttp.WithMeterProvider(metrics), otelhttp.WithPropagators(propagation.TraceContext{}))}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), sched.Close(grace), telemetry.Shutdown(grace))
}
