package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
)

const (
	maxEntries = 1 << 15        // in a segment, to bound the memory of a warm one
	maxWarm    = 6 * maxEntries // entries in memory, beside those being written or flushed
)

// The files of a segment.
const (
	logExt     = ".log"
	indexExt   = ".idx"
	patchExt   = ".patch"
	droppedExt = ".dropped" // an emptied log; see emptyLogs
)

// IsSegmentFile reports whether a file's size is part of what Bytes returns.
func IsSegmentFile(name string) bool {
	return slices.Contains([]string{logExt, indexExt, patchExt}, filepath.Ext(name))
}

// segment is one stretch of a topic's log. Its log file has entries and their
// bodies, and its index repeats the entries. Either can stand in for a damaged
// part of the other: the index says which batch to fetch again, and the log
// rebuilds the index. What both have lost is made good in a third file, the patch.
//
// A segment is warm while its entries are in memory, and otherwise cold.
type segment struct {
	path       string // without an extension
	name       uint64 // the offset that its files are named for
	first, end uint64 // offsets; first exceeds name if the patch of the one before runs on
	streams    map[stream.ID]stream.Range
	held       map[peer.ID]int64 // the Cost of each publisher's entries
	born, used time.Time         // of the first and the last append
	sealed     bool              // it takes no more entries
	dropped    bool              // retention has taken it
	isIndexed  bool              // its index was whole by then

	logSize, patchSize int64
	indexSize          int64 // of the sound part that has been written
	heads              int64 // the size of the index once it is whole

	// unindexed is the entries that the index has yet to get. It gets them only
	// after they are flushed, so an entry in an index was once safe on disk.
	unindexed     []entry
	dirty         bool // its log or patch has changed since the last flush
	rewrite       bool // the unindexed entries may be in the page cache only
	indexUnsynced bool
	written       fs.FileInfo // the log file that was appended to
	whole         bool        // its patch has no placeholder left
	checking      int         // scrubs under way
	caching       caching
	folds         int // counts the times that its entries have moved

	// These are set only while it is warm.
	entries  []entry
	byStream map[stream.ID][]int32
	lookup   uint64 // the store's count when it was last looked into
	loading  bool
}

func newSegment(dir string, name uint64) *segment {
	return &segment{
		path: filepath.Join(dir, fmt.Sprintf("%020d", name)),
		name: name, first: name, end: name,
		streams: map[stream.ID]stream.Range{}, held: map[peer.ID]int64{},
	}
}

func (g *segment) bytes() int64 { return g.logSize + g.heads + g.patchSize }

// fileOf returns the path of the file that has an entry's body.
func (g *segment) fileOf(e *entry) string {
	if e.patched {
		return g.path + patchExt
	}
	return g.path + logExt
}

// note adds an entry to what is known of the segment even while it is cold.
func (g *segment) note(e *entry) {
	g.end = max(g.end, e.End())
	if !e.patched {
		g.logSize = max(g.logSize, e.end())
		g.heads += int64(e.head)
	}
	if e.Kind == Unknown {
		return
	}
	g.held[e.Stream.Publisher] += Cost(e.Stream.Publisher, int(e.size))
	r, ok := g.streams[e.Stream]
	if !ok {
		r.First = e.First
	}
	r.Last = max(r.Last, e.Last)
	g.streams[e.Stream] = r
}

// add appends an entry to a warm segment.
func (g *segment) add(e entry) {
	g.byStream[e.Stream] = append(g.byStream[e.Stream], int32(len(g.entries)))
	g.entries = append(g.entries, e)
}

func (g *segment) setEntries(entries []entry) {
	g.entries = entries[:0]
	g.byStream = map[stream.ID][]int32{}
	for _, e := range entries {
		g.add(e)
	}
}

// reindex has the next flush write the whole index of a warm segment anew.
func (g *segment) reindex() {
	g.unindexed = slices.DeleteFunc(slices.Clone(g.entries), func(e entry) bool { return e.patched })
	g.indexSize = 0
	g.dirty = true
}

func (g *segment) isWarm() bool { return g.byStream != nil }

func (g *segment) cool() {
	g.entries = nil
	g.byStream = nil
}

// from returns the entries that end after an offset.
func (g *segment) from(offset uint64) []entry {
	return g.entries[sort.Search(len(g.entries), func(i int) bool { return g.entries[i].End() > offset }):]
}

// ofStream returns the indexes of a stream's entries that end at seq or later.
func (g *segment) ofStream(id stream.ID, seq uint64) []int32 {
	list := g.byStream[id]
	return list[sort.Search(len(list), func(i int) bool { return g.entries[list[i]].Last >= seq }):]
}

// segmentAt returns the segment that has a retained offset, or nil at the end.
func (s *Store) segmentAt(offset uint64) *segment {
	i := sort.Search(len(s.segments), func(i int) bool { return s.segments[i].end > offset })
	if i == len(s.segments) {
		return nil
	}
	return s.segments[i]
}

// segmentWith returns the segment that has one number of a stream, or nil.
func (s *Store) segmentWith(id stream.ID, seq uint64) *segment {
	for _, g := range slices.Backward(s.segments) {
		if r, ok := g.streams[id]; ok && r.First <= seq {
			return g
		}
	}
	return nil
}

// ErrMoved means that retention or a repair got in the way of a read. The caller
// should look again at what the log has.
var ErrMoved = errors.New("the log changed during the read")

// warm loads a segment's entries. It releases the lock unless it is warm already.
func (s *Store) warm(g *segment) error {
	for g.loading {
		s.Monitor.Await(context.Background(), &s.loaded)
	}
	s.lookups++
	g.lookup = s.lookups
	switch {
	case g.dropped:
		return ErrMoved
	case g.isWarm():
		return nil
	case s.closed:
		return ErrClosed
	}
	g.loading = true
	err := s.reload(g)
	g.loading = false
	s.loaded.Fire()
	s.limitWarm(g)
	return err
}

// reload reads a cold segment. Its files may have been damaged since the start.
func (s *Store) reload(g *segment) error {
	for patched := false; ; patched = true {
		var found contents
		err := s.io(opRead, func() (err error) {
			found, err = scan(s.FS, g.path, g.first, g.end, new(scratch))
			return err
		})
		if g.dropped {
			return ErrMoved
		} else if err != nil {
			return err
		}
		holes := surveySegment(g, found.entries)
		if len(holes.holes) == 0 {
			g.logSize, g.heads = 0, 0
			clear(g.held)
			for i := range found.entries {
				g.note(&found.entries[i])
			}
			s.adopt(g, found, g.end)
			g.setEntries(found.entries)
			return nil
		}
		if patched {
			return fmt.Errorf("%s does not keep what is written to it", g.path+patchExt)
		}
		if err := s.patchHoles(holes, func(uint64) *segment { return g }); err != nil {
			return err
		}
	}
}

// adopt takes over what a scan has found out about a segment's files, and reports
// their damage. The index is known to have been whole up to the offset indexedTo.
func (s *Store) adopt(g *segment, found contents, indexedTo uint64) {
	g.patchSize = found.patchSize
	g.sealed = g.sealed || found.patchSize > 0
	g.whole = isWhole(found.entries)
	g.indexSize = found.indexSize
	g.unindexed = found.unindexed
	g.dirty = g.dirty || found.indexIsStale
	short := len(found.unindexed) > 0 && found.unindexed[0].Offset < indexedTo
	if found.indexDamaged || short {
		s.report("%s is damaged or gone; it is rebuilt from the segment", g.path+indexExt)
	}
	s.markLost(g, found.entries, found.logSize)
}

// markLost marks as damaged the batches that have no body in a log file of the
// given size, or in the patch.
func (s *Store) markLost(g *segment, entries []entry, logSize int64) {
	var lost []entry
	for i := range entries {
		e := &entries[i]
		if e.Kind == Batch && (e.isPlaceholder() || !e.patched && e.end() > logSize) {
			lost = append(lost, *e)
		}
	}
	s.markDamaged(g, lost)
}

// markDamaged turns batches into holes, until Repair gets fresh copies.
func (s *Store) markDamaged(g *segment, entries []entry) {
	if g.dropped {
		return
	}
	var news []entry
	for _, e := range entries {
		if state := s.ledger.Get(e.Stream); state != nil && state.Holds(e.First) {
			s.ledger.Damage(e.Stream, e.Range)
			news = append(news, e)
		}
	}
	if len(news) == 0 {
		return
	}
	// Whatever befell the log may have befallen the index, which alone can now say
	// what to repair once the entries have left memory.
	if g.isWarm() {
		g.reindex()
	}
	s.damaged += uint64(len(news))
	e := &news[0]
	more := ""
	if len(news) > 1 {
		more = fmt.Sprintf(", and so are %d more batches", len(news)-1)
	}
	s.report("the stored messages %d to %d from %s are damaged or gone in %s%s; asking peers for them",
		e.First, e.Last, e.Stream.Publisher, filepath.Base(g.fileOf(e)), more)
	s.OnChange()
}

// canCool reports whether a segment's entries could be read back from its files.
func (s *Store) canCool(g *segment) bool {
	return g.isWarm() && g != s.active() && !g.dirty && len(g.unindexed) == 0
}

// limitWarm cools the segments that were used longest ago, but not keep.
func (s *Store) limitWarm(keep *segment) {
	for {
		var coldest *segment
		entries := 0
		for _, g := range s.segments {
			if g == keep || !s.canCool(g) {
				continue
			}
			entries += len(g.entries)
			if coldest == nil || g.lookup < coldest.lookup {
				coldest = g
			}
		}
		if entries <= maxWarm {
			return
		}
		coldest.cool()
	}
}

// coolUnused cools the segments that nobody has looked into since the last call.
func (s *Store) coolUnused() {
	for _, g := range s.segments {
		if s.canCool(g) && g.lookup <= s.cooled {
			g.cool()
		}
	}
	s.cooled = s.lookups
}
