package keys_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/actors/remote/keys"
)

func TestOnlyTheOwnerReadsKeys(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "keys")
	if err := keys.Create(dir); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{".", "ca.crt", "node.crt", "node.key", "client.crt", "client.key"} {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil || (runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0) {
			t.Errorf("%s: %v, %v", name, info, err)
		}
	}
	if err := os.Remove(filepath.Join(dir, "node.key")); err != nil {
		t.Fatal(err)
	}
	if _, err := keys.Client(dir); err != nil {
		t.Errorf("a client needs the nodes' key: %v", err)
	}
	if _, err := keys.Node(dir); err == nil || !strings.Contains(err.Error(), "node.key") {
		t.Errorf("without its key a node gets %v", err)
	}
}

func TestCreateReplacesNothingAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "node.key")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := keys.Create(dir)
	left, _ := os.ReadDir(dir)
	kept, _ := os.ReadFile(path)
	if !errors.Is(err, fs.ErrExist) || len(left) != 1 || string(kept) != "mine" {
		t.Errorf("got %v, with %v left and %q in the earlier file", err, left, kept)
	}
}
