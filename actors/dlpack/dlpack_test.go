//go:build cgo

package dlpack

import (
	"context"
	"errors"
	"math"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB) *actors.Scheduler {
	s, err := actors.Start(actors.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close(context.WithoutCancel(t.Context()))) })
	return s
}

func read(t *testing.T, s *actors.Scheduler, x tensor.Tensor) []byte {
	t.Helper()
	sample, err := s.PrintSample(t.Context(), x, 0, x.Len()).Await(t.Context())
	must(t, err)
	return sample.Data
}

func counting(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}

// produce plays another library that lends data as a 2 by 3 matrix of U8. The channel closes when the deleter is called.
func produce(data []byte) (*parcel, Managed, chan struct{}) {
	deleted, pins := make(chan struct{}), new(runtime.Pinner)
	pins.Pin(&data[0])
	p, deleter := newParcel(func() { pins.Unpin(); close(deleted) })
	p.shape[0], p.shape[1] = 2, 3
	p.header = versioned{major: 1, minor: 99, deleter: deleter, description: description{
		data: uintptr(unsafe.Pointer(&data[0])), deviceType: deviceCPU, rank: 2, dtype: dataTypeOf(tensor.U8), shape: &p.shape[0],
	}}
	return p, Managed{Pointer: unsafe.Pointer(p)}, deleted
}

func TestEveryDTypeAndViewCrossesBetweenSchedulers(t *testing.T) {
	from, to := start(t), start(t)
	for _, dtype := range tensor.DTypes() {
		data := counting(24 * dtype.Size())
		base := from.WrapMemory(actors.Foreign{Place: tensor.Place{Kind: tensor.Host}, Pointer: unsafe.Pointer(&data[0]), Size: len(data)}, tensor.Describe(dtype, 2, 3, 4))
		for i, view := range []tensor.Tensor{
			base, base.Permute(2, 0, 1), base.Flip(1).SliceStep(2, 1, 4, 2), base.Index(1, 2, 3), base.Index(1).Broadcast(5, 3, 4), base.Slice(1, 3, 3),
		} {
			m, err := Export(t.Context(), from, view, Options{Legacy: i%2 == 1, NegativeStrides: true})
			must(t, err)
			got := Import(to, m)
			if got.DType() != dtype || !slices.Equal(got.Shape(), view.Shape()) || !slices.Equal(read(t, to, got), read(t, from, view)) {
				t.Errorf("%v came back as %v", view, got)
			}
			must(t, got.Free())
		}
	}
}

func TestImportFollowsOffsetAndStrides(t *testing.T) {
	s := start(t)
	for _, c := range []struct {
		change func(*parcel)
		want   []byte
	}{
		{func(*parcel) {}, []byte{0, 1, 2, 3, 4, 5}},
		{func(p *parcel) { p.header.deviceType = deviceCUDAHost }, []byte{0, 1, 2, 3, 4, 5}},
		{func(p *parcel) {
			p.header.byteOffset, p.header.strides, p.strides[0], p.strides[1] = 9, &p.strides[0], 1, -4
		}, []byte{9, 5, 1, 10, 6, 2}},
		{func(p *parcel) {
			p.header.byteOffset, p.header.dtype, p.header.rank, p.header.shape = 3, dataTypeOf(tensor.F32), 0, nil
		}, []byte{3, 4, 5, 6}},
	} {
		p, m, deleted := produce(counting(12))
		c.change(p)
		x := Import(s, m)
		if got := read(t, s, x); !slices.Equal(got, c.want) {
			t.Errorf("got %v, want %v", got, c.want)
		}
		must(t, x.Free())
		<-deleted
	}
}

func TestABadTensorIsRefusedAndDeleted(t *testing.T) {
	s := start(t)
	for name, c := range map[string]struct {
		change func(*parcel)
		want   error
	}{
		"version 2":     {func(p *parcel) { p.header.major = 2 }, errors.ErrUnsupported},
		"Metal":         {func(p *parcel) { p.header.deviceType = 8 }, errors.ErrUnsupported},
		"no such GPU":   {func(p *parcel) { p.header.deviceType = deviceCUDA }, actors.ErrNoStream},
		"complex":       {func(p *parcel) { p.header.dtype.code, p.header.dtype.bits = 5, 64 }, tensor.ErrDType},
		"e4m3 with inf": {func(p *parcel) { p.header.dtype.code = 8 }, tensor.ErrDType},
		"lanes":         {func(p *parcel) { p.header.dtype.lanes = 4 }, tensor.ErrDType},
		"rank 9":        {func(p *parcel) { p.header.rank = 9 }, tensor.ErrShape},
		"negative rank": {func(p *parcel) { p.header.rank = -1 }, tensor.ErrShape},
		"no shape":      {func(p *parcel) { p.header.shape = nil }, tensor.ErrShape},
		"negative size": {func(p *parcel) { p.shape[1] = -3 }, tensor.ErrShape},
		"huge size":     {func(p *parcel) { p.shape[1] = math.MaxInt64 }, tensor.ErrOverflow},
		"huge stride":   {func(p *parcel) { p.header.strides, p.strides[0] = &p.strides[0], math.MinInt64 }, tensor.ErrOverflow},
		"below zero":    {func(p *parcel) { p.header.strides, p.strides[0] = &p.strides[0], -1<<55 }, tensor.ErrOverflow},
		"huge offset":   {func(p *parcel) { p.header.byteOffset = math.MaxUint64 }, tensor.ErrOverflow},
		"no data":       {func(p *parcel) { p.header.data = 0 }, tensor.ErrNoStorage},
	} {
		p, m, deleted := produce(counting(6))
		c.change(p)
		if err := Import(s, m).Err(); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
		select {
		case <-deleted:
		default:
			t.Errorf("%s: the deleter was not called", name)
		}
	}
	if err := Import(s, Managed{}).Err(); !errors.Is(err, tensor.ErrNoStorage) {
		t.Errorf("nil: %v", err)
	}
}

func TestPlacesAmongSeveralGPUs(t *testing.T) {
	devices := []streams.Info{{Backend: "cpu"}, {Backend: "cuda", Ordinal: 3}, {Backend: "cuda", Ordinal: 0}}
	for d, want := range map[description]tensor.Place{
		{deviceType: deviceCPU}:               {Kind: tensor.Host},
		{deviceType: deviceCUDA}:              {Kind: tensor.Device, Device: 2},
		{deviceType: deviceCUDA, deviceID: 3}: {Kind: tensor.Device, Device: 1},
		{deviceType: deviceCUDAHost}:          {Kind: tensor.Pinned, Device: 1},
		{deviceType: deviceCUDAManaged}:       {Kind: tensor.Device, Device: 1},
	} {
		if got, err := d.place(devices); got != want || err != nil {
			t.Errorf("type %d, id %d: got %+v, %v", d.deviceType, d.deviceID, got, err)
		}
	}
	lease := &actors.Export{Arg: ops.Arg{Tensor: tensor.Describe(tensor.U8, 1), Address: 4096}, Device: devices[1]}
	if d := new(parcel).describe(lease); d.deviceType != deviceCUDA || d.deviceID != 3 || d.data != 4096 {
		t.Errorf("a GPU's tensor is described as %+v", d)
	}
}

func TestReadOnlyMemoryIsNeverWritten(t *testing.T) {
	s, data := start(t), counting(6)
	p, m, _ := produce(data)
	p.header.flags = flagReadOnly
	x := Import(s, m)
	if _, err := Export(t.Context(), s, x, Options{Legacy: true}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a legacy export gave %v", err)
	}
	again, err := Export(t.Context(), s, x, Options{})
	must(t, err)
	if (*versioned)(again.Pointer).flags != flagReadOnly {
		t.Error("the flag was lost")
	}
	again.Delete()
	if err := s.FillZero(t.Context(), x.Index(1)).Wait(t.Context()); !errors.Is(err, actors.ErrReadOnly) || !slices.Equal(data, counting(6)) {
		t.Errorf("a write gave %v, and left %v", err, data)
	}
}

func TestNoNegativeStrideLeavesByDefault(t *testing.T) {
	s := start(t)
	x := s.Alloc(tensor.U8, 4, 3).Flip(0)
	if _, err := Export(t.Context(), s, x, Options{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
	for _, view := range []tensor.Tensor{x.Slice(0, 1, 2), x.Slice(1, 0, 0)} {
		m, err := Export(t.Context(), s, view, Options{})
		must(t, err)
		if strides := (*parcel)(m.Pointer).strides; slices.Min(strides[:]) < 0 {
			t.Errorf("%v leaves with strides %v", view, strides)
		}
		m.Delete()
	}
}

func TestExportFollowsItsOpsAndOutlivesTheScheduler(t *testing.T) {
	s := start(t)
	x := s.Alloc(tensor.U8, 1<<20)
	s.Fill(t.Context(), x, tensor.Int(7))
	m, err := Export(t.Context(), s, x, Options{})
	must(t, err)
	must(t, errors.Join(x.Free(), s.Close(t.Context())))
	other := start(t)
	if got := read(t, other, Import(other, m)); !slices.Equal(got, slices.Repeat([]byte{7}, 1<<20)) {
		t.Error("the values are gone")
	}
}

func TestCloseWithAnImportOfItsOwnExport(t *testing.T) {
	s := start(t)
	x := s.Alloc(tensor.U8, 4)
	m, err := Export(t.Context(), s, x, Options{})
	must(t, err)
	s.Fill(t.Context(), Import(s, m), tensor.Int(7))
	if got := read(t, s, x); !slices.Equal(got, []byte{7, 7, 7, 7}) {
		t.Errorf("got %v", got)
	}
}

func TestAnExportThatIsGivenUpHoldsNothing(t *testing.T) {
	s := start(t)
	_, m, deleted := produce(counting(6))
	x, gate := Import(s, m), make(chan struct{})
	s.Do(t.Context(), ops.Func{Writes: []tensor.Tensor{x}, Run: func(context.Context, []ops.Arg, []ops.Arg) error { <-gate; return nil }})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Export(ctx, s, x, Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(gate)
	must(t, x.Free())
	<-deleted
}

// BenchmarkRoundTrip lends 64 MiB to another scheduler, and takes it back.
func BenchmarkRoundTrip(b *testing.B) {
	from, to := start(b), start(b)
	x := from.Alloc(tensor.F32, 4096, 4096).Permute(1, 0)
	must(b, from.FillZero(b.Context(), x).Wait(b.Context()))
	b.ReportAllocs()
	for b.Loop() {
		m, err := Export(b.Context(), from, x, Options{})
		if err := errors.Join(err, Import(to, m).Free()); err != nil {
			b.Fatal(err)
		}
	}
}
