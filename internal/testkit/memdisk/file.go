package memdisk

import (
	"io"
	"io/fs"
	"syscall"
	"time"
)

// pageSize is small, so that small tests have writes that tear.
const pageSize = 512

// inode is a file or a folder: as programs see it, and as it is on the medium.
type inode struct {
	names, durableNames map[string]*inode // nil in a file

	data, durable []byte
	dirty         map[int]bool // the pages that a sync would write
	modified      time.Time
}

func newDir() *inode { return &inode{names: map[string]*inode{}, durableNames: map[string]*inode{}} }

func resized(data []byte, size int) []byte {
	if size <= len(data) {
		return data[:size]
	}
	return append(data, make([]byte, size-len(data))...)
}

func (n *inode) soil(from, to int) {
	if n.dirty == nil {
		n.dirty = map[int]bool{}
	}
	for page := from / pageSize; page*pageSize < to; page++ {
		n.dirty[page] = true
	}
}

func (n *inode) resize(size int) {
	if size != len(n.data) {
		n.soil(min(size, len(n.data)), max(size, len(n.data)))
		n.data = resized(n.data, size)
	}
}

// writeBack copies one page to the medium.
func (n *inode) writeBack(page int) {
	from, to := page*pageSize, min((page+1)*pageSize, len(n.data), len(n.durable))
	if from < to {
		copy(n.durable[from:to], n.data[from:to])
	}
}

type info struct {
	inode    *inode
	name     string
	size     int64
	isDir    bool
	modified time.Time
}

func (n *inode) info(name string) info {
	return info{n, name, int64(len(n.data)), n.names != nil, n.modified}
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) ModTime() time.Time { return i.modified }
func (i info) IsDir() bool        { return i.isDir }
func (i info) Sys() any           { return i.inode }

func (i info) Mode() fs.FileMode {
	if i.isDir {
		return fs.ModeDir | 0o700
	}
	return 0o600
}

type file struct {
	mount
	*inode
	path string
}

func (f *file) ReadAt(p []byte, at int64) (n int, err error) {
	err = f.call(Read, f.path, func(failure error) error {
		if failure == nil && at < int64(len(f.data)) {
			n = copy(p, f.data[at:])
		}
		return failure
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAt writes half of p if it fails, or as much as fits.
func (f *file) WriteAt(p []byte, at int64) (n int, err error) {
	err = f.call(Write, f.path, func(failure error) error {
		if failure != nil {
			p = p[:len(p)/2]
		}
		if f.capacity > 0 {
			room := max(f.capacity-f.used(), 0) + len(f.data) - int(at)
			if len(p) > room {
				p, failure = p[:max(room, 0)], syscall.ENOSPC
			}
		}
		if len(p) > 0 {
			end := int(at) + len(p)
			f.resize(max(len(f.data), end))
			n = copy(f.data[at:], p)
			f.soil(int(at), end)
			f.modified = f.now()
		}
		return failure
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.call(Write, f.path, func(failure error) error {
		if failure == nil {
			f.resize(int(size))
		}
		return failure
	})
}

// Sync does as Linux does when it fails: it forgets which pages were dirty, so that
// the next one succeeds and saves none of them.
func (f *file) Sync() error {
	return f.call(Sync, f.path, func(failure error) error {
		if failure == nil {
			f.durable = resized(f.durable, len(f.data))
			for page := range f.dirty {
				f.writeBack(page)
			}
		}
		f.dirty = nil
		return failure
	})
}

func (f *file) Stat() (described fs.FileInfo, err error) {
	err = f.call(Look, f.path, func(failure error) error {
		described = f.info(f.path)
		return failure
	})
	return described, err
}

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.number == f.Disk.mount {
		f.open--
	}
	return nil
}
