package cli

import (
	"debug/elf"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// releaseStartupMemory gives back what only the start has needed. That is its garbage, and the pages of
// the binary that were touched to set up packages which a node never uses, such as Docker's client.
// The system maps again those that are still needed, from its page cache.
func releaseStartupMemory() error {
	debug.FreeOSMemory()
	binary, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer binary.Close()
	if binary.Type != elf.ET_EXEC {
		return nil // a position-independent binary is not where its headers say
	}
	for _, segment := range binary.Progs {
		// Only a segment that cannot be written is the same as its file.
		if segment.Type != elf.PT_LOAD || segment.Flags&elf.PF_W != 0 {
			continue
		}
		page := uint64(unix.Getpagesize())
		start, end := (segment.Vaddr+page-1)/page*page, (segment.Vaddr+segment.Filesz)/page*page
		if start >= end {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr(end-start), unix.MADV_DONTNEED); errno != 0 {
			return errno
		}
	}
	return nil
}
