package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/npy"
	"github.com/sluice/sluice/tensor/safetensors"
)

// ErrFormat reports a file or a folder of a kind that sluice does not read.
var ErrFormat = errors.New("unsupported format")

// Input is an open file, or the files of a Hugging Face model. It is safe for concurrent use.
type Input struct {
	// Entries lists the tensors, in the order of the files and of their headers.
	Entries []Entry
	// Metadata is that of the safetensors headers. Where files disagree on a key, the first has its way.
	Metadata map[string]string

	sources []*source
	index   fs.FileInfo // nil without an index file
	closed  atomic.Bool
}

// Entry is a tensor in an [Input].
type Entry struct {
	safetensors.Entry

	source *source
	array  *npy.Header // nil unless the file is .npy
}

// Path returns the file that holds e.
func (e Entry) Path() string { return e.source.file.Name() }

// Layout describes e as it lies in its file, without memory. It carries an error if sluice cannot use e.
func (e Entry) Layout() tensor.Tensor {
	if e.array != nil {
		return e.array.Layout
	}
	layout := e.Entry.Layout()
	if err := layout.Err(); err != nil {
		return tensor.Failed(fmt.Errorf("%s: tensor %q: %w", e.Path(), e.Name, err))
	}
	return layout
}

// source is a file that stays open for its Input and for each tensor over it.
type source struct {
	file  *os.File
	info  fs.FileInfo
	users atomic.Int64
}

func (s *source) release() {
	if s.users.Add(-1) == 0 {
		_ = s.file.Close() // it is read-only
	}
}

// Open reads the headers of a safetensors file, an .npy file, or a Hugging Face
// folder or its index. The tensor in an .npy file is named by the file's stem.
func Open(path string) (*Input, error) {
	path, err := locate(path)
	if err != nil {
		return nil, err
	}
	in := &Input{Metadata: map[string]string{}}
	if strings.EqualFold(filepath.Ext(path), ".json") {
		err = in.openIndex(path)
	} else {
		in.Entries, err = in.openFile(path)
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	return in, nil
}

// Close lets go of the files. Each stays open until the tensors over it are freed and their ops have ended.
func (in *Input) Close() {
	if in.closed.Swap(true) {
		return
	}
	for _, s := range in.sources {
		s.release()
	}
}

// Uses reports whether path is one of in's files, under any name or link. A
// program that must not replace its inputs asks this of each output.
func (in *Input) Uses(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		return false
	}
	for _, s := range in.sources {
		if os.SameFile(s.info, info) {
			return true
		}
	}
	return os.SameFile(in.index, info)
}

// openRegular refuses pipes and devices before it opens them, since that can block.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s: %w: it is not a regular file", path, ErrFormat)
	}
	file, err := os.Open(path)
	if err != nil {
		if target, linkErr := os.Readlink(path); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w: it is a broken link to %q", err, target)
		}
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close() // it is read-only
		return nil, nil, err
	}
	return file, info, nil
}

// openFile adds a file and its metadata to in, and returns its entries.
func (in *Input) openFile(path string) ([]Entry, error) {
	file, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	readFarAhead(file)
	s := &source{file: file, info: info}
	s.users.Store(1)
	in.sources = append(in.sources, s)
	entries, err := in.readHeader(s)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func (in *Input) readHeader(s *source) ([]Entry, error) {
	start, err := io.ReadAll(io.NewSectionReader(s.file, 0, 64))
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(string(start), npy.Magic) {
		array, err := npy.Read(s.file, s.info.Size())
		if err != nil {
			return nil, err
		}
		name := filepath.Base(s.file.Name())
		e := safetensors.EntryOf(strings.TrimSuffix(name, filepath.Ext(name)), array.Layout)
		e.Offset = array.Offset
		return []Entry{{e, s, array}}, nil
	}
	h, err := safetensors.Read(s.file, s.info.Size())
	if errors.Is(err, safetensors.ErrFormat) || strings.HasPrefix(string(start), "GGUF") { // which can pass for a huge header
		return nil, fmt.Errorf("%w: %s", ErrFormat, identify(string(start)))
	}
	if err != nil {
		return nil, err
	}
	for key, value := range h.Metadata {
		if _, ok := in.Metadata[key]; !ok {
			in.Metadata[key] = value
		}
	}
	entries := make([]Entry, len(h.Entries))
	for i, e := range h.Entries {
		entries[i] = Entry{Entry: e, source: s}
	}
	return entries, nil
}

// identify says what a file is that is neither safetensors nor .npy. Some of
// these signatures are also valid header lengths, so they cannot be tested first.
func identify(start string) string {
	isPickle := strings.HasPrefix(start, "\x80") && strings.HasSuffix(start, ".") // a whole one, however short
	for _, kind := range [][2]string{
		{"version https://git-lfs", "it is a Git LFS pointer, not the data; fetch that with `git lfs pull`"},
		{"GGUF", "it is a GGUF file; sluice reads safetensors and .npy"},
		{"PK\x03\x04", "it is a zip archive, such as a PyTorch pickle (.bin, .pt) or an .npz; convert it to safetensors, or unzip an .npz"},
		{"\x80", "it looks like a Python pickle, which sluice never loads; convert it to safetensors"},
		{"\x89HDF", "it is an HDF5 file; sluice reads safetensors and .npy"},
		{"\x1f\x8b", "it is compressed with gzip; decompress it first"},
		{"<", "it looks like a web page, saved in place of a download"},
		{"{", "it looks like JSON; the name of an index must end in .json"},
		{"\x00\x00\x00\x00\x00\x00\x00\x00", "it starts with zeros, as an unfinished download or write does"},
	} {
		if strings.HasPrefix(strings.TrimLeft(start, " \r\n"), kind[0]) && (len(start) > safetensors.LengthSize || isPickle) {
			return kind[1]
		}
	}
	switch {
	case start == "":
		return "the file is empty"
	case len(start) <= safetensors.LengthSize:
		return fmt.Sprintf("the file is truncated: it has only %d bytes", len(start))
	}
	return fmt.Sprintf("it is neither safetensors nor .npy: it starts with %.16q", start)
}
