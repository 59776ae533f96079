package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// Ranks is the open files of one run of Reshard, all present and in agreement.
type Ranks struct {
	record
	// first lists the tensors. Of the other ranks' headers only the offsets are kept, to save memory.
	first  *files.Input
	inputs []*files.Input
	places []rankPlaces
	merged []safetensors.Entry
}

// rankPlaces locates a rank's tensors, in the order of the first rank.
type rankPlaces struct {
	any     files.Entry // stands for the file
	offsets []int
}

// OpenRanks reads and checks the headers of the ranks in dir.
func OpenRanks(dir string) (*Ranks, error) {
	present, err := ranksIn(dir)
	if err != nil {
		return nil, err
	}
	if len(present) == 0 {
		return nil, fmt.Errorf("%s has no %s or other rank", dir, rankName(0))
	}
	r := &Ranks{}
	if err := r.open(dir, present); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Ranks) open(dir string, present []int) error {
	for _, rank := range present {
		in, record, err := openRank(dir, rank)
		if err != nil {
			return err
		}
		if r.inputs = append(r.inputs, in); r.first == nil {
			r.first, r.record = in, record
		}
		switch {
		case record.Run != r.Run:
			err = fmt.Errorf("it and %s are from different runs of reshard", rankName(present[0]))
		case record.Rank != rank:
			err = fmt.Errorf("it holds rank %d, so it has been renamed or copied", record.Rank)
		case record.Ways != r.Ways || !maps.Equal(record.Axes, r.Axes):
			err = fmt.Errorf("it and %s disagree on how they were split", rankName(present[0]))
		default:
			err = r.add(in)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", RankPath(dir, rank), err)
		}
	}
	for rank := range r.Ways {
		if rank >= len(present) || present[rank] != rank {
			return fmt.Errorf("%s is missing: the folder has %d of %d ranks", RankPath(dir, rank), len(present), r.Ways)
		}
	}
	if err := r.describe(); err != nil {
		return fmt.Errorf("%s: %w", RankPath(dir, 0), err)
	}
	return nil
}

// add checks that a rank has the tensors of the first, in any order.
func (r *Ranks) add(in *files.Input) error {
	byName := make(map[string]*files.Entry, len(in.Entries))
	for i := range in.Entries {
		byName[in.Entries[i].Name] = &in.Entries[i]
	}
	var places rankPlaces
	for _, want := range r.first.Entries {
		switch got := byName[want.Name]; {
		case got == nil:
			return fmt.Errorf("it lacks tensor %q", want.Name)
		case got.DType != want.DType || !slices.Equal(got.Shape, want.Shape) || got.Size != want.Size:
			return fmt.Errorf("tensor %q is %s%v, but %s%v in %s", want.Name, got.DType, got.Shape, want.DType, want.Shape, want.Path())
		default:
			places.any, places.offsets = *got, append(places.offsets, got.Offset)
		}
	}
	if len(in.Entries) != len(r.first.Entries) {
		return fmt.Errorf("it has %d tensors, and the first rank has %d", len(in.Entries), len(r.first.Entries))
	}
	if r.places = append(r.places, places); in != r.first {
		in.Entries, in.Metadata = nil, nil
	}
	return nil
}

// describe works out the entries of the merged file.
func (r *Ranks) describe() error {
	split := 0
	for _, shard := range r.first.Entries {
		e := shard.Entry
		if axis, ok := r.Axes[e.Name]; ok {
			if axis < 0 || axis >= len(e.Shape) || max(e.Shape[axis], e.Size) > math.MaxInt/r.Ways {
				return fmt.Errorf("tensor %q of shape %v cannot be a part along axis %d", e.Name, e.Shape, axis)
			}
			e.Shape = slices.Clone(e.Shape)
			e.Shape[axis] *= r.Ways
			e.Size *= r.Ways
			split++
		}
		r.merged = append(r.merged, e)
	}
	if split != len(r.Axes) {
		return errors.New("its metadata lists a split tensor that it does not hold")
	}
	return nil
}

// Close lets go of the files.
func (r *Ranks) Close() {
	for _, in := range r.inputs {
		in.Close()
	}
}

// Uses reports whether path is the file of a rank, under any name or link.
func (r *Ranks) Uses(path string) bool {
	return slices.ContainsFunc(r.inputs, func(in *files.Input) bool { return in.Uses(path) })
}

// Merge joins the ranks into one file. A tensor that was not split is taken from rank 0.
func Merge(ctx context.Context, s *actors.Scheduler, r *Ranks, path string, o Options) (Summary, error) {
	summary := Summary{Ways: r.Ways, Tensors: len(r.merged), Split: len(r.Axes)}
	if r.Uses(path) {
		return summary, errReplacesInput(path)
	}
	p, err := newPump(s, o, len(r.merged), r.Ways)
	if err != nil {
		return summary, err
	}
	defer p.close()
	out, err := files.Create(s, path, safetensors.Header{Entries: r.merged, Metadata: r.first.Metadata})
	if err != nil {
		return summary, err
	}
	for _, e := range r.merged {
		summary.Bytes += e.Size
	}
	p.outputs, p.total = []*files.Output{out}, summary.Bytes
	return summary, p.run(ctx, "merge", func(ctx context.Context) error {
		for i := range r.merged {
			if err := p.gather(ctx, r, i); err != nil {
				return err
			}
		}
		return nil
	})
}

// gather writes entry i of the output.
func (p *pump) gather(ctx context.Context, r *Ranks, i int) error {
	e, shard, places := r.merged[i], r.first.Entries[i].Entry, r.places
	if e.Size == 0 {
		return nil
	}
	axis := r.axis(e.Name)
	if axis == whole {
		places = places[:1]
	}
	to, from := p.outputs[0].Tensor(i), pieces{axis: axis}
	opaque := to.Err() != nil
	if opaque {
		to, from.axis = asRows(p.outputs[0].Bytes(i), e, axis), rowAxis(axis)
	}
	for _, place := range places {
		stored := place.any
		stored.Entry, stored.Offset = shard, place.offsets[i]
		var t tensor.Tensor
		if opaque {
			t = asRows(stored.Bytes(p.sched), shard, axis)
		} else {
			t = stored.Tensor(ctx, p.sched)
		}
		defer t.Free()
		from.tensors = append(from.tensors, t)
	}
	return p.move(ctx, e.Name, pieces{[]tensor.Tensor{to}, whole}, from)
}
