package msglog

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

const (
	version  = 1
	metaFile = "topic.json"
	// A folder that is being removed is renamed first, so that a crash cannot
	// leave half a log.
	removedSuffix = ".removed"
)

// ErrNewer reports a log that a later release wrote.
var ErrNewer = errors.New("it was written by a newer version of Muster")

type meta struct {
	Version int    `json:"version"`
	Topic   string `json:"topic"`
	ID      uint64 `json:"id,string"`
}

// folder is safe on any file system, whatever the topic's name: the hash keeps
// apart names that differ only in case or in what was replaced.
func folder(root, topic string) string {
	hint := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToLower(topic))
	digest := sha256.Sum256([]byte(topic))
	return filepath.Join(root, fmt.Sprintf("%.32s-%x", hint, digest[:8]))
}

func readMeta(dir string) (m meta, err error) {
	data, err := os.ReadFile(filepath.Join(dir, metaFile))
	if err != nil {
		return m, err
	}
	switch err = json.Unmarshal(data, &m); {
	case m.Version > version:
		return m, fmt.Errorf("%s: %w", dir, ErrNewer)
	case err != nil || m.Version < 1 || filepath.Base(folder("", m.Topic)) != filepath.Base(dir):
		return m, fmt.Errorf("%s is damaged", filepath.Join(dir, metaFile))
	}
	return m, nil
}

// List returns the topics that have a log under root, and what is wrong with
// any folder whose topic it cannot tell. It changes nothing.
func List(root string) (topics, damage []string, err error) {
	dirs, err := os.ReadDir(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, dir := range dirs {
		if !dir.IsDir() || strings.HasSuffix(dir.Name(), removedSuffix) {
			continue
		}
		switch m, err := readMeta(filepath.Join(root, dir.Name())); {
		case errors.Is(err, ErrNewer):
			return nil, nil, err
		case err == nil:
			topics = append(topics, m.Topic)
		case !errors.Is(err, fs.ErrNotExist):
			damage = append(damage, err.Error()+"; its topic is not followed until it is next used")
		}
	}
	return topics, damage, nil
}

// Open opens or makes a topic's log under root. damage lists what it had to
// work round.
func Open(root, topic string, retention Retention, now time.Time) (l *Log, damage []string, err error) {
	l = &Log{dir: folder(root, topic), run: rand.Uint64() | 1, retention: retention, keys: map[Key]Place{}}
	if err := errors.Join(os.MkdirAll(l.dir, 0o700), os.RemoveAll(l.dir+removedSuffix)); err != nil {
		return nil, nil, err
	}
	m, err := readMeta(l.dir)
	if errors.Is(err, ErrNewer) {
		return nil, nil, err
	} else if err != nil {
		m = meta{version, topic, rand.Uint64() | 1}
		data, _ := json.Marshal(m) // never fails
		if err := atomicfile.Write(filepath.Join(l.dir, metaFile), data); err != nil {
			return nil, nil, err
		}
	}
	l.id = m.ID
	first, err := l.loadState()
	if err != nil {
		damage = append(damage, fmt.Sprintf("%s: %v; what retention had dropped is forgotten", l.statePath(), err))
	}
	if err := l.loadSegments(first, now); err != nil {
		l.closeFiles()
		return nil, nil, err
	}
	l.loadSeals()
	return l, damage, nil
}

func (l *Log) loadSegments(first uint64, now time.Time) error {
	files, err := os.ReadDir(l.dir)
	if err != nil {
		return err
	}
	var starts []uint64
	for _, f := range files {
		name, ext, _ := strings.Cut(f.Name(), ".")
		if start, err := strconv.ParseUint(name, 10, 63); err == nil && (ext == "log" || ext == "idx") {
			starts = append(starts, start)
		}
	}
	starts = slices.Compact(starts)
	if len(starts) == 0 || starts[len(starts)-1] < first {
		starts = append(starts, first)
	}
	var buf []byte
	for i, start := range starts {
		s, newest := l.newSegment(start), i == len(starts)-1
		if start < first {
			// The last Trim saved the state, and got no further.
			if err := remove([]string{s.logPath(), s.indexPath()}); err != nil {
				return err
			}
			continue
		}
		l.segments = append(l.segments, s)
		info, missing := os.Stat(s.logPath())
		if s.born, s.used = now, now; missing == nil {
			// From here on its age is on the monotonic clock.
			s.used = now.Add(-max(now.Sub(info.ModTime()), 0))
			s.born = s.used
		}
		if newest {
			return l.loadNewest(s)
		}
		if _, err := s.scan(false, &buf, func(e entry) { s.note(&e); l.take(&e, nil) }); err != nil {
			return err
		}
		l.bytes += s.size + s.indexSize
		if missing != nil && len(l.segments) == 1 {
			l.dropOldest() // the last Trim removed its bodies, and got no further
		}
	}
	return nil
}

func (l *Log) loadNewest(s *segment) error {
	indexed, err := s.warm(true)
	if err != nil {
		return err
	}
	for i := range s.entries {
		l.take(&s.entries[i], nil)
	}
	l.bytes += s.size + s.indexSize
	if indexed {
		// If it cannot be opened, Append starts a new segment, or says why not.
		l.index, _ = os.OpenFile(s.indexPath(), os.O_WRONLY|os.O_CREATE, 0o600)
	}
	return nil
}

// loadSeals takes each stream's seal from its last entry. A seal that is
// damaged fails its signature at the peer, so it needs no check here.
func (l *Log) loadSeals() {
	done := map[stream.ID]bool{}
	for _, s := range slices.Backward(l.segments) {
		for id, r := range s.streams {
			if done[id] || l.use(s) != nil {
				continue
			}
			done[id] = true
			e := s.find(id, r.Last)
			if e == nil {
				continue
			}
			seal := make([]byte, min(e.size, batch.MaxSeal+16))
			_, err := s.file.ReadAt(seal, e.bodyAt())
			if e.Kind == Batch && err == nil {
				seal, err = wire.Field(seal, 1)
			}
			if err == nil {
				l.Ledger.SetSeal(id, slices.Clone(seal))
			}
		}
	}
}

// Close makes the log survive a power cut, and closes its files.
func (l *Log) Close() error {
	defer l.closeFiles()
	err := l.Flush()()
	if l.First() == 0 {
		return err
	}
	// Only the ages of silent publishers would be lost without this.
	if state, stateErr := l.encodeState(); stateErr == nil {
		_ = atomicfile.Write(l.statePath(), state)
	}
	return err
}

// Remove closes the log, and deletes it.
func (l *Log) Remove() error {
	l.closeFiles()
	if err := os.Rename(l.dir, l.dir+removedSuffix); err != nil {
		return err
	}
	return os.RemoveAll(l.dir + removedSuffix)
}

func (l *Log) closeFiles() {
	for _, s := range l.segments {
		s.close()
	}
	if l.index != nil {
		_ = l.index.Close()
	}
}
