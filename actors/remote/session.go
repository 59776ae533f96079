package remote

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/sluice/sluice/actors/remote/internal/wire"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// minCharge is the least that an allocation counts for, since each has a cost besides its bytes.
const minCharge = 4 << 10

// session is a node's side of one client.
type session struct {
	node *Node
	ctx  context.Context
	end  context.CancelCauseFunc
	// untraced is ctx for ops that have no span on the client, and so get none here.
	untraced context.Context
	replies  *outbox[answer]
	// window has a share for each command until its outcome is on its way.
	window  *semaphore.Weighted
	used    atomic.Int64 // bytes of the quota
	peers   links
	workers sync.WaitGroup

	memory map[uint64]*holding // only the actor touches it

	mu        sync.Mutex
	transfers map[uint64]context.CancelFunc
}

// answer is an outcome, and the share of the window that it frees.
type answer struct {
	*wire.Outcome
	weight int64
}

// holding is a client's memory. It counts against the quota until it is freed and its last move has ended.
type holding struct {
	session *session
	tensor  tensor.Tensor
	users   atomic.Int64
}

func (h *holding) release() {
	if h != nil && h.users.Add(-1) == 0 {
		_ = h.tensor.Free() // this is its only Free
		h.session.used.Add(-int64(max(h.tensor.Bytes(), minCharge)))
	}
}

func (n *Node) newSession(stream grpc.ServerStream) *session {
	s := &session{
		node: n, replies: newOutbox[answer](), window: semaphore.NewWeighted(window + slack), peers: links{tls: n.config.TLS},
		memory: map[uint64]*holding{}, transfers: map[uint64]context.CancelFunc{},
	}
	s.ctx, s.end = context.WithCancelCause(stream.Context())
	s.untraced = unsampled(s.ctx)
	s.workers.Go(func() {
		s.end(s.replies.drain(s.ctx, func(answers []answer) error {
			reply, freed := &wire.Reply{Version: wire.Version, Outcomes: make([]*wire.Outcome, len(answers))}, int64(0)
			for i, a := range answers {
				reply.Outcomes[i], freed = a.Outcome, freed+a.weight
			}
			s.window.Release(freed)
			message, err := envelop(reply)
			if err != nil {
				return err
			}
			return stream.SendMsg(message)
		}))
	})
	return s
}

// close frees all that an ended session holds, once its actor has stopped.
func (s *session) close() {
	for _, h := range s.memory {
		h.release()
	}
	s.workers.Wait()
	s.peers.close()
}

// receive is the session actor's behaviour.
func (s *session) receive(ctx actor.Context) {
	request, ok := ctx.Message().(*wire.Request)
	if !ok {
		return
	}
	defer catch(s.end)
	if request.GetVersion() != wire.Version {
		s.end(versionError(request.GetVersion(), wire.Version))
	}
	for _, c := range request.GetCommands() {
		if s.ctx.Err() != nil {
			return
		}
		switch kind := c.GetKind().(type) {
		case *wire.Command_Hello:
			s.answer(&wire.Outcome{Id: c.GetId(), Welcome: s.node.welcome()}, s.node.sched.Health())
		case *wire.Command_Alloc:
			s.answer(&wire.Outcome{Id: c.GetId()}, s.alloc(c.GetId(), int(kind.Alloc)))
		case *wire.Command_Free:
			s.memory[kind.Free].release()
			delete(s.memory, kind.Free)
		case *wire.Command_Move:
			s.move(c.GetId(), kind.Move)
		case *wire.Command_Transfer:
			s.transfer(c.GetId(), kind.Transfer)
		case *wire.Command_Cancel:
			s.cancel(kind.Cancel)
		case *wire.Command_ClearMarks:
			s.answer(&wire.Outcome{Id: c.GetId()}, s.clearMarks(kind.ClearMarks))
		default:
			s.answer(&wire.Outcome{Id: c.GetId()}, fmt.Errorf("%w: the command is of no known kind", ops.ErrInvalid))
		}
	}
}

func (n *Node) welcome() *wire.Welcome {
	device := n.sched.Devices()[0]
	return &wire.Welcome{Instance: rand.Text(), Model: printable(device.Name+": "+device.Model, 128), Address: n.config.Advertise}
}

// answer ends a command that has no share of the window yet.
func (s *session) answer(o *wire.Outcome, err error) {
	if s.window.Acquire(s.ctx, 1) == nil {
		s.post(o, err, 1)
	}
}

func (s *session) post(o *wire.Outcome, err error, weight int64) {
	o.Failure = encodeError(err)
	s.replies.post(answer{o, weight}, commandBytes+len(o.GetData())+len(o.GetFailure().GetText()))
}

// charge counts bytes against the quota. Only the actor calls it.
func (s *session) charge(size int) error {
	quota := s.node.config.Quota
	if used := int(s.used.Load()); size > quota-used {
		return fmt.Errorf("%w: %d bytes would pass this client's quota of %d, with %d in use", streams.ErrOutOfMemory, size, quota, used)
	}
	s.used.Add(int64(size))
	return nil
}

func (s *session) alloc(id uint64, size int) error {
	if id == 0 || s.memory[id] != nil || size <= 0 {
		return fmt.Errorf("%w: an allocation of %d bytes as number %d", ops.ErrInvalid, size, id)
	}
	if err := s.charge(max(size, minCharge)); err != nil {
		return err
	}
	h := &holding{session: s, tensor: s.node.sched.Alloc(tensor.U8, size)}
	if err := h.tensor.Err(); err != nil {
		s.used.Add(-int64(max(size, minCharge)))
		return err
	}
	h.users.Store(1)
	s.memory[id] = h
	return nil
}

// clearMarks admits the op, and does not wait for it. It fails on what may be another client's data, which then stays marked.
func (s *session) clearMarks(id uint64) error {
	h, err := s.hold(id)
	if err == nil {
		s.node.sched.Do(s.untraced, ops.ClearMarks{Dst: h.tensor})
		h.release()
	}
	return err
}

// hold returns this client's memory, for the caller to release.
func (s *session) hold(id uint64) (*holding, error) {
	h := s.memory[id]
	if h == nil {
		return nil, fmt.Errorf("%w: this client has no memory %d", tensor.ErrNoStorage, id)
	}
	h.users.Add(1)
	return h, nil
}
