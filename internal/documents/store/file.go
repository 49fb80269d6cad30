package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/chunks"
)

// flushEvery bounds what waits in the page cache. With gigabytes there, a flush of
// a message log on the same disk could take seconds.
const flushEvery = 32 << 20

// File is what a store has of one document.
type File struct {
	chunks.Identity
	store *Store

	// The store's mu guards these.
	kept, gone bool
	lastUse    uint64
	key        *chunks.Key
	// lacks has an entry for each chunk, in a file that was made since the start. In an older
	// one it is nil, and only reading tells what the file has.
	lacks               []bool
	unflushed           int
	written             bool
	lastRead, nearReads int // see isInOnePass

	// flushing makes flushes take turns. The system reports a lost write to only one of them.
	flushing sync.Mutex

	// manifest is shared by those who are using it, since it can have 8 MiB.
	loading  sync.Mutex
	manifest chunks.Manifest
	users    int
}

func newFile(s *Store, id chunks.Identity) *File {
	f := &File{Identity: id, store: s, lacks: make([]bool, id.Count())}
	for i := range f.lacks {
		f.lacks[i] = true
	}
	return f
}

func (f *File) name() string { return nameOf(f.Identity) }

// SetKept makes the file a kept or a cached one, whether or not there is room.
func (f *File) SetKept(kept bool) {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	if !f.gone && f.kept != kept {
		f.store.setKept(f, kept)
	}
}

// Discard removes the file. It does not wait for the disk.
func (f *File) Discard() {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	f.store.discard(f)
}

// IsNew reports whether the file was made since the start, and has never been whole.
func (f *File) IsNew() bool {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	return f.lacks != nil
}

// Key returns the document's key, if the manifest has been read or written since the start.
func (f *File) Key() (key chunks.Key, known bool) {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	if f.key == nil {
		return key, false
	}
	return *f.key, true
}

func (f *File) learnKey(m chunks.Manifest) {
	key := m.Key()
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	f.key = &key
}

// Manifest returns the manifest, checked. Unless it fails, the caller must call release.
func (f *File) Manifest() (m chunks.Manifest, release func(), err error) {
	if _, known := f.Key(); !known && f.IsNew() {
		return nil, nil, ErrAbsent
	}
	f.loading.Lock()
	defer f.loading.Unlock()
	if f.manifest == nil {
		m = make(chunks.Manifest, f.ManifestLength())
		if err := f.ReadManifest(m, 0); err != nil {
			return nil, nil, err
		}
		if !f.HasManifest(m) {
			return nil, nil, fmt.Errorf("%w: its manifest is wrong", ErrDamaged)
		}
		f.manifest = m
		f.learnKey(m)
	}
	f.users++
	return f.manifest, f.releaseManifest, nil
}

func (f *File) releaseManifest() {
	f.loading.Lock()
	defer f.loading.Unlock()
	f.users--
	if f.users == 0 {
		f.manifest = nil
	}
}

// ReadManifest fills buf with a piece of the manifest, unchecked.
func (f *File) ReadManifest(buf []byte, at int64) error {
	err := f.store.open(f.name()+manifestSuffix, os.O_RDONLY, func(file disk.File) error { return readFull(file, buf, at) })
	return f.failedRead(err)
}

// ReadChunk fills buf, which has the chunk's length. With a manifest, it checks the chunk.
func (f *File) ReadChunk(m chunks.Manifest, index int, buf []byte) error {
	f.store.mu.Lock()
	lacks := f.lacks != nil && f.lacks[index]
	isInOnePass := !lacks && f.isInOnePass(index)
	f.store.mu.Unlock()
	if lacks {
		return ErrAbsent
	}
	err := f.store.open(f.name(), os.O_RDONLY, func(file disk.File) error {
		if isInOnePass {
			uncache(file, index-uncacheBehind/4, cachedStart)
		}
		return readFull(file, buf, chunks.Offset(index))
	})
	if err != nil {
		return f.failedRead(err)
	}
	if m != nil && !f.HasChunk(m, index, buf) {
		return fmt.Errorf("%w: the chunk at byte %d is wrong", ErrDamaged, chunks.Offset(index))
	}
	return nil
}

func readFull(file disk.File, buf []byte, at int64) error {
	n, err := disk.ReadAt(file, buf, at)
	if err == nil && n < len(buf) {
		return errors.New("its file is cut short")
	}
	return err
}

// failedRead says what an error of the disk's means for the copy.
func (f *File) failedRead(err error) error {
	switch {
	case err == nil, disk.IsShortOfDescriptors(err):
		return err
	case f.isGone():
		return ErrAbsent
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func (f *File) isGone() bool {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	return f.gone
}

// Modified returns when the bytes were last written. It fails if either file has the wrong size.
func (f *File) Modified() (time.Time, error) {
	manifest, manifestErr := f.store.cfg.FS.Stat(f.store.path(f.name() + manifestSuffix))
	content, contentErr := f.store.cfg.FS.Stat(f.store.path(f.name()))
	if err := cmp.Or(contentErr, manifestErr); err != nil {
		return time.Time{}, f.failedRead(err)
	}
	if content.Size() != f.Size || manifest.Size() != int64(f.ManifestLength()) {
		return time.Time{}, f.failedRead(errors.New("its file has the wrong size"))
	}
	return content.ModTime(), nil
}

// WriteManifest stores a manifest that has been checked.
func (f *File) WriteManifest(m chunks.Manifest) error {
	err := f.write(f.name()+manifestSuffix, func(file disk.File) error {
		_, err := file.WriteAt(m, 0)
		return err
	})
	if err == nil {
		f.learnKey(m)
	}
	return err
}

// WriteChunk stores a chunk that has been checked.
func (f *File) WriteChunk(index int, data []byte) error {
	s := f.store
	err := f.write(f.name(), func(file disk.File) error {
		uncache(file, index, 0)
		_, err := file.WriteAt(data, chunks.Offset(index))
		return err
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	if f.lacks != nil {
		f.lacks[index] = false
	}
	f.written = true
	f.unflushed += len(data)
	isDue := f.kept && f.unflushed >= flushEvery
	if isDue {
		f.unflushed = 0
	}
	s.mu.Unlock()
	if isDue {
		return f.flush(f.name(), f.Size)
	}
	return nil
}

func (f *File) write(name string, use func(disk.File) error) error {
	open := func(flag int) error {
		if f.isGone() {
			return ErrAbsent
		}
		return f.store.open(name, flag, use)
	}
	return f.store.writing(func() error {
		// The first write takes the long way too, or it could go to an older file that is doomed.
		if _, known := f.Key(); known {
			if err := open(os.O_WRONLY); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return f.store.withNames(func() error { return open(os.O_WRONLY | os.O_CREATE) })
	})
}

// Flush makes a file that has every chunk survive a power cut.
func (f *File) Flush() error {
	if err := f.flush(f.name(), f.Size); err != nil {
		return err
	}
	if err := f.flush(f.name()+manifestSuffix, int64(f.ManifestLength())); err != nil {
		return err
	}
	if err := f.store.syncNames(); err != nil {
		return err
	}
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	if f.gone {
		return ErrAbsent
	}
	f.lacks = nil
	f.written = false
	return nil
}

// flush also cuts off whatever the file has past its size.
func (f *File) flush(name string, size int64) error {
	f.flushing.Lock()
	defer f.flushing.Unlock()
	return f.store.open(name, os.O_WRONLY, func(file disk.File) error {
		info, err := file.Stat()
		if err == nil && info.Size() > size {
			err = file.Truncate(size)
		}
		if err != nil {
			return err
		}
		err = file.Sync()
		// After a flush has failed, Linux still shows the bytes that it could not save, and
		// the next flush succeeds without them. So what was fetched has to be fetched again.
		f.store.mu.Lock()
		defer f.store.mu.Unlock()
		if err != nil && f.written {
			f.store.discard(f)
		}
		return err
	})
}
