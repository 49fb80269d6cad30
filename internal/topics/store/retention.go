package store

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sort"
	"syscall"
	"time"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/stream"
)

const (
	// MaxHistory is how many spans of dropped messages are remembered.
	MaxHistory = 1 << 15

	dropUnreadAfter = time.Minute

	minSegment = 4 << 10
	maxSegment = 16 << 20
)

// Retention bounds what a log keeps.
type Retention struct {
	For   time.Duration
	Bytes int64
}

// SegmentBytes is the size at which a segment ends. Retention drops whole ones.
func (r Retention) SegmentBytes() int64 { return min(max(r.Bytes/16, minSegment), maxSegment) }

type trimming struct {
	dropped      []*segment // whose files are still there
	writers      int
	blockedSince time.Time // since when the oldest segment could not be read
	// outgrown is the active segment, if the retention has been lowered to less than that alone.
	outgrown *segment
	ended    sched.Signal // fires after each attempt to drop segments and remove their files
}

// SetRetention replaces that of the Config.
func (s *Store) SetRetention(r Retention) {
	if r.Bytes < s.Retention.Bytes && s.active().bytes() > r.Bytes {
		s.trimming.outgrown = s.active()
	}
	s.Retention = r
	if s.trimDue(s.Monitor.Now()) {
		s.upkeep.Kick()
	}
}

// awaitRoom keeps a fast writer from running ahead of retention, which must flush a segment and
// save the state before the files can go. It gives up on a disk that makes no room. It releases the lock.
func (s *Store) awaitRoom() {
	const attempts = 3
	for range attempts {
		if s.closed || s.IsCapped == nil || !s.IsCapped() || !s.isWellOver() {
			return
		}
		s.upkeep.Kick()
		s.Monitor.Await(context.Background(), &s.trimming.ended)
	}
}

// isWellOver reports whether the files that are to go have more than about one segment's bytes.
func (s *Store) isWellOver() bool {
	onDisk := s.Bytes()
	for _, g := range s.trimming.dropped {
		onDisk += g.bytes()
	}
	canShrink := len(s.segments) > 1 || len(s.trimming.dropped) > 0
	return canShrink && onDisk > s.Retention.Bytes+s.Retention.SegmentBytes()
}

// mustRoll reports whether the active segment is to go, which it can only once it has ended.
func (s *Store) mustRoll(now time.Time) bool {
	g := s.active()
	return s.expired(g, now) || s.trimming.outgrown == g && g.bytes() > s.Retention.Bytes
}

// Bytes returns the size of the retained segments.
func (s *Store) Bytes() (total int64) {
	for _, g := range s.segments {
		total += g.bytes()
	}
	return total
}

func (s *Store) over() bool { return len(s.segments) > 1 && s.Bytes() > s.Retention.Bytes }

func (s *Store) expired(g *segment, now time.Time) bool {
	return g.end > g.first && now.Sub(g.used) > s.Retention.For
}

func (s *Store) trimDue(now time.Time) bool {
	oldest := s.segments[0]
	empty := oldest.first == oldest.end && oldest != s.active()
	return s.over() || empty || s.expired(oldest, now) || s.mustRoll(now) || len(s.trimming.dropped) > 0
}

// Endangered returns the last number of a stream that is in the older half of
// what retention allows, or 0.
func (s *Store) Endangered(id stream.ID) uint64 {
	var newer int64
	for _, g := range slices.Backward(s.segments) {
		if newer > s.Retention.Bytes/2 {
			if r, ok := g.streams[id]; ok {
				return r.Last
			}
		}
		newer += g.bytes()
	}
	return 0
}

// Writers counts the streams that have lately been appended to.
func (s *Store) Writers() int { return max(len(s.active().streams), s.trimming.writers, 1) }

// countWriters looks at about the newest quarter of a full log.
func (s *Store) countWriters() {
	seen := map[stream.ID]stream.Range{}
	for _, g := range s.segments[max(len(s.segments)-4, 0):] {
		maps.Copy(seen, g.streams)
	}
	s.trimming.writers = len(seen)
}

// trim drops the segments that retention no longer covers. It releases the lock.
func (s *Store) trim() {
	now := s.Monitor.Now()
	if s.mustRoll(now) && !s.appending.busy {
		s.beginWriting()
		_ = s.roll() // io has reported the error, and the segment stays a little longer
		s.endWriting(false)
	}
	before := s.segments[0]
	var overflow Overflow
	for len(s.segments) > 1 {
		g := s.segments[0]
		if !s.over() && !s.expired(g, now) && g.first < g.end {
			break
		}
		// Cursors into what is dropped are checked less, so they must outlast a power
		// cut. A disk that cannot flush must still be able to make room.
		if g.end > s.flushing.durable && s.flushing.failingSince.IsZero() {
			s.flushing.due = true
			s.upkeep.Kick()
			break
		}
		if overflow.Largest == "" && g.first < g.end && !s.expired(g, now) {
			overflow = s.overflow(now.Sub(g.used))
		}
		if s.dropOldest() != nil {
			break // it is reported, and tried again
		}
	}
	if overflow.Largest != "" && s.segments[0] != before && s.OnOverflow != nil {
		s.OnOverflow(overflow)
	}
	if s.segments[0] != before {
		s.saving.due = true
		s.OnChange()
	}
}

func (s *Store) dropOldest() error {
	g := s.segments[0]
	entries := g.entries
	if !g.isWarm() {
		err := s.io(opRead, func() error {
			found, err := scan(s.FS, g.path, g.first, g.end, new(scratch))
			entries = found.entries
			return err
		})
		if err != nil && s.trimming.blockedSince.IsZero() {
			s.trimming.blockedSince = s.Monitor.Now()
		}
		// A bad sector must not hold up retention for good. Readers that this segment
		// overtakes then get a gap with no numbers.
		if err != nil && s.Monitor.Now().Sub(s.trimming.blockedSince) < dropUnreadAfter {
			return err
		}
	}
	s.trimming.blockedSince = time.Time{}
	for i := range entries {
		s.remember(entries[i].Span)
	}
	if n := len(s.history); g.end > g.first && (n == 0 || s.history[n-1].End() < g.end) {
		s.remember(unknown(g.end-1, g.end)) // the history says where the log begins
	}
	s.history = slices.Delete(s.history, 0, max(len(s.history)-MaxHistory, 0))
	for id, r := range g.streams {
		s.ledger.Drop(id, r.Last)
	}
	g.cool()
	g.dropped = true
	g.isIndexed = len(g.unindexed) == 0
	g.unindexed = nil
	s.first = g.end
	s.segments = slices.Delete(s.segments, 0, 1)
	s.trimming.dropped = append(s.trimming.dropped, g)
	return nil
}

// remember adds a span to the history, as part of the last one if it can.
func (s *Store) remember(span Span) {
	if IsSelfDescribing(span.Tag) {
		span.Tag = 0 // such a cursor is checked by what it says
	}
	if n := len(s.history); n > 0 {
		last := &s.history[n-1]
		continues := last.Stream == span.Stream && last.Last+1 == span.First && last.End() == span.Offset
		if continues && last.Kind == Batch && span.Kind == Batch && last.Tag == span.Tag {
			last.Last = span.Last
			return
		}
	}
	s.history = append(s.history, span)
}

// Dropped returns the span that lay at an offset below First. Past the history,
// its kind is Unknown.
func (s *Store) Dropped(offset uint64) Span {
	i := sort.Search(len(s.history), func(i int) bool { return s.history[i].End() > offset })
	switch {
	case i == len(s.history):
		return unknown(offset, s.first)
	case s.history[i].Offset > offset:
		return unknown(offset, s.history[i].Offset)
	}
	return s.history[i]
}

// removeDropped removes the files of dropped segments, once the state says what
// they held. It releases the lock.
func (s *Store) removeDropped() {
	dropped := s.trimming.dropped
	if len(dropped) == 0 {
		return
	}
	if err := s.failures[opSave]; err != nil {
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			_ = s.io(opRemove, func() error { return s.emptyLogs(dropped) }) // it is reported, and tried again
		}
		return
	}
	err := s.io(opRemove, func() error {
		for _, g := range dropped {
			if err := removeFiles(s.FS, g, logExt, indexExt, patchExt, foldExt, droppedExt); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		s.trimming.dropped = nil
	}
}

// emptyLogs makes room for the state on a full disk. Each log is renamed before it is
// emptied, so that after a crash it is known to be dropped and not lost. Its index
// still says what it held.
func (s *Store) emptyLogs(dropped []*segment) error {
	for _, g := range dropped {
		if !g.isIndexed {
			continue
		}
		if err := ignoreMissing(s.FS.Rename(g.path+logExt, g.path+droppedExt)); err != nil {
			return err
		}
		if err := errors.Join(s.FS.SyncDir(s.dir), disk.Use(s.FS, g.path+indexExt, os.O_RDWR, disk.File.Sync)); err != nil {
			return err
		}
		err := disk.Use(s.FS, g.path+droppedExt, os.O_RDWR, func(f disk.File) error { return f.Truncate(0) })
		if ignoreMissing(err) != nil {
			return err
		}
	}
	return nil
}

func removeFiles(fsys disk.FS, g *segment, exts ...string) error {
	for _, ext := range exts {
		if err := ignoreMissing(fsys.Remove(g.path + ext)); err != nil {
			return err
		}
	}
	return nil
}
