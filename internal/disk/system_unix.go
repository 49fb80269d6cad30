//go:build unix

package disk

import (
	"io/fs"
	"syscall"
)

// descriptorLimit returns how many files this process may have open, or 0 if that
// is not known. Go has already raised the soft limit as far as it can go.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 0
	}
	return int(min(limit.Cur, 1<<20))
}

func ownerOf(info fs.FileInfo) (uid int, known bool) {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0, false
	}
	return int(stat.Uid), true
}
