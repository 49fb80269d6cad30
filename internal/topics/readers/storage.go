package readers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/topic"
)

const (
	fileName    = "readers.json"
	fileVersion = 1
	maxFile     = 64 << 20
	// saveAfter is how long a change that nobody waits for gathers others. It is also the
	// pause after a save has failed.
	saveAfter = 200 * time.Millisecond
)

// file is all the readers. They share one, so that commits at the same time share one flush.
type file struct {
	Version int             `json:"version"`
	Sum     uint32          `json:"crc32"` // of Readers, as it is written
	Readers json.RawMessage `json:"readers"`
}

type storage struct {
	// unreadable is why the file could not be loaded. It is then never written, and no reader works:
	// to start them afresh would repeat or skip messages, and nobody would know.
	unreadable error

	// changes counts them. The last save covered those up to attempted, and the last good one those up to saved.
	changes, attempted, saved uint64
	saveErr                   error
	isSaving, isAwaited       bool
	hurried, saveEnded        sched.Signal
}

// Open loads the readers. A file that cannot be used is no error here, but of each call.
func Open(cfg Config) *Registry {
	g := &Registry{cfg: cfg}
	g.monitor.Scheduler = sched.Real{}
	var err error
	if g.readers, err = load(cfg.FS, g.path()); err != nil {
		g.unreadable = storageError{fmt.Errorf("the places of the named readers cannot be read from %s: %w", g.path(), err)}
	}
	return g
}

func (g *Registry) path() string { return filepath.Join(g.cfg.Dir, fileName) }

// storageError counts as topic.ErrStorage, whose own words are about a log.
type storageError struct{ error }

func (e storageError) Unwrap() []error { return []error{e.error, topic.ErrStorage} }

func load(fsys disk.FS, path string) (map[string]*reader, error) {
	readers := map[string]*reader{}
	data, err := disk.ReadFile(fsys, path, maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return readers, nil
	}
	if err != nil {
		return nil, err
	}
	var f file
	err = json.Unmarshal(data, &f)
	if err == nil && f.Version > fileVersion {
		return nil, fmt.Errorf("it has format %d, which takes a later release", f.Version)
	}
	if err != nil || f.Sum != crc32.ChecksumIEEE(f.Readers) || json.Unmarshal(f.Readers, &readers) != nil {
		return nil, errors.New("it is damaged; restore it, or delete it to start every reader afresh, and restart the node")
	}
	return readers, nil
}

// changed has the readers saved soon. Like all below, it needs the lock.
func (g *Registry) changed() {
	g.changes++
	if !g.isSaving && !g.closed {
		g.isSaving = true
		g.monitor.Spawn(g.keepSaving)
	}
}

func (g *Registry) hurry() {
	g.isAwaited = true
	g.hurried.Fire()
}

func (g *Registry) keepSaving() {
	for g.saved < g.changes && !g.closed {
		if !g.isAwaited {
			g.monitor.AwaitUntil(context.Background(), &g.hurried, g.monitor.Now().Add(saveAfter))
		}
		g.isAwaited = false
		g.save()
	}
	g.isSaving = false
}

// save releases the lock.
func (g *Registry) save() {
	covers := g.changes
	readers, _ := json.Marshal(g.readers) // neither type can fail it
	data, _ := json.Marshal(file{Version: fileVersion, Sum: crc32.ChecksumIEEE(readers), Readers: readers})
	var err error
	g.monitor.Unlocked(func() { err = atomicfile.WriteOn(g.cfg.FS, g.path(), data) })
	g.attempted = covers
	g.saveErr = nil
	if err != nil {
		g.saveErr = storageError{fmt.Errorf("the places of the named readers cannot be saved: %w", err)}
	} else {
		g.saved = covers
	}
	g.saveEnded.Fire()
}

// awaitSaved waits for one attempt at saving all changes so far.
func (g *Registry) awaitSaved(ctx context.Context) error {
	wanted := g.changes
	if g.attempted < wanted {
		g.hurry()
	}
	switch {
	case !g.monitor.AwaitDisk(ctx, &g.saveEnded, func() bool { return g.attempted >= wanted }):
		return fmt.Errorf("the reader's place is not on the disk yet: %w", ctx.Err())
	case g.saved < wanted:
		return g.saveErr
	}
	return nil
}

// Trouble says why the readers are not safe on disk, or returns nil.
func (g *Registry) Trouble() error {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	return errors.Join(g.unreadable, g.saveErr)
}

// Close saves what has changed, and ends every session.
func (g *Registry) Close() error {
	g.monitor.Lock()
	defer g.monitor.Unlock()
	g.closed = true
	g.hurry()
	for _, r := range g.readers {
		for _, l := range r.holders {
			l.end(topic.ErrClosed)
		}
	}
	g.monitor.Join()
	if g.saved < g.changes {
		g.save()
	}
	return g.saveErr
}
