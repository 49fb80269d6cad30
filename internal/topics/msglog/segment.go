package msglog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
	"time"

	"github.com/muster/muster/internal/topics/stream"
)

// segment is a file of entries and their bodies, and an index that repeats the
// entries. Either can stand in for a damaged part of the other: the index says
// which batch to fetch again, and the segment rebuilds the index.
type segment struct {
	path       string // without an extension
	first, end uint64 // offsets
	size       int64
	indexSize  int64
	streams    map[stream.ID]stream.Range
	born, used time.Time // of the first and the last append

	file *os.File // open while the segment is being read or written

	// Set only while the segment is warm.
	entries  []entry
	byStream map[stream.ID][]int32
	read     uint64 // the log's clock when it was last looked into
}

func segmentPath(dir string, first uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%020d", first))
}

func (s *segment) logPath() string   { return s.path + ".log" }
func (s *segment) indexPath() string { return s.path + ".idx" }

func (s *segment) add(e entry) {
	s.byStream[e.Stream] = append(s.byStream[e.Stream], int32(len(s.entries)))
	s.entries = append(s.entries, e)
	s.note(&e)
}

// note adds an entry to what is known of the segment while it is cold.
func (s *segment) note(e *entry) {
	r, ok := s.streams[e.Stream]
	if !ok {
		r.First = e.First
	}
	r.Last = max(r.Last, e.Last)
	s.streams[e.Stream] = r
	s.end, s.size = max(s.end, e.End()), max(s.size, e.end())
}

// scan calls visit for each entry: from the index for as long as that is sound,
// and then from the segment itself. It mends the index if it can, and reports
// whether the index is whole.
//
// In the newest segment, what is only partly there is a torn tail, and is cut
// off. Anywhere else it is damage, which reading will find.
func (s *segment) scan(newest bool, buf *[]byte, visit func(entry)) (indexed bool, err error) {
	var size int64
	if info, err := os.Stat(s.logPath()); err == nil {
		size = info.Size()
	}
	index, err := readFrom(s.indexPath(), 0, buf)
	if err != nil {
		return false, err
	}
	var d decoder
	var sound, pos int64
	offset, stored := s.first, int64(len(index))
	for {
		e, ok := d.decode(index[sound:])
		if !ok || int64(e.pos) < pos || e.Offset < offset || newest && e.end() > size {
			break
		}
		visit(e)
		sound, pos, offset = sound+int64(e.head), e.end(), e.End()
	}
	s.indexSize = sound
	if sound == stored && pos >= size {
		return true, nil
	}

	data, err := readFrom(s.logPath(), pos, buf)
	if err != nil {
		return false, err
	}
	var found []byte
	for at, base := int64(0), pos; at+fixedHead <= int64(len(data)); at++ {
		// An entry names its own place, so one inside a message does not count.
		if int64(le.Uint32(data[at+8:])) != base+at {
			continue
		}
		if e, ok := d.decode(data[at:]); ok && e.Offset >= offset && (e.end() <= size || !newest) {
			visit(e)
			found = append(found, data[at:at+int64(e.head)]...)
			pos, offset, at = e.end(), e.End(), e.end()-base-1
		}
	}
	if newest && size > pos {
		if err := os.Truncate(s.logPath(), pos); err != nil {
			return false, err
		}
	}
	return s.mendIndex(found) == nil, nil
}

func (s *segment) mendIndex(found []byte) error {
	f, err := os.OpenFile(s.indexPath(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = f.Truncate(s.indexSize); err == nil {
		_, err = f.WriteAt(found, s.indexSize)
	}
	s.indexSize += int64(len(found))
	return errors.Join(err, f.Close())
}

// readFrom reads a file from an offset into buf. A missing file is empty.
func readFrom(path string, offset int64, buf *[]byte) ([]byte, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	size := int(min(max(info.Size()-offset, 0), maxSegmentFile))
	if cap(*buf) < size {
		*buf = make([]byte, size)
	}
	n, err := f.ReadAt((*buf)[:size], offset)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return (*buf)[:n], err
}

// warm loads the entries and opens the file. If the file has gone, an empty one
// takes its place, for repairs to fill.
func (s *segment) warm(newest bool) (indexed bool, err error) {
	s.byStream = map[stream.ID][]int32{}
	if indexed, err = s.scan(newest, new([]byte), s.add); err == nil && s.file == nil {
		s.file, err = os.OpenFile(s.logPath(), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		s.close()
	}
	return indexed, err
}

func (s *segment) isWarm() bool { return s.byStream != nil }

// cool frees the entries. The file stays open, for records that are still to be read.
func (s *segment) cool() { s.entries, s.byStream = nil, nil }

func (s *segment) close() {
	if s.cool(); s.file != nil {
		_ = s.file.Close()
		s.file = nil
	}
}

// at returns the first entry that ends after offset, or nil.
func (s *segment) at(offset uint64) *entry {
	if i := sort.Search(len(s.entries), func(i int) bool { return s.entries[i].End() > offset }); i < len(s.entries) {
		return &s.entries[i]
	}
	return nil
}

// find returns the entry that covers one number of a stream, or nil.
func (s *segment) find(id stream.ID, seq uint64) *entry {
	list := s.byStream[id]
	if i := sort.Search(len(list), func(i int) bool { return s.entries[list[i]].Last >= seq }); i < len(list) && s.entries[list[i]].First <= seq {
		return &s.entries[list[i]]
	}
	return nil
}
