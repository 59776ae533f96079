package workers

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(4)
	goleak.VerifyTestMain(m)
}

type taskFunc func(int) error

func (f taskFunc) Chunk(i int) error { return f(i) }

func TestEachChunkRunsOnce(t *testing.T) {
	var pool Pool
	var all sync.WaitGroup
	for submitter := range 8 {
		all.Go(func() {
			var job Job
			for round := range 300 {
				counts := make([]int, 1+round%50)
				err := pool.Run(&job, taskFunc(func(i int) error {
					counts[i]++
					runtime.Gosched()
					return nil
				}), len(counts), submitter%3 == 0)
				for i, n := range counts {
					if err != nil || n != 1 {
						t.Errorf("chunk %d of %d ran %d times: %v", i, len(counts), n, err)
						return
					}
				}
			}
		})
	}
	all.Wait()
}

func TestEveryProcessorTakesPartAndNoMore(t *testing.T) {
	var pool Pool
	var inside atomic.Int32
	var once sync.Once
	full := make(chan struct{})
	err := pool.Run(new(Job), taskFunc(func(int) error {
		defer inside.Add(-1)
		switch n := inside.Add(1); {
		case n > 4:
			return errors.New("more workers than processors")
		case n == 4:
			once.Do(func() { close(full) })
		}
		<-full
		runtime.Gosched()
		return nil
	}), 1000, false)
	if err != nil {
		t.Error(err)
	}
}

func TestAnErrorStopsTheJob(t *testing.T) {
	var pool Pool
	var job Job
	var started, ended atomic.Int32
	broken := errors.New("broken")
	err := pool.Run(&job, taskFunc(func(int) error {
		started.Add(1)
		defer ended.Add(1)
		runtime.Gosched()
		return broken
	}), 1000, false)
	if !errors.Is(err, broken) || started.Load() > 4 || started.Load() != ended.Load() {
		t.Errorf("%d chunks started and %d ended: %v", started.Load(), ended.Load(), err)
	}
	if err := pool.Run(&job, taskFunc(func(int) error { return nil }), 10, false); err != nil {
		t.Errorf("the next job: %v", err)
	}
}

// The urgent job's first chunk waits for all the others, which the workers of the ordinary job have to do.
func TestUrgentJobsGoFirst(t *testing.T) {
	var pool Pool
	var held, left, overtook atomic.Int32
	busy, posted, finished := make(chan struct{}), make(chan struct{}), make(chan struct{})
	left.Store(100)
	var ordinary sync.WaitGroup
	ordinary.Go(func() {
		_ = pool.Run(new(Job), taskFunc(func(int) error {
			switch n := held.Add(1); {
			case n == 4:
				close(busy)
			case n > 4 && left.Load() > 4:
				overtook.Add(1)
			}
			<-posted
			return nil
		}), 1000, false)
	})
	<-busy
	var first atomic.Bool
	_ = pool.Run(new(Job), taskFunc(func(int) error {
		if !first.Swap(true) {
			close(posted)
			<-finished
		} else if left.Add(-1) == 0 {
			close(finished)
		}
		return nil
	}), 101, true)
	ordinary.Wait()
	if n := overtook.Load(); n > 0 {
		t.Errorf("%d ordinary chunks started while urgent ones waited", n)
	}
}
