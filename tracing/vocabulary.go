package tracing

import (
	"strconv"

	"go.opentelemetry.io/otel/attribute"

	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// Scope is the instrumentation scope of all spans and metrics.
const Scope = "github.com/sluice/sluice"

// The attributes of an op's span. Its tensors are described under "sluice.dst."
// and "sluice.src.", by "dtype", "shape", "strides", "memory" and "count".
const (
	KeyDevice attribute.Key = "sluice.device"
	KeyStream attribute.Key = "sluice.stream"
	// KeyUrgent is present on a high-priority stream.
	KeyUrgent attribute.Key = "sluice.urgent"
	// KeyBytes is the bytes read plus the bytes written.
	KeyBytes attribute.Key = "sluice.bytes"
	// KeyRate is KeyBytes over KeyRunning in GB/s, for a built-in op that succeeded.
	KeyRate   attribute.Key = "sluice.gb_per_s"
	KeyKernel attribute.Key = "sluice.kernel"
	// KeyFused is the number of ops in the launch, if there are several.
	KeyFused attribute.Key = "sluice.fused_ops"
	// KeyBlocks is the number of blocks that a copy_blocks moves, over all its layers.
	KeyBlocks attribute.Key = "sluice.blocks"
	// KeyWaitedFor names the linked op that ended last, and its stream.
	KeyWaitedFor attribute.Key = "sluice.waited_for"

	// KeyQueued is the microseconds spent blocked on a full queue, behind earlier ops of the stream, or waiting for a core.
	KeyQueued attribute.Key = "sluice.time.queued_us"
	// KeyWaiting is the microseconds spent waiting for ops on other streams.
	KeyWaiting attribute.Key = "sluice.time.waiting_us"
	// KeyRunning is the microseconds that the launch ran, by the device's events if it has any.
	KeyRunning attribute.Key = "sluice.time.running_us"

	// KeyErrorType is the kind of a failure, from a short fixed list.
	KeyErrorType attribute.Key = "error.type"
)

// The events that mark where an op began to wait and to run, if its delay was 50 µs or more.
const (
	EventWaiting = "waiting for dependencies"
	EventRunning = "running"
)

// The attributes that only metrics have.
const (
	KeyOp     attribute.Key = "sluice.op"
	KeyMemory attribute.Key = "sluice.memory"
	// KeyState is "used" or "cached".
	KeyState attribute.Key = "sluice.state"
)

// Lane identifies a stream.
type Lane struct {
	Device string
	// Stream is its number among the device's ordinary or urgent streams.
	Stream int
	Urgent bool
}

// Name gives a name such as "cpu/2" or "cuda:0/urgent0".
func (l Lane) Name() string {
	if l.Urgent {
		return l.Device + "/urgent" + strconv.Itoa(l.Stream)
	}
	return l.Device + "/" + strconv.Itoa(l.Stream)
}

func (l Lane) appendTo(attrs []attribute.KeyValue) []attribute.KeyValue {
	attrs = append(attrs, KeyDevice.String(l.Device), KeyStream.Int(l.Stream))
	if l.Urgent {
		attrs = append(attrs, KeyUrgent.Bool(true))
	}
	return attrs
}

// Snapshot is the state of a scheduler at one moment.
type Snapshot struct {
	Streams []StreamState
	Pools   []PoolState
}

// StreamState counts a stream's ops.
type StreamState struct {
	Lane
	// Queued ops are admitted and have not ended. Ended ones succeeded or failed.
	Queued, Ended int
}

// PoolState counts a pool's bytes.
type PoolState struct {
	Device string
	Kind   tensor.Kind
	streams.Usage
}
