package cpu

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/sluice/sluice/ops"
	"github.com/sluice/sluice/streams"
	"github.com/sluice/sluice/tensor"
)

const (
	fileSide = 1000 // a square of I32 takes several stages
	fileSkip = 68   // as in a safetensors file with an unpadded header
)

// fileCase makes an op from two squares of I32.
type fileCase func(dst, src tensor.Tensor) ops.Command

func copyOf(to, from func(tensor.Tensor) tensor.Tensor) fileCase {
	return func(dst, src tensor.Tensor) ops.Command { return ops.Copy{Dst: to(dst), Src: from(src)} }
}

func asIs(t tensor.Tensor) tensor.Tensor       { return t }
func transposed(t tensor.Tensor) tensor.Tensor { return t.Permute(1, 0) }
func leftHalf(t tensor.Tensor) tensor.Tensor   { return t.Shard(1, 0, 2) }
func evenOnes(t tensor.Tensor) tensor.Tensor   { return t.SliceStep(1, 0, fileSide, 2) }

var fileCases = map[string]fileCase{
	"dense":          copyOf(asIs, asIs),
	"transposed src": copyOf(asIs, transposed),
	"transposed dst": copyOf(transposed, asIs),
	"columns":        copyOf(leftHalf, func(t tensor.Tensor) tensor.Tensor { return t.Shard(1, 1, 2) }),
	"stepped src":    copyOf(leftHalf, evenOnes),
	"stepped dst": copyOf(func(t tensor.Tensor) tensor.Tensor { return evenOnes(t).Slice(0, 0, 9) },
		func(t tensor.Tensor) tensor.Tensor { return leftHalf(t).Slice(0, 0, 9) }),
	"reversed":  copyOf(asIs, func(t tensor.Tensor) tensor.Tensor { return t.Flip(0).Flip(1) }),
	"broadcast": copyOf(asIs, func(t tensor.Tensor) tensor.Tensor { return t.Index(7) }),
	"long rows": copyOf(func(t tensor.Tensor) tensor.Tensor { return leftHalf(t.View(10, -1)) },
		func(t tensor.Tensor) tensor.Tensor { return leftHalf(t.View(10, -1)).Flip(0) }),
	"far apart": copyOf(func(t tensor.Tensor) tensor.Tensor { return t.Slice(0, 0, 100).Slice(1, 0, 50) },
		func(t tensor.Tensor) tensor.Tensor { return t.View(100, -1).SliceStep(1, 99, tensor.Open, -2).Flip(0) }),
	"sliding": copyOf(asIs, func(t tensor.Tensor) tensor.Tensor {
		return tensor.Strided(t.Storage(), tensor.I32, t.Shape(), []int{300, 1}, 5)
	}),
	"widening cast": func(dst, src tensor.Tensor) ops.Command {
		return ops.Cast{Dst: dst, Src: src.Bitcast(tensor.I8).Shard(1, 1, 4).Permute(1, 0)}
	},
	"scaled cast": func(dst, src tensor.Tensor) ops.Command {
		scales := make([]float64, fileSide)
		for i := range scales {
			scales[i] = 1 / float64(i+1)
		}
		return ops.Cast{Dst: leftHalf(dst.Bitcast(tensor.BF16)), Src: src.Flip(0), Scale: scales}
	},
	"blocks": func(dst, src tensor.Tensor) ops.Command {
		random := rand.New(rand.NewPCG(1, 2))
		return ops.CopyBlocks{Dst: dst, Src: src.Flip(1), From: random.Perm(fileSide)[:700], To: random.Perm(fileSide)[:700]}
	},
	"fill": func(dst, _ tensor.Tensor) ops.Command {
		return ops.Fill{Dst: leftHalf(dst.View(2, -1)).Slice(1, 1, fileSide*fileSide), Value: tensor.Int(0x01020304)}
	},
}

func (c fileCase) run(t testing.TB, to, from *streams.Memory) error {
	square := func(space uint64) tensor.Tensor {
		return tensor.Describe(tensor.I32, fileSide, fileSide).In(&tensor.Storage{Size: to.Size, Space: space, Base: fileSkip})
	}
	var w ops.Work
	if err := c(square(1), square(2)).Lower(&w); err != nil {
		t.Fatal(err)
	}
	if w.Moves[0].From == nil {
		from = nil
	}
	return Execute([]streams.Move{{Transfer: &w.Moves[0].Transfer, To: to, From: from}})
}

// randomSquare has guard bytes before and after the square.
func randomSquare(seed byte) []byte {
	data := make([]byte, 4*fileSide*fileSide+2*fileSkip)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// placeSquare returns memory with a copy of data, and a function that reads all of that back.
func placeSquare(t testing.TB, data []byte, onDisk bool) (*streams.Memory, func() []byte) {
	if !onDisk {
		data = bytes.Clone(data)
		return streams.HostMemory(data[fileSkip : len(data)-fileSkip]), func() []byte { return data }
	}
	file, err := os.Create(filepath.Join(t.TempDir(), "square"))
	if err == nil {
		t.Cleanup(func() { file.Close() })
		_, err = file.Write(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return &streams.Memory{Kind: tensor.Disk, File: file, FileOffset: fileSkip, Size: len(data) - 2*fileSkip}, func() []byte {
		all, _ := os.ReadFile(file.Name())
		return all
	}
}

// The suite checks small moves against its reference. These take several stages.
func TestLargeFileMovesMatchMemory(t *testing.T) {
	dst, src := randomSquare(1), randomSquare(2)
	for name, c := range fileCases {
		t.Run(name, func(t *testing.T) {
			var want []byte
			for sides := range 4 {
				to, read := placeSquare(t, dst, sides&1 != 0)
				from, _ := placeSquare(t, src, sides&2 != 0)
				if err := c.run(t, to, from); err != nil {
					t.Fatal(err)
				}
				if sides == 0 {
					want = read()
				} else if !bytes.Equal(read(), want) {
					t.Errorf("from %v to %v differs from memory", from.Kind, to.Kind)
				}
			}
		})
	}
}

// threadIO returns the bytes that this thread has read and written, and its system calls for both.
func threadIO(t *testing.T) (read, written, calls int) {
	text, err := os.ReadFile("/proc/thread-self/io")
	if err != nil {
		t.Skip("the system does not count I/O:", err)
	}
	var writes int
	if _, err := fmt.Sscanf(string(text), "rchar: %d\nwchar: %d\nsyscr: %d\nsyscw: %d", &read, &written, &calls, &writes); err != nil {
		t.Fatal(err)
	}
	return read, written, calls + writes
}

func TestFileMovesTouchLittleInFewCalls(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const all, counting = 4 * fileSide * fileSide, 512 // counting reads a file too
	data := randomSquare(1)
	for _, c := range []struct {
		name                 string
		read, written, calls int
	}{
		{"dense", all, all, 30},
		{"reversed", all, all, 30},
		{"broadcast", 4 * fileSide, all, 20},
		{"stepped src", all, all / 2, fileSide + 30},
		{"long rows", all / 2, all / 2, 30},
		{"far apart", 100 * 99 * 4, 100 * 50 * 4, 210},
		{"transposed src", all, all, 30},
		{"transposed dst", all, all, 30},
	} {
		to, _ := placeSquare(t, data, true)
		from, _ := placeSquare(t, data, true)
		read0, written0, calls0 := threadIO(t)
		if err := fileCases[c.name].run(t, to, from); err != nil {
			t.Fatal(err)
		}
		read, written, calls := threadIO(t)
		read, written, calls = read-read0, written-written0, calls-calls0
		// The runtime's wake-ups of its poller count as a few bytes.
		if read > c.read+counting || written < c.written || written > c.written+counting || calls > c.calls {
			t.Errorf("read %d and wrote %d bytes in %d calls; the bounds are %+v", read, written, calls, c)
		}
	}
}

func TestShrunkenFileIsAnError(t *testing.T) {
	to, _ := placeSquare(t, randomSquare(1), false)
	from, _ := placeSquare(t, randomSquare(2), true)
	if err := from.File.Truncate(int64(from.Size / 2)); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"dense", "transposed src"} {
		if err := fileCases[name].run(t, to, from); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDiskMemoryLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	device := New()
	m, err := device.Alloc(tensor.Disk, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	device.Free(m)
	if left, err := os.ReadDir(dir); filepath.Dir(m.File.Name()) != dir || len(left) > 0 || err != nil {
		t.Errorf("%s leaves %v, %v", m.File.Name(), left, err)
	}
}

func BenchmarkFile(b *testing.B) {
	for _, name := range []string{"dense", "transposed src", "stepped src", "columns"} {
		for sides, way := range []string{"memory", "write", "read", "copy"} {
			b.Run(name+"/"+way, func(b *testing.B) {
				to, _ := placeSquare(b, randomSquare(1), sides&1 != 0)
				from, _ := placeSquare(b, randomSquare(2), sides&2 != 0)
				for b.Loop() {
					if err := fileCases[name].run(b, to, from); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
