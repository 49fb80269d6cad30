// Package disk is the small interface through which the message logs reach the
// file system. Tests put a disk behind it that stalls, fails or loses power. It
// imports nothing else of Muster's.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// FS is a file system. Its methods are those of package os. Only their owner
// can read the files and folders that it makes.
type FS interface {
	OpenFile(path string, flag int) (File, error)
	Stat(path string) (fs.FileInfo, error)
	ReadDir(path string) ([]fs.DirEntry, error)
	Mkdir(path string) error
	Rename(from, to string) error
	Remove(path string) error
	RemoveAll(path string) error
	// SyncDir makes the names in a folder survive a power cut. Syncing a new
	// file saves its content, but not its name.
	SyncDir(path string) error
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Sync() error
}

// OS is the real file system. Its refusals are explained, as by [Explain].
type OS struct{}

// OpenFile implements FS.
func (OS) OpenFile(path string, flag int) (File, error) {
	// On a file, O_NONBLOCK changes nothing, but it saves Go from setting and clearing it.
	f, err := os.OpenFile(path, flag|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, Explain(err)
	}
	return f, nil
}

// Stat implements FS.
func (OS) Stat(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	return info, Explain(err)
}

// ReadDir implements FS.
func (OS) ReadDir(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	return entries, Explain(err)
}

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return Explain(os.Mkdir(path, 0o700)) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return Explain(os.Rename(from, to)) }

// Remove implements FS.
func (OS) Remove(path string) error { return Explain(os.Remove(path)) }

// RemoveAll implements FS.
func (OS) RemoveAll(path string) error { return Explain(os.RemoveAll(path)) }

// SyncDir implements FS. Windows and some network file systems cannot sync a
// folder at all, which is not a failure of the disk.
func (OS) SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return Explain(err)
	}
	err = dir.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
	return errors.Join(err, dir.Close())
}

// SameFile reports whether two descriptions are of one file. An FS other than the
// real one gives each file a Sys of its own.
func SameFile(a, b fs.FileInfo) bool { return os.SameFile(a, b) || a.Sys() == b.Sys() }

// IsShortOfDescriptors reports whether err says that too many files are open.
func IsShortOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// MakeDir makes a folder and any parents that are missing, so that they survive
// a power cut.
func MakeDir(fsys FS, path string) error {
	info, err := fsys.Stat(path)
	if err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
	}
	parent := filepath.Dir(filepath.Clean(path))
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := MakeDir(fsys, parent); err != nil {
		return err
	}
	if err := fsys.Mkdir(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}

// Use opens a file, calls use on it, and closes it.
func Use(fsys FS, path string, flag int, use func(File) error) error {
	f, err := fsys.OpenFile(path, flag)
	if err != nil {
		return err
	}
	return errors.Join(use(f), f.Close())
}

// ReadFile returns a file's content, up to limit bytes of it.
func ReadFile(fsys FS, path string, limit int64) (data []byte, err error) {
	err = Use(fsys, path, os.O_RDONLY, func(f File) error {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		data = make([]byte, min(info.Size(), limit))
		n, err := ReadAt(f, data, 0)
		data = data[:n]
		return err
	})
	return data, err
}

// ReadAt fills as much of buf as the file has. The end of the file is no error.
func ReadAt(f File, buf []byte, at int64) (int, error) {
	n, err := f.ReadAt(buf, at)
	if errors.Is(err, io.EOF) {
		return n, nil
	}
	return n, err
}
