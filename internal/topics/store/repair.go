package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/muster/muster/internal/disk"
)

// ErrOtherBatch reports a batch that is not the one that was stored in its place.
var ErrOtherBatch = errors.New("the batch is not the one that was stored")

// repair is one batch that has been written back.
type repair struct {
	*segment
	entry  entry
	filled bool // it lies where a placeholder was
	seal   []byte
}

// Repair writes fresh copies of batches into their old places, and flushes them.
// It returns the first error, and mends all the others. It releases the lock.
func (s *Store) Repair(items ...Item) error {
	var done []repair
	var first error
	s.takeTurn()
	failed := s.flushing.failed
	for _, item := range items {
		r, err := s.writeBack(item)
		if err == nil {
			done = append(done, r)
		} else if first == nil && !errors.Is(err, ErrMoved) {
			first = err
		}
	}
	s.endTurn()
	if len(done) == 0 {
		return first
	}
	if err := s.awaitFlush(context.Background()); err != nil {
		return err
	}
	if s.flushing.failed > failed {
		return s.flushing.err // that flush may have dropped some of these
	}

	fills := map[*segment][]entry{}
	for _, r := range done {
		if r.filled {
			fills[r.segment] = append(fills[r.segment], r.entry)
		}
		s.ledger.Mend(r.entry.Stream, r.entry.Range)
		if r.entry.Last == s.ledger.Last(r.entry.Stream) {
			s.ledger.SetSeal(r.entry.Stream, r.seal)
		}
	}
	for _, g := range slices.SortedFunc(maps.Keys(fills), func(a, b *segment) int { return cmp.Compare(a.name, b.name) }) {
		entries := fills[g]
		if g.isWarm() {
			g.setEntries(merge(g.entries, entries))
		}
		if s.warm(g) == nil {
			g.whole = isWhole(g.entries)
		}
	}
	s.upkeep.Kick()
	return first
}

// writeBack needs the turn.
func (s *Store) writeBack(item Item) (repair, error) {
	g := s.segmentWith(item.Stream, item.First)
	if g == nil {
		return repair{}, ErrMoved
	}
	if err := s.warm(g); err != nil {
		return repair{}, err
	}
	list := g.ofStream(item.Stream, item.First)
	if len(list) == 0 {
		return repair{}, ErrMoved
	}
	r := repair{segment: g, entry: g.entries[list[0]], seal: sealOf(Batch, item.Body)}
	e := &r.entry
	switch {
	case e.isPlaceholder() && e.First <= item.First && item.Last <= e.Last:
		span := e.From(e.Offset + item.First - e.First)
		span.Last = item.Last
		*e = newEntry(span, g.patchSize, item.Body, item.Notes)
		e.patched = true
		r.filled = true
		g.patchSize = e.end()
	case e.Kind != Batch || e.Range != item.Range || !e.matches(item.Body):
		return repair{}, ErrOtherBatch
	}

	err := s.io(opWrite, func() error {
		if err := disk.MakeDir(s.FS, s.dir); err != nil {
			return err
		}
		return disk.Use(s.FS, g.fileOf(e), os.O_RDWR|os.O_CREATE, func(f disk.File) error {
			if _, err := f.WriteAt(item.Body, e.bodyAt()); err != nil {
				return err
			}
			_, err := f.WriteAt(e.encode(nil), int64(e.pos))
			return err
		})
	})
	g.dirty = true
	s.flushing.dirDirty = true // the file may be new
	return r, err
}
