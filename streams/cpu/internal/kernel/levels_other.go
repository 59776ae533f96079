//go:build !amd64 || purego

package kernel

func vectorLevels() []*Set { return nil }

// Fence does nothing, because the portable level has no streaming stores.
func Fence() {}

// Prefetch does nothing, because the portable level has no feed.
func Prefetch([]int, uintptr) {}

// Rebase does nothing, because the portable level has no feed.
func Rebase([]int, []int, uintptr) {}
