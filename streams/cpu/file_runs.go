package cpu

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/ops"
)

// maxGap is the most unwanted bytes that a read passes over. Copying them costs
// about as much as another system call, and the disk reads whole pages anyway.
const maxGap = 4 << 10

// runs is a nest of loops over stretches of bytes that are dense on both sides.
type runs struct {
	length   int
	dst, src int
	axes     []ops.Axis // innermost first
	blocks   *ops.Blocks
}

// runsOf returns the runs of a transfer that does not convert.
func runsOf(t *ops.Transfer) runs {
	r := runs{length: t.DstWidth, dst: t.Dst, src: t.Src, axes: t.Axes[:t.Rank], blocks: t.Blocks}
	if t.Class == ops.Contiguous || t.Class == ops.Rows {
		r.length, r.axes = r.length*r.axes[0].N, r.axes[1:]
	}
	return r
}

// each calls do for every run, and joins those that follow each other on both sides.
func (r runs) each(do func(dst, src, length int) error) error {
	j := joiner{do: do, step: r.length}
	if b := r.blocks; b == nil {
		j.walk(r.axes, r.dst, r.src)
	} else {
		for i := range b.To {
			j.walk(r.axes, r.dst+b.To[i]*b.DstStep, r.src+b.From[i]*b.SrcStep)
		}
	}
	j.flush()
	return j.err
}

// joiner holds back one run, in case the next continues it.
type joiner struct {
	do               func(dst, src, length int) error
	step             int
	dst, src, length int
	err              error
}

func (j *joiner) walk(axes []ops.Axis, dst, src int) {
	if last := len(axes) - 1; last >= 0 {
		for i, a := 0, axes[last]; i < a.N && j.err == nil; i++ {
			j.walk(axes[:last], dst+i*a.Dst, src+i*a.Src)
		}
		return
	}
	if dst != j.dst+j.length || src != j.src+j.length {
		j.flush()
		j.dst, j.src = dst, src
	}
	j.length += j.step
}

func (j *joiner) flush() {
	if j.length > 0 && j.err == nil {
		j.err = j.do(j.dst, j.src, j.length)
	}
	j.length = 0
}

// window routes t's source through size bytes of staging. It is
// [ops.Transfer.Through], except that the staging keeps the source's small
// gaps, so that one read spans them.
func window(t *ops.Transfer) (in runs, out ops.Transfer, size int) {
	in, out, size = runs{length: t.SrcWidth, src: t.Src}, *t, t.SrcWidth
	out.Src = 0
	axes := out.Axes[:out.Rank]
	slices.SortFunc(axes, func(a, b ops.Axis) int { return cmp.Compare(max(a.Src, -a.Src), max(b.Src, -b.Src)) })
	for i, a := range axes {
		stride := max(a.Src, -a.Src)
		staged := stride
		if in.axes == nil && stride-size <= maxGap {
			size += (a.N - 1) * stride
			in.length = size
		} else {
			in.axes = append(in.axes, ops.Axis{N: a.N, Dst: size, Src: stride})
			staged, size = size, size*a.N
		}
		axes[i].Src = staged
		if a.Src < 0 {
			in.src, out.Src, axes[i].Src = in.src-(a.N-1)*stride, out.Src+(a.N-1)*staged, -staged
		}
	}
	if b := t.Blocks; b != nil {
		slots := make([]int, len(b.To))
		for i := range slots {
			slots[i] = i
		}
		in.blocks = &ops.Blocks{From: b.From, To: slots, SrcStep: b.SrcStep, DstStep: size}
		out.Blocks = &ops.Blocks{From: slots, To: b.To, SrcStep: size, DstStep: b.DstStep}
		size *= len(slots)
	}
	out.Normalize()
	return in, out, size
}
