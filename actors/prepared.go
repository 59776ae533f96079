package actors

import (
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/sluice/sluice/ops"
)

// Step is one op of a prepared pipeline.
type Step struct {
	Op ops.Command
	// Stream is chosen once, by Prepare, if it is nil.
	Stream *Stream
}

// Prepared is a pipeline that has been validated, lowered and ordered, and can
// be replayed any number of times, from any goroutine. It does not retain its
// tensors: a replay after one of them is freed fails.
type Prepared struct{ pipeline *pipeline }

type pipeline struct {
	sched   *Scheduler
	name    string
	steps   []preparedStep
	lanes   []preparedLane
	buffers []*buffer
	tiny    bool

	// The scheduler's lock guards the rest.
	base uint64 // step i of the latest replay has ticket base+i
	// While linked, no other op has touched the pipeline's memory since that
	// replay. Its accesses enter the conflict tables only when one does.
	linked, recorded bool
}

type preparedStep struct {
	traits
	stream *Stream
	direct bool
	// after lists the steps to wait for. Those of the replay before have negative numbers.
	after []int
}

// preparedLane lists the steps on one stream.
type preparedLane struct {
	stream *Stream
	steps  []int
}

// Prepare validates, lowers and orders steps once, for [Prepared.Replay]. The name is that of each replay's span.
func (s *Scheduler) Prepare(name string, steps ...Step) (*Prepared, error) {
	p := &pipeline{sched: s, name: name, steps: make([]preparedStep, len(steps))}
	for i, step := range steps {
		if err := p.lower(&p.steps[i], step); err != nil {
			return nil, fmt.Errorf("prepare %s: step %d: %w", name, i, err)
		}
	}
	p.order()
	total := 0
	for i := range p.steps {
		if total += max(p.steps[i].bytes, opBytes); !p.steps[i].tiny() {
			total = math.MaxInt32
		}
	}
	p.tiny = total <= tinyReplay
	// A linked pipeline keeps its tensors reachable, which would hide a forgotten Free.
	handle := &Prepared{p}
	runtime.AddCleanup(handle, func(p *pipeline) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if p.linked {
			p.unlink()
		}
	}, p)
	return handle, nil
}

func (p *pipeline) lower(out *preparedStep, step Step) error {
	if isNil(step.Op) {
		return errNilOp
	}
	out.sched, out.name, out.work, out.stream = p.sched, step.Op.Name(), &ops.Work{Describe: true}, step.Stream
	err := out.lower(step.Op)
	switch {
	case err != nil:
	case step.Stream != nil && step.Stream.err != nil:
		err = step.Stream.err
	case step.Stream != nil && step.Stream.sched != p.sched:
		err = fmt.Errorf("its stream %w", ErrForeign)
	default:
		err = p.sched.inspect(&out.traits)
	}
	if err != nil {
		return opError(out.name, err)
	}
	return nil
}

// order chooses streams and finds dependencies. It passes the steps through
// conflict tables of its own twice, so that the second pass sees the first.
func (p *pipeline) order() {
	tables := map[*space]*conflicts{}
	seen := map[*buffer]bool{}
	// Each stream has a stand-in on which nothing ever finishes.
	standIns := map[*Stream]*Stream{}
	n := len(p.steps)
	for ticket := 1; ticket <= 2*n; ticket++ {
		i := (ticket - 1) % n
		step := &p.steps[i]
		var after fences
		step.eachAccess(func(a *ops.Access, b *buffer) {
			if !seen[b] {
				seen[b], p.buffers = true, append(p.buffers, b)
			}
			if tables[b.space] == nil {
				tables[b.space] = &conflicts{}
			}
			if a.Region.Run > 0 {
				tables[b.space].find(&a.Region, a.Write, &after)
			}
		})
		if ticket <= n {
			p.assign(i, after)
		} else {
			for _, f := range after {
				step.after = append(step.after, int(f.ticket)-1-n)
			}
		}
		if standIns[step.stream] == nil {
			standIns[step.stream] = &Stream{id: step.stream.id}
		}
		step.eachAccess(func(a *ops.Access, b *buffer) {
			if a.Region.Run > 0 {
				tables[b.space].record(&a.Region, a.Write, true, fence{stream: standIns[step.stream], ticket: uint64(ticket)})
			}
		})
	}
}

func (t *traits) eachAccess(f func(*ops.Access, *buffer)) {
	for i := range t.work.Accesses {
		f(&t.work.Accesses[i], bufferOf(t.work.Accesses[i].Storage))
	}
}

// assign settles the stream of step i: that of its latest dependency, or of the
// step before if it is small, or else the next in turn.
func (p *pipeline) assign(i int, after fences) {
	step := &p.steps[i]
	if step.stream == nil {
		home := p.sched.homeOf(&step.traits)
		follow := -1
		for _, f := range after {
			follow = max(follow, int(f.ticket)-1)
		}
		if follow < 0 && step.small {
			follow = i - 1
		}
		step.stream = home.ordinary[i%len(home.ordinary)]
		if follow >= 0 && slices.Contains(home.ordinary, p.steps[follow].stream) {
			step.stream = p.steps[follow].stream
		}
	}
	step.direct = step.stream.takesDirectly(&step.traits)
	lane := slices.IndexFunc(p.lanes, func(l preparedLane) bool { return l.stream == step.stream })
	if lane < 0 {
		lane, p.lanes = len(p.lanes), append(p.lanes, preparedLane{stream: step.stream})
	}
	p.lanes[lane].steps = append(p.lanes[lane].steps, i)
}
