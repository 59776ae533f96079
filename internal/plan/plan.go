// Package plan reads view expressions and plans, as docs/plans.md defines them,
// and runs them on a scheduler through the public API.
//
// Parsing finds every fault that needs no input. [Plan.Check] finds the rest,
// short of a lack of memory or a failing device, without touching an element.
// A fault is reported once, with its file, line and step.
package plan

import (
	"fmt"
	"math"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

// Plan is a list of steps on named tensors. It does not change after parsing.
type Plan struct {
	Tensors []Declaration
	Steps   []*Step
	// Save names the results.
	Save []string

	savePlace place
}

// Declaration is a tensor that starts as zeros.
type Declaration struct {
	Name string
	// Like has the dtype, shape and quantization, and no memory.
	Like tensor.Tensor
	Kind tensor.Kind

	place place
}

// Load reads a plan from a file.
func Load(path string) (*Plan, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse reads a plan in YAML or JSON. Errors call it by the name given.
func Parse(file string, text []byte) (*Plan, error) {
	root, err := document(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	f := newFields(place{file: file}, root)
	p := readPlan(f)
	if err := f.finish(); err != nil {
		return nil, err
	}
	return p, nil
}

func readPlan(f *fields) *Plan {
	p := &Plan{savePlace: f.within("save")}
	p.Tensors = optional(f, "tensors", named(f, "tensor", readDeclaration), nil)
	count := 0
	p.Steps = optional(f, "steps", listOf(func(n *yaml.Node) (*Step, error) {
		count++
		return readStep(newFields(f.within(fmt.Sprint("step ", count)), n))
	}), nil)
	p.Save = optional(f, "save", oneOrList(text), nil)
	if n := f.get("save"); n != nil {
		p.savePlace.line = n.Line
	}
	return p
}

// named reads a mapping from names to mappings, in order.
func named[T any](f *fields, noun string, read func(name string, f *fields) T) reader[[]T] {
	return func(n *yaml.Node) ([]T, error) {
		all := newFields(f.place, n)
		var values []T
		for _, e := range all.entries {
			inner := newFields(f.within(noun+" "+quote(e.key.Value)), e.value)
			values = append(values, read(e.key.Value, inner))
			if err := inner.finish(); err != nil {
				return nil, err
			}
		}
		return values, all.err
	}
}

func readDeclaration(name string, f *fields) Declaration {
	like := tensor.Describe(required(f, "dtype", dtype), required(f, "shape", listOf(integer))...)
	kind := readMemory(f)
	if scheme := optional(f, "quantized", nested(f, readScheme), nil); scheme != nil {
		like = like.Quantized(*scheme)
	}
	if err := like.Err(); err != nil {
		f.keep(f.fault(err))
	}
	return Declaration{Name: name, Like: like, Kind: kind, place: f.place}
}

func readMemory(f *fields) tensor.Kind {
	kinds := [...]tensor.Kind{tensor.Device, tensor.Pinned, tensor.Host, tensor.Disk}
	return kinds[optional(f, "memory", oneOf("device", "pinned", "host", "disk"), 0)]
}

func readScheme(f *fields) *tensor.Scheme {
	scheme := &tensor.Scheme{
		Scale:     required(f, "scale", oneOrList(float)),
		ZeroPoint: optional(f, "zero_point", oneOrList(float), nil),
	}
	scheme.Axis = readScaleAxis(f, scheme.Scale, scheme.ZeroPoint)
	return scheme
}

// readScaleAxis insists on an axis for lists of values, since a guess could fit the wrong one.
func readScaleAxis(f *fields, scale, shift []float64) int {
	if len(scale) > 1 || len(shift) > 1 {
		return required(f, "axis", integer)
	}
	return optional(f, "axis", integer, 0)
}

// Streams returns how many streams a scheduler needs to have all that the steps name.
func (p *Plan) Streams() int {
	count := 0
	for _, step := range p.Steps {
		count = max(count, step.Stream+1)
	}
	return count
}

// Alloc adds the declared tensors to a container. The caller frees them, even after an error.
func (p *Plan) Alloc(sched *actors.Scheduler, tensors *tensor.Container) error {
	for _, d := range p.Tensors {
		t := sched.AllocLike(tensor.Place{Kind: d.Kind}, d.Like)
		if err := t.Err(); err != nil {
			return d.place.fault(err)
		}
		tensors.Set(d.Name, t)
	}
	return nil
}

// Case is a plan that the benchmark times.
type Case struct {
	*Plan
	Name, Group string
	// Repeat is how many times one timed region submits the steps.
	Repeat int
}

// LoadCases reads a cases file.
func LoadCases(path string) ([]Case, error) {
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return ParseCases(path, text)
}

// ParseCases reads a mapping from names to plans that also have a group and a repeat count.
func ParseCases(file string, content []byte) ([]Case, error) {
	root, err := document(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return named(&fields{place: place{file: file}}, "case", func(name string, f *fields) Case {
		return Case{
			Plan:   readPlan(f),
			Name:   name,
			Group:  optional(f, "group", text, ""),
			Repeat: optional(f, "repeat", between(1, math.MaxInt32), 1),
		}
	})(root)
}
