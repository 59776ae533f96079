//go:build !linux

package cpu

// adviseHuge does nothing: only Linux gives huge pages on advice.
func adviseHuge([]byte) {}
