//go:build !unix

package plan

import "testing"

// fenced returns plain memory: only Unix systems check for reads past its ends.
func fenced(_ *testing.T, size int) []byte { return make([]byte, size) }
