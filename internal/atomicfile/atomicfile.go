// Package atomicfile writes a file so that a crash leaves the old content or
// the new, and never a mixture. It imports nothing else of Muster's.
package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
)

// Write replaces the file at path, which only its owner may then read. Only
// one caller at a time may write a given path.
func Write(path string, data []byte) error {
	// A fixed name, so that crashes leave one stray file and not one each.
	temp := path + ".new"
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return finish(f, data, func() error { return os.Rename(temp, path) })
}

// Create is Write for a file that must not exist. If it does, the error
// matches fs.ErrExist and the file is untouched.
func Create(path string, data []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".new*")
	if err != nil {
		return err
	}
	return finish(f, data, func() error {
		if os.Link(f.Name(), path) == nil {
			return nil
		}
		// The file exists, or the file system has no hard links.
		claim, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(claim.Close(), os.Rename(f.Name(), path))
	})
}

func finish(temp *os.File, data []byte, publish func() error) error {
	defer os.Remove(temp.Name())
	_, err := temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := publish(); err != nil {
		return err
	}
	// Not every system can sync a folder, and the file is whole either way.
	if dir, err := os.Open(filepath.Dir(temp.Name())); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}
