package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/stream"
)

// The bounds on the skips of one log.
const (
	MaxSkips         = 1024
	maxSkipPositions = 4 * stream.MaxStreams
)

// Cursor is a place in one log. Tag is that of the entry before Offset, or of the
// Skip that applies from there on.
type Cursor struct{ Log, Tag, Offset uint64 }

// Why a cursor is refused.
var (
	ErrOtherLog = errors.New("it comes from another node or topic, or from before this log was wiped or badly damaged")
	ErrLostPart = errors.New("it is from a part of the log that a restore or damage has taken")
)

// Skip is messages that a reader passes over, though they lie after its place: each
// stream up to a position. They came before a reader from now began, or the reader
// had them before a power cut. The log keeps it, and cursors name it by its tag.
type Skip struct {
	Tag       uint64
	Positions []stream.Position
	Made      time.Time // or loaded
}

func newSkip(positions []stream.Position, now time.Time) *Skip {
	slices.SortFunc(positions, byStream)
	var data []byte
	for _, at := range positions {
		data = append(data, at.Publisher...)
		data = le.AppendUint64(le.AppendUint64(data, at.Epoch), at.Seq)
	}
	digest := sha256.Sum256(data)
	return &Skip{Tag: le.Uint64(digest[:]) | 1, Positions: positions, Made: now}
}

// Skips returns the skips that the log keeps.
func (s *Store) Skips() []*Skip { return s.skips }

func (s *Store) findSkip(tag uint64) *Skip {
	if i := slices.IndexFunc(s.skips, func(skip *Skip) bool { return skip.Tag == tag }); i >= 0 {
		return s.skips[i]
	}
	return nil
}

// KeepSkip stores a skip. If the disk fails, it is reported, and the skip's cursors
// are refused after a restart unless a later save succeeds. It releases the lock.
func (s *Store) KeepSkip(ctx context.Context, positions []stream.Position) *Skip {
	skip := newSkip(positions, s.Monitor.Now())
	if known := s.findSkip(skip.Tag); known != nil {
		return known
	}
	s.skips = append(s.skips, skip)
	total := 0
	for i, each := range slices.Backward(s.skips) {
		total += len(each.Positions)
		if each != skip && (total > maxSkipPositions || len(s.skips)-i > MaxSkips) {
			s.skips = slices.Delete(s.skips, 0, i+1)
			break
		}
	}
	s.awaitSave(ctx)
	return skip
}

// Resume is where a cursor leads.
type Resume struct {
	Offset uint64
	Skip   []stream.Position
}

// Resolve finds the place of a cursor. It releases the lock.
func (s *Store) Resolve(c Cursor) (Resume, error) {
	if c.Log != s.id {
		return Resume{}, ErrOtherLog
	}
	if c.Offset <= s.End() {
		if skip := s.findSkip(c.Tag); skip != nil {
			return Resume{Offset: c.Offset, Skip: slices.Clone(skip.Positions)}, nil
		}
		before, err := s.spanBefore(c.Offset)
		if err != nil {
			return Resume{}, err
		}
		forgotten := before.Kind == Unknown && c.Offset <= s.first
		if c.Tag == 0 || c.Tag == before.Tag || forgotten {
			return Resume{Offset: c.Offset}, nil
		}
	}
	if !IsSelfDescribing(c.Tag) {
		return Resume{}, ErrLostPart
	}
	return s.resolveByTag(c)
}

// resolveByTag finds a cursor's anchor, and what its reader had after that.
func (s *Store) resolveByTag(c Cursor) (Resume, error) {
	d := unpack(c.Tag)
	var counted uint64
	for _, count := range d.counts {
		counted += count
	}
	if d.own >= d.streams || c.Offset <= counted {
		return Resume{}, ErrLostPart
	}
	// The reader has had from one message of the tagged entry to all of them.
	read := uint64(1)
	if d.batched {
		read += (c.Offset - counted - 1 - d.offsetLow) % (1 << offsetBits)
	}
	anchor := c.Offset - counted - read
	if anchor > s.End() {
		return Resume{}, ErrLostPart
	}

	streams, err := s.recentBefore(anchor, d.streams)
	if err != nil {
		return Resume{}, err
	}
	if len(streams) < d.streams && c.Offset <= s.first && len(s.history) == MaxHistory {
		// The history no longer reaches the anchor. The reader is far behind retention.
		return Resume{Offset: c.Offset}, nil
	}
	if len(streams) < d.streams || anchorCheck(s.id, anchor, streams) != d.check {
		return Resume{}, ErrLostPart
	}
	d.counts[d.own] += read
	r := Resume{Offset: anchor}
	for i, at := range streams {
		if d.counts[i] > 0 {
			r.Skip = append(r.Skip, stream.Position{ID: at.ID, Seq: at.Seq + d.counts[i]})
		}
	}
	return s.passSkipped(r)
}

// passSkipped moves a place forward over what its reader would only skip. Where the
// log has the same order as before, that leaves nothing to skip.
func (s *Store) passSkipped(r Resume) (Resume, error) {
	for len(r.Skip) > 0 && r.Offset < s.End() {
		span, err := s.spanAt(r.Offset)
		if err != nil {
			return Resume{}, err
		}
		span = span.From(r.Offset)
		i := slices.IndexFunc(r.Skip, func(at stream.Position) bool { return at.ID == span.Stream })
		if i < 0 || span.Kind != Batch || span.First > r.Skip[i].Seq {
			break
		}
		last := min(span.Last, r.Skip[i].Seq)
		r.Offset += last - span.First + 1
		if last == r.Skip[i].Seq {
			r.Skip = slices.Delete(r.Skip, i, i+1)
		}
	}
	return r, nil
}

// recentBefore returns up to n streams that wrote last before an offset, the
// latest first, and how far each had got there.
func (s *Store) recentBefore(offset uint64, n int) ([]stream.Position, error) {
	var found []stream.Position
	isNew := func(id stream.ID) bool {
		return !slices.ContainsFunc(found, func(at stream.Position) bool { return at.ID == id })
	}
	hasNew := func(g *segment) bool {
		for id := range g.streams {
			if isNew(id) {
				return true
			}
		}
		return false
	}
	for offset > 0 && len(found) < n {
		if offset > s.first {
			if g := s.segmentAt(offset - 1); !hasNew(g) {
				offset = g.first
				continue
			}
		}
		span, err := s.spanAt(offset - 1)
		if err != nil || span.Kind == Unknown {
			return found, err
		}
		if isNew(span.Stream) {
			found = append(found, stream.Position{ID: span.Stream, Seq: span.upTo(offset).Last})
		}
		offset = span.Offset
	}
	return found, nil
}

// spanAt returns the span that covers an offset below End. It may release the lock.
func (s *Store) spanAt(offset uint64) (Span, error) {
	for offset >= s.first {
		g := s.segmentAt(offset)
		err := s.warm(g)
		if err == nil {
			return g.from(offset)[0].Span, nil
		} else if !errors.Is(err, ErrMoved) {
			return Span{}, err
		}
	}
	return s.Dropped(offset), nil
}

func (s *Store) spanBefore(offset uint64) (Span, error) {
	if offset == 0 {
		return Span{Kind: Batch}, nil
	}
	return s.spanAt(offset - 1)
}

// CursorAtDropped returns the cursor of an offset that is not above First.
func (s *Store) CursorAtDropped(offset uint64) Cursor {
	c := Cursor{Log: s.id, Offset: offset}
	if offset > 0 {
		c.Tag = s.Dropped(offset - 1).Tag
	}
	return c
}

// CursorAtEnd returns the cursor after the last entry.
func (s *Store) CursorAtEnd() Cursor {
	if s.End() == s.first {
		return s.CursorAtDropped(s.first)
	}
	return Cursor{Log: s.id, Tag: s.tags.last, Offset: s.End()}
}
