package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/stream"
)

const (
	// SmallBody is the size up to which a body stays in memory for a moment after
	// it is written. The caller of Append must not change such a body afterwards.
	SmallBody = 16 << 10
	// maxUnindexed bounds the entries that wait in memory for a flush.
	maxUnindexed = 8 * maxEntries
	// closeAfter is how long an idle log keeps its one descriptor.
	closeAfter = time.Second
	// frugalFor is how long it keeps none after the process has run short of them.
	frugalFor = time.Minute
)

// appending is the state of the writes. One caller at a time has the turn to write,
// and only that one may touch file and buffer.
type appending struct {
	busy    bool
	free    sched.Signal
	file    disk.File // the active segment's log, or nil
	buffer  []byte
	shortAt time.Time // when descriptors last ran short
	hasSlot bool      // one of Budget.Writers, without which file must be nil
}

func (s *Store) takeTurn() {
	for s.appending.busy {
		s.Monitor.Await(context.Background(), &s.appending.free)
	}
	s.appending.busy = true
}

func (s *Store) endTurn() {
	s.appending.busy = false
	s.appending.free.Fire()
}

// beginWriting takes the turn, and the right to have the log's file open. It
// releases the lock.
func (s *Store) beginWriting() {
	s.takeTurn()
	if !s.appending.hasSlot && !s.Budget.Writers.TryAcquire() {
		s.Monitor.Unlocked(s.Budget.Writers.Acquire)
	}
	s.appending.hasSlot = true
}

// endWriting gives the turn back. A busy log may keep its file open for the next
// write, but only while half of the slots are free for the logs that do not.
func (s *Store) endWriting(busy bool) {
	if !busy || s.appending.file == nil || s.Budget.Writers.Scarce() {
		s.releaseFile()
	}
	s.endTurn()
}

// Item is a batch or a gap that is to be stored.
type Item struct {
	Kind   Kind
	Stream stream.ID
	stream.Range
	Body  []byte // for a gap, its seal
	Notes Notes
	// Silent is, for a gap, how long its publisher has had no message anywhere.
	Silent time.Duration
}

// Append adds items to the log, and returns how many: after an error, only the
// first few, and nothing is left of the others. What it has added survives the
// death of the process. It releases the lock.
func (s *Store) Append(items ...Item) (stored int, err error) {
	s.awaitRoom()
	s.beginWriting()
	busy := s.keepsFileOpen(s.Monitor.Now())
	defer s.endWriting(busy)
	for stored < len(items) {
		if err := s.prepare(); err != nil {
			return stored, err
		}
		n, err := s.appendSome(items[stored:])
		if err != nil {
			return stored, err
		}
		stored += n
	}
	if isFlushing := s.flushing.begun > s.flushing.finished; !isFlushing && s.unflushedBytes() > flushBytes {
		s.FlushSoon()
	}
	if s.over() {
		s.upkeep.Kick()
	}
	return stored, nil
}

// prepare makes sure that the active segment has room, and is open.
func (s *Store) prepare() error {
	for s.unindexed() >= maxUnindexed && !s.closed {
		if err := s.awaitFlush(context.Background()); err != nil {
			return err
		}
		if err := s.failures[opIndex]; err != nil {
			return err
		}
	}
	if s.closed {
		return ErrClosed
	}
	g := s.active()
	aged := len(g.entries) > 0 && s.Monitor.Now().Sub(g.born) > s.Retention.For/8
	if g.sealed || aged || s.isFull(g.bytes(), len(g.entries)) || s.appending.file == nil && g.end == g.name {
		return s.roll()
	}
	if s.appending.file != nil {
		return nil
	}

	var file disk.File
	var info fs.FileInfo
	size := g.logSize
	err := s.io(opWrite, func() (err error) {
		file, info, err = s.openLog(g, os.O_RDWR, size)
		return ignoreMissing(err)
	})
	if err != nil {
		return err
	}
	if file == nil {
		s.logIsGone(g)
		return s.roll()
	}
	// What is not yet flushed must be checked, if it went into another file than this.
	g.rewrite = g.rewrite || g.written != nil && !disk.SameFile(g.written, info)
	g.written = info
	s.appending.file = file
	return nil
}

// openLog opens a segment's log, to append at size. It runs without the lock.
func (s *Store) openLog(g *segment, flag int, size int64) (disk.File, fs.FileInfo, error) {
	file, err := s.FS.OpenFile(g.path+logExt, flag)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	// A torn or failed write may have left bytes after the last entry.
	if err == nil && info.Size() > size {
		err = file.Truncate(size)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return file, info, nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (s *Store) isFull(bytes int64, entries int) bool {
	return bytes >= s.Retention.SegmentBytes() || entries >= maxEntries
}

func (s *Store) unindexed() (count int) {
	for _, g := range s.segments {
		count += len(g.unindexed)
	}
	return count
}

// appendSome writes as many items as the active segment takes.
func (s *Store) appendSome(items []Item) (int, error) {
	g := s.active()
	tags := s.tags.begin(&s.ledger, g.end, s.run)
	offset, pos, bytes := g.end, g.logSize, g.bytes()
	var few [4]entry
	entries := few[:0]
	for _, item := range items {
		if len(entries) > 0 && s.isFull(bytes, len(g.entries)+len(entries)) {
			break
		}
		span := Span{Kind: item.Kind, Offset: offset, Stream: item.Stream, Range: item.Range}
		span.Tag = tags.next(span)
		e := newEntry(span, pos, item.Body, item.Notes)
		entries = append(entries, e)
		offset, pos = e.End(), e.end()
		bytes += 2*int64(e.head) + int64(e.size)
	}

	err := s.io(opWrite, func() error {
		err := s.write(entries, items)
		if err == nil {
			return nil
		}
		// Give the space back. If that fails too, the next open of the file does it.
		file := s.appending.file
		return errors.Join(err, file.Truncate(int64(entries[0].pos)), file.Close())
	})
	if err != nil {
		s.appending.file = nil
		return 0, err
	}

	g.used = s.Monitor.Now()
	if len(g.entries) == 0 {
		g.born = g.used
	}
	g.dirty = true
	g.unindexed = append(g.unindexed, entries...)
	for i := range entries {
		e, item := &entries[i], &items[i]
		g.note(e)
		g.add(*e)
		if e.Kind == Gap {
			s.ledger.Backdate(e.Stream.Publisher, item.Silent)
		}
		// Only the last seal of a stream is kept, so the others need no copy.
		var seal []byte
		if i+1 == len(entries) || entries[i+1].Stream != e.Stream {
			seal = sealOf(e.Kind, item.Body)
		}
		s.enter(e, seal)
		s.hot.add(e.Offset, item.Body)
	}
	return len(entries), nil
}

// write puts entries and their bodies in the active log. Small ones share one
// system call. A large body gets its own, which is cheaper than a copy.
func (s *Store) write(entries []entry, items []Item) error {
	file := s.appending.file
	buf, at := s.appending.buffer[:0], int64(entries[0].pos)
	for i := range entries {
		e, body := &entries[i], items[i].Body
		buf = e.encode(buf)
		if len(body) <= SmallBody {
			buf = append(buf, body...)
			continue
		}
		if _, err := file.WriteAt(buf, at); err != nil {
			return err
		}
		if _, err := file.WriteAt(body, e.bodyAt()); err != nil {
			return err
		}
		buf, at = buf[:0], e.end()
	}
	s.appending.buffer = buf
	if len(buf) == 0 {
		return nil
	}
	_, err := file.WriteAt(buf, at)
	return err
}

// enter puts an entry of the log in the tables that sum the log up.
func (s *Store) enter(e *entry, seal []byte) {
	switch e.Kind {
	case Batch:
		s.ledger.Take(e.Stream, e.Range, seal)
	case Gap:
		s.ledger.TakeGap(e.Stream, e.Range, seal)
	}
	s.tags.note(e.Span)
	if e.notes != nil {
		for _, k := range e.notes.Keys {
			s.keys.add(k.Key, stream.Position{ID: e.Stream, Seq: k.Seq})
		}
	}
}

// roll begins a new segment, or makes the files of the active one if it is empty.
// It comes after beginWriting.
func (s *Store) roll() error {
	s.closeFile()
	old := s.active()
	g := newSegment(s.dir, old.end)
	var file disk.File
	err := s.io(opWrite, func() (err error) {
		if err := disk.MakeDir(s.FS, s.dir); err != nil {
			return err
		}
		const anew = os.O_RDWR | os.O_CREATE | os.O_TRUNC
		if err := disk.Use(s.FS, g.path+indexExt, anew, func(disk.File) error { return nil }); err != nil {
			return err
		}
		file, g.written, err = s.openLog(g, anew, 0)
		return err
	})
	if err != nil {
		// One of the new files may exist, and would hide whatever the old segment got later.
		old.sealed = true
		return err
	}
	if old.name == g.name {
		s.segments = s.segments[:len(s.segments)-1]
	}
	s.countWriters()
	g.setEntries(nil)
	s.segments = append(s.segments, g)
	s.appending.file = file
	s.flushing.dirDirty = true
	s.limitWarm(nil)
	return nil
}

// closeFile needs the turn, or that nobody else can take it.
func (s *Store) closeFile() {
	file := s.appending.file
	if file == nil {
		return
	}
	s.appending.file = nil
	s.appending.buffer = nil
	// Some file systems report a lost write only now.
	if s.io(opClose, file.Close) != nil {
		s.active().rewrite = true
	}
}

// releaseFile is closeFile for a log that is not about to open another.
func (s *Store) releaseFile() {
	s.closeFile()
	if s.appending.hasSlot {
		s.appending.hasSlot = false
		s.Budget.Writers.Release()
	}
}

// keepsFileOpen reports whether the log is busy enough for that to pay. A flush needs
// a descriptor too, so logs that each kept one could leave none to flush with.
func (s *Store) keepsFileOpen(now time.Time) bool {
	return now.Sub(s.active().used) <= closeAfter && now.Sub(s.appending.shortAt) > frugalFor
}

func (s *Store) fileIsIdle(now time.Time) bool {
	return !s.appending.busy && s.appending.file != nil && !s.keepsFileOpen(now)
}

func (s *Store) closeIdleFile() {
	if s.fileIsIdle(s.Monitor.Now()) {
		s.takeTurn()
		s.releaseFile()
		s.endTurn()
	}
}
