// Package atomicfile writes a file so that a crash leaves the old content or
// the new, and never a mixture. Of Muster's packages it imports only disk.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/muster/muster/internal/disk"
)

// Write replaces the file at path, which only its owner may then read. Only
// one caller at a time may write a given path.
func Write(path string, data []byte) error { return WriteOn(disk.OS{}, path, data) }

// WriteOn is Write on a given file system.
func WriteOn(fsys disk.FS, path string, data []byte) error {
	// A fixed name, so that crashes leave one stray file and not one each.
	temp := path + ".new"
	f, err := fsys.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	err = fill(f, data)
	if err == nil {
		err = fsys.Rename(temp, path)
	}
	if err != nil {
		return errors.Join(err, fsys.Remove(temp))
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// Create is Write for a file that must not exist. If it does, the error
// matches fs.ErrExist and the file is untouched.
func Create(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new*")
	if err != nil {
		return disk.Explain(err)
	}
	defer os.Remove(f.Name())
	if err := fill(f, data); err != nil {
		return err
	}
	if os.Link(f.Name(), path) != nil {
		// The file exists, or the file system has no hard links.
		claim, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(claim.Close(), os.Rename(f.Name(), path)); err != nil {
			return err
		}
	}
	return disk.OS{}.SyncDir(filepath.Dir(path))
}

// fill writes a new file, syncs it and closes it.
func fill(f disk.File, data []byte) error {
	_, err := f.WriteAt(data, 0)
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
