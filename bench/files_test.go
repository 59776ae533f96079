package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/actors/files"
	"github.com/sluice/sluice/tensor"
)

// model returns count matrices of BF16, and their size in bytes.
func (s stage) model(count, side int) (*tensor.Container, int) {
	var c tensor.Container
	for i := range count {
		c.Set(fmt.Sprintf("layers.%d.w", i), s.device(tensor.BF16, side, side))
	}
	return &c, count * side * side * tensor.BF16.Size()
}

func BenchmarkContainers(b *testing.B) {
	for _, c := range []struct{ count, side int }{{1000, 16}, {64, 1024}} {
		s := newStage(b)
		src, bytes := s.model(c.count, c.side)
		dst, _ := s.model(c.count, c.side)
		name := fmt.Sprintf("%dx%v/", c.count, size(bytes/c.count))
		s.time(name+"CopyAll", 2*bytes, func() error { return s.CopyAll(background, dst, src).Wait(background) })
		s.time(name+"ZeroAll", bytes, func() error { return s.ZeroAll(background, dst).Wait(background) })
		s.time(name+"MoveAll", 2*bytes, func() error {
			moved, done := s.MoveAll(background, tensor.Place{Kind: tensor.Pinned}, dst)
			dst = moved
			return done.Wait(background)
		})
		s.time(name+"Shard", 0, func() error {
			_, err := src.Shard(1, 4, func(string, tensor.Tensor) (int, bool) { return 1, true })
			return err
		})
	}
}

// BenchmarkDisk works on a file in the page cache.
func BenchmarkDisk(b *testing.B) {
	s := newStage(b)
	file, memory := s.filled(tensor.Disk, tensor.BF16, 4096, 8192), s.device(tensor.BF16, 4096, 8192)
	s.timeCopy("write", file, memory)
	s.timeCopy("read", memory, file)
	s.timeCopy("read-column-shard", memory.View(4, 4096, -1).Index(0), file.Shard(1, 1, 4))
	s.timeCopy("read-transposed", memory.View(8192, 4096), file.Permute(1, 0))
	s.timeCopy("plain", memory, s.device(tensor.BF16, 4096, 8192))
}

// BenchmarkFiles counts each byte of the file once, and sets the standard library beside sluice.
func BenchmarkFiles(b *testing.B) {
	s, folder := newStage(b), b.TempDir()
	model, bytes := s.model(64, 1024)
	path, data := filepath.Join(folder, "model.safetensors"), make([]byte, bytes)
	save := func() error { return files.Save(background, s.Scheduler, path, model, nil).Wait(background) }
	if err := save(); err != nil {
		b.Fatal(err)
	}
	s.time("Load", bytes, func() error {
		in, err := files.Open(path)
		if err != nil {
			return err
		}
		defer in.Close()
		loaded, done := in.Load(background, s.Scheduler, tensor.Place{})
		return cmp.Or(done.Wait(background), loaded.Free())
	})
	s.time("os-read", bytes, func() error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = file.ReadAt(data, 0)
		return cmp.Or(err, file.Close())
	})
	s.time("Save", bytes, save)
	s.time("os-write-and-sync", bytes, func() error {
		file, err := os.Create(filepath.Join(folder, "plain"))
		if err != nil {
			return err
		}
		_, err = file.Write(data)
		return cmp.Or(err, file.Sync(), file.Close())
	})
}

// BenchmarkDemoRun times the whole process.
func BenchmarkDemoRun(b *testing.B) {
	s, folder := newStage(b), b.TempDir()
	demo, input := filepath.Join(folder, "demo.exe"), filepath.Join(folder, "in.safetensors")
	if output, err := exec.Command("go", "build", "-o", demo, "../cmd/demo").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, output)
	}
	model, bytes := s.model(64, 1024)
	if err := files.Save(background, s.Scheduler, input, model, nil).Wait(background); err != nil {
		b.Fatal(err)
	}
	run := func(name string, bytes int, text string, flags ...string) {
		path := filepath.Join(folder, name+".yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			b.Fatal(err)
		}
		s.time(name, bytes, func() error {
			if output, err := exec.Command(demo, append([]string{"run", path}, flags...)...).CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
			return nil
		})
	}
	const head, step = "tensors: {a: {dtype: F32, shape: [2, 64]}}\nsteps:\n", "- {op: copy, dst: 'a[0]', src: 'a[1, ::-1]'}\n"
	run("1-step", 0, head+step)
	run("20000-steps", 0, head+strings.Repeat(step, 20000))
	transpose := "save: [" + strings.Join(model.Names(), ", ") + "]\nsteps:\n"
	for _, name := range model.Names() {
		transpose += fmt.Sprintf("- {op: materialize, src: '%s.permute(1, 0)', as: %[1]s}\n", name)
	}
	run("transpose-a-file", bytes, transpose, "--in", input, "--out", filepath.Join(folder, "out.safetensors"))
}
