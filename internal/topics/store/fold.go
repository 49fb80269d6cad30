package store

import (
	"errors"
	"os"
	"slices"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
)

// Once peers have given back all that a patch was waiting for, it is folded into its
// segment's log. The last release does not read patches, so this is what lets a node
// be rolled back after such a repair.

const foldExt = ".fold"

var errDamagedBody = errors.New("a body is damaged")

// isWhole reports whether a log file could hold all of some entries.
func isWhole(entries []entry) bool {
	return !slices.ContainsFunc(entries, func(e entry) bool { return e.isPlaceholder() || e.Kind == Unknown })
}

// foldable returns a segment whose patch can be folded now, or nil.
func (s *Store) foldable() *segment {
	for i, g := range s.segments {
		if g.patchSize == 0 || !g.whole || g.dirty || g.loading || g.checking > 0 {
			continue
		}
		// A log holds no offset that the next segment is named for.
		fits := i+1 == len(s.segments) || g.end <= s.segments[i+1].name
		if fits && len(s.ledger.Wanting()) == 0 {
			return g
		}
	}
	return nil
}

// fold writes a segment anew, with its patch in its log. It releases the lock.
func (s *Store) fold(g *segment) {
	s.takeTurn()
	defer s.endTurn()
	if s.warm(g) != nil || s.foldable() != g {
		return
	}
	entries := g.entries
	g.cool()
	g.loading = true
	g.folds++
	// Whatever a failure leaves is read back below. The fold is tried again the next
	// time that the segment is loaded.
	damaged := false
	err := s.io(opWrite, func() error {
		err := s.writeFolded(g, entries)
		// Wrong bytes that no read had come upon yet are damage, and no failure of the disk.
		damaged = errors.Is(err, errDamagedBody)
		if damaged {
			return removeFiles(s.FS, g, foldExt)
		}
		return err
	})
	g.loading = false
	g.written = nil
	s.loaded.Fire()
	if s.warm(g) != nil || err != nil {
		g.whole = false
		return
	}
	if damaged {
		// The fold is tried again once peers have given those back, if they can.
		s.scrubAround(g)
		g.whole = g.whole && len(s.ledger.Wanting()) > 0
	}
}

func (s *Store) writeFolded(g *segment, entries []entry) error {
	var index []byte
	err := disk.Use(s.FS, g.path+foldExt, os.O_RDWR|os.O_CREATE|os.O_TRUNC, func(f disk.File) error {
		var pos int64
		var buf []byte
		for _, e := range entries {
			bodies, err := readBodies(s.FS, g.fileOf(&e), []entry{e}, nil)
			if err != nil {
				return err
			}
			if bodies[0] == nil && e.size > 0 {
				return errDamagedBody
			}
			e.pos = uint32(pos)
			index = e.encode(index)
			buf = append(e.encode(buf[:0]), bodies[0]...)
			if _, err := f.WriteAt(buf, pos); err != nil {
				return err
			}
			pos = e.end()
		}
		return f.Sync()
	})
	if err != nil {
		return errors.Join(err, removeFiles(s.FS, g, foldExt))
	}

	// At each step the files agree with each other, so a crash between two loses nothing.
	for _, step := range []func() error{
		func() error { return removeFiles(s.FS, g, indexExt) },
		func() error { return s.FS.Rename(g.path+foldExt, g.path+logExt) },
		func() error { return atomicfile.WriteOn(s.FS, g.path+indexExt, index) },
		func() error { return removeFiles(s.FS, g, patchExt) },
	} {
		if err := errors.Join(step(), s.FS.SyncDir(s.dir)); err != nil {
			return err
		}
	}
	return nil
}
