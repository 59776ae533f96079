//go:build !amd64 || purego

package kernel

func vectorLevels() []*Set { return nil }

// Fence does nothing, because the portable level has no streaming stores.
func Fence() {}
