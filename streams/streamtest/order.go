package streamtest

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func testAlloc(r *rig) {
	if info := r.device.Info(); info.Name == "" || info.Backend == "" {
		r.Errorf("Info is %+v", info)
	}
	for _, kind := range []tensor.Kind{tensor.Device, tensor.Pinned, tensor.Host, tensor.Disk} {
		for _, size := range []int{1, 63, 4097, 1 << 20} {
			m, err := r.device.Alloc(kind, size)
			if kind != tensor.Device && errors.Is(err, errors.ErrUnsupported) {
				break
			}
			r.must(err)
			if m.Kind != kind || m.Size < size || m.Device != r.device || m.Address%64 != 0 || uintptr(m.Ptr)%64 != 0 {
				r.Errorf("Alloc(%v, %d) gave %+v", kind, size, *m)
			}
			if kind != tensor.Device && !m.HostSide() {
				r.Errorf("the host cannot reach %v memory", kind)
			}
			if m.Zeroed && !bytes.Equal(r.read(&buffer{memory: m}), make([]byte, m.Size)) {
				r.Errorf("%d bytes of %v memory are marked as zeroed and are not", size, kind)
			}
			r.device.Free(m)
		}
	}
}

// flight holds the events of launched jobs.
type flight []streams.Event

func (f *flight) launch(r *rig, s streams.Stream, job *streams.Job) streams.Event {
	event, err := s.Launch(job)
	r.must(err)
	if async := r.device.Info().Async; async != (event != nil) {
		r.Fatalf("Async is %t, and Launch returned the event %v", async, event)
	}
	if event != nil {
		*f = append(*f, event)
	}
	return event
}

// land waits for the events, last first, so that no earlier wait hides a missing dependency.
func (f *flight) land(r *rig) {
	for _, event := range slices.Backward(*f) {
		r.must(event.Wait())
		if elapsed := event.Elapsed(); elapsed < 0 {
			r.Errorf("a job ran for %v", elapsed)
		}
		event.Release()
	}
	*f = nil
}

// testOrder passes data along chains of jobs that only stream order and events hold together.
func testOrder(r *rig) {
	lanes := []streams.Stream{r.newStream(false), r.newStream(true), r.newStream(false)}
	for range 10 * *rounds {
		rows := r.dense(onDevice, tensor.U16, 25, 24, 24)
		var f flight
		var last streams.Event
		var lastLane streams.Stream
		for i := range rows.Dim(0) - 1 {
			src := pick(r, permuted(0, 1), permuted(1, 0), sliced(tensor.Open, tensor.Open, -1))(rows.Index(i))
			job, lane := r.job(ops.Copy{Dst: rows.Index(i + 1), Src: src}), pick(r, lanes...)
			if job.Timed = r.oneIn(2); last != nil && lane != lastLane {
				job.After = []streams.Event{last}
			}
			last, lastLane = f.launch(r, lane, job), lane
			*job.Moves[0].Transfer, job.Moves[0] = ops.Transfer{}, streams.Move{} // Launch keeps neither
		}
		f.land(r)
		r.must(r.compare())
		r.release()
	}

	// Launch is finished with pageable memory when it returns, in both directions.
	slots, host := r.dense(onDevice, tensor.U8, 40, 1000), r.dense(place{kind: tensor.Host}, tensor.U8, 1000)
	staging := r.buffers[host.Storage()]
	var f flight
	for i := range slots.Dim(0) {
		_, _ = r.noise.Read(staging.want) // never fails
		copy(staging.memory.Bytes(), staging.want)
		f.launch(r, lanes[0], r.job(ops.Copy{Dst: slots.Index(i), Src: host}))
	}
	f.launch(r, lanes[0], r.job(ops.Copy{Dst: host, Src: slots.Index(7)}))
	if !bytes.Equal(staging.memory.Bytes(), staging.want) {
		r.Error("a download to pageable memory was unfinished when Launch returned")
	}
	f.land(r)
	r.must(r.compare())
}

// testGoroutines has 64 goroutines allocate and copy at once, and change threads between calls.
func testGoroutines(r *rig) {
	var group sync.WaitGroup
	for id := range 64 {
		group.Go(func() {
			if err := roundTrips(r.device, byte(id)); err != nil {
				r.Error(err)
			}
		})
	}
	group.Wait()
}

func roundTrips(device streams.Device, id byte) error {
	const size = 512
	stream, err := device.NewStream(id%2 == 0)
	if err != nil {
		return err
	}
	defer stream.Close()
	m, err := device.Alloc(tensor.Device, size)
	if err != nil {
		return err
	}
	defer device.Free(m)
	for trip := range byte(4) {
		sent, got := bytes.Repeat([]byte{id, trip}, size/2), make([]byte, size)
		for _, job := range []*streams.Job{copyJob(m, streams.HostMemory(sent)), copyJob(streams.HostMemory(got), m)} {
			runtime.Gosched()
			if err := streams.Run(stream, job); err != nil {
				return err
			}
		}
		if !bytes.Equal(got, sent) {
			return fmt.Errorf("goroutine %d got back % x, not % x", id, got[:8], sent[:8])
		}
	}
	return nil
}

func testNative(r *rig) {
	calls, refusal := 0, errors.New("refused")
	err := streams.Run(r.stream, &streams.Job{Native: func(uintptr) error { calls++; return refusal }})
	switch {
	case errors.Is(err, errors.ErrUnsupported) && calls == 0:
	case !errors.Is(err, refusal) || calls != 1:
		r.Fatalf("a native job that fails was called %d times, and gave %v", calls, err)
	default:
		r.must(streams.Run(r.stream, &streams.Job{Native: func(uintptr) error { return nil }}))
	}
	r.check(r.op(onDevice, onDevice, 100))
}
