package store

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster/muster/internal/disk"
)

// Damage that nobody reads would lie unnoticed until the peers have dropped their
// copies. So the log is read through after each start, and again each day.
const (
	scrubEvery = 24 * time.Hour
	// auditEvery is how often the folder is checked for files that have gone.
	auditEvery = 10 * time.Second
)

type scrubbing struct {
	next, end uint64 // the offsets that this pass has yet to read
	began     time.Time
	audited   time.Time
	around    *segment // where damage was found last
}

// ScrubDue reports whether Scrub has anything to check.
func (s *Store) ScrubDue() bool {
	pass := &s.scrubbing
	if now := s.Monitor.Now(); now.Sub(pass.began) >= scrubEvery {
		pass.next, pass.end, pass.began = s.first, s.End(), now
	}
	pass.next = max(pass.next, s.first)
	return pass.next < pass.end
}

// Scrub checks the next part of the log, and returns how many bytes it read: about
// limit, or 0 if nothing is due. It releases the lock.
func (s *Store) Scrub(limit int) (int, error) {
	if !s.ScrubDue() {
		return 0, nil
	}
	pass := &s.scrubbing
	g := s.segmentAt(pass.next)
	if err := s.warm(g); err != nil {
		return 0, err
	}
	entries := g.from(pass.next)
	if len(entries) == 0 {
		return 0, nil // another call got here first
	}
	count, size := 0, 0
	for count < len(entries) && size < limit {
		size += int(entries[count].head + entries[count].size)
		count++
	}
	entries = slices.Clone(entries[:count])
	// One bad sector must not keep the rest from being checked. A reader retries it.
	pass.next = entries[count-1].End()
	return size, s.check(g, entries)
}

// scrubAround checks the whole of a segment in which damage was found. Damage
// seldom comes alone, and a reader should wait once for all of it.
func (s *Store) scrubAround(g *segment) {
	if s.scrubbing.around != g && g.isWarm() {
		s.scrubbing.around = g
		_ = s.check(g, slices.Clone(g.entries)) // io has reported the error
		s.scrubbing.around = nil
	}
}

// check reads entries back. It marks damaged batches, and mends a damaged copy of
// an entry itself. It releases the lock.
func (s *Store) check(g *segment, entries []entry) error {
	entries = slices.DeleteFunc(entries, func(e entry) bool { return s.isDamaged(&e) })
	var damaged, mended []entry
	// A fold would move the entries under the mending.
	g.checking++
	defer func() { g.checking-- }()
	err := s.io(opRead, func() error {
		for _, patched := range []bool{false, true} {
			some := slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.patched != patched })
			if len(some) == 0 {
				continue
			}
			err := disk.Use(s.FS, g.fileOf(&some[0]), os.O_RDWR, func(f disk.File) error {
				bad, fixed, err := checkFile(f, some)
				damaged = append(damaged, bad...)
				mended = append(mended, fixed...)
				return err
			})
			if isLost(err) {
				damaged = append(damaged, some...)
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	if g.dropped {
		return nil
	}
	s.markDamaged(g, slices.DeleteFunc(damaged, func(e entry) bool { return e.Kind != Batch }))
	if len(mended) > 0 {
		g.dirty = true
		s.report("an entry in %s is damaged; it is written again from the index", g.fileOf(&mended[0]))
	}
	return err
}

func checkFile(f disk.File, entries []entry) (damaged, mended []entry, err error) {
	var data, head []byte
	for run := range adjacent(entries) {
		at := int64(run[0].pos)
		size := int(run[len(run)-1].end() - at)
		data = slices.Grow(data[:0], size)[:size]
		n, err := disk.ReadAt(f, data, at)
		if err != nil {
			return damaged, mended, err
		}
		clear(data[n:])
		for _, e := range run {
			head = e.encode(head[:0])
			switch {
			case !e.matches(data[e.bodyAt()-at : e.end()-at]):
				damaged = append(damaged, e)
			case !bytes.HasPrefix(data[int64(e.pos)-at:], head):
				if _, err := f.WriteAt(head, int64(e.pos)); err != nil {
					return damaged, mended, err
				}
				mended = append(mended, e)
			}
		}
	}
	return damaged, mended, nil
}

func (s *Store) auditDue(now time.Time) bool { return now.Sub(s.scrubbing.audited) >= auditEvery }

// audit looks for files that have gone while the node runs. It releases the lock.
func (s *Store) audit() {
	s.scrubbing.audited = s.Monitor.Now()
	segments := slices.DeleteFunc(slices.Clone(s.segments), func(g *segment) bool { return g.logSize == 0 })
	saved := s.saving.paired
	var files []fs.DirEntry
	err := s.io(opRead, func() (err error) {
		if err := disk.MakeDir(s.FS, s.dir); err != nil {
			return err
		}
		files, err = s.FS.ReadDir(s.dir)
		return err
	})
	if err != nil {
		return
	}
	present := map[string]bool{}
	for _, f := range files {
		present[filepath.Join(s.dir, f.Name())] = true
	}

	for _, name := range []string{metaFile, stateFile, copyFile} {
		if path := filepath.Join(s.dir, name); !present[path] && saved && s.failures[opSave] == nil {
			s.report("%s is gone; it is written again", path)
			s.saving.due = true
			s.saving.metaDue = true
		}
	}
	for _, g := range segments {
		if present[g.path+logExt] && present[g.path+indexExt] {
			continue
		}
		// A cold segment finds out for itself what its files lack.
		wasWarm := g.isWarm()
		if s.warm(g) != nil || !wasWarm {
			continue
		}
		if !present[g.path+logExt] {
			s.logIsGone(g)
		}
		if !present[g.path+indexExt] {
			s.report("%s is gone; it is written again", g.path+indexExt)
			g.reindex()
		}
	}
}
