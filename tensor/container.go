package tensor

import (
	"fmt"
	"iter"
	"slices"
)

// Container is an ordered set of named tensors, such as a model's weights.
// Members may have a shape but no memory yet. The zero value is empty and
// ready for use. Like a map, it is not safe for concurrent changes.
type Container struct {
	names   []string
	tensors map[string]Tensor
}

// Set adds a tensor at the end, or replaces the one of that name in its place.
func (c *Container) Set(name string, t Tensor) {
	if c.tensors == nil {
		c.tensors = map[string]Tensor{}
	}
	if !c.Has(name) {
		c.names = append(c.names, name)
	}
	c.tensors[name] = t
}

// Has reports whether there is a tensor of that name.
func (c *Container) Has(name string) bool {
	_, ok := c.tensors[name]
	return ok
}

// Get returns a tensor by name. If there is none, the result carries an error.
func (c *Container) Get(name string) Tensor {
	if t, ok := c.tensors[name]; ok {
		return t
	}
	return Failed(fmt.Errorf("%w: there is no tensor %q", ErrStructure, name))
}

// Len returns the number of members.
func (c *Container) Len() int { return len(c.names) }

// Names returns the names of all members, in order.
func (c *Container) Names() []string { return slices.Clone(c.names) }

// All yields every member in order, with or without memory.
func (c *Container) All() iter.Seq2[string, Tensor] {
	return func(yield func(string, Tensor) bool) {
		for _, name := range c.names {
			if !yield(name, c.tensors[name]) {
				return
			}
		}
	}
}

// Visit calls f on each member that has memory, in order, and stops at the
// first error, which it returns with the tensor's name.
func (c *Container) Visit(f func(name string, t Tensor) error) error {
	for name, t := range c.All() {
		err := t.Err()
		if err == nil && t.storage != nil {
			err = f(name, t)
		}
		if err != nil {
			return fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return nil
}

// VisitWith calls f on each pair of members of one name, in c's order,
// skipping pairs in which either has no memory. Before the first call it
// checks that both containers have the same names and shapes.
func (c *Container) VisitWith(other *Container, f func(name string, mine, theirs Tensor) error) error {
	for _, name := range slices.Concat(c.names, other.names) {
		mine, theirs := c.Get(name), other.Get(name)
		for _, err := range []error{mine.Err(), theirs.Err()} {
			if err != nil {
				return fmt.Errorf("tensor %q: %w", name, err)
			}
		}
		if !slices.Equal(mine.Shape(), theirs.Shape()) {
			return fmt.Errorf("tensor %q: %w: shapes %v and %v", name, ErrStructure, mine.Shape(), theirs.Shape())
		}
	}
	return c.Visit(func(name string, mine Tensor) error {
		if theirs := other.tensors[name]; theirs.storage != nil {
			return f(name, mine, theirs)
		}
		return nil
	})
}

// Map returns a container of what f makes of each member, with or without memory.
func (c *Container) Map(f func(name string, t Tensor) Tensor) (*Container, error) {
	out := &Container{}
	for name, t := range c.All() {
		t = f(name, t)
		if err := t.Err(); err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		out.Set(name, t)
	}
	return out, nil
}

// Shard returns views of part index of count parts of each member. The rule
// gives a member's axis, or false to keep it whole.
func (c *Container) Shard(index, count int, rule func(name string, t Tensor) (axis int, split bool)) (*Container, error) {
	return c.Map(func(name string, t Tensor) Tensor {
		if axis, split := rule(name, t); split {
			return t.Shard(axis, index, count)
		}
		return t
	})
}

// Free drops one reference to each distinct storage among the members, and
// returns the first error.
func (c *Container) Free() error {
	var first error
	seen := map[*Storage]bool{nil: true}
	for name, t := range c.All() {
		if seen[t.storage] {
			continue
		}
		seen[t.storage] = true
		if err := t.Free(); err != nil && first == nil {
			first = fmt.Errorf("tensor %q: %w", name, err)
		}
	}
	return first
}
