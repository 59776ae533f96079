package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// Step is one op, with its views still to be evaluated.
type Step struct {
	// Op is the op's name.
	Op string
	// Stream is negative if the scheduler chooses.
	Stream int
	// As names the result of a materialize step.
	As string

	place place
	build builder
}

// A builder makes a step's op.
type builder func(b *binding) ops.Op

// opReaders has the keys of each op.
var opReaders = map[string]func(*fields) builder{
	"fill_zero":    readFillZero,
	"fill":         readFill,
	"copy":         readCopy,
	"cast":         readCast,
	"dequantize":   readDequantize,
	"materialize":  readMaterialize,
	"copy_blocks":  readCopyBlocks,
	"concat":       readConcat,
	"pad":          readPad,
	"print_sample": readPrintSample,
}

var opNames = slices.Sorted(maps.Keys(opReaders))

func readStep(f *fields) (*Step, error) {
	s := &Step{Op: opNames[required(f, "op", oneOf(opNames...))]}
	if f.err != nil {
		return nil, f.err
	}
	f.part += " (" + s.Op + ")"
	s.place, s.build = f.place, opReaders[s.Op](f)
	if s.Op == "materialize" {
		s.As = required(f, "as", text)
	}
	s.Stream = optional(f, "stream", between(0, actors.MaxStreams-1), -1)
	return s, f.finish()
}

func readFillZero(f *fields) builder {
	dst := readView(f, "dst")
	return func(b *binding) ops.Op { return ops.FillZero{Dst: b.view(dst)} }
}

func readFill(f *fields) builder {
	dst, value := readView(f, "dst"), required(f, "value", element)
	return func(b *binding) ops.Op { return ops.Fill{Dst: b.view(dst), Value: value} }
}

func readCopy(f *fields) builder {
	p := readPair(f)
	return func(b *binding) ops.Op { return ops.Copy{Dst: b.view(p.dst), Src: b.view(p.src)} }
}

func readCast(f *fields) builder {
	p := readPair(f)
	scale, bias := optional(f, "scale", oneOrList(float), nil), optional(f, "bias", oneOrList(float), nil)
	axis := readScaleAxis(f, scale, bias)
	return func(b *binding) ops.Op {
		return ops.Cast{Dst: b.view(p.dst), Src: b.view(p.src), Scale: scale, Bias: bias, Axis: axis}
	}
}

func readDequantize(f *fields) builder {
	p, scheme := readPair(f), optional(f, "quantized", nested(f, readScheme), nil)
	return func(b *binding) ops.Op {
		op := ops.Dequantize{Dst: b.view(p.dst), Src: b.view(p.src)}
		if scheme != nil {
			op.Src = op.Src.Quantized(*scheme)
		}
		return op
	}
}

func readMaterialize(f *fields) builder {
	src, to, kind := readView(f, "src"), optional(f, "dtype", dtype, 0), readMemory(f)
	return func(b *binding) ops.Op { return ops.Materialize{Src: b.view(src), DType: to, Kind: kind} }
}

func readCopyBlocks(f *fields) builder {
	layers := optional(f, "layers", listOf(nested(f, readPair)), nil)
	var lone *pair
	if len(layers) == 0 || f.get("dst") != nil || f.get("src") != nil {
		lone = new(readPair(f))
	}
	axis, from, to := required(f, "axis", integer), required(f, "from", listOf(integer)), required(f, "to", listOf(integer))
	return func(b *binding) ops.Op {
		op := ops.CopyBlocks{Axis: axis, From: from, To: to}
		if lone != nil {
			op.Dst, op.Src = b.view(lone.dst), b.view(lone.src)
		}
		for _, layer := range layers {
			op.Layers = append(op.Layers, ops.Layer{Dst: b.view(layer.dst), Src: b.view(layer.src)})
		}
		return op
	}
}

func readConcat(f *fields) builder {
	dst, srcs, axis := readView(f, "dst"), required(f, "srcs", listOf(viewOf("srcs"))), required(f, "axis", integer)
	return func(b *binding) ops.Op { return ops.Concat{Dst: b.view(dst), Srcs: b.views(srcs), Axis: axis} }
}

func readPad(f *fields) builder {
	dst, rows := readView(f, "dst"), required(f, "rows", listOf(viewOf("rows")))
	value, left := optional(f, "value", element, tensor.Int(0)), optional(f, "side", oneOf("right", "left"), 0) == 1
	return func(b *binding) ops.Op {
		return ops.Pad{Dst: b.view(dst), Rows: b.views(rows), Value: value, Left: left}
	}
}

func readPrintSample(f *fields) builder {
	src, offset, count := readView(f, "src"), optional(f, "offset", integer, 0), required(f, "count", between(0, MaxSample))
	hex := optional(f, "format", oneOf("decimal", "hex"), 0) == 1
	return func(b *binding) ops.Op {
		return ops.PrintSample{Src: b.view(src), Offset: offset, Count: count, Hex: hex}
	}
}

// MaxSample is the most elements that one print_sample step prints.
const MaxSample = 1 << 24

// Bind evaluates the step's views, and returns its op and the names of the tensors in it.
func (s *Step) Bind(tensors *tensor.Container) (op ops.Op, names []string, err error) {
	b := binding{tensors: tensors, place: s.place}
	op = s.build(&b)
	return op, b.names, b.err
}

// Fault gives an error of the step's op the step's place.
func (s *Step) Fault(err error) error { return s.place.fault(unprefixed{err, s.Op + ": "}) }

// unprefixed drops the op's name from the scheduler's message, since the place has it.
type unprefixed struct {
	error
	prefix string
}

func (e unprefixed) Error() string { return strings.TrimPrefix(e.error.Error(), e.prefix) }

func (e unprefixed) Unwrap() error { return e.error }

// Target is what a scheduler and its streams have in common.
type Target interface {
	Do(context.Context, ops.Command) *actors.Completion
	MaterializeAs(context.Context, ops.Materialize) (tensor.Tensor, *actors.Completion)
	PrintSampleAs(context.Context, ops.PrintSample) *actors.Future[ops.Sample]
}

// Target returns the stream that the step names, or else the scheduler.
func (s *Step) Target(sched *actors.Scheduler) Target {
	if s.Stream < 0 {
		return sched
	}
	return sched.Stream(s.Stream)
}

// view is a view expression in a step.
type view struct {
	key, expression string
	line            int
}

type pair struct{ dst, src view }

func readPair(f *fields) pair { return pair{readView(f, "dst"), readView(f, "src")} }

func readView(f *fields, key string) view { return required(f, key, viewOf(key)) }

func viewOf(key string) reader[view] {
	return func(n *yaml.Node) (view, error) {
		expression, err := text(n)
		return view{key, expression, n.Line}, err
	}
}

// binding evaluates the views of one step, and keeps the first fault.
type binding struct {
	tensors *tensor.Container
	place   place
	names   []string
	err     error
}

func (b *binding) view(v view) tensor.Tensor {
	if b.err != nil {
		return tensor.Failed(b.err)
	}
	name, t := evaluate(b.tensors, v.expression)
	if err := t.Err(); err != nil {
		b.place.line = v.line
		b.err = b.place.fault(fmt.Errorf("%s %s: %w", v.key, quote(v.expression), err))
	}
	b.names = append(b.names, name)
	return t
}

func (b *binding) views(list []view) []tensor.Tensor {
	all := make([]tensor.Tensor, len(list))
	for i, v := range list {
		all[i] = b.view(v)
	}
	return all
}
