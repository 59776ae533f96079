//go:build !linux

package draft

import (
	"errors"
	"os"
)

func openNameless(string, string) *os.File { return nil }

func link(*os.File, string) error { return errors.ErrUnsupported }

func reserve(*os.File, int64) error { return nil }

func startWriteback(*os.File) {}
