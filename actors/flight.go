package actors

import (
	"cmp"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/streams"
)

// maxFused is the most ops in one launch.
const maxFused = 256

// flight is a launch on an asynchronous device that has not been seen to end.
type flight struct {
	tasks       []*task
	first, last uint64 // their tickets
	timed       bool
	event       streams.Event
	// prelude is the event of the gather that came first, for an op that reads what it writes.
	prelude streams.Event
	// failures has each task's own error, if the launch failed and its event tells them apart.
	failures []error
	// users counts the completer and the launches that are naming event.
	users atomic.Int32
}

func (f *flight) leave() {
	if f.users.Add(-1) == 0 {
		f.event.Release()
	}
}

// flights is a stream's launches in order. A goroutine completes them while there are any.
type flights struct {
	mu   sync.Mutex
	list []*flight
	busy bool
}

// join returns the flight that has a launched op, for the caller to leave, or nil if it has ended.
func (fs *flights) join(ticket uint64) *flight {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	i := sort.Search(len(fs.list), func(i int) bool { return fs.list[i].last >= ticket })
	if i == len(fs.list) || fs.list[i].first > ticket {
		return nil
	}
	fs.list[i].users.Add(1)
	return fs.list[i]
}

// launchMoves launches the current task, and with it the small independent tasks that follow.
func (s *Stream) launchMoves(t *task) {
	f := &flight{tasks: []*task{t}}
	s.current = nil
	for t.small && !t.aliased && !t.alone && len(f.tasks) < maxFused {
		next := s.mailbox.takeIf(func(next *task) bool { return s.fuses(next, t.ticket) })
		if next == nil {
			break
		}
		s.noteHead(next)
		if !s.approve(next) {
			s.current = next
			break
		}
		f.tasks = append(f.tasks, next)
	}
	if err := s.launch(f, nil); err != nil {
		s.abandon(f.tasks, err)
	}
}

// fuses reports whether t can join a launch that starts at a ticket without making any op wait longer.
func (s *Stream) fuses(t *task, first uint64) bool {
	if !t.small || !t.direct || t.aliased || t.alone || t.err != nil {
		return false
	}
	for i := range t.after {
		if f := &t.after[i]; !f.done() && (f.stream != s || f.ticket >= first || t.readsAlias()) {
			return false
		}
	}
	return true
}

// abandon puts the tasks of a launch that failed back before the current task.
// A lone one is dropped. Several are launched again one by one, which is safe
// since none reads what any writes.
func (s *Stream) abandon(tasks []*task, err error) {
	if len(tasks) == 1 {
		s.drop(tasks[0], err)
	}
	for _, t := range tasks {
		t.alone = true
	}
	if s.current != nil {
		tasks = append(tasks, s.current)
	}
	s.current = tasks[0]
	s.mailbox.putBack(tasks[1:])
}

// launch gives the back end a flight's moves, or a native op, behind the events that it depends on.
func (s *Stream) launch(f *flight, native func(stream uintptr) error) (err error) {
	var joined []*flight
	defer func() {
		s.clearJob()
		if err != nil && f.prelude != nil {
			_ = f.prelude.Wait() // the op has failed already
			f.prelude.Release()
		}
		for _, other := range joined {
			other.leave()
		}
	}()
	defer catch(&err)

	lead := f.tasks[0]
	for _, dep := range lead.after {
		if dep.stream != s && dep.stream.device == s.device {
			if other := dep.stream.flights.join(dep.ticket); other != nil {
				joined, s.job.After = append(joined, other), append(s.job.After, other.event)
			}
		}
	}
	s.job.Native = native
	for _, t := range f.tasks {
		if err := s.bindMoves(t); err != nil {
			return err
		}
		s.job.Timed = s.job.Timed || t.span.Traced()
	}
	if lead.aliased {
		gather := streams.Job{After: s.job.After, Moves: s.detour(lead), Timed: s.job.Timed}
		if f.prelude, err = s.backend.Launch(&gather); err != nil {
			return err
		}
	}
	if f.event, err = s.backend.Launch(&s.job); err != nil {
		return err
	}
	s.takeOff(f)
	return nil
}

// takeOff publishes a launch, and hands its tasks to the completer.
func (s *Stream) takeOff(f *flight) {
	moves := s.job.Moves
	for _, t := range f.tasks {
		if t.span != nil && len(moves) > 0 {
			t.span.Launched(moves[0].Kernel, len(f.tasks))
		} else if t.span != nil {
			t.span.Launched("native", 1)
		}
		moves = moves[len(t.work.Moves):]
	}
	f.first, f.last, f.timed = f.tasks[0].ticket, f.tasks[len(f.tasks)-1].ticket, s.job.Timed
	f.users.Store(1)
	fs := &s.flights
	fs.mu.Lock()
	fs.list = append(fs.list, f)
	if !fs.busy {
		fs.busy = true
		s.completer.Go(s.complete)
	}
	fs.mu.Unlock()
	s.launched.advance(f.last, &s.woken)
}

// complete blocks on each flight's event in turn, and ends its tasks.
func (s *Stream) complete() {
	fs := &s.flights
	var woken []*Stream
	for {
		fs.mu.Lock()
		if fs.busy = len(fs.list) > 0; !fs.busy {
			fs.mu.Unlock()
			return
		}
		f := fs.list[0]
		fs.mu.Unlock()

		elapsed, err := f.wait()
		if err != nil {
			s.sched.noticeLoss(s.device)
		}
		fs.mu.Lock()
		fs.list = slices.Delete(fs.list, 0, 1)
		fs.mu.Unlock()
		f.leave()
		for i, t := range f.tasks {
			if f.failures != nil {
				err = f.failures[i]
			}
			s.land(t, elapsed, err, &woken)
			for _, stream := range woken {
				go stream.serveAlone()
			}
			woken = woken[:0]
		}
		s.offerRoom()
	}
}

func (f *flight) wait() (elapsed time.Duration, err error) {
	defer catch(&err)
	for _, event := range []streams.Event{f.prelude, f.event} {
		if event == nil {
			continue
		}
		if failure := event.Wait(); failure != nil && err == nil {
			err = failure
		} else if f.timed && err == nil {
			elapsed += event.Elapsed()
		}
	}
	if f.prelude != nil {
		f.prelude.Release()
	} else if event, ok := f.event.(streams.Itemized); ok && err != nil {
		f.itemize(event)
	}
	return elapsed, err
}

func (f *flight) itemize(event streams.Itemized) {
	failures, move := make([]error, len(f.tasks)), 0
	for i, t := range f.tasks {
		for range t.work.Moves {
			failures[i] = cmp.Or(failures[i], event.MoveErr(move))
			move++
		}
	}
	f.failures = failures
}

// land ends a task that was launched before its dependencies had ended. Only
// now may it clear marks, which an earlier reader has yet to see until then.
func (s *Stream) land(t *task, elapsed time.Duration, err error, woken *[]*Stream) {
	if err != nil {
		err = opError(t.name, err)
		t.report(elapsed, err)
	}
	// They have ended on the device. Once they have here too, their failures are known.
	for _, dep := range t.after {
		dep.stream.completed.block(dep.ticket)
	}
	if err == nil {
		if bad := t.tainted(); bad != nil {
			err = opError(t.name, bad)
		}
	}
	if err != nil {
		t.mark(t.ticket, err, t.initializes != nil)
	} else {
		t.unmark()
	}
	s.finish(t, elapsed, err, woken)
}
