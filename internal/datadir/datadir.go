// Package datadir owns a node's data folder as a whole: its format version, its
// lock, its key and its pass. Of Muster's packages it imports atomicfile, disk and text.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
)

// version covers the whole folder. A release that changes any format in it
// raises this too, so that an older one stops before it has touched anything.
const version = 1

// ErrLocked reports a folder that another node is using.
var ErrLocked = errors.New("another node is using this data folder")

// Dir is a data folder that this process has locked.
type Dir struct {
	Path string
	lock *flock.Flock
}

type format struct {
	Version int `json:"version"`
}

func markerPath(dir string) string { return filepath.Join(dir, "format.json") }

// prepare makes the folder if need be, and refuses one that this version cannot read.
func prepare(path string) (found format, err error) {
	data, err := os.ReadFile(markerPath(path))
	if err == nil && (json.Unmarshal(data, &found) != nil || found.Version < 1) {
		return found, fmt.Errorf(`%s is damaged; if this version of Muster made the folder, write {"version":%d} into it`, markerPath(path), version)
	}
	if found.Version > version {
		return found, fmt.Errorf("%s was written by a newer version of Muster (format %d, and this one reads %d); run that version, or use another folder",
			path, found.Version, version)
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = disk.MakeDir(disk.OS{}, path)
	}
	if err != nil {
		return found, fmt.Errorf("cannot use the data folder: %w", err)
	}
	return found, nil
}

// Open makes the folder if need be, and locks it.
func Open(path string) (*Dir, error) {
	found, err := prepare(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: path, lock: flock.New(filepath.Join(path, "lock"))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("cannot lock the data folder: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("%s: %w; stop that node, or give this one a folder of its own", path, ErrLocked)
	}
	if found.Version == 0 {
		if err := atomicfile.Write(markerPath(path), fmt.Appendf(nil, "{\"version\":%d}\n", version)); err != nil {
			return nil, errors.Join(err, d.Close())
		}
	}
	return d, nil
}

// Explain adds to an error from a file in the data folder dir whose that file is,
// and how to hand the folder over. Other errors are returned as they are.
func Explain(dir string, err error) error {
	err = disk.Explain(err)
	denied, ok := errors.AsType[*disk.DeniedError](err)
	if !ok || !denied.OthersOwn || !mayHandOver(dir, denied) {
		return err
	}
	if absolute, absErr := filepath.Abs(dir); absErr == nil {
		dir = absolute
	}
	return fmt.Errorf("%w. To give the data folder to this user, run as root: mkdir -p %q && chown -R %d:%d %[2]q",
		err, dir, os.Geteuid(), os.Getegid())
}

// mayHandOver reports whether a chown -R of dir would help, and do no harm. People
// paste such a command, and the path that they gave may be /var/lib.
func mayHandOver(dir string, denied *disk.DeniedError) bool {
	_, err := os.Stat(dir)
	if err != nil {
		// If a folder further up is closed, it would still be in the way.
		return errors.Is(err, fs.ErrNotExist)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		// Root's is what a run with sudo leaves. Another user's is that user's node,
		// such as the service's, which could not start without it.
		return denied.RootOwns
	}

	empty := true
	for _, entry := range entries {
		switch entry.Name() {
		case "format.json", "key":
			return true
		case "lost+found":
		default:
			empty = false
		}
	}
	return empty
}

// Size adds up the folder's files, but for those whose names skip reports.
func (d *Dir) Size(skip func(name string) bool) (total int64, err error) {
	err = fs.WalkDir(os.DirFS(d.Path), ".", func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && !skip(entry.Name()) {
			info, err = entry.Info()
		}
		if info != nil {
			total += info.Size()
		}
		// Files come and go meanwhile, and a volume's lost+found is root's.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && entry != nil && entry.Name() == "lost+found" {
			return nil
		}
		return err
	})
	return total, err
}

// BookPath returns where the address book is.
func (d *Dir) BookPath() string { return filepath.Join(d.Path, "peers.json") }

// Close unlocks the folder.
func (d *Dir) Close() error { return d.lock.Close() }
