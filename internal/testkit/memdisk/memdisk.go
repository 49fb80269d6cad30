// Package memdisk is a disk in memory that misbehaves as real ones do. It keeps what
// the page cache has apart from what would survive a power cut, and it can stall,
// fail a call, fill up, flip bits and lose files. Only tests import it.
package memdisk

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/internal/disk"
)

// Op is a kind of call.
type Op string

// The kinds of call. Look is any that only reads names or sizes, and Name any that
// changes a name.
const (
	Open  Op = "open"
	Read  Op = "read"
	Write Op = "write"
	Sync  Op = "sync"
	Look  Op = "look"
	Name  Op = "name"
)

// Hook is called before each call, with no lock held. It may block, and the call
// fails with its error.
type Hook func(op Op, path string) error

// Disk is a file system. It is safe for concurrent use.
type Disk struct {
	now func() time.Time

	mu       sync.Mutex
	root     *inode
	mount    int // counts the crashes
	hook     Hook
	capacity int // 0 is no limit
	open     int
}

// New returns an empty disk, which stamps its files by the given clock.
func New(now func() time.Time) *Disk { return &Disk{now: now, root: newDir()} }

// SetHook replaces the hook.
func (d *Disk) SetHook(hook Hook) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// OpenFiles counts the descriptors in use.
func (d *Disk) OpenFiles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.open
}

// Mount returns the file system as one process sees it. Each call on it fails once
// that process has been killed.
func (d *Disk) Mount() disk.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return mount{d, d.mount}
}

type mount struct {
	*Disk
	number int
}

// call runs the hook, and then do with the lock held. do is also told of the hook's
// error, since a call that fails may have done part of its work.
func (m mount) call(op Op, path string, do func(failure error) error) error {
	m.mu.Lock()
	hook, dead := m.hook, m.number != m.mount
	m.mu.Unlock()
	var err error
	if hook != nil && !dead {
		err = hook(op, path)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.number != m.mount {
		err = syscall.ENODEV
	} else {
		err = do(err)
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

// named is call for work on the last name of a path, in its folder.
func (m mount) named(op Op, path string, do func(dir *inode, name string) error) error {
	return m.call(op, path, func(failure error) error {
		dir := m.find(filepath.Dir(path))
		switch {
		case failure != nil:
			return failure
		case dir == nil || dir.names == nil:
			return syscall.ENOENT
		}
		return do(dir, filepath.Base(path))
	})
}

// existing is call for work on a file or folder that must be there.
func (m mount) existing(op Op, path string, do func(*inode)) error {
	return m.call(op, path, func(failure error) error {
		n := m.find(path)
		switch {
		case failure != nil:
			return failure
		case n == nil:
			return syscall.ENOENT
		}
		do(n)
		return nil
	})
}

func (d *Disk) find(path string) *inode {
	n := d.root
	for name := range strings.SplitSeq(filepath.ToSlash(path), "/") {
		if n != nil && name != "" {
			n = n.names[name]
		}
	}
	return n
}

func (m mount) OpenFile(path string, flag int) (disk.File, error) {
	f := &file{mount: m, path: path}
	err := m.named(Open, path, func(dir *inode, name string) error {
		if dir.names[name] == nil && flag&os.O_CREATE == 0 {
			return syscall.ENOENT
		}
		if dir.names[name] == nil {
			dir.names[name] = &inode{modified: m.now()}
		}
		f.inode = dir.names[name]
		if flag&os.O_TRUNC != 0 {
			f.resize(0)
		}
		m.open++
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (m mount) Stat(path string) (info fs.FileInfo, err error) {
	err = m.existing(Look, path, func(n *inode) { info = n.info(filepath.Base(path)) })
	return info, err
}

func (m mount) ReadDir(path string) (entries []fs.DirEntry, err error) {
	err = m.existing(Look, path, func(dir *inode) {
		for _, name := range slices.Sorted(maps.Keys(dir.names)) {
			entries = append(entries, fs.FileInfoToDirEntry(dir.names[name].info(name)))
		}
	})
	return entries, err
}

func (m mount) Mkdir(path string) error {
	return m.named(Name, path, func(dir *inode, name string) error {
		if dir.names[name] != nil {
			return syscall.EEXIST
		}
		dir.names[name] = newDir()
		return nil
	})
}

// Rename works only within one folder.
func (m mount) Rename(from, to string) error {
	return m.named(Name, from, func(dir *inode, name string) error {
		if dir.names[name] == nil {
			return syscall.ENOENT
		}
		dir.names[filepath.Base(to)] = dir.names[name]
		delete(dir.names, name)
		return nil
	})
}

func (m mount) Remove(path string) error {
	return m.named(Name, path, func(dir *inode, name string) error {
		if dir.names[name] == nil {
			return syscall.ENOENT
		}
		delete(dir.names, name)
		return nil
	})
}

func (m mount) RemoveAll(path string) error {
	if err := m.Remove(path); !os.IsNotExist(err) {
		return err
	}
	return nil
}

func (m mount) SyncDir(path string) error {
	return m.existing(Sync, path, func(dir *inode) { dir.durableNames = maps.Clone(dir.names) })
}
