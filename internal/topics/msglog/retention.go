package msglog

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/topics/stream"
)

// Over reports whether the log is larger than its retention allows.
func (l *Log) Over() bool { return l.bytes > l.retention.Bytes && len(l.segments) > 1 }

// Endangered returns the last number of a stream that is in the older half of
// what retention allows, or 0.
func (l *Log) Endangered(id stream.ID) uint64 {
	if l.bytes <= l.retention.Bytes/2 {
		return 0
	}
	var newer int64
	for _, s := range slices.Backward(l.segments) {
		if r, ok := s.streams[id]; ok && newer > l.retention.Bytes/2 {
			return r.Last
		}
		newer += s.size + s.indexSize
	}
	return 0
}

// Writers counts the streams that have lately been appended to.
func (l *Log) Writers() int { return max(len(l.active().streams), l.writers, 1) }

// countWriters looks at about the newest quarter of a full log.
func (l *Log) countWriters() {
	seen := map[stream.ID]stream.Range{}
	for _, s := range l.segments[max(len(l.segments)-4, 0):] {
		maps.Copy(seen, s.streams)
	}
	l.writers = len(seen)
}

// Trim drops the segments that retention no longer covers. It returns the work
// on disk that is left, or nil. The caller must run that before the next Trim,
// and call Trimmed if it succeeds.
func (l *Log) Trim(now time.Time) func() error {
	expired := func(s *segment) bool { return s.end > s.first && now.Sub(s.used) > l.retention.For }
	if expired(l.active()) {
		_ = l.roll() // on a full disk, the segment stays a little longer
	}
	var logs []string
	for len(l.segments) > 1 && (l.Over() || expired(l.segments[0]) || l.segments[0].size == 0) {
		logs = append(logs, l.segments[0].logPath())
		l.dropOldest()
	}
	if len(l.doomed) == 0 {
		return nil
	}
	state, err := l.encodeState()
	indexes := slices.Clone(l.doomed)
	return func() error {
		// The bodies go first, which makes room on a full disk. Until the state
		// is saved, the indexes still say what they were.
		if err := errors.Join(err, remove(logs)); err != nil {
			return err
		}
		if err := atomicfile.Write(l.statePath(), state); err != nil {
			return err
		}
		return remove(indexes)
	}
}

// Trimmed says that the work that Trim returned is done.
func (l *Log) Trimmed() { l.doomed = nil }

// Cool frees the memory and the files of the segments that nobody has read since the last call.
func (l *Log) Cool() {
	for _, s := range l.segments[:len(l.segments)-1] {
		if s.read <= l.cooled {
			s.close()
		}
	}
	l.cooled = l.clock
}

func (l *Log) dropOldest() {
	s := l.segments[0]
	if s.isWarm() {
		for i := range s.entries {
			l.remember(s.entries[i].Span)
		}
	} else {
		// If it cannot be read, its gaps will have no numbers.
		_, _ = s.scan(false, new([]byte), func(e entry) { l.remember(e.Span) })
	}
	l.history = slices.Delete(l.history, 0, max(len(l.history)-MaxHistory, 0))
	for id, r := range s.streams {
		l.Ledger.Drop(id, r.Last)
	}
	s.close()
	l.bytes -= s.size + s.indexSize
	l.segments, l.doomed = slices.Delete(l.segments, 0, 1), append(l.doomed, s.indexPath())
}

func (l *Log) remember(s Span) {
	if n := len(l.history); n > 0 {
		last := &l.history[n-1]
		if last.Kind == Batch && s.Kind == Batch && last.Stream == s.Stream && last.Run == s.Run &&
			last.Last+1 == s.First && last.End() == s.Offset {
			last.Last = s.Last
			return
		}
	}
	l.history = append(l.history, s)
}

func remove(paths []string) error {
	var errs []error
	for _, path := range paths {
		if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Flush returns the work that makes what has been appended survive a power cut.
func (l *Log) Flush() func() error {
	paths := l.unsynced
	l.unsynced = nil
	return func() error {
		var errs []error
		for _, path := range paths {
			errs = append(errs, syncFile(path+".log"), syncFile(path+".idx"))
		}
		return errors.Join(errs...)
	}
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // retention was quicker
	} else if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
