package remote

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	protoremote "github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/proto"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
)

const (
	// A message has at most batchBytes of commands or outcomes, and none of those is larger.
	batchBytes   = 384 << 10
	messageBytes = 512 << 10
	// commandBytes bounds a command or an outcome, apart from its lists and data.
	commandBytes = 768
	// flowBytes is the HTTP/2 window.
	flowBytes = 4 << 20

	// window bounds the weight of a session's unanswered moves. A client keeps
	// within it, so that the node, which allows slack more, always reads on.
	window = 4096
	slack  = 256
	// maxTransfers bounds a session's transfers in progress.
	maxTransfers = 16
)

// weight is a move's share of the window. It counts the memory that the node
// holds for the move, and the time for which it keeps other clients waiting.
func weight(m *wire.Move, t *ops.Transfer) int64 {
	return int64(1 + (encodedSize(m)+int(m.GetReplySize()))>>12 + min(t.Bytes()>>16, window/8))
}

// ownSession is the only address that a client may name. The node's gate resolves it.
const ownSession = "session"

// envelop puts a message in the form that protoactor's remote layer carries.
func envelop(message proto.Message) (*protoremote.RemoteMessage, error) {
	data, name, err := protoremote.Serialize(message, 0)
	return &protoremote.RemoteMessage{MessageType: &protoremote.RemoteMessage_MessageBatch{MessageBatch: &protoremote.MessageBatch{
		TypeNames: []string{name},
		Targets:   []*actor.PID{{Id: ownSession}},
		Envelopes: []*protoremote.MessageEnvelope{{MessageData: data}},
	}}}, err
}

// unwrap returns the envelope of a message that envelop could have made from one like want.
func unwrap(m *protoremote.RemoteMessage, want proto.Message) (*protoremote.MessageEnvelope, error) {
	b := m.GetMessageBatch()
	if len(b.GetEnvelopes()) != 1 || len(b.GetTargets()) != 1 || b.GetTargets()[0].GetId() != ownSession ||
		len(b.GetTypeNames()) != 1 || b.GetTypeNames()[0] != string(proto.MessageName(want)) {
		return nil, errors.New("the message is not one of a sluice session")
	}
	return &protoremote.MessageEnvelope{MessageData: b.GetEnvelopes()[0].GetMessageData()}, nil
}

// outbox turns whatever is posted during one send into the next, so that
// batches grow with the load and nothing waits for a timer. Those who post bound it.
type outbox[T any] struct {
	wake chan struct{}

	mu      sync.Mutex
	batches [][]T
	filled  int // the bytes in the last batch
}

func newOutbox[T any]() *outbox[T] { return &outbox[T]{wake: make(chan struct{}, 1)} }

func (o *outbox[T]) post(item T, size int) {
	o.mu.Lock()
	first := len(o.batches) == 0
	if first || o.filled+size > batchBytes {
		o.batches, o.filled = append(o.batches, nil), 0
	}
	last := &o.batches[len(o.batches)-1]
	*last, o.filled = append(*last, item), o.filled+size
	o.mu.Unlock()
	if first {
		select {
		case o.wake <- struct{}{}:
		default:
		}
	}
}

// drain sends batches, and an empty one as a heartbeat, until ctx ends or a send fails.
func (o *outbox[T]) drain(ctx context.Context, send func([]T) error) error {
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		var batches [][]T
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-beat.C:
			batches = [][]T{nil}
		case <-o.wake:
			o.mu.Lock()
			batches, o.batches = o.batches, nil
			o.mu.Unlock()
		}
		for _, batch := range batches {
			if err := send(batch); err != nil {
				return err
			}
		}
	}
}
