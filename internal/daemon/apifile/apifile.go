// Package apifile is the file in which a running node says where its HTTP API is.
// A container's health check shares the node's environment but not its flags, and
// finds the node by this file. Of Muster's packages it imports atomicfile and disk.
package apifile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
)

// A node that is killed leaves its file behind, and another program may get its port.
// So the file counts only while the node holds the lock beside it.
const (
	fileName = "api.json"
	lockName = "api.lock"
	// lockWithin outlasts a reader's test of the lock, and the end of the last node's stop.
	lockWithin = 2 * time.Second
)

// Info is the file's content.
type Info struct {
	// Address is host:port, or empty if the API is off.
	Address   string `json:"address"`
	TokenFile string `json:"token_file,omitempty"`
	// Variable is what MUSTER_API held for the node, even if a flag overrode it.
	Variable string `json:"variable,omitempty"`
}

// Publish writes the file in dir. It counts until withdraw is called, or the process ends.
func Publish(dir string, info Info) (withdraw func() error, err error) {
	lock := flock.New(filepath.Join(dir, lockName))
	ctx, cancel := context.WithTimeout(context.Background(), lockWithin)
	defer cancel()
	_, err = lock.TryLockContext(ctx, 5*time.Millisecond)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another node holds %s; give each node a folder of its own", lock.Path())
	}
	if err != nil {
		return nil, disk.Explain(err)
	}

	path := filepath.Join(dir, fileName)
	withdraw = func() error { return errors.Join(remove(path), lock.Close()) }
	// The last node's file goes first, since the new one takes a flush to appear.
	err = remove(path)
	if err == nil {
		content, _ := json.Marshal(info) // never fails
		err = atomicfile.Write(path, append(content, '\n'))
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return withdraw, nil
}

func remove(path string) error {
	err := disk.OS{}.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Read returns what the node that runs now has published in dir. The error matches
// [fs.ErrNotExist] if there is no such node.
func Read(dir string) (Info, error) {
	// Were root to create the lock file here, the node could not open it.
	lock := flock.New(filepath.Join(dir, lockName), flock.SetFlag(os.O_RDONLY))
	abandoned, err := lock.TryRLock()
	if err != nil {
		return Info{}, disk.Explain(err)
	}
	if abandoned {
		return Info{}, errors.Join(fs.ErrNotExist, lock.Close())
	}

	path := filepath.Join(dir, fileName)
	content, err := disk.ReadFile(disk.OS{}, path, 64<<10)
	if err != nil {
		return Info{}, err
	}
	var info Info
	if err := json.Unmarshal(content, &info); err != nil {
		return Info{}, fmt.Errorf("%s is damaged (%w); restart the node", path, err)
	}
	return info, nil
}
