// Package remote lets a scheduler use the streams of other machines.
//
// [Serve] starts a node. [Dial] connects to one, and returns a [streams.Device]
// to list in actors.Config.Devices. From there on the API and the guarantees are
// those of package actors, across any number of nodes. Only built-in ops run on a node.
//
// # Invariants
//
//   - Every connection has mutual TLS 1.3. A client needs no listener.
//   - Each connection has one session actor on the node, which admits its
//     commands in order, so an op waits for no round trip before the next is sent.
//   - A client reaches only its own session, and a session only its own memory.
//     The node checks every field of every move.
//   - Data between two nodes goes from one to the other, under a ticket that is
//     good once, for those moves alone.
//   - No op on a node waits for the network, and all that a client can make a
//     node hold is bounded.
//   - A peer that is silent for 4 seconds is lost. Its ops fail with
//     [streams.ErrDeviceLost] and its memory is freed. The device then connects
//     again by itself; memory from before the loss stays lost.
//
// [Serve] starts protoactor's remote layer, which replaces gRPC's global logger
// with a silent one, without a lock. Call it before other goroutines use gRPC.
package remote
