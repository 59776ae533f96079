package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/tensor/safetensors"
)

// ErrIndex reports an index that is malformed, or that disagrees with its files.
var ErrIndex = errors.New("bad index")

// locate returns the file that stands for a folder, and any other path as it is.
func locate(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return path, nil //nolint:nilerr // opening the file reports it
	}
	list, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	// The first two are the names that the transformers library looks for, in its order.
	for _, pattern := range []string{"model.safetensors", "model.safetensors.index.json", "*.safetensors.index.json", "*.safetensors"} {
		switch names := matching(list, pattern); {
		case slices.ContainsFunc(names, isPart):
			return "", fmt.Errorf("%s: %w: the folder has parts of a model, but no model.safetensors.index.json", path, ErrIndex)
		case len(names) == 1:
			return filepath.Join(path, names[0]), nil
		case len(names) > 1:
			return "", fmt.Errorf("%s: %w: the folder has %d files like %s, such as %q and %q; name one",
				path, ErrFormat, len(names), pattern, names[0], names[1])
		}
	}
	if names := matching(list, "*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf"); len(names) > 0 {
		return "", fmt.Errorf("%s: %w: the folder has no safetensors file, only pickle or GGUF files such as %q", path, ErrFormat, names[0])
	}
	return "", fmt.Errorf("%s: %w: the folder has no safetensors file or index", path, ErrFormat)
}

var partName = regexp.MustCompile(`-\d+-of-0*(\d+)\.safetensors$`)

// isPart reports a name such as model-00001-of-00004.safetensors, which must not pass for a whole model.
func isPart(name string) bool {
	m := partName.FindStringSubmatch(name)
	return m != nil && m[1] != "1"
}

// matching leaves out hidden files, such as the "._" twins that macOS makes on foreign disks.
func matching(list []os.DirEntry, patterns ...string) (names []string) {
	for _, entry := range list {
		for _, pattern := range patterns {
			if ok, _ := filepath.Match(pattern, entry.Name()); ok && !strings.HasPrefix(entry.Name(), ".") { // the patterns are valid
				names = append(names, entry.Name())
			}
		}
	}
	return names
}

// openIndex opens the files that an index names. A tensor that it leaves out is
// taken too, as the transformers library does.
func (in *Input) openIndex(path string) error {
	homes, err := in.readIndex(path)
	if err != nil {
		return err
	}
	found := map[string]string{}
	for _, name := range slices.Compact(slices.Sorted(maps.Values(homes))) {
		entries, err := in.openFile(filepath.Join(filepath.Dir(path), name))
		if err != nil {
			return err
		}
		for _, e := range entries {
			if home, listed := homes[e.Name]; listed && home != name {
				continue
			}
			if other, ok := found[e.Name]; ok {
				return fmt.Errorf("%s: %w: it does not say whether tensor %q is the one in %q or in %q", path, ErrIndex, e.Name, other, name)
			}
			found[e.Name], in.Entries = name, append(in.Entries, e)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(homes)) {
		if _, ok := found[name]; !ok {
			return fmt.Errorf("%s: %w: tensor %q is not in %q", path, ErrIndex, name, homes[name])
		}
	}
	return nil
}

func (in *Input) readIndex(path string) (map[string]string, error) {
	file, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if in.index = info; info.Size() > safetensors.MaxHeader {
		return nil, fmt.Errorf("%s: %w: its %d bytes are above the limit of %d", path, ErrIndex, info.Size(), safetensors.MaxHeader)
	}
	text, err := io.ReadAll(io.LimitReader(file, info.Size()))
	if err != nil {
		return nil, err
	}
	homes, err := parseIndex(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %w", path, ErrIndex, err)
	}
	return homes, nil
}

// parseIndex maps each tensor to a clean path inside the index's folder. The
// test is on the name alone: links are followed, since a Hugging Face cache consists of them.
func parseIndex(text []byte) (map[string]string, error) {
	var index struct {
		Homes map[string]string `json:"weight_map"`
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	var mistyped *json.UnmarshalTypeError
	switch err := json.Unmarshal(text, &index); {
	case errors.As(err, &mistyped), err == nil && index.Homes == nil:
		return nil, errors.New("it has no weight_map from tensors' names to files")
	case bytes.HasPrefix(text, []byte("version ")):
		return nil, errors.New(identify(string(text)))
	case err != nil:
		return nil, fmt.Errorf("it is not JSON in UTF-8: %w", err)
	}
	for name, home := range index.Homes {
		if !filepath.IsLocal(home) || strings.Contains(home, `\`) {
			return nil, fmt.Errorf("tensor %q is in %q, which is outside the index's folder", name, home)
		}
		index.Homes[name] = filepath.Clean(home)
	}
	return index.Homes, nil
}
