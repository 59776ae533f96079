//go:build cuda

package cuda

import (
	"errors"
	"sync"
	"time"

	"gorgonia.org/cu"
)

// Without BlockingSyncEvent, a thread that waits for an event spins.
const (
	timedFlags   = cu.BlockingSyncEvent
	untimedFlags = cu.BlockingSyncEvent | cu.DisableTiming
)

type event struct {
	device     *Device
	start, end cu.Event // start exists only if timed
	timed      bool
	elapsed    time.Duration
}

// eventPool keeps idle events, so that the steady state creates none.
type eventPool struct {
	mu             sync.Mutex
	timed, untimed []*event // guarded by mu
}

func (p *eventPool) list(timed bool) *[]*event {
	if timed {
		return &p.timed
	}
	return &p.untimed
}

func (p *eventPool) take(timed bool) *event {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := p.list(timed)
	if len(*list) == 0 {
		return nil
	}
	e := (*list)[len(*list)-1]
	*list = (*list)[:len(*list)-1]
	return e
}

func (p *eventPool) destroy() (err error) {
	for _, timed := range []bool{false, true} {
		for e := p.take(timed); e != nil; e = p.take(timed) {
			err = errors.Join(err, cu.DestroyEvent(&e.end))
			if timed {
				err = errors.Join(err, cu.DestroyEvent(&e.start))
			}
		}
	}
	return err
}

// newEvent needs the context to be current.
func (d *Device) newEvent(timed bool) (*event, error) {
	if e := d.events.take(timed); e != nil {
		return e, nil
	}
	e, flags := &event{device: d, timed: timed}, untimedFlags
	if timed {
		flags = timedFlags
	}
	var err error
	if e.end, err = cu.MakeEvent(flags); err != nil {
		return nil, err
	}
	if timed {
		if e.start, err = cu.MakeEvent(flags); err != nil {
			return nil, errors.Join(err, cu.DestroyEvent(&e.end))
		}
	}
	return e, nil
}

// synchronize needs the context to be current. If it fails, nothing says when the work ends, so the device is lost.
func (e *event) synchronize() error {
	if err := e.end.Synchronize(); err != nil {
		return e.device.lose(err)
	}
	return nil
}

func (e *event) Wait() error {
	return e.device.do("wait", func() error {
		if err := e.synchronize(); err != nil || !e.timed {
			return err
		}
		milliseconds, err := e.start.Elapsed(e.end)
		e.elapsed = time.Duration(milliseconds * float64(time.Millisecond))
		return err
	})
}

func (e *event) Elapsed() time.Duration { return e.elapsed }

// Release is safe while other streams still wait, since a wait keeps the record that it was given.
func (e *event) Release() {
	p := &e.device.events
	p.mu.Lock()
	defer p.mu.Unlock()
	e.elapsed = 0
	list := p.list(e.timed)
	*list = append(*list, e)
}
