package actors_test

import (
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/tensor"
)

func TestAMemoryFaultFailsOnlyItsDependants(t *testing.T) {
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	r := start(t, actors.Config{})
	r.is(err, nil)
	gone := r.WrapMemory(actors.Foreign{Place: host, Pointer: unsafe.Pointer(&page[0]), Size: 4, Release: func() { _ = unix.Munmap(page) }}, tensor.Describe(tensor.I32))
	x, y := r.arange(2), r.arange(3)
	prepared, err := r.Prepare("faults",
		actors.Step{Op: ops.Copy{Dst: x, Src: gone}},
		actors.Step{Op: ops.Copy{Dst: y.Index(0), Src: x.Index(0)}},
		actors.Step{Op: ops.Fill{Dst: x.Index(1), Value: tensor.Int(7)}},
		actors.Step{Op: ops.Copy{Dst: y.Index(1), Src: x.Index(1)}})
	r.is(err, nil)
	r.says(prepared.Replay(ctx).Wait(ctx), "memory fault")
	r.is(r.read(y.Index(0)).Wait(ctx), actors.ErrBadData)
	r.holds(y.Slice(0, 1, 3), 7, 2)

	z := r.arange(1)
	r.says(r.Copy(ctx, z, gone).Wait(ctx), "memory fault")
	r.is(r.read(z).Wait(ctx), actors.ErrBadData)
}
