package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// size is a number of bytes, written with KiB, MiB or GiB if it is large.
type size int

var units = [...]string{"B", "KiB", "MiB", "GiB"}

func (s *size) UnmarshalText(text []byte) error {
	for i, unit := range units {
		if n, err := strconv.ParseUint(strings.TrimSuffix(string(text), unit), 10, 31); err == nil && n > 0 {
			*s = size(n << (10 * i))
			return nil
		}
	}
	return fmt.Errorf("%q is not a positive integer, alone or with KiB, MiB or GiB", text)
}

func (s size) String() string {
	unit := 0
	for ; s >= 10<<10 && unit < len(units)-1; unit++ {
		s >>= 10
	}
	return strconv.Itoa(int(s)) + units[unit]
}

// scale is a batch size, or the least traffic that a batch should have.
type scale struct {
	amount  size
	inBytes bool
}

func (s *scale) UnmarshalText(text []byte) error {
	s.inBytes = strings.HasSuffix(string(text), "B")
	return s.amount.UnmarshalText(text)
}

// factor leaves small cases as they are, since they time the scheduler.
func (s scale) factor(w *workload) int {
	switch {
	case s.amount == 0 || w.small():
		return 1
	case s.inBytes:
		return ceilDiv(int(s.amount), w.traffic(1))
	}
	return int(s.amount)
}

// batch gives every tensor and view a new first axis of size n, which works whatever sizes the views spell out.
func (w *workload) batch(n int) (err error) {
	if n == 1 {
		return nil
	}
	old := w.buffers
	w.buffers, w.repeat = nil, ceilDiv(w.repeat, n)
	for _, b := range old {
		like := tensor.Describe(b.whole.DType(), append([]int{n}, b.whole.Shape()...)...)
		err = cmp.Or(err, w.add(b.name, like, b.whole.Storage().Place.Kind, b.made).Err())
	}
	stack := func(t tensor.Tensor) tensor.Tensor {
		i := bufferOf(t)
		t = tensor.Strided(w.buffers[i].whole.Storage(), t.DType(),
			append([]int{n}, t.Shape()...), append([]int{old[i].whole.Len()}, t.Strides()...), t.Offset())
		err = cmp.Or(err, t.Err())
		return t
	}
	shift := func(axis int) int {
		if axis < 0 {
			return axis
		}
		return axis + 1
	}
	for i := range w.steps {
		s := &w.steps[i]
		switch op := s.op.(type) {
		case ops.FillZero, ops.Fill:
		case ops.Materialize:
			s.result = stack(s.result)
		case ops.Copy:
			op.Src = op.Src.Broadcast(op.Dst.Shape()...)
			s.op = op
		case ops.Cast:
			op.Src, op.Axis = op.Src.Broadcast(op.Dst.Shape()...), shift(op.Axis)
			s.op = op
		case ops.CopyBlocks:
			op.Axis = shift(op.Axis)
			s.op = op
		case ops.Concat:
			op.Axis = shift(op.Axis)
			s.op = op
		default:
			err = fmt.Errorf("%s does not work on a batch", op.Name())
		}
		s.op = mapTensors(s.op, stack)
	}
	if err != nil {
		return fmt.Errorf("case %q: --scale: %w", w.name, err)
	}
	return nil
}
