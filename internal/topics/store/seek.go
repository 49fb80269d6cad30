package store

import (
	"errors"
	"slices"

	"github.com/muster/muster/internal/topics/stream"
)

// This file finds places in the log from its indexes. Nothing here reads a body.

// CursorAt returns the cursor of an offset below End. It may release the lock.
func (s *Store) CursorAt(offset uint64) (Cursor, error) {
	before, err := s.spanBefore(offset)
	return Cursor{Log: s.id, Tag: before.Tag, Offset: offset}, err
}

// Locate returns the offset of one number of a stream, or of the gap that it lies in. If the log
// has neither, it returns one before all the later numbers. It may release the lock.
func (s *Store) Locate(id stream.ID, seq uint64) (uint64, error) {
	for {
		g := s.segmentWith(id, seq)
		if g == nil {
			return s.first, nil
		}
		err := s.warm(g)
		if errors.Is(err, ErrMoved) {
			continue
		}
		if err != nil {
			return 0, err
		}
		later := g.ofStream(id, seq)
		if len(later) == 0 {
			return g.end, nil
		}
		e := &g.entries[later[0]]
		if e.Kind != Batch || seq < e.First {
			return e.Offset, nil
		}
		return e.Offset + seq - e.First, nil
	}
}

// MayHaveFrom reports whether a stream can have an entry at an offset or after it.
func (s *Store) MayHaveFrom(id stream.ID, offset uint64) bool {
	return slices.ContainsFunc(s.segments, func(g *segment) bool {
		_, has := g.streams[id]
		return has && g.end > offset
	})
}

// StartOfLast returns the offset after which the log has count messages that a reader would get,
// or that of the oldest entry. It looks only at the entries from there on. It may release the lock.
func (s *Store) StartOfLast(count uint64, isHidden func(stream.ID) bool) (uint64, error) {
	offset := s.End()
	for count > 0 && offset > s.first {
		g := s.segmentAt(offset - 1)
		err := s.warm(g)
		if errors.Is(err, ErrMoved) {
			continue
		}
		if err != nil {
			return 0, err
		}
		e := &g.from(offset - 1)[0]
		if e.Kind != Batch || isHidden(e.Stream) {
			offset = e.Offset
			continue
		}
		rejected := s.record(e).Rejected
		for count > 0 && offset > e.Offset {
			offset--
			if _, isRejected := slices.BinarySearch(rejected, uint32(offset-e.Offset)); !isRejected {
				count--
			}
		}
	}
	return max(offset, s.first), nil
}

// RetentionUsed returns how close retention is to taking the entry at an offset, by age or by size,
// whichever is closer: 0 for the end of the log, and 1 once it is due.
func (s *Store) RetentionUsed(offset uint64) float64 {
	switch {
	case offset >= s.End():
		return 0
	case offset < s.first:
		return 1
	}
	var bytes int64
	for _, g := range s.segments {
		if g.end > offset {
			bytes += g.bytes()
		}
	}
	age := s.Monitor.Now().Sub(s.segmentAt(offset).used)
	return min(max(float64(age)/float64(s.Retention.For), float64(bytes)/float64(s.Retention.Bytes)), 1)
}
