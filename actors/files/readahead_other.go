//go:build !linux

package files

import "os"

func readFarAhead(*os.File) {}
