package cli

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/muster/muster/internal/disk"
)

// writeWhole has fill write a file, which gets its name only if fill succeeds. So whatever
// happens, the path has all that fill wrote, or what it had before.
func writeWhole(path string, fill func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o666) // less the umask
	existing, err := os.Stat(path)
	switch {
	case err == nil && existing.IsDir(), os.IsPathSeparator(path[len(path)-1]):
		return usagef("%s is a folder; give the name of a file", path)
	case err == nil && !existing.Mode().IsRegular():
		return writeInto(path, fill) // a device or a pipe must not be replaced
	case err == nil:
		mode = existing.Mode().Perm()
	}

	dir := filepath.Dir(path)
	temp, err := os.OpenFile(filepath.Join(dir, ".muster-"+rand.Text()+".part"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot write %s: there is no folder %s", path, dir)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, disk.Explain(err))
	}
	err = fill(temp)
	if err == nil {
		err = temp.Sync()
	}
	err = errors.Join(err, temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%s was not written: %w", path, err), os.Remove(temp.Name()))
	}
	return nil
}

func writeInto(path string, fill func(io.Writer) error) error {
	out, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return disk.Explain(err)
	}
	return errors.Join(fill(out), out.Close())
}
