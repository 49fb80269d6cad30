package store

import (
	"errors"
	"iter"
	"os"
	"slices"
	"sort"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/topics/stream"
)

const (
	// maxRecords bounds the records of one read.
	maxRecords = 256
	// maxHot bounds the bodies that a topic keeps in memory.
	maxHot = 128 << 10
)

// Record is an entry and its body.
type Record struct {
	Span
	Rejected []uint32
	// Damaged is set on a batch that cannot be read until it is repaired.
	Damaged bool
	// Body is set on any other batch, unless the query leaves it on disk.
	Body []byte
}

// Query selects records: the log from Offset on, or, if Stream is set, that
// stream's batches from First to Last. It always selects one record if there is
// one, and more while they have less than Bytes in all.
type Query struct {
	Offset uint64
	Stream stream.ID
	stream.Range
	Bytes int
	// MaxBody, if set, leaves a larger body on disk, for OpenBody.
	MaxBody int
}

// ErrNotHot reports that a read needs the disk.
var ErrNotHot = errors.New("the records are not in memory")

// ReadHot is Read for what was written a moment ago. It never releases the lock.
// The caller must not change the bodies.
func (s *Store) ReadHot(q Query) ([]Record, error) {
	g := s.segmentFor(q)
	if g == nil {
		return nil, nil
	}
	if !g.isWarm() {
		return nil, ErrNotHot
	}
	var records []Record
	for e := range s.pick(g, q) {
		r := s.record(e)
		if r.Kind == Batch && !r.Damaged {
			r.Body = s.hot.get(e.Offset)
			if r.Body == nil {
				return nil, ErrNotHot
			}
		}
		records = append(records, r)
	}
	return records, nil
}

// Read returns the records that a query selects, from one segment. Their bodies
// are checked, and lie in buf if they fit. It releases the lock.
func (s *Store) Read(q Query, buf []byte) ([]Record, error) {
	g := s.segmentFor(q)
	if g == nil {
		return nil, nil
	}
	if err := s.warm(g); err != nil {
		return nil, err
	}
	var records []Record
	var wanted []entry
	for e := range s.pick(g, q) {
		r := s.record(e)
		records = append(records, r)
		if r.Kind == Batch && !r.Damaged && !q.leaves(e) {
			wanted = append(wanted, *e)
		}
	}
	if len(wanted) == 0 {
		return records, nil
	}
	bodies, err := s.load(g, wanted, buf)
	if err != nil {
		return nil, err
	}
	for i := range records {
		r := &records[i]
		if len(wanted) == 0 || wanted[0].Offset != r.Offset {
			continue
		}
		r.Body, wanted, bodies = bodies[0], wanted[1:], bodies[1:]
		if r.Body == nil && i == 0 {
			return nil, ErrMoved // it is marked as damaged now
		} else if r.Body == nil {
			return records[:i], nil
		}
	}
	return records, nil
}

func (q Query) leaves(e *entry) bool {
	return q.MaxBody > 0 && int(e.size) > q.MaxBody && e.Len() == 1
}

func (s *Store) segmentFor(q Query) *segment {
	if q.Stream != (stream.ID{}) {
		return s.segmentWith(q.Stream, q.First)
	}
	if q.Offset < s.first {
		return nil
	}
	return s.segmentAt(q.Offset)
}

// pick yields the entries of a warm segment that a query selects. Their bodies
// are all in one file.
func (s *Store) pick(g *segment, q Query) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		var first *entry
		count, bytes := 0, 0
		take := func(e *entry) bool {
			if first == nil {
				first = e
			} else if count == maxRecords || bytes+int(e.size) > q.Bytes || e.patched != first.patched || s.isDamaged(e) {
				return false
			}
			count++
			bytes += int(e.size)
			return yield(e) && !s.isDamaged(e)
		}
		if q.Stream == (stream.ID{}) {
			entries := g.from(q.Offset)
			for i := 0; i < len(entries) && take(&entries[i]); i++ {
			}
			return
		}
		next := q.First
		for _, i := range g.ofStream(q.Stream, q.First) {
			e := &g.entries[i]
			if e.Kind != Batch || e.First > min(next, q.Last) || s.isDamaged(e) || !take(e) {
				return
			}
			next = e.Last + 1
		}
	}
}

func (s *Store) isDamaged(e *entry) bool {
	if e.Kind != Batch {
		return false
	}
	state := s.ledger.Get(e.Stream)
	return e.isPlaceholder() || state != nil && len(state.Wanted) > 0 && !state.Holds(e.First)
}

// StillDamaged reports whether a batch that a read found damaged has not been
// repaired or dropped since.
func (s *Store) StillDamaged(span Span) bool {
	state := s.ledger.Get(span.Stream)
	return state != nil && state.Wanted.Has(span.First)
}

func (s *Store) record(e *entry) Record {
	r := Record{Span: e.Span, Damaged: s.isDamaged(e)}
	if e.notes != nil {
		r.Rejected = e.notes.Rejected
	}
	return r
}

// load reads the bodies of batches that lie in one file, and tells the ledger what
// it found. A damaged body is nil. It releases the lock.
func (s *Store) load(g *segment, entries []entry, buf []byte) (bodies [][]byte, err error) {
	s.noteRead(g, &entries[0])
	folds := g.folds
	err = s.io(opRead, func() (err error) {
		bodies, err = readBodies(s.FS, g.fileOf(&entries[0]), entries, buf)
		return err
	})
	if g.dropped || g.folds != folds {
		return nil, ErrMoved
	}
	if err != nil {
		s.suspect(entries, err)
		return nil, err
	}
	var damaged []entry
	for i, e := range entries {
		state := s.ledger.Get(e.Stream)
		switch {
		case bodies[i] == nil:
			damaged = append(damaged, e)
		case state != nil && state.Wanted.Has(e.First):
			s.ledger.Mend(e.Stream, e.Range)
			s.OnChange()
		}
	}
	if len(damaged) > 0 {
		s.markDamaged(g, damaged)
		s.scrubAround(g)
	}
	return bodies, nil
}

// errRead marks an error of the read call itself, as against opening the file.
type errRead struct{ error }

func (e errRead) Unwrap() error { return e.error }

// suspect has batches fetched again after their reading has failed. A bad sector
// fails every read until it is written to.
func (s *Store) suspect(entries []entry, err error) {
	if _, ok := errors.AsType[errRead](err); !ok {
		return
	}
	for _, e := range entries {
		s.ledger.Suspect(e.Stream, e.Range)
	}
	s.OnChange()
}

// readBodies reads the bodies of entries from their file, into buf if they fit.
// One that is wrong, or not there, is nil.
func readBodies(fsys disk.FS, path string, entries []entry, buf []byte) ([][]byte, error) {
	size := 0
	for run := range adjacent(entries) {
		size += int(run[len(run)-1].end() - run[0].bodyAt())
	}
	buf = slices.Grow(buf[:0], size)[:size]
	bodies := make([][]byte, 0, len(entries))
	err := disk.Use(fsys, path, os.O_RDONLY, func(f disk.File) error {
		for run := range adjacent(entries) {
			at := run[0].bodyAt()
			data := buf[:run[len(run)-1].end()-at]
			buf = buf[len(data):]
			n, err := disk.ReadAt(f, data, at)
			if err != nil {
				return errRead{err}
			}
			for i := range run {
				e := &run[i]
				body := slices.Clip(data[e.bodyAt()-at : e.end()-at])
				if e.end()-at > int64(n) || !e.matches(body) {
					body = nil
				}
				bodies = append(bodies, body)
			}
		}
		return nil
	})
	if isLost(err) {
		return make([][]byte, len(entries)), nil
	}
	return bodies, err
}

// adjacent splits entries into runs that lie side by side in their file.
func adjacent(entries []entry) iter.Seq[[]entry] {
	return func(yield func([]entry) bool) {
		for start := 0; start < len(entries); {
			end := start + 1
			for end < len(entries) && int64(entries[end].pos) == entries[end-1].end() {
				end++
			}
			if !yield(entries[start:end]) {
				return
			}
			start = end
		}
	}
}

// hotBodies is the small bodies that were written last. Live readers and peers
// take them from here, and so need neither the disk nor a goroutine to wait on it.
type hotBodies struct {
	bodies []hotBody
	bytes  int
}

type hotBody struct {
	offset uint64
	body   []byte
}

func (h *hotBodies) add(offset uint64, body []byte) {
	if len(body) > SmallBody {
		return
	}
	h.bodies = append(h.bodies, hotBody{offset, body})
	h.bytes += len(body)
	for h.bytes > maxHot {
		h.bytes -= len(h.bodies[0].body)
		h.bodies[0] = hotBody{}
		h.bodies = h.bodies[1:]
	}
}

func (h *hotBodies) get(offset uint64) []byte {
	i := sort.Search(len(h.bodies), func(i int) bool { return h.bodies[i].offset >= offset })
	if i < len(h.bodies) && h.bodies[i].offset == offset {
		return h.bodies[i].body
	}
	return nil
}
