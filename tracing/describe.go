package tracing

import (
	"strconv"

	"go.opentelemetry.io/otel/attribute"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// maxListed is the most tensors that a span describes on each side of an op.
const maxListed = 4

// facets are what a span says about each tensor. They are text because that is what Jaeger shows and searches.
var facets = [...]struct {
	keys  [2]attribute.Key // for what is written, and for what is read
	print func(text []byte, t *tensor.Tensor) []byte
}{
	{sides("dtype"), func(text []byte, t *tensor.Tensor) []byte { return append(text, t.DType().String()...) }},
	{sides("shape"), func(text []byte, t *tensor.Tensor) []byte {
		l := t.Layout()
		return appendList(text, l.Shape[:l.Rank])
	}},
	{sides("strides"), func(text []byte, t *tensor.Tensor) []byte {
		l := t.Layout()
		return appendList(text, l.Strides[:l.Rank])
	}},
	{sides("memory"), func(text []byte, t *tensor.Tensor) []byte {
		place := t.Storage().Place
		if text = append(text, place.Kind.String()...); place.Kind == tensor.Device {
			text = strconv.AppendInt(append(text, ':'), int64(place.Device), 10)
		}
		return text
	}},
}

var countKeys = sides("count")

func sides(facet string) [2]attribute.Key {
	return [2]attribute.Key{attribute.Key("sluice.dst." + facet), attribute.Key("sluice.src." + facet)}
}

func appendList(text []byte, list []int) []byte {
	text = append(text, '[')
	for i, n := range list {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(n), 10)
	}
	return append(text, ']')
}

// describe appends the attributes of w's tensors. They are printed into text, and then share one string.
func describe(attrs []attribute.KeyValue, text []byte, w *ops.Work) []attribute.KeyValue {
	var ends [2 * len(facets)]int
	first := len(attrs)
	both := [2][]tensor.Tensor{w.Writes, w.Reads}
	for side, tensors := range both {
		if len(tensors) == 0 {
			continue
		}
		for _, facet := range facets {
			for i := range min(len(tensors), maxListed) {
				text = append(facet.print(text, &tensors[i]), ' ')
			}
			ends[len(attrs)-first] = len(text)
			attrs = append(attrs, attribute.KeyValue{Key: facet.keys[side]})
		}
	}
	all, start := string(text), 0
	for i := range attrs[first:] {
		attrs[first+i].Value, start = attribute.StringValue(all[start:ends[i]-1]), ends[i]
	}
	for side, tensors := range both {
		if len(tensors) > 1 {
			attrs = append(attrs, countKeys[side].Int(len(tensors)))
		}
	}
	if len(w.Moves) > 0 && w.Moves[0].Blocks != nil {
		attrs = append(attrs, KeyBlocks.Int(len(w.Moves)*w.Moves[0].BlockCount()))
	}
	return attrs
}

// bytesOf returns the bytes that an op reads and writes, or that a user's op declares. A refused op has no work.
func bytesOf(w *ops.Work) (bytes int) {
	if w == nil {
		return 0
	}
	for i := range w.Moves {
		bytes += w.Moves[i].Bytes()
	}
	if c := w.Custom; c != nil {
		for _, tensors := range [2][]tensor.Tensor{c.Writes, c.Reads} {
			for i := range tensors {
				bytes += tensors[i].Bytes()
			}
		}
	}
	return bytes
}
