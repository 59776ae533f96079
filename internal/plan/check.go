package plan

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

// Check validates and lowers every step on stand-ins for the tensors, which have no memory.
func (p *Plan) Check(inputs *tensor.Container) error {
	_, err := p.rehearse(inputs)
	return err
}

// rehearse is Check that also returns, for each name in use, the last step that
// needs it. For a saved tensor that is one past the end.
func (p *Plan) rehearse(inputs *tensor.Container) (map[string]int, error) {
	var spaces uint64
	standIn := func(like tensor.Tensor, kind tensor.Kind) tensor.Tensor {
		spaces++
		return like.Dense().In(&tensor.Storage{Place: tensor.Place{Kind: kind}, Size: like.Bytes(), Space: spaces})
	}
	var tensors tensor.Container
	for name, t := range inputs.All() {
		tensors.Set(name, standIn(t, tensor.Device))
	}
	for _, d := range p.Tensors {
		if tensors.Has(d.Name) {
			return nil, d.place.fault(errors.New("an input has a tensor of the same name"))
		}
		tensors.Set(d.Name, standIn(d.Like, d.Kind))
	}
	lastUse := map[string]int{}
	var work ops.Work
	for i, step := range p.Steps {
		op, names, err := step.Bind(&tensors)
		if err != nil {
			return nil, err
		}
		work.Reset()
		switch op := op.(type) {
		case ops.Command:
			err = op.Lower(&work)
		case ops.Materialize:
			made := standIn(op.Output(), op.Kind)
			if err = made.Err(); err == nil {
				err = op.LowerInto(&work, made)
			}
			tensors.Set(step.As, made)
			names = append(names, step.As)
		case ops.PrintSample:
			err = op.Output().Err()
		}
		if err != nil {
			return nil, step.Fault(err)
		}
		for _, name := range names {
			lastUse[name] = i
		}
	}
	for _, name := range p.Save {
		if !tensors.Has(name) {
			return nil, p.savePlace.fault(noTensor(&tensors, name))
		}
		if err := tensors.Get(name).Err(); err != nil {
			return nil, p.savePlace.fault(fmt.Errorf("tensor %s: %w", quote(name), err))
		}
		lastUse[name] = len(p.Steps)
	}
	return lastUse, nil
}
