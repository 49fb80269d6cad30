package store

import (
	"crypto/rand"
	"os"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/chunks"
)

// Upload is a document that is being put, whose hash is not known yet. One goroutine uses it.
type Upload struct {
	store *Store
	name  string
	made  bool
	// size is what has been written, and reserved is what counts in the store's use.
	size, reserved int64
}

// NewUpload starts an upload. The caller must call Close.
func (s *Store) NewUpload() *Upload { return &Upload{store: s, name: rand.Text() + uploadSuffix} }

// Append adds bytes to the document.
func (u *Upload) Append(data []byte) error {
	if err := u.reserve(int64(len(data))); err != nil {
		return err
	}
	if err := u.store.writing(func() error { return u.write(data) }); err != nil {
		return err
	}
	before := u.size
	u.size += int64(len(data))
	if before/flushEvery != u.size/flushEvery {
		return u.flush()
	}
	return nil
}

func (u *Upload) reserve(bytes int64) error {
	s := u.store
	if err := s.checkSpace(bytes); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkRoom(bytes, true); err != nil {
		return err
	}
	u.reserved += bytes
	s.use.Kept += bytes
	s.trimCache()
	s.cfg.OnGrowth(bytes)
	return nil
}

func (u *Upload) write(data []byte) error {
	write := func(file disk.File) error {
		uncache(file, int(u.size/chunks.Size), cachedStart)
		_, err := file.WriteAt(data, u.size)
		return err
	}
	if u.size > 0 {
		return u.store.open(u.name, os.O_WRONLY, write)
	}
	u.made = true
	return u.store.withNames(func() error { return u.store.open(u.name, os.O_WRONLY|os.O_CREATE, write) })
}

func (u *Upload) flush() error { return u.store.open(u.name, os.O_WRONLY, disk.File.Sync) }

// Commit makes the upload a kept file that survives a power cut. It takes the place of any file
// that the document had, so the same bytes are stored once, and a damaged copy is healed.
// If it fails, it may leave a file, which the caller is to discard unless it wants it.
func (u *Upload) Commit(id chunks.Identity, m chunks.Manifest) error {
	s := u.store
	if err := u.Append(nil); err != nil { // an empty document has had no write yet
		return err
	}
	if err := u.reserve(int64(len(m))); err != nil {
		return err
	}
	if err := u.flush(); err != nil {
		return err
	}
	var f *File
	err := s.withNames(func() error {
		f = u.register(id)
		s.sweep() // the file that it had may have been evicted since the last sweep
		return s.cfg.FS.Rename(s.path(u.name), s.path(f.name()))
	})
	if err != nil {
		return err
	}
	u.made = false
	if err := f.WriteManifest(m); err != nil {
		return err
	}
	return f.Flush()
}

// register turns the upload's reservation into a kept file.
func (u *Upload) register(id chunks.Identity) *File {
	s := u.store
	s.mu.Lock()
	defer s.mu.Unlock()
	s.use.Kept -= u.reserved
	u.reserved = 0
	f := s.find(id)
	if f == nil {
		f = newFile(s, id)
		s.add(f)
	}
	s.setKept(f, true)
	return f
}

// Close removes the upload, unless it has been committed.
func (u *Upload) Close() {
	s := u.store
	s.mu.Lock()
	s.use.Kept -= u.reserved
	u.reserved = 0
	wasMade := u.made
	if wasMade {
		s.doom(u.name)
	}
	u.made = false
	s.mu.Unlock()
	if wasMade {
		s.Sweep()
	}
}
