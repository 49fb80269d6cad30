//go:build linux || darwin || freebsd

package datadir

import "golang.org/x/sys/unix"

// Space returns the free and the total bytes of the folder's file system.
func (d *Dir) Space() (free, total uint64, err error) {
	var s unix.Statfs_t
	err = unix.Statfs(d.Path, &s)
	return uint64(s.Bavail) * uint64(s.Bsize), uint64(s.Blocks) * uint64(s.Bsize), err //nolint:unconvert // the types differ between systems
}
