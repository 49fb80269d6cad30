package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// DeniedError is a refusal by the file system, with what a person needs to end it.
type DeniedError struct {
	Err error
	// Why says whose the file or folder is, and who this process is.
	Why string
	Fix string
	// OthersOwn is set if the file or folder in the way belongs to another user.
	OthersOwn bool
	// RootOwns is set if that other user is root.
	RootOwns bool
}

func (e *DeniedError) Error() string { return fmt.Sprintf("%v: %s; %s", e.Err, e.Why, e.Fix) }

func (e *DeniedError) Unwrap() error { return e.Err }

// Explain turns "permission denied" and "read-only file system" into a
// [*DeniedError]. It returns any other error as it is.
func Explain(err error) error {
	readOnly := errors.Is(err, syscall.EROFS)
	if !readOnly && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_, explained := errors.AsType[*DeniedError](err)
	path := refusedPath(err)
	if explained || path == "" {
		return err
	}
	path, info := nearestVisible(path)
	if info == nil {
		return err
	}

	denied := &DeniedError{Err: err}
	owner, known := ownerOf(info)
	if known {
		denied.Why = fmt.Sprintf("%s belongs to %s and has mode %04o, and this process runs as %s",
			path, userName(owner), info.Mode().Perm(), userName(os.Geteuid()))
	} else {
		denied.Why = fmt.Sprintf("%s is closed to %s", path, currentUser())
	}

	needed := fs.FileMode(0o600)
	if info.IsDir() {
		needed = 0o700
	}
	switch {
	case readOnly:
		denied.Fix = "mount it for writing (under systemd, list it in ReadWritePaths), or use another path"
	case !known:
		denied.Fix = "give this user access to it, or use another path"
	case owner != os.Geteuid():
		denied.OthersOwn = true
		denied.RootOwns = owner == 0
		denied.Fix = "run as its owner, give this user access with chown or chmod, or use another path"
	case info.Mode()&needed != needed:
		denied.Fix = fmt.Sprintf("run `chmod u+rwX %s`, or use another path", path)
	default:
		denied.Fix = "its mode allows this, so check SELinux, AppArmor, the mount's options and `lsattr`, or use another path"
	}
	return denied
}

// refusedPath returns the path whose permissions decided an error. Making, renaming
// or removing a name is decided by the folder that holds it.
func refusedPath(err error) string {
	if link, ok := errors.AsType[*os.LinkError](err); ok {
		return filepath.Dir(link.New)
	}
	failed, ok := errors.AsType[*fs.PathError](err)
	switch {
	case !ok:
		return ""
	case failed.Op == "remove" || failed.Op == "unlinkat":
		return filepath.Dir(failed.Path)
	}
	return failed.Path
}

// nearestVisible returns path if it can be seen, and otherwise the nearest folder
// above it that can. That folder is the one that cannot be written, or entered.
func nearestVisible(path string) (string, fs.FileInfo) {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	for {
		info, err := os.Stat(path)
		if err == nil {
			return path, info
		}
		parent := filepath.Dir(path)
		if parent == path {
			return path, nil
		}
		path = parent
	}
}

// userName falls back on the number alone, since an image may have no list of users.
func userName(uid int) string {
	found, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		return fmt.Sprintf("uid %d", uid)
	}
	return fmt.Sprintf("%s (uid %d)", found.Username, uid)
}

func currentUser() string {
	current, err := user.Current()
	if err != nil {
		return "this user"
	}
	return current.Username
}
