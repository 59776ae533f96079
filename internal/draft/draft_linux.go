package draft

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// openNameless returns a file that even a kill leaves nothing of, or nil if the
// file system has no such thing. Errors call it by the given name.
func openNameless(folder, name string) *os.File {
	fd, err := unix.Open(folder, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o666)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err := os.Stat(procPath(file)); err != nil {
		_ = file.Close() // without /proc it could never be linked
		return nil
	}
	return file
}

func procPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// link names a file from openNameless.
func link(file *os.File, name string) error {
	return unix.Linkat(unix.AT_FDCWD, procPath(file), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
}

// reserve makes a lack of room show before any work is done, where the file system can tell.
func reserve(file *os.File, size int64) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, size)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG) {
		return err
	}
	return nil
}

// startWriteback leaves write errors for Sync to report. It is safe beside Close.
func startWriteback(file *os.File) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE) })
	}
}
