package cpu

import "golang.org/x/sys/unix"

// adviseHuge asks for huge pages, which spare a transpose a TLB miss for each row. A kernel without them refuses.
func adviseHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
