package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/tensor"
)

type randomCommand struct {
	Seed  uint64 `default:"1" help:"The same seed and sizes give the same cases."`
	Count uint   `default:"60" help:"Number of cases."`
	Min   size   `default:"1KiB" help:"About the least that a case's larger tensor holds."`
	Max   size   `default:"1GiB" help:"About the most."`
}

func (c *randomCommand) Run(out io.Writer) error {
	if c.Min > c.Max {
		return fmt.Errorf("--min %v is above --max %v", c.Min, c.Max)
	}
	var lines []string
	for i := range uint64(c.Count) {
		g := generator{Rand: rand.New(rand.NewPCG(c.Seed, i))}
		one := g.randomCase(float64(c.Min) * math.Pow(float64(c.Max)/float64(c.Min), g.Float64()))
		text, err := json.Marshal(one)
		if err != nil {
			return err
		}
		lines = append(lines, fmt.Sprintf(` "%d.%d-%s": %s`, c.Seed, i, strings.Join(g.traits, "-"), text))
	}
	_, err := fmt.Fprintf(out, "{\n%s\n}\n", strings.Join(lines, ",\n"))
	return err
}

type object = map[string]any

// generator makes one case, and notes the traits that go into its name.
type generator struct {
	*rand.Rand
	traits []string
}

// chance decides whether a case has a trait.
func (g *generator) chance(p float64, trait string) bool {
	has := g.Float64() < p
	if has {
		g.traits = append(g.traits, trait)
	}
	return has
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// side says how a view lies in its tensor. Axes are those of the view; -1 is none.
type side struct {
	dtype tensor.DType
	// order lists the axes from outermost to innermost.
	order                    []int
	stepped, flipped, padded int
	step, margin             int
	// skipped is the number of elements before the view's tensor starts.
	skipped int
}

func (s *side) inner() int { return s.order[len(s.order)-1] }

// denseRun is the fewest adjacent bytes, on both sides, in a case of the dense group.
const denseRun = 128

// run returns how many bytes at a time the view has in their stored order.
func (s *side) run(shape []int) int {
	bytes := s.dtype.Size()
	for axis := len(shape) - 1; axis >= 0 && s.order[axis] == axis && axis != s.stepped && axis != s.flipped; axis-- {
		if bytes *= shape[axis]; axis == s.padded {
			break
		}
	}
	return bytes
}

func (g *generator) randomCase(bytes float64) object {
	rank := 1 + g.IntN(6)
	from := pick(g, tensor.U8, tensor.BF16, tensor.F32, tensor.F64)
	op, to := "copy", from
	if g.Float64() < 0.3 {
		// The dtypes of models and images come up most.
		common := []tensor.DType{tensor.F32, tensor.F16, tensor.BF16, tensor.F8E4M3, tensor.U8}
		dtypes := append(slices.Repeat(common, 4), tensor.DTypes()...)
		for op = "cast"; from == to; {
			from, to = pick(g, dtypes...), pick(g, dtypes...)
		}
		g.traits = append(g.traits, from.String(), "to")
	}
	g.traits = append(g.traits, to.String(), fmt.Sprint("rank", rank))
	src, dst := g.randomSide(from, rank, "", 0.25), g.randomSide(to, rank, "dst_", 0.12)
	if rank > 1 && g.chance(0.7, "permute") {
		for slices.IsSorted(src.order) {
			src.order = g.Perm(rank)
		}
	}
	narrow, width := -1, 2+g.IntN(15)
	if rank > 1 && g.chance(0.35, fmt.Sprint("narrow", width)) {
		narrow = pick(g, src.inner(), dst.inner())
	}
	count := bytes / float64(max(from.Size()*src.step, to.Size()*dst.step))
	shape := g.randomShape(rank, count, narrow, width)
	srcTensor, srcView := src.spell("a", shape)
	dstTensor, dstView := dst.spell("b", shape)

	group := "strided"
	if op == "cast" {
		group = "cast"
	} else if min(src.run(shape), dst.run(shape)) >= denseRun {
		group = "dense"
	}
	g.traits = append(g.traits, size(bytes).String())
	// Repeats make a small case long enough to time.
	const timedBytes, maxRepeat = 32 << 20, 2000
	return object{
		"group":   group,
		"repeat":  min(max(int(timedBytes/bytes), 1), maxRepeat),
		"tensors": object{"a": srcTensor, "b": dstTensor},
		"steps":   []object{{"op": op, "dst": dstView, "src": srcView}},
	}
}

func (g *generator) randomSide(dtype tensor.DType, rank int, prefix string, p float64) *side {
	s := &side{dtype: dtype, step: 1, margin: 1 + g.IntN(7)}
	for axis := range rank {
		s.order = append(s.order, axis)
	}
	axisFor := func(trait string) int {
		if !g.chance(p, prefix+trait) {
			return -1
		}
		return pick(g, rank-1, g.IntN(rank))
	}
	s.stepped, s.flipped, s.padded = axisFor("step"), axisFor("flip"), axisFor("slice")
	if s.stepped >= 0 {
		s.step = pick(g, 2, 2, 3, 4)
	}
	if g.chance(0.2, prefix+"offset") {
		s.skipped = 1 + g.IntN(15)
	}
	return s
}

// randomShape shares about count elements unevenly among the axes. Some sizes are powers of two, and the rest are anything.
func (g *generator) randomShape(rank int, count float64, narrow, width int) []int {
	shape, free := make([]int, rank), g.Perm(rank)
	if narrow >= 0 {
		shape[narrow], count = width, count/float64(width)
		free = slices.DeleteFunc(free, func(axis int) bool { return axis == narrow })
	}
	for i, axis := range free {
		n := count
		if left := len(free) - i; left > 1 {
			n = math.Pow(count, (0.5+g.Float64())/float64(left))
		}
		if g.Float64() < 0.3 {
			n = math.Exp2(math.Floor(math.Log2(n)))
		}
		shape[axis] = max(int(n), 2)
		count /= float64(shape[axis])
	}
	return shape
}

// spell returns the declaration of a tensor, and the expression for a view of it that has the given shape.
func (s *side) spell(name string, shape []int) (declaration object, expression string) {
	var stored []int
	var items []string
	back, count := make([]int, len(shape)), 1
	for position, axis := range s.order {
		n, item := shape[axis], ":"
		if axis == s.stepped {
			n *= s.step
		}
		if axis == s.padded {
			n, item = n+s.margin, fmt.Sprint(s.margin, ":")
		}
		if axis == s.stepped {
			item += fmt.Sprint(":", s.step)
		}
		stored, items, back[axis], count = append(stored, n), append(items, item), position, count*n
	}
	declaration, expression = object{"dtype": s.dtype.String(), "shape": stored}, name
	if s.skipped > 0 {
		declaration["shape"] = []int{s.skipped + count}
		expression += fmt.Sprintf("[%d:].view(%s)", s.skipped, commas(stored))
	}
	if s.stepped >= 0 || s.padded >= 0 {
		expression += "[" + strings.Join(items, ", ") + "]"
	}
	if !slices.IsSorted(back) {
		expression += ".permute(" + commas(back) + ")"
	}
	if s.flipped >= 0 {
		expression += fmt.Sprintf(".flip(%d)", s.flipped)
	}
	return declaration, expression
}

func commas(numbers []int) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.Itoa(n)
	}
	return strings.Join(words, ", ")
}
