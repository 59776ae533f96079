package cpu

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// scratchFile returns a temporary file that goes when it is closed or the process dies.
func scratchFile() (*os.File, error) {
	name := filepath.Join(os.TempDir(), "sluice-"+rand.Text())
	return os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
