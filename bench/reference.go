package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/tensor"
)

// reference works a workload out one element at a time, in host memory.
type reference struct {
	// arena is kept between workloads, because touching new memory costs more than the work.
	arena   []byte
	buffers [][]byte
}

// reset gives each of w's buffers random values.
func (r *reference) reset(w *workload) {
	total := 0
	for _, b := range w.buffers {
		total += b.whole.Bytes()
	}
	if total > len(r.arena) {
		r.arena = make([]byte, max(total, min(4*total, 1<<30)))
	}
	r.buffers = nil
	rest := r.arena
	for i, b := range w.buffers {
		r.buffers, rest = append(r.buffers, rest[:b.whole.Bytes()]), rest[b.whole.Bytes():]
		randomize(r.buffers[i], b.whole.DType(), rand.New(rand.NewPCG(1, uint64(i))))
	}
}

// randomize repeats a stretch of random values. Its length is prime, so no
// layout maps it onto itself. Floats are normally distributed, as weights are.
func randomize(data []byte, dtype tensor.DType, rng *rand.Rand) {
	const period = 131071
	width := dtype.Size()
	filled := min(len(data), period*width)
	for at := 0; at < filled; at += width {
		value := tensor.Uint(rng.Uint64())
		if dtype.IsFloat() || dtype == tensor.Bool {
			value = tensor.Float(rng.NormFloat64() * 4)
		}
		if dtype == tensor.Bool {
			value = value.Convert(tensor.U8)
		}
		store(data[at:], width, value.Convert(dtype).Bits())
	}
	for filled < len(data) {
		filled += copy(data[filled:], data[:period*width])
	}
}

func load(b []byte, width int) uint64 {
	switch width {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(b))
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	}
	return binary.LittleEndian.Uint64(b)
}

func store(b []byte, width int, bits uint64) {
	switch width {
	case 1:
		b[0] = byte(bits)
	case 2:
		binary.LittleEndian.PutUint16(b, uint16(bits))
	case 4:
		binary.LittleEndian.PutUint32(b, uint32(bits))
	default:
		binary.LittleEndian.PutUint64(b, bits)
	}
}

// run does what one timed region does.
func (r *reference) run(w *workload) {
	steps := make([][]assignment, len(w.steps))
	for i, s := range w.steps {
		steps[i] = s.assignments()
	}
	rounds := 1 // more change nothing, unless the steps read what they write
	if overlap(slices.Concat(steps...)) {
		rounds = w.repeat
	}
	for range rounds {
		for _, list := range steps {
			sources := r.buffers
			if overlap(list) {
				sources = slices.Clone(sources)
				for i := range sources {
					sources[i] = slices.Clone(sources[i])
				}
			}
			for _, a := range list {
				a.apply(r.buffers[bufferOf(a.dst)], sources)
			}
		}
	}
}

func (a assignment) apply(dst []byte, sources [][]byte) {
	to, from := a.dst.DType(), a.src.DType()
	layouts := [3]tensor.Layout{a.dst.Layout(), a.src.Layout()}
	var src []byte
	if a.src.IsZero() {
		src, from = binary.LittleEndian.AppendUint64(nil, a.value.Convert(to).Bits()), to
	} else {
		src = sources[bufferOf(a.src)]
	}
	var convert func(bits uint64, coef int) uint64
	switch s := a.scales; {
	case s != nil:
		layouts[2] = s.Layout
		convert = func(bits uint64, coef int) uint64 {
			return tensor.FromBits(from, bits).ConvertScaled(to, s.Scale[coef], s.Bias[coef]).Bits()
		}
	case from != to:
		convert = converter(to, from, a.dst.Len())
	}
	dw, sw := to.Size(), from.Size()
	eachRow(&layouts, func(n int, at, step [3]int) {
		if convert == nil && step[0] == 1 && step[1] == 1 {
			copy(dst[at[0]*dw:][:n*dw], src[at[1]*sw:])
			return
		}
		for i := range n {
			bits := load(src[(at[1]+i*step[1])*sw:], sw)
			if convert != nil {
				bits = convert(bits, at[2]+i*step[2])
			}
			store(dst[(at[0]+i*step[0])*dw:], dw, bits)
		}
	})
}

// converter returns the rule for count elements, as a table if that is the smaller.
func converter(to, from tensor.DType, count int) func(uint64, int) uint64 {
	rule := func(bits uint64, _ int) uint64 { return tensor.FromBits(from, bits).Convert(to).Bits() }
	if from.Size() > 2 || count < 1<<(8*from.Size()) {
		return rule
	}
	table := make([]uint64, 1<<(8*from.Size()))
	for bits := range table {
		table[bits] = rule(uint64(bits), 0)
	}
	return func(bits uint64, _ int) uint64 { return table[bits] }
}

// eachRow walks layouts of one shape in step, and visits each stretch along the last axis.
func eachRow(layouts *[3]tensor.Layout, visit func(n int, at, step [3]int)) {
	shape := &layouts[0]
	var walk func(axis int, at [3]int)
	walk = func(axis int, at [3]int) {
		n, step := shape.Shape[axis], [3]int{layouts[0].Strides[axis], layouts[1].Strides[axis], layouts[2].Strides[axis]}
		switch {
		case shape.Rank == 0:
			visit(1, at, step)
		case axis == shape.Rank-1:
			visit(n, at, step)
		default:
			for i := range n {
				walk(axis+1, [3]int{at[0] + i*step[0], at[1] + i*step[1], at[2] + i*step[2]})
			}
		}
	}
	if shape.Len() > 0 {
		walk(0, [3]int{layouts[0].Offset, layouts[1].Offset, layouts[2].Offset})
	}
}

// compare checks the bytes of a buffer from an offset on. Any NaN stands for any other.
func (r *reference) compare(b buffer, offset int, got []byte) error {
	dtype, want := b.whole.DType(), r.buffers[bufferOf(b.whole)][offset:][:len(got)]
	if bytes.Equal(got, want) {
		return nil
	}
	for at := 0; at < len(got); at += dtype.Size() {
		have, should := tensor.FromBytes(dtype, got[at:]), tensor.FromBytes(dtype, want[at:])
		if have != should && (!math.IsNaN(have.Float64()) || !math.IsNaN(should.Float64())) {
			return fmt.Errorf("wrong result: element %d of %q is %v, and should be %v", (offset+at)/dtype.Size(), b.name, have, should)
		}
	}
	return nil
}
