package datadir

import "golang.org/x/sys/windows"

// Space returns the free and the total bytes of the folder's file system.
func (d *Dir) Space() (free, total uint64, err error) {
	path, err := windows.UTF16PtrFromString(d.Path)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(path, &free, &total, nil)
	}
	return free, total, err
}
