package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/safetensors"
)

// Split says how to reshard.
type Split struct {
	Ways int
	// Rules are tried in order, and each must match some tensor.
	Rules []Rule
	// DType, if set, is what floats are converted to.
	DType tensor.DType
}

// Reshard writes a file for each rank into dir, in place of any earlier ranks there.
func Reshard(ctx context.Context, s *actors.Scheduler, in *files.Input, dir string, split Split, o Options) (Summary, error) {
	shards, axes, summary, err := split.plan(in.Entries)
	if err != nil {
		return summary, err
	}
	p, err := newPump(s, o, len(shards), split.Ways)
	if err != nil {
		return summary, err
	}
	stale, err := checkFolder(in, dir, split.Ways)
	if err != nil {
		return summary, err
	}
	removeIfEmpty, err := makeFolder(dir)
	defer removeIfEmpty()
	if err != nil {
		return summary, err
	}
	defer p.close()
	r := record{Version: version, Run: rand.Text(), Ways: split.Ways, Axes: axes}
	for r.Rank = range split.Ways {
		out, err := files.Create(s, RankPath(dir, r.Rank), safetensors.Header{Entries: shards, Metadata: r.addTo(in.Metadata)})
		if err != nil {
			return summary, err
		}
		p.outputs = append(p.outputs, out)
	}
	for _, e := range in.Entries {
		p.total += e.Size
	}
	err = p.run(ctx, "reshard", func(ctx context.Context) error {
		for i, e := range in.Entries {
			if err := p.scatter(ctx, i, e, shards[i], r.axis(e.Name)); err != nil {
				return err
			}
		}
		return nil
	})
	for i := 0; i < len(stale) && err == nil; i++ {
		err = os.Remove(stale[i])
	}
	return summary, err
}

// scatter writes entry i of every output.
func (p *pump) scatter(ctx context.Context, i int, e files.Entry, shard safetensors.Entry, axis int) error {
	if e.Size == 0 {
		return nil
	}
	to := pieces{axis: axis}
	var from tensor.Tensor
	if e.Layout().Err() == nil {
		from = e.Tensor(ctx, p.sched)
		for _, out := range p.outputs {
			to.tensors = append(to.tensors, out.Tensor(i))
		}
	} else {
		from, to.axis = asRows(e.Bytes(p.sched), e.Entry, axis), rowAxis(axis)
		for _, out := range p.outputs {
			to.tensors = append(to.tensors, asRows(out.Bytes(i), shard, axis))
		}
	}
	defer from.Free()
	return p.move(ctx, e.Name, to, pieces{[]tensor.Tensor{from}, whole})
}

// plan returns the entries of a rank, and the axes of those that are split.
func (split Split) plan(entries []files.Entry) (shards []safetensors.Entry, axes map[string]int, summary Summary, err error) {
	switch {
	case split.Ways < 1 || split.Ways > MaxWays:
		return nil, nil, summary, fmt.Errorf("%d ways is outside the limits of 1 to %d", split.Ways, MaxWays)
	case split.DType != 0 && !split.DType.IsFloat():
		return nil, nil, summary, fmt.Errorf("%w: floats are converted only to floats, and %v is not one", tensor.ErrDType, split.DType)
	}
	for _, rule := range split.Rules {
		if !slices.ContainsFunc(entries, func(e files.Entry) bool { _, ok := rule.match(e.Name); return ok }) {
			return nil, nil, summary, noMatch(rule, entries)
		}
	}
	shards, axes = make([]safetensors.Entry, len(entries)), map[string]int{}
	for i, e := range entries {
		shards[i] = e.Entry
		switch layout := e.Layout(); {
		case split.DType == 0:
		case layout.Err() != nil:
			summary.Unconverted++
		case layout.DType().IsFloat():
			shards[i] = safetensors.EntryOf(e.Name, layout.DenseAs(split.DType))
		}
		if rule, axis := split.ruleFor(e.Name); axis != whole {
			if axes[e.Name], err = divide(&shards[i], axis, split.Ways); err != nil {
				return nil, nil, summary, fmt.Errorf("%s: tensor %q, by %s: %w", e.Path(), e.Name, rule.text, err)
			}
		}
		summary.Bytes += shards[i].Size * split.Ways
	}
	summary.Ways, summary.Tensors, summary.Split = split.Ways, len(entries), len(axes)
	return shards, axes, summary, nil
}

func noMatch(rule Rule, entries []files.Entry) error {
	if len(entries) == 0 {
		return fmt.Errorf("%s matches no tensor: the model has none", rule.text)
	}
	return fmt.Errorf("%s matches no tensor: the names are like %.200q", rule.text, entries[len(entries)/2].Name)
}

func (split Split) ruleFor(name string) (Rule, int) {
	for _, rule := range split.Rules {
		if axis, ok := rule.match(name); ok {
			return rule, axis
		}
	}
	return Rule{}, whole
}

// divide makes e one of its own equal parts, and returns the axis counted from the start.
func divide(e *safetensors.Entry, axis, ways int) (int, error) {
	rank := len(e.Shape)
	if axis < -rank || axis >= rank {
		return 0, fmt.Errorf("%w: shape %v has no axis %d", tensor.ErrView, e.Shape, axis)
	}
	axis = (axis + rank) % rank
	if e.Shape[axis]%ways != 0 {
		return 0, fmt.Errorf("%w: axis %d of shape %v does not divide into %d parts", tensor.ErrView, axis, e.Shape, ways)
	}
	if _, err := rowBytes(*e, axis, ways); err != nil {
		return 0, err
	}
	e.Shape = slices.Clone(e.Shape)
	e.Shape[axis] /= ways
	e.Size /= ways
	return axis, nil
}

// checkFolder refuses to replace an input. It returns the ranks of an earlier, wider run, which go with the rest of that run.
func checkFolder(in *files.Input, dir string, ways int) (stale []string, err error) {
	ranks, err := ranksIn(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, rank := range ranks {
		path := RankPath(dir, rank)
		if in.Uses(path) {
			return nil, errReplacesInput(path)
		}
		if rank < ways {
			continue
		}
		earlier, _, err := openRank(dir, rank)
		if err != nil {
			return nil, fmt.Errorf("a file that is named like a rank is in the way: %w", err)
		}
		earlier.Close()
		stale = append(stale, path)
	}
	return stale, nil
}

func errReplacesInput(path string) error {
	return fmt.Errorf("%s is an input, and inputs are never modified: choose another output", path)
}

// makeFolder is os.MkdirAll, with a function that removes the new folders if they are empty.
func makeFolder(dir string) (removeIfEmpty func(), err error) {
	var made []string
	for at := filepath.Clean(dir); !slices.Contains(made, at); at = filepath.Dir(at) {
		if _, err := os.Lstat(at); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		made = append(made, at)
	}
	return func() {
		for _, at := range made {
			_ = os.Remove(at) // fails if there is anything in it
		}
	}, os.MkdirAll(dir, 0o777)
}
