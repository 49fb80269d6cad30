//go:build !(linux || darwin || freebsd || windows)

package datadir

import "errors"

// Space is not known on this system.
func (d *Dir) Space() (free, total uint64, err error) { return 0, 0, errors.ErrUnsupported }
