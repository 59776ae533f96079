package actors

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/tensor"
)

// ZeroAll sets every member of c that has memory to zero.
func (q *submitter) ZeroAll(ctx context.Context, c *tensor.Container) *Completion {
	var g group
	return g.join(c.Visit(func(name string, t tensor.Tensor) error {
		g.add(name, q.FillZero(ctx, t))
		return nil
	}))
}

// CopyAll copies each member of src to the member of dst that has its name,
// skipping those without memory. If the two differ in names or shapes, nothing is submitted.
func (q *submitter) CopyAll(ctx context.Context, dst, src *tensor.Container) *Completion {
	var g group
	return g.join(dst.VisitWith(src, func(name string, to, from tensor.Tensor) error {
		g.add(name, q.Copy(ctx, to, from))
		return nil
	}))
}

// AllocAll returns a container of new zero tensors, like the members of c with
// or without memory. On an error it allocates none.
func (s *Scheduler) AllocAll(place tensor.Place, c *tensor.Container) (*tensor.Container, error) {
	return s.allocAll(place, c, true)
}

func (s *Scheduler) allocAll(place tensor.Place, c *tensor.Container, unbacked bool) (*tensor.Container, error) {
	var made tensor.Container
	out, err := c.Map(func(name string, t tensor.Tensor) tensor.Tensor {
		if unbacked || t.Storage() != nil {
			t = s.AllocLike(place, t)
			made.Set(name, t)
		}
		return t
	})
	if err != nil {
		_ = made.Free() // they have just been made
	}
	return out, err
}

// MoveAll returns c's members as contiguous tensors in another place, for later
// ops to use at once. When all have arrived it frees c. If the future fails, c
// is still the caller's, and so is the result unless it is nil.
func (q *submitter) MoveAll(ctx context.Context, place tensor.Place, c *tensor.Container) (*tensor.Container, *Completion) {
	moved, err := q.sched.allocAll(place, c, false)
	if err != nil {
		return nil, Resolved(struct{}{}, opError("move", err))
	}
	old, _ := c.Map(func(_ string, t tensor.Tensor) tensor.Tensor { return t }) // allocAll has checked the members
	return moved, mapped(q.CopyAll(ctx, moved, c), func(struct{}) struct{} {
		_ = old.Free() // fails only if the caller has freed them already
		return struct{}{}
	})
}

// group makes one future of the ops on a container's members.
type group struct {
	names []string
	ops   []*Completion
}

func (g *group) add(name string, f *Completion) {
	g.names, g.ops = append(g.names, name), append(g.ops, f)
}

func (g *group) join(err error) *Completion {
	done := derived[struct{}](nil)
	All(g.ops...).promise.subscribe(func() {
		for i := 0; i < len(g.ops) && err == nil; i++ {
			if failure := g.ops[i].Err(); failure != nil {
				err = fmt.Errorf("tensor %q: %w", g.names[i], failure)
			}
		}
		done.promise.resolve(err)
	})
	return done
}
