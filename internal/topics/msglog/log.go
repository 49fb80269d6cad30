// Package msglog keeps one topic's messages on disk, in the order in which this
// node delivers them. docs/storage.md describes the files.
//
// A Log is not safe for concurrent use, but it hands the slow parts of its work
// to the caller, to be done without the caller's lock: Record.Read, and the
// functions that Trim and Flush return.
//
// Of Muster's packages it imports atomicfile, batch, stream and wire.
package msglog

//go:generate protoc --go_out=. --go_opt=paths=source_relative state.proto

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// The bounds of a log.
const (
	// MaxKeys is how many idempotency keys are remembered.
	MaxKeys = 1 << 16
	// MaxHistory is how many spans of dropped messages are remembered.
	MaxHistory = 1 << 15

	minSegment     = 4 << 10
	maxSegment     = 16 << 20
	maxSegmentFile = maxSegment + 2*wire.MaxFrame
	maxEntries     = 1 << 15        // in a segment, to bound the memory of a warm one
	maxWarm        = 6 * maxEntries // entries in memory, beside those being written
)

// Retention bounds what a log keeps.
type Retention struct {
	For   time.Duration
	Bytes int64
}

// SegmentBytes is the size at which a segment ends. Retention drops whole ones.
func (r Retention) SegmentBytes() int64 { return min(max(r.Bytes/16, minSegment), maxSegment) }

// Place is the number that a message was published under.
type Place struct{ Epoch, Seq uint64 }

// Log is one topic's log.
type Log struct {
	// Ledger is how far the log has got with each stream.
	Ledger stream.Ledger

	dir       string
	id, run   uint64
	retention Retention

	segments []*segment // never empty; the last is being written
	index    *os.File   // of the last, or nil if it takes no more
	bytes    int64
	writers  int
	history  []Span
	keys     map[Key]Place
	keyOrder []Key

	clock    uint64 // counts look-ups
	cooled   uint64 // the clock at the last Trim
	unsynced []string
	doomed   []string // indexes to remove once the state is saved
	scratch  []byte
}

// ID is random for each log.
func (l *Log) ID() uint64 { return l.id }

// Bytes returns the size of the retained segments and their indexes.
func (l *Log) Bytes() int64 { return l.bytes }

// First returns the offset of the oldest retained entry.
func (l *Log) First() uint64 { return l.segments[0].first }

// End returns the offset that the next entry will have.
func (l *Log) End() uint64 { return l.active().end }

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

// Lookup returns where the message with an idempotency key was published.
func (l *Log) Lookup(key Key) (Place, bool) {
	place, ok := l.keys[key]
	return place, ok
}

// Append adds an entry: a batch, or a gap with its seal for a body. When it
// returns, the entry survives the death of the process. After an error the log
// is as it was.
func (l *Log) Append(now time.Time, kind Kind, id stream.ID, r stream.Range, body, seal []byte, notes Notes) error {
	s := l.active()
	full := s.size+s.indexSize >= l.retention.SegmentBytes() || len(s.entries) >= maxEntries
	if l.index == nil || full || len(s.entries) > 0 && now.Sub(s.born) > l.retention.For/8 {
		if err := l.roll(); err != nil {
			return err
		}
		s = l.active()
	}
	e := entry{
		Span: Span{Kind: kind, Offset: s.end, Run: l.run, Stream: id, Range: r},
		pos:  uint32(s.size), size: uint32(len(body)), sum: checksum(body),
	}
	if len(notes.Keys)+len(notes.Rejected) > 0 {
		e.notes = new(notes)
	}
	l.scratch = e.encode(l.scratch[:0])
	if err := l.write(s, &e, body); err != nil {
		// Give the space back, and leave no tail for the next start to find.
		_, _ = s.file.Truncate(s.size), l.index.Truncate(s.indexSize)
		return err
	}
	if s.used = now; len(s.entries) == 0 {
		s.born = now
	}
	s.add(e)
	s.indexSize += int64(e.head)
	l.bytes += 2*int64(e.head) + int64(e.size)
	l.take(&e, seal)
	if !slices.Contains(l.unsynced, s.path) {
		l.unsynced = append(l.unsynced, s.path)
	}
	return nil
}

func (l *Log) write(s *segment, e *entry, body []byte) (err error) {
	// For a small body, a copy is cheaper than a second system call.
	if len(body) <= 8<<10 {
		l.scratch = append(l.scratch, body...)
	} else if _, err = s.file.WriteAt(body, e.bodyAt()); err != nil {
		return err
	}
	if _, err = s.file.WriteAt(l.scratch, int64(e.pos)); err == nil {
		_, err = l.index.WriteAt(l.scratch[:e.head], s.indexSize)
	}
	return err
}

// take enters an entry in the ledger and the table of keys.
func (l *Log) take(e *entry, seal []byte) {
	l.Ledger.Take(e.Stream, e.Range, e.Kind == Batch, seal)
	if e.notes == nil {
		return
	}
	for _, k := range e.notes.Keys {
		if len(l.keyOrder) == MaxKeys {
			delete(l.keys, l.keyOrder[0])
			l.keyOrder = l.keyOrder[1:]
		}
		l.keys[k.Key] = Place{e.Stream.Epoch, k.Seq}
		l.keyOrder = append(l.keyOrder, k.Key)
	}
}

// roll begins a new segment, or reopens the last if it is empty.
func (l *Log) roll() error {
	old := l.active()
	// A power cut must not leave the new segment and take the old one's end. With
	// its index whole, bodies that are lost are fetched again into their places.
	if l.index != nil {
		if err := l.index.Sync(); err != nil {
			return err
		}
	}
	s := l.newSegment(old.end)
	index, err := os.OpenFile(s.indexPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if s.file, err = os.OpenFile(s.logPath(), os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
		return errors.Join(err, index.Close())
	}
	if l.index != nil {
		_ = l.index.Close()
	}
	if old.first == old.end {
		old.close()
		l.segments = l.segments[:len(l.segments)-1]
	}
	l.countWriters()
	s.byStream = map[stream.ID][]int32{}
	l.index, l.segments = index, append(l.segments, s)
	l.limitWarm()
	return nil
}

func (l *Log) newSegment(first uint64) *segment {
	return &segment{path: segmentPath(l.dir, first), first: first, end: first, streams: map[stream.ID]stream.Range{}}
}

// use makes a segment warm.
func (l *Log) use(s *segment) error {
	l.clock++
	if s.read = l.clock; s.isWarm() {
		return nil
	}
	_, err := s.warm(false)
	l.limitWarm()
	return err
}

func (l *Log) limitWarm() {
	for {
		var coldest *segment
		entries := 0
		for _, s := range l.segments[:len(l.segments)-1] {
			if entries += len(s.entries); s.isWarm() && (coldest == nil || s.read < coldest.read) {
				coldest = s
			}
		}
		if entries <= maxWarm {
			return
		}
		coldest.cool()
	}
}

// Record is an entry, and the means to read its body.
type Record struct {
	Span
	Rejected []uint32
	Size     int

	file *os.File
	at   int64
	sum  uint32
}

func (s *segment) record(e *entry) Record {
	r := Record{Span: e.Span, Size: int(e.size), file: s.file, at: e.bodyAt(), sum: e.sum}
	if e.notes != nil {
		r.Rejected = e.notes.Rejected
	}
	return r
}

// Errors of Record.Read.
var (
	ErrDamaged = errors.New("the record is damaged")
	// ErrMoved means that the record must be looked up again.
	ErrMoved = errors.New("the record's segment was closed")
)

// Read appends the body to buf. It is safe beside any use of the log.
func (r Record) Read(buf []byte) ([]byte, error) {
	start := len(buf)
	buf = slices.Grow(buf, r.Size)[:start+r.Size]
	_, err := r.file.ReadAt(buf[start:], r.at)
	switch {
	case errors.Is(err, os.ErrClosed):
		return buf[:start], ErrMoved
	case err != nil && !errors.Is(err, io.EOF):
		return buf[:start], fmt.Errorf("%w: %w", ErrDamaged, err)
	case err != nil || checksum(buf[start:]) != r.sum:
		return buf[:start], ErrDamaged
	}
	return buf, nil
}

// Repair writes a record's body back in its old place.
func (l *Log) Repair(r Record, body []byte) error {
	if len(body) != r.Size || checksum(body) != r.sum {
		return errors.New("the batch is not the one that was stored")
	}
	if _, err := r.file.WriteAt(body, r.at); err != nil {
		return err
	}
	l.Ledger.Mend(r.Stream, r.Range)
	return nil
}

// At returns the record that covers a retained offset, below End.
func (l *Log) At(offset uint64) (Record, error) {
	i := sort.Search(len(l.segments), func(i int) bool { return l.segments[i].end > offset })
	next := l.End()
	if i < len(l.segments) {
		s := l.segments[i]
		if err := l.use(s); err != nil {
			return Record{}, err
		}
		if next = s.end; s.at(offset) != nil {
			e := s.at(offset)
			if next = e.Offset; next <= offset {
				return s.record(e), nil
			}
		}
	}
	return Record{Span: unknown(offset, next)}, nil
}

// Following returns up to n batches that come straight after a record, which At
// or Find has just returned.
func (l *Log) Following(r Record, n int) (records []Record) {
	s := l.segments[sort.Search(len(l.segments), func(i int) bool { return l.segments[i].end > r.Offset })]
	for e := s.at(r.End()); len(records) < n && e != nil && e.Kind == Batch && e.Offset == r.End(); e = s.at(r.End()) {
		r = s.record(e)
		records = append(records, r)
	}
	return records
}

func unknown(from, to uint64) Span {
	return Span{Offset: from, Range: stream.Range{First: 1, Last: to - from}}
}

// Find returns the batch that holds one number of a stream.
func (l *Log) Find(id stream.ID, seq uint64) (Record, bool) {
	for _, s := range slices.Backward(l.segments) {
		if r, ok := s.streams[id]; ok && r.First <= seq {
			if l.use(s) != nil {
				break
			}
			if e := s.find(id, seq); e != nil && e.Kind == Batch {
				return s.record(e), true
			}
			break
		}
	}
	return Record{}, false
}

// Dropped returns what lay at an offset below First, from there to the end of
// its span. Past the history, its kind is Unknown.
func (l *Log) Dropped(offset uint64) Span {
	i := sort.Search(len(l.history), func(i int) bool { return l.history[i].End() > offset })
	switch {
	case i == len(l.history):
		return unknown(offset, l.First())
	case l.history[i].Offset > offset:
		return unknown(offset, l.history[i].Offset)
	}
	return l.history[i].From(offset)
}

// RunBefore returns the run that wrote the entry before an offset, which is not
// above End. It is 0 if that is not known.
func (l *Log) RunBefore(offset uint64) (uint64, error) {
	switch {
	case offset == 0:
		return 0, nil
	case offset <= l.First():
		return l.Dropped(offset - 1).Run, nil
	}
	r, err := l.At(offset - 1)
	return r.Run, err
}
