// Package ops defines the messages that a stream takes, validates them, and
// lowers them to the one form that back ends run.
//
// An op is a plain struct. Submit it through package actors, or send it to a
// stream's PID. Lowering copies what it needs, so the struct and its slices
// may be reused once the op is admitted.
//
// The aliasing rules are the same for every built-in op:
//
//   - An op acts as if it read all of its sources before it wrote anything.
//   - A source may overlap itself, as a broadcast view does.
//   - A destination that overlaps itself is refused, except by a fill.
//
// [Work] and [Transfer] are for those who write back ends.
package ops
