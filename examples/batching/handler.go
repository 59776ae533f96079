package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/draw"
	_ "image/jpeg"
	_ "image/png"
	"io"
	"net/http"
	"runtime"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/streams"
)

const (
	side        = 224 // of the square that the model sees
	maxRequests = 2 * maxBatch
	maxUpload   = 8 << 20
	maxPixels   = 4096 * 4096
)

type handler struct {
	batcher *batcher
	// admitted bounds the requests in progress, and with them the memory and the latency.
	admitted chan struct{}
	// decoding leaves a core for accepting and refusing requests. Without one they would queue unseen.
	decoding chan struct{}
}

func newHandler(b *batcher) *handler {
	return &handler{b, make(chan struct{}, maxRequests), make(chan struct{}, max(runtime.GOMAXPROCS(0)-1, 1))}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case h.admitted <- struct{}{}:
		defer func() { <-h.admitted }()
	default:
		refuse(w)
		return
	}
	pixels, err := h.decode(http.MaxBytesReader(w, r.Body, maxUpload))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	scores, err := h.batcher.score(r.Context(), pixels)
	switch {
	case errors.Is(err, actors.ErrQueueFull), errors.Is(err, streams.ErrOutOfMemory):
		refuse(w)
	case err != nil:
		http.Error(w, "the batch failed", http.StatusInternalServerError) // the trace has the cause
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(scores) // it fails only if the client has gone
	}
}

func refuse(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "1")
	http.Error(w, "the service is full", http.StatusTooManyRequests)
}

// decode returns the middle square of a JPEG or PNG as RGBA bytes. A smaller image gets a black border.
func (h *handler) decode(body io.Reader) ([]uint8, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	size, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("the body must be a JPEG or a PNG: %w", err)
	}
	if size.Width*size.Height > maxPixels {
		return nil, fmt.Errorf("%d by %d is more than %d pixels", size.Width, size.Height, maxPixels)
	}
	h.decoding <- struct{}{}
	defer func() { <-h.decoding }()
	whole, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	square := image.NewRGBA(image.Rect(0, 0, side, side))
	draw.Draw(square, square.Rect, whole, image.Pt((size.Width-side)/2, (size.Height-side)/2), draw.Src)
	return square.Pix, nil
}
