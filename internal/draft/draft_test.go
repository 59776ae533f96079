package draft

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// enter goes to a new folder in which "a" holds "old".
func enter(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("a", []byte("old"), 0o600))
}

func drafts(t *testing.T, paths ...string) (files []*File) {
	for _, path := range paths {
		f, err := Create(path, 3)
		must(t, err)
		_, err = f.WriteString("new")
		must(t, err)
		f.Flush()
		files = append(files, f)
	}
	return files
}

// want discards the files, and then compares the folder.
func want(t *testing.T, contents string, files []*File) {
	t.Helper()
	for _, f := range files {
		f.Discard()
	}
	list, err := os.ReadDir(".")
	must(t, err)
	var got []string
	for _, entry := range list {
		text, _ := os.ReadFile(entry.Name())
		got = append(got, fmt.Sprintf("%s=%s", entry.Name(), text))
	}
	if strings.Join(got, " ") != contents {
		t.Errorf("the folder has %q, want %s", got, contents)
	}
}

func TestPublishIsAllOrNothing(t *testing.T) {
	eachKind(t, func(t *testing.T) {
		enter(t)
		want(t, "a=old", drafts(t, "a", "b"))

		files := drafts(t, "a", "b")
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if err := Publish(cancelled, files...); !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		want(t, "a=old", files)

		files = drafts(t, "a", "b", "c")
		must(t, os.Mkdir("c", 0o700))
		if err := Publish(t.Context(), files...); err == nil {
			t.Error("a file replaced a folder")
		}
		want(t, "a=old c=", files)

		long := strings.Repeat("é", 120)
		files = drafts(t, "a", long)
		must(t, Publish(t.Context(), files...))
		want(t, "a=new c= "+long+"=new", files)
	})
}

// eachKind runs a test with nameless files, if the system has them, and with temporary names.
func eachKind(t *testing.T, test func(*testing.T)) {
	t.Run("best", test)
	defer func(best func(string, string) *os.File) { nameless = best }(nameless)
	nameless = func(string, string) *os.File { return nil }
	t.Run("named", test)
}

func TestLinksAndPermissionsStay(t *testing.T) {
	enter(t)
	if err := os.Symlink("a", "link"); err != nil {
		t.Skip(err)
	}
	before, _ := os.Stat("a")
	files := drafts(t, "link")
	must(t, Publish(t.Context(), files...))
	want(t, "a=new link=new", files)
	if after, _ := os.Stat("a"); after.Mode() != before.Mode() {
		t.Errorf("the mode went from %v to %v", before.Mode(), after.Mode())
	}
}

func TestBadPathsFailAtOnce(t *testing.T) {
	enter(t)
	for _, path := range []string{"", ".", "new/", "missing/b", "a/b"} {
		if _, err := Create(path, 1); err == nil || !strings.HasPrefix(err.Error(), "create "+path+": ") {
			t.Errorf("%q: %v", path, err)
		}
	}
	want(t, "a=old", nil)
}
