package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/internal/devices"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

// result is what is known of one case. Times are nanoseconds for one round of its steps, and 0 if not taken.
type result struct {
	Name  string  `json:"name"`
	NS    float64 `json:"ns"`
	Group string  `json:"group"`
	Ops   int     `json:"ops"`
	// Bytes are those read plus those written.
	Bytes     int     `json:"bytes"`
	Plain     float64 `json:"plain_ns"`
	OneStream float64 `json:"one_stream_ns,omitzero"`
	NumPy     float64 `json:"numpy_ns,omitzero"`
	Torch     float64 `json:"torch_ns,omitzero"`

	small bool
	// pinnedBlocks is set if the case copies blocks between device and pinned memory.
	pinnedBlocks bool
}

// rig measures workloads on one scheduler.
type rig struct {
	sched     *actors.Scheduler
	device    streams.Info
	budget    time.Duration
	reference reference
	// window takes a part of a result to the host.
	window []byte
}

func newRig(spec string, workloads []*workload, budget time.Duration) (*rig, error) {
	device, err := devices.Open(spec)
	if err != nil {
		return nil, err
	}
	config := actors.Config{Devices: []streams.Device{device}, Streams: 4}
	for _, w := range workloads {
		config.Streams = max(config.Streams, w.streams())
	}
	r := &rig{device: device.Info(), budget: budget, window: make([]byte, 8<<20)}
	r.sched, err = actors.Start(config)
	return r, err
}

func (r *rig) measure(ctx context.Context, w *workload) (res result, err error) {
	defer r.sched.Trim() // the peers and the next case get the memory
	sector := cmp.Or(w.sector, 1)
	if !r.device.OnHost {
		sector = cmp.Or(w.sector, gpuSector)
	}
	res = result{Name: w.name, Group: w.group, Ops: len(w.steps), Bytes: w.traffic(sector), small: w.small()}
	for _, s := range w.steps {
		to, from := s.kinds()
		_, blocks := s.op.(ops.CopyBlocks)
		res.pinnedBlocks = res.pinnedBlocks || (blocks && to != from && max(to, from) == tensor.Pinned)
	}
	err = r.with(ctx, w, func(reg *region) error {
		return r.with(ctx, w.plain(sector), func(plain *region) error {
			regions := []*region{reg, plain}
			if w.streams() > 1 {
				regions = append(regions, reg.onOneStream(r.sched))
			}
			times, err := medians(ctx, r.budget, regions...)
			if err != nil {
				return err
			}
			if res.NS, res.Plain = times[0], times[1]; len(times) > 2 {
				res.OneStream = times[2]
			}
			return r.check(ctx, reg)
		})
	})
	return res, err
}

// with gives use a region whose tensors hold random values.
func (r *rig) with(ctx context.Context, w *workload, use func(*region) error) error {
	reg, err := newRegion(r.sched, w)
	defer reg.free()
	if err == nil {
		err = r.fill(ctx, reg)
	}
	if err != nil {
		return err
	}
	return use(reg)
}

// fill gives the region and the reference the same random values.
func (r *rig) fill(ctx context.Context, reg *region) error {
	r.reference.reset(reg.w)
	for i, b := range reg.w.buffers {
		if !b.made {
			if err := r.exchange(ctx, reg.tensors[i], 0, r.reference.buffers[i], true); err != nil {
				return err
			}
		}
	}
	return nil
}

// check runs the region once more from the start, after the timing has warmed its
// caches and pools. It compares every byte, so it also finds writes outside a view.
func (r *rig) check(ctx context.Context, reg *region) error {
	if err := r.fill(ctx, reg); err != nil {
		return err
	}
	if _, err := reg.run(ctx, true); err != nil {
		return err
	}
	defer reg.freeMade()
	r.reference.run(reg.w)
	for i, b := range reg.w.buffers {
		for offset := 0; offset < b.whole.Bytes(); offset += len(r.window) {
			got := r.window[:min(len(r.window), b.whole.Bytes()-offset)]
			if err := r.exchange(ctx, reg.tensors[i], offset, got, false); err != nil {
				return err
			}
			if err := r.reference.compare(b, offset, got); err != nil {
				return err
			}
		}
	}
	return nil
}

// exchange copies between host memory and the bytes of t's storage from an offset on.
func (r *rig) exchange(ctx context.Context, t tensor.Tensor, offset int, data []byte, upload bool) error {
	host := actors.Wrap(r.sched, data)
	defer host.Free()
	dst, src := host, tensor.Strided(t.Storage(), tensor.U8, []int{len(data)}, []int{1}, offset)
	if upload {
		dst, src = src, dst
	}
	return r.sched.Copy(ctx, dst, src).Wait(ctx)
}

// kinds returns the kinds of memory that a step writes and reads.
func (s step) kinds() (to, from tensor.Kind) {
	list := s.assignments()
	if len(list) == 0 {
		return tensor.Device, tensor.Device
	}
	dst := list[0].dst.Storage()
	return dst.Place.Kind, cmp.Or(list[0].src.Storage(), dst).Place.Kind
}

// plain replaces each step with a contiguous copy that has the same traffic,
// between the same kinds of memory, all on one stream.
func (w *workload) plain(sector int) *workload {
	p := &workload{name: w.name, repeat: w.repeat}
	for i, s := range w.steps {
		to, from := s.kinds()
		like, name := tensor.Describe(tensor.U8, s.traffic(sector)/2), fmt.Sprint("plain ", i)
		p.steps = append(p.steps, step{op: ops.Copy{Dst: p.add(name, like, to, false), Src: p.add(name, like, from, false)}})
	}
	return p
}
