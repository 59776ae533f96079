//go:build unix

package cpu

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

func TestAMappedFileThatShrinks(t *testing.T) {
	const side = 2048
	file, err := os.Create(filepath.Join(t.TempDir(), "mapped"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := file.Truncate(4 * side * side); err != nil {
		t.Fatal(err)
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, 4*side*side, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Munmap(mapped) }()
	if err := file.Truncate(2 * side * side); err != nil {
		t.Fatal(err)
	}
	b := newBench(t)
	shrunk, whole := b.wrap(streams.HostMemory(mapped), tensor.F32, side, side), b.alloc(tensor.F32, side, side)
	for _, op := range []ops.Command{
		ops.Copy{Dst: whole.Select(0, 0), Src: shrunk.Select(0, -1)},
		ops.FillZero{Dst: shrunk.Select(0, -1)},
		ops.FillZero{Dst: shrunk},
		ops.Copy{Dst: whole, Src: shrunk.Permute(1, 0)},
		ops.Cast{Dst: shrunk.Bitcast(tensor.I32), Src: whole},
	} {
		if _, err := b.stream.Launch(b.job(op)); err == nil || !strings.Contains(err.Error(), "memory fault") {
			t.Errorf("%s: %v", op.Name(), err)
		}
		if debug.SetPanicOnFault(false) {
			t.Errorf("%s changed how the caller's faults are handled", op.Name())
		}
		b.launch(b.job(ops.FillZero{Dst: whole}))
	}
}
