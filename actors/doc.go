// Package actors schedules tensor ops on streams. Callers write sequential
// code; a [Scheduler] runs it in parallel, with one protoactor actor for each
// stream.
//
// # Guarantees
//
//  1. The result is that of running the ops one at a time, in the order in
//     which they were admitted, whichever streams they went to. An op is
//     admitted before the call or send that submits it returns.
//  2. Each stream runs in order. Across streams, an op waits only for earlier
//     ops with which it shares a byte that one of the two writes.
//  3. Freeing a tensor with ops in flight is safe, and using it afterwards is
//     an error. New memory reads as zeros.
//  4. Every future resolves, once, for any number of waiters.
//  5. What a failed, cancelled or refused op was to write is marked. Ops that
//     read it fail with [ErrBadData] and the first cause, until it is
//     overwritten. Unrelated work goes on.
//  6. The scheduler does not panic, exit, log, listen or change globals in its
//     host. Its queues are bounded, and it uses no CPU when idle.
//
// # Contexts
//
// The context given with an op is its deadline and its trace. If it ends before
// the op is launched, the op is dropped. A launched op runs to its end.
package actors
