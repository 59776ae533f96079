package files

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/actors"
	"github.com/sluice/sluice/tensor"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start returns a scheduler, in a new folder that has the given files.
func start(t testing.TB, contents map[string]string) *actors.Scheduler {
	t.Chdir(t.TempDir())
	for name, text := range contents {
		must(t, os.MkdirAll(filepath.Dir(name), 0o777))
		must(t, os.WriteFile(name, []byte(text), 0o666))
	}
	s, err := actors.Start(actors.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close(context.WithoutCancel(t.Context()))) })
	return s
}

func withHeader(text string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(text)))) + text
}

// oneByte is a safetensors file with one scalar.
func oneByte(name string, value byte) string {
	return withHeader(fmt.Sprintf(`{"__metadata__":{"from":%q,%[1]q:"yes"},%[1]q:{"dtype":"U8","shape":[],"data_offsets":[0,1]}}`, name)) + string([]byte{value})
}

// values loads a path, and prints its tensors. The input is closed before they are read.
func values(t *testing.T, s *actors.Scheduler, path string) string {
	t.Helper()
	in, err := Open(path)
	must(t, err)
	c, loaded := in.Load(t.Context(), s, tensor.Place{Kind: tensor.Host})
	in.Close()
	var out []string
	for name, x := range c.All() {
		sample, err := s.PrintSample(t.Context(), x, 0, x.Len()).Await(t.Context())
		if errors.Is(err, tensor.ErrDType) {
			out = append(out, name+" unusable")
			continue
		}
		must(t, err)
		out = append(out, fmt.Sprintf("%s%v %v", name, x.Shape(), sample))
	}
	must(t, errors.Join(loaded.Wait(t.Context()), c.Free()))
	return strings.Join(out, "; ")
}

func TestValues(t *testing.T) {
	array := func(descr, fortran, shape, data string) string {
		dict := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': %s}\n", descr, fortran, shape)
		return "\x93NUMPY\x01\x00" + string([]byte{byte(len(dict)), 0}) + dict + data
	}
	s := start(t, map[string]string{
		"a.b.npy":   array(">i2", "True", "(2, 3)", "\x00\x01\x00\x02\x00\x03\x00\x04\x00\x05\x01\x00"),
		"half.npy":  array(">f2", "False", "()", "\x3e\x00"),
		"empty.npy": array(">f8", "True", "(0, 2)", ""),
		"mixed": withHeader(`{"w":{"dtype":"I32","shape":[1],"data_offsets":[1,5]},"s":{"dtype":"F8_E8M0","shape":[1],"data_offsets":[0,1]}}`) +
			"\x7f\xfe\xff\xff\xff",
		// A length of 640 starts like a pickle.
		"long": withHeader(fmt.Sprintf("%-640s", `{"e":{"dtype":"F16","shape":[0],"data_offsets":[0,0]}}`)),
	})
	for path, want := range map[string]string{
		"a.b.npy": "a.b[2 3] 1 3 5 2 4 256", "half.npy": "half[] 1.5", "empty.npy": "empty[0 2] ",
		"mixed": "w[1] -2; s unusable", "long": "e[0] ",
	} {
		if got := values(t, s, path); got != want {
			t.Errorf("%s has %q, want %q", path, got, want)
		}
	}
}

func TestHuggingFaceCache(t *testing.T) {
	s := start(t, map[string]string{
		"blobs/1": oneByte("b", 1), "blobs/2": oneByte("a", 2),
		"blobs/3":                     "\ufeff" + `{"metadata":{"total_size":2},"weight_map":{"a":"m-2-of-2.safetensors","b":"./m-1-of-2.safetensors"}}`,
		"snapshot/config.json":        "{}",
		"single/m-1-of-1.safetensors": oneByte("c", 3), "single/._m-1-of-1.safetensors": "",
	})
	const index = "snapshot/model.safetensors.index.json"
	for link, blob := range map[string]string{"snapshot/m-1-of-2.safetensors": "1", "snapshot/m-2-of-2.safetensors": "2", index: "3"} {
		if err := os.Symlink("../blobs/"+blob, link); err != nil {
			t.Skip(err)
		}
	}
	for path, want := range map[string]string{"snapshot": "b[] 1; a[] 2", index: "b[] 1; a[] 2", "single/": "c[] 3"} {
		if got := values(t, s, path); got != want {
			t.Errorf("%s has %q, want %q", path, got, want)
		}
	}
	in, err := Open("snapshot")
	must(t, err)
	defer in.Close()
	if got := fmt.Sprint(in.Metadata); got != "map[a:yes b:yes from:b]" {
		t.Errorf("the metadata is %s", got)
	}
	if !in.Uses("blobs/2") || !in.Uses("blobs/3") || in.Uses("snapshot/config.json") || in.Uses("") {
		t.Error("Uses is wrong")
	}
	must(t, os.Remove("blobs/1"))
	if _, err := Open("snapshot"); err == nil || !strings.Contains(err.Error(), "broken link") {
		t.Error(err)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	const pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
	index := func(home string) string { return fmt.Sprintf(`{"weight_map":{"a":%q}}`, home) }
	cases := []struct{ open, file, contents, want string }{
		{"", "lfs.safetensors", pointer, "Git LFS pointer"},
		{"", "lfs.json", pointer, "Git LFS pointer"},
		{"", "m.gguf", "GGUF\x03\x00\x00\x00\x23\x01\x00\x00\x00\x00\x00\x00", "a GGUF file"},
		{"", "123-tensors.gguf", "GGUF\x03\x00\x00\x00{\x00\x00\x00\x00\x00\x00\x00", "a GGUF file"},
		{"", "m.bin", "PK\x03\x04\x00\x00\x08\x08\x00\x00\x00\x00", "PyTorch pickle"},
		{"", "old.bin", "\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "Python pickle"},
		{"", "tiny.pkl", "\x80\x04}\x94.", "Python pickle"},
		{"", "page", "\n<!DOCTYPE html>", "web page"},
		{"", "none", "", "empty"},
		{"", "stub", oneByte("a", 1)[:5], "truncated"},
		{"", "cut", oneByte("a", 1)[:30], "truncated"},
		{"", "cut.npy", "\x93NUMPY\x01", "truncated"},
		{"", "zeros", strings.Repeat("\x00", 99), "unfinished"},
		{"", "text", "hello, world", "neither safetensors nor .npy"},
		{"", "config.json", `{"hidden_size": 8}`, "no weight_map"},
		{"", "broken.json", `{"weight_map": {`, "not JSON"},
		{"", "d/up.json", index("../a.safetensors"), "outside"},
		{"", "d/around.json", index("x/../../a.safetensors"), "outside"},
		{"", "d/back.json", index(`..\a.safetensors`), "outside"},
		{"", "d/root.json", index("/a.safetensors"), "outside"},
		{"", "d/folder.json", index("."), "not a regular file"},
		{"", "missing.json", index("gone.safetensors"), "gone.safetensors"},
		{"", "wrong.json", `{"weight_map":{"z":"a.safetensors"}}`, `tensor "z" is not in "a.safetensors"`},
		{"pickles", "pickles/pytorch_model.bin", "", "only pickle"},
		{"part", "part/model-00001-of-00010.safetensors", oneByte("a", 1), "no model.safetensors.index.json"},
		{"two", "two/b.safetensors", "", "name one"},
		{"bare", "bare/README.md", "", "no safetensors file"},
	}
	contents := map[string]string{"a.safetensors": oneByte("a", 1), "two/a.safetensors": ""}
	for _, c := range cases {
		contents[c.file] = c.contents
	}
	start(t, contents)
	for _, c := range cases {
		if c.open == "" {
			c.open = c.file
		}
		if _, err := Open(c.open); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v; want %s", c.open, err, c.want)
		}
	}
}

func TestFileThatShrinksFailsItsReaders(t *testing.T) {
	s := start(t, map[string]string{"m": oneByte("a", 1)})
	in, err := Open("m")
	must(t, err)
	defer in.Close()
	must(t, os.Truncate("m", 9))
	c, loaded := in.Load(t.Context(), s, tensor.Place{})
	if err := loaded.Wait(t.Context()); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("load: %v", err)
	}
	if err := actors.Read[uint8](t.Context(), s, c.Get("a")).Wait(t.Context()); !errors.Is(err, actors.ErrBadData) {
		t.Errorf("read: %v", err)
	}
}

func TestFilesCloseAfterTheirLastUser(t *testing.T) {
	s := start(t, map[string]string{"m": oneByte("a", 7)})
	in, err := Open("m")
	must(t, err)
	c := in.Tensors(t.Context(), s)
	in.Close()
	in.Close()
	if got, err := actors.Read[uint8](t.Context(), s, c.Get("a")).Await(t.Context()); !slices.Equal(got, []uint8{7}) {
		t.Errorf("read %v, %v", got, err)
	}
	if err := s.FillZero(t.Context(), c.Get("a")).Wait(t.Context()); err == nil {
		t.Error("an input was written")
	}
	must(t, errors.Join(c.Free(), s.Close(t.Context())))
	if _, err := in.sources[0].file.Stat(); err == nil {
		t.Error("the file is still open")
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(`{"weight_map":{"a":"x/../b","c":"d"}}`)
	f.Add(`{"weight_map":{"a":"../b"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		homes, _ := parseIndex([]byte(text))
		for _, home := range homes {
			if path := filepath.Join("top", "model", home) + "/"; !strings.HasPrefix(filepath.ToSlash(path), "top/model/") {
				t.Fatalf("took %q", home)
			}
		}
	})
}
