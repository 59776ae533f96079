package main

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/plan"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// workload is a case whose views are made. Its tensors lie in stand-in
// storages, which sluice, the reference and the peers each back with memory.
type workload struct {
	name, group string
	repeat      int
	// sector is the unit in which memory is counted, or 0 for the device's own.
	sector  int
	buffers []buffer
	steps   []step
}

// buffer is a whole tensor. Its position in workload.buffers is its stand-in's Space.
type buffer struct {
	name  string
	whole tensor.Tensor
	// made is set for the result of a materialize step.
	made bool
}

type step struct {
	op ops.Op
	// stream is negative if the scheduler chooses.
	stream int
	// result is the tensor that a materialize step makes.
	result tensor.Tensor
}

func bufferOf(t tensor.Tensor) int { return int(t.Storage().Space) }

func (w *workload) add(name string, like tensor.Tensor, kind tensor.Kind, made bool) tensor.Tensor {
	whole := like.In(&tensor.Storage{Place: tensor.Place{Kind: kind}, Size: like.Bytes(), Space: uint64(len(w.buffers))})
	w.buffers = append(w.buffers, buffer{name, whole, made})
	return whole
}

func newWorkload(c plan.Case) (*workload, error) {
	var tensors tensor.Container
	if err := c.Check(&tensors); err != nil {
		return nil, err
	}
	if len(c.Steps) == 0 {
		return nil, fmt.Errorf("case %q has no steps", c.Name)
	}
	w := &workload{name: c.Name, group: c.Group, repeat: c.Repeat}
	for _, d := range c.Tensors {
		tensors.Set(d.Name, w.add(d.Name, d.Like, d.Kind, false))
	}
	for _, s := range c.Steps {
		op, _, err := s.Bind(&tensors)
		if err != nil {
			return nil, err
		}
		next := step{op: op, stream: s.Stream}
		if op, ok := op.(ops.Materialize); ok {
			next.result = w.add(s.As, op.Output(), op.Kind, true)
			tensors.Set(s.As, next.result)
		}
		w.steps = append(w.steps, next)
	}
	return w, nil
}

// mapTensors returns op with each tensor replaced.
func mapTensors(op ops.Op, f func(tensor.Tensor) tensor.Tensor) ops.Op {
	each := func(list []tensor.Tensor) (mapped []tensor.Tensor) {
		for _, t := range list {
			mapped = append(mapped, f(t))
		}
		return mapped
	}
	switch op := op.(type) {
	case ops.FillZero:
		return ops.FillZero{Dst: f(op.Dst)}
	case ops.Fill:
		return ops.Fill{Dst: f(op.Dst), Value: op.Value}
	case ops.Copy:
		return ops.Copy{Dst: f(op.Dst), Src: f(op.Src)}
	case ops.Dequantize:
		return ops.Dequantize{Dst: f(op.Dst), Src: f(op.Src)}
	case ops.Cast:
		op.Dst, op.Src = f(op.Dst), f(op.Src)
		return op
	case ops.Materialize:
		op.Src = f(op.Src)
		return op
	case ops.PrintSample:
		op.Src = f(op.Src)
		return op
	case ops.Concat:
		op.Dst, op.Srcs = f(op.Dst), each(op.Srcs)
		return op
	case ops.Pad:
		op.Dst, op.Rows = f(op.Dst), each(op.Rows)
		return op
	case ops.CopyBlocks:
		if op.Layers = slices.Clone(op.Layers); !op.Dst.IsZero() {
			op.Dst, op.Src = f(op.Dst), f(op.Src)
		}
		for i, layer := range op.Layers {
			op.Layers[i] = ops.Layer{Dst: f(layer.Dst), Src: f(layer.Src)}
		}
		return op
	}
	panic(fmt.Sprintf("bench does not know the op %T", op))
}

// assignment is the simplest account of an op's effect: dst[...] = src, or dst[...] = value if src is zero.
type assignment struct {
	dst, src tensor.Tensor
	value    tensor.Scalar
	scales   *tensor.Scales
}

func assign(dst, src tensor.Tensor) assignment {
	return assignment{dst: dst, src: src.Broadcast(dst.Shape()...)}
}

func layersOf(op ops.CopyBlocks) []ops.Layer {
	if op.Dst.IsZero() {
		return op.Layers
	}
	return append([]ops.Layer{{Dst: op.Dst, Src: op.Src}}, op.Layers...)
}

// assignments spells a step out with views alone, so it shares nothing with lowering.
func (s step) assignments() (list []assignment) {
	switch op := s.op.(type) {
	case ops.FillZero:
		return []assignment{{dst: op.Dst, value: tensor.Int(0)}}
	case ops.Fill:
		return []assignment{{dst: op.Dst, value: op.Value}}
	case ops.Copy:
		return []assignment{assign(op.Dst, op.Src)}
	case ops.Materialize:
		return []assignment{assign(s.result, op.Src)}
	case ops.Cast:
		a := assign(op.Dst, op.Src)
		if len(op.Scale)+len(op.Bias) > 0 {
			a.scales, _ = tensor.NewScales(op.Dst, op.Scale, op.Bias, op.Axis) // the plan has been checked
		}
		return []assignment{a}
	case ops.Dequantize:
		a := assign(op.Dst, op.Src)
		a.scales = a.src.Scales()
		return []assignment{a}
	case ops.CopyBlocks:
		for _, layer := range layersOf(op) {
			for i := range op.To {
				list = append(list, assign(layer.Dst.Select(op.Axis, op.To[i]), layer.Src.Select(op.Axis, op.From[i])))
			}
		}
	case ops.Concat:
		at := 0
		for _, src := range op.Srcs {
			list = append(list, assign(op.Dst.Slice(op.Axis, at, at+src.Dim(op.Axis)), src))
			at += src.Dim(op.Axis)
		}
	case ops.Pad:
		for i, row := range op.Rows {
			slot := op.Dst.Index(i)
			if op.Left {
				slot, row = slot.Flip(0), row.Flip(0)
			}
			list = append(list, assign(slot.Slice(0, 0, row.Dim(0)), row),
				assignment{dst: slot.Slice(0, row.Dim(0), tensor.Open), value: op.Value})
		}
	}
	return list
}

// overlap reports whether any buffer is both read and written.
func overlap(list []assignment) bool {
	written := map[int]bool{}
	for _, a := range list {
		written[bufferOf(a.dst)] = true
	}
	return slices.ContainsFunc(list, func(a assignment) bool { return !a.src.IsZero() && written[bufferOf(a.src)] })
}

// streams counts the streams that a scheduler needs.
func (w *workload) streams() (count int) {
	for _, s := range w.steps {
		count = max(count, s.stream+1)
	}
	return count
}
