// Package store keeps documents in files, within the room that it is given.
//
// A document has a file of its bytes, and one of its manifest. Neither is trusted: a chunk is
// checked against the manifest, and the manifest against the file's name. So a file that is
// partial needs no record of what it lacks, and is repaired just as one that has rotted.
//
// A file is kept or cached. The store removes a cached one whenever it needs the room.
//
// Of Muster's packages it imports chunks and disk.
package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/chunks"
)

const (
	// format is in the folder's name. A later release that changes the files takes a new folder.
	format         = 1
	manifestSuffix = ".manifest"
	uploadSuffix   = ".upload"
)

// Errors that callers tell apart.
var (
	ErrFull    = errors.New("there is no room for the document")
	ErrDamaged = errors.New("the copy is damaged")
	// ErrAbsent means that a part has not been fetched yet, or that the file has been removed.
	ErrAbsent = errors.New("this node does not have that part")
	ErrClosed = errors.New("the store is closed")
)

// Config describes a store.
type Config struct {
	Dir, Cluster string
	FS           disk.FS
	// Calls bounds the files that are open at once.
	Calls disk.Slots
	// Space returns the free and the total bytes of the disk. A total of 0 is unknown.
	Space func() (free, total uint64)
	// OnGrowth is told of the bytes that the kept files are about to grow by. OnTrouble is told
	// of a failure that has no caller. Neither may block.
	OnGrowth  func(bytes int64)
	OnTrouble func(error)
}

// Store is the documents of one node.
type Store struct {
	cfg Config
	dir string

	// names is held while files are made, renamed or removed, so that the removal of an old
	// file cannot hit a new one of the same name. It is taken before mu.
	names sync.Mutex

	// mu guards the rest, and is never held across a call to the disk.
	mu       sync.Mutex
	files    map[chunks.Hash][]*File // several only if a member has lied about a document
	room     Room
	use      Use
	uses     uint64   // counts the uses of files, to tell which is the least recent
	doomed   []string // names that are yet to be removed
	sweeping bool
	closed   bool
	sweeper  sync.WaitGroup
}

// Open finds the files that a store had. They all start as kept.
func Open(cfg Config) (*Store, error) {
	cluster := sha256.Sum256([]byte(cfg.Cluster))
	s := &Store{
		cfg:   cfg,
		dir:   filepath.Join(cfg.Dir, "documents", fmt.Sprintf("%x.v%d", cluster[:8], format)),
		files: map[chunks.Hash][]*File{},
		room:  Unlimited,
	}
	entries, err := cfg.FS.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the folder of documents: %w", err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range entries {
		id, isDocument := parseName(strings.TrimSuffix(entry.Name(), manifestSuffix))
		switch {
		case isDocument && s.find(id) == nil:
			s.add(&File{Identity: id, store: s, kept: true})
		case strings.HasSuffix(entry.Name(), uploadSuffix):
			s.doom(entry.Name())
		}
	}
	return s, nil
}

func nameOf(id chunks.Identity) string { return fmt.Sprintf("%s.%s.%d", id.Hash, id.Manifest, id.Size) }

func parseName(name string) (id chunks.Identity, ok bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 3 {
		return id, false
	}
	hash, hashErr := chunks.ParseHash(parts[0])
	manifest, manifestErr := chunks.ParseHash(parts[1])
	size, sizeErr := strconv.ParseInt(parts[2], 10, 64)
	id, err := chunks.NewIdentity(hash[:], manifest[:], size)
	return id, errors.Join(hashErr, manifestErr, sizeErr, err) == nil && nameOf(id) == name
}

// Owns reports whether a file of that name is one that a store counts in its Use.
func Owns(name string) bool {
	_, isDocument := parseName(strings.TrimSuffix(name, manifestSuffix))
	return isDocument || strings.HasSuffix(name, uploadSuffix)
}

// Find returns a document's file, or nil.
func (s *Store) Find(id chunks.Identity) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(id)
}

func (s *Store) find(id chunks.Identity) *File {
	for _, f := range s.files[id.Hash] {
		if f.Identity == id {
			return f
		}
	}
	return nil
}

// FilesOf returns the files that are named by a hash.
func (s *Store) FilesOf(hash chunks.Hash) []*File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.files[hash])
}

// Hashes returns the hash of each file.
func (s *Store) Hashes() []chunks.Hash {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.files))
}

// Keep returns a document's file as a kept one. It makes an empty one if there is none.
func (s *Store) Keep(id chunks.Identity) (*File, error) { return s.obtain(id, true) }

// Cache returns a document's file. It makes an empty, cached one if there is none.
func (s *Store) Cache(id chunks.Identity) (*File, error) { return s.obtain(id, false) }

func (s *Store) obtain(id chunks.Identity, kept bool) (*File, error) {
	if s.Find(id) == nil {
		if err := s.checkSpace(footprint(id)); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.find(id)
	if f != nil && (f.kept || !kept) {
		s.touch(f)
		return f, nil
	}
	if err := s.checkRoom(footprint(id), kept); err != nil {
		return nil, err
	}
	if f == nil {
		f = newFile(s, id)
		s.add(f)
	}
	s.setKept(f, kept)
	return f, nil
}

func (s *Store) add(f *File) {
	s.files[f.Hash] = append(s.files[f.Hash], f)
	s.count(f, +1)
	s.touch(f)
}

func (s *Store) touch(f *File) {
	s.uses++
	f.lastUse = s.uses
}

func (s *Store) discard(f *File) {
	if f.gone {
		return
	}
	f.gone = true
	s.count(f, -1)
	s.files[f.Hash] = slices.DeleteFunc(s.files[f.Hash], func(other *File) bool { return other == f })
	if len(s.files[f.Hash]) == 0 {
		delete(s.files, f.Hash)
	}
	s.doom(nameOf(f.Identity))
	s.doom(nameOf(f.Identity) + manifestSuffix)
}

// doom has a name removed in the background.
func (s *Store) doom(name string) {
	s.doomed = append(s.doomed, name)
	if !s.sweeping && !s.closed {
		s.sweeping = true
		s.sweeper.Go(s.Sweep)
	}
}

// Sweep returns once the files that have been discarded are off the disk.
func (s *Store) Sweep() {
	s.names.Lock()
	defer s.names.Unlock()
	s.sweep()
}

// sweep needs names. Whoever makes a name calls it first, since that name may be doomed.
func (s *Store) sweep() {
	s.mu.Lock()
	doomed := s.doomed
	s.doomed = nil
	s.sweeping = false
	s.mu.Unlock()
	for _, name := range doomed {
		if err := s.cfg.FS.Remove(s.path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.cfg.OnTrouble(fmt.Errorf("a document's file stays until the next start: %w", err))
		}
	}
}

func (s *Store) path(name string) string { return filepath.Join(s.dir, name) }

// open runs use on a file of the store's. No file stays open, since there can be
// more of them in use than the process has descriptors.
func (s *Store) open(name string, flag int, use func(disk.File) error) error {
	s.cfg.Calls.Acquire()
	defer s.cfg.Calls.Release()
	return disk.Use(s.cfg.FS, s.path(name), flag, use)
}

func (s *Store) syncNames() error {
	s.cfg.Calls.Acquire()
	defer s.cfg.Calls.Release()
	return s.cfg.FS.SyncDir(s.dir)
}

// withNames runs change, which makes files, unless the store has been closed.
func (s *Store) withNames(change func() error) error {
	s.names.Lock()
	defer s.names.Unlock()
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return ErrClosed
	}
	s.sweep()
	if err := disk.MakeDir(s.cfg.FS, s.dir); err != nil {
		return err
	}
	return change()
}

// Close waits for the removals that are under way. No file is made after it.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.sweeper.Wait()
	s.Sweep()
}
