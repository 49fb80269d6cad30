package store

import (
	"math"
	"os"
	"time"

	"github.com/muster/muster/internal/disk"
)

// A log under heavy traffic would fill the page cache with what everyone has read, and push out what
// is still needed. So it lets go of that after each flush. The system then uses the same pages again,
// which on some virtual machines is several times faster than to touch new ones.

// caching is how much of a segment's log may leave the page cache, and how much of that has.
type caching struct{ flushed, released int64 }

// place is a place in the log's files.
type place struct {
	segment uint64
	pos     int64
}

var nowhere = place{segment: math.MaxUint64}

// noteRead keeps the earliest place that has been read since the last flush.
func (s *Store) noteRead(g *segment, e *entry) {
	low := &s.flushing.lowestRead
	if at := (place{g.name, int64(e.pos)}); at.segment < low.segment || at.segment == low.segment && at.pos < low.pos {
		*low = at
	}
}

// uncache follows a flush that covered so much time. It spares what the slowest reader or peer has yet
// to get, and what has not been flushed, since a write that fails is done again from there. It releases the lock.
func (s *Store) uncache(jobs []*flushJob, covered time.Duration) {
	low := s.flushing.lowestRead
	s.flushing.lowestRead = nowhere
	var bytes int64
	for _, job := range jobs {
		bytes += bytesOf(job.pending)
	}
	if bytes < heavyRate/16 || float64(bytes) < heavyRate*covered.Seconds() {
		return
	}

	for _, job := range jobs {
		if count := len(job.pending); count > 0 {
			job.caching.flushed = job.pending[count-1].end()
		}
	}
	type stretch struct {
		path     string
		from, to int64
	}
	var spent []stretch
	for _, g := range s.segments {
		to := g.caching.flushed
		if g.name == low.segment {
			to = min(to, low.pos)
		}
		if g.name <= low.segment && to > g.caching.released {
			spent = append(spent, stretch{g.path + logExt, g.caching.released, to})
			g.caching.released = to
		}
	}
	s.Monitor.Unlocked(func() {
		s.Budget.Calls.Acquire()
		defer s.Budget.Calls.Release()
		for _, each := range spent {
			// It is only advice. Whatever is wrong with the file, the next read or flush reports.
			_ = disk.Use(s.FS, each.path, os.O_RDONLY, func(f disk.File) error {
				disk.Uncache(f, each.from, each.to-each.from)
				return nil
			})
		}
	})
}

// bytesOf returns the size of entries that lie side by side.
func bytesOf(entries []entry) int64 {
	if len(entries) == 0 {
		return 0
	}
	return entries[len(entries)-1].end() - int64(entries[0].pos)
}
