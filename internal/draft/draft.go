// Package draft writes files that take their names only when they are complete.
package draft

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
)

// File is a file that will replace another, or appear, in one step.
type File struct {
	*os.File
	// target is the final name with links resolved, and temporary the present one, if there is any.
	target, temporary string
	flushing          atomic.Bool
}

// nameless is a variable so that tests reach the other kind of file too.
var nameless = openNameless

// Create starts a file of size zero bytes that is to become path. If path is a
// link, the file that it points to is replaced. An earlier file passes on its permissions.
func Create(path string, size int64) (*File, error) {
	f := &File{target: path}
	if err := f.create(path, size); err != nil {
		f.Discard()
		if detail, ok := errors.AsType[*fs.PathError](err); ok {
			err = detail.Err // its path may be a temporary one
		}
		return nil, &fs.PathError{Op: "create", Path: path, Err: err}
	}
	return f, nil
}

func (f *File) create(path string, size int64) error {
	earlier, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && path != "" && !os.IsPathSeparator(path[len(path)-1]):
	case err != nil:
		return err
	case earlier.IsDir():
		return errors.New("it is a directory")
	case !earlier.Mode().IsRegular():
		return errors.New("it is not a regular file")
	default:
		if f.target, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	if f.File = nameless(f.folder(), path); f.File == nil {
		name := f.sibling("partial")
		if f.File, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666); err != nil {
			return err
		}
		f.temporary = name
	}
	if earlier != nil {
		_ = f.Chmod(earlier.Mode().Perm()) // fails only where the file system has no permissions
	}
	if err := reserve(f.File, size); err != nil {
		return fmt.Errorf("reserving %d bytes: %w", size, err)
	}
	return f.Truncate(size)
}

// folder is not cleaned, since that would change the meaning of ".." after a link.
func (f *File) folder() string {
	folder, _ := filepath.Split(f.target)
	return folder + "." + string(filepath.Separator)
}

// sibling returns an unused name beside the target, which no pattern for finished files matches.
func (f *File) sibling(suffix string) string {
	return fmt.Sprintf("%s%.40s.%s.%s", f.folder(), filepath.Base(f.target), rand.Text()[:10], suffix)
}

// Flush starts sending what has been written to the disk, and does not wait.
// Left alone, Linux holds gigabytes back, and the disk idles until Publish.
func (f *File) Flush() {
	if !f.flushing.Swap(true) {
		go func() {
			startWriteback(f.File)
			f.flushing.Store(false)
		}()
	}
}

// Discard closes f, and removes it unless it was published. Further calls do nothing.
func (f *File) Discard() {
	_ = f.Close() // its contents are flushed or unwanted
	if f.temporary != "" {
		_ = os.Remove(f.temporary) // the caller is already reporting a failure
		f.temporary = ""
	}
}

// Publish flushes the files and gives them their names: all of them, or after
// an error none. The end of ctx stops it only before the first name changes.
func Publish(ctx context.Context, files ...*File) error {
	for _, f := range files {
		if err := f.Sync(); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	for _, f := range files {
		if f.temporary == "" {
			name := f.sibling("partial")
			if err := link(f.File, name); err != nil {
				return &fs.PathError{Op: "create", Path: f.Name(), Err: err}
			}
			f.temporary = name
		}
		if err := f.Close(); err != nil {
			return err
		}
	}
	if err := rename(files); err != nil {
		return err
	}
	for _, f := range files {
		// Not every system can flush a folder, and the files are whole either way.
		if folder, err := os.Open(f.folder()); err == nil {
			_, _ = folder.Sync(), folder.Close()
		}
	}
	return nil
}

// rename gives the files their names. No system call renames several, so the
// earlier ones all step aside first: old and new never make up a full set
// together, and a failure can put everything back.
func rename(files []*File) error {
	var moves [][2]string
	for _, f := range files {
		if info, err := os.Lstat(f.target); err == nil && !info.IsDir() && len(files) > 1 {
			moves = append(moves, [2]string{f.target, f.sibling("previous")})
		}
	}
	earlier := len(moves)
	for _, f := range files {
		moves = append(moves, [2]string{f.temporary, f.target})
	}
	for i, move := range moves {
		if err := os.Rename(move[0], move[1]); err != nil {
			for _, done := range slices.Backward(moves[:i]) {
				err = errors.Join(err, os.Rename(done[1], done[0]))
			}
			return err
		}
	}
	for _, f := range files {
		f.temporary = ""
	}
	for _, move := range moves[:earlier] {
		_ = os.Remove(move[1]) // the new files are in place, whatever becomes of this one
	}
	return nil
}
