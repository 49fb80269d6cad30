package store

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/muster/muster/internal/disk"
)

// maxSegmentFile is far above the size of any file of a segment.
const maxSegmentFile = 1 << 30

// contents is what the files of one segment hold.
type contents struct {
	entries   []entry // by offset; there may be holes between them
	unindexed []entry // those of the log that come after the sound part of the index

	logSize, patchSize int64
	modified           time.Time
	indexSize          int64  // of the part before anything that is wrong or missing
	indexIsStale       bool   // the file is more than that part, or lacks entries
	indexDamaged       bool   // and no crash could have left it so
	indexedTo          uint64 // the offset after the last entry that was once flushed
}

// scratch is memory that one scan can take over from the last.
type scratch struct {
	index   []byte
	entries []entry
	decoder decoder
}

// scanner reads the files of one segment. A file that is missing counts as empty.
type scanner struct {
	*scratch
	contents
	fsys         disk.FS
	path         string
	first, limit uint64
}

// scan reads the entries of a segment that begin from the offset first up to
// limit. It changes no file.
func scan(fsys disk.FS, path string, first, limit uint64, memory *scratch) (contents, error) {
	s := scanner{scratch: memory, fsys: fsys, path: path, first: first, limit: limit}
	for _, step := range []func() error{s.measure, s.readIndex, s.searchLog, s.readPatch} {
		if err := step(); err != nil {
			return contents{}, err
		}
	}
	return s.contents, nil
}

func (s *scanner) measure() (err error) {
	size := func(ext string) (int64, error) {
		info, err := s.fsys.Stat(s.path + ext)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		// The index is written later than the entries, so it is only a last resort.
		if info.ModTime().After(s.modified) && (ext != indexExt || s.modified.IsZero()) {
			s.modified = info.ModTime()
		}
		return min(info.Size(), maxSegmentFile), nil
	}
	if s.logSize, err = size(logExt); err != nil {
		return err
	}
	if s.patchSize, err = size(patchExt); err != nil {
		return err
	}
	indexSize, err := size(indexExt)
	if err != nil {
		return err
	}
	s.index, err = s.read(indexExt, 0, indexSize, s.index)
	return err
}

// read returns the bytes of a file from one position to another.
func (s *scanner) read(ext string, from, to int64, buf []byte) ([]byte, error) {
	if from >= to {
		return buf[:0], nil
	}
	buf = slices.Grow(buf[:0], int(to-from))[:to-from]
	err := disk.Use(s.fsys, s.path+ext, os.O_RDONLY, func(f disk.File) error {
		n, err := disk.ReadAt(f, buf, from)
		buf = buf[:n]
		return err
	})
	return buf, err
}

// readIndex takes every sound entry, also those after a damaged one.
func (s *scanner) readIndex() error {
	entries := s.scratch.entries[:0]
	pos, offset := int64(0), s.first
	for at := 0; at+fixedHead <= len(s.index); {
		e, ok := s.decoder.decode(s.index[at:])
		if !ok || e.Kind == Unknown || int64(e.pos) < pos || e.Offset < offset || e.Offset >= s.limit || e.end() > maxSegmentFile {
			at++
			continue
		}
		entries = append(entries, e)
		pos, offset = e.end(), e.End()
		at += int(e.head)
		s.indexedTo = offset
	}
	s.scratch.entries = entries
	s.contents.entries = entries
	return nil
}

// searchLog looks for entries in each part of the log that the index does not
// account for, and then works out what the index lacks.
func (s *scanner) searchLog() error {
	indexed := s.contents.entries
	var more []entry
	var heads int64
	pos, offset := int64(0), s.first
	for i := 0; i <= len(indexed); i++ {
		to, limit := s.logSize, s.limit
		if i < len(indexed) {
			to, limit = min(int64(indexed[i].pos), s.logSize), indexed[i].Offset
		}
		if pos < to {
			data, err := s.read(logExt, pos, to, nil)
			if err != nil {
				return err
			}
			for _, e := range s.search(data, pos) {
				if e.Kind != Unknown && e.Offset >= offset && e.End() <= limit {
					more = append(more, e)
					offset = e.End()
				}
			}
		}
		if i < len(indexed) {
			pos, offset = indexed[i].end(), indexed[i].End()
			heads += int64(indexed[i].head)
		}
	}
	s.indexSize = heads
	if len(more) > 0 || heads != int64(len(s.index)) {
		s.contents.entries = append(indexed, more...)
		slices.SortFunc(s.contents.entries, byOffset)
		s.compareIndex()
	}
	return nil
}

func byOffset(a, b entry) int { return cmp.Compare(a.Offset, b.Offset) }

// search returns the entries in data, which begins at base in its file, whose
// bodies are whole in length.
func (s *scanner) search(data []byte, base int64) (entries []entry) {
	end := base + int64(len(data))
	for pos := base; pos+fixedHead <= end; {
		rest := data[pos-base:]
		// An entry names its own place, so one inside a message does not count.
		if int64(le.Uint32(rest[8:])) == pos {
			if e, ok := s.decoder.decode(rest); ok && e.end() <= end {
				entries = append(entries, e)
				pos = e.end()
				continue
			}
		}
		pos++
	}
	return entries
}

// compareIndex finds the first entry that the index does not have as it should.
func (s *scanner) compareIndex() {
	s.indexIsStale = true
	s.indexSize = 0
	rest := s.index
	var want []byte
	for i, e := range s.contents.entries {
		want = e.encode(want[:0])
		if !bytes.HasPrefix(rest, want) {
			s.unindexed = slices.Clone(s.contents.entries[i:])
			// A crash leaves the start of the next entry, and perhaps zeros after it.
			s.indexDamaged = !bytes.HasPrefix(want, bytes.TrimRight(rest, "\x00"))
			return
		}
		rest = rest[len(want):]
		s.indexSize += int64(len(want))
	}
}

func (s *scanner) readPatch() error {
	data, err := s.read(patchExt, 0, s.patchSize, nil)
	if err != nil || len(data) == 0 {
		return err
	}
	var patch []entry
	for _, e := range s.search(data, 0) {
		if e.Offset >= s.first {
			e.patched = true
			patch = append(patch, e)
			s.indexedTo = max(s.indexedTo, e.End())
		}
	}
	s.contents.entries = merge(s.contents.entries, patch)
	return nil
}

// merge returns two lists of entries as one, by offset. A placeholder is cut down
// to the parts that no other entry covers.
func merge(some, others []entry) []entry {
	var whole, placeholders []entry
	for _, e := range slices.Concat(some, others) {
		if e.isPlaceholder() {
			placeholders = append(placeholders, e)
		} else {
			whole = append(whole, e)
		}
	}
	slices.SortStableFunc(whole, byOffset)
	all := slices.Clone(whole)
	for _, p := range placeholders {
		at := p.Offset
		keep := func(end uint64) {
			if at < end {
				part := p
				part.Span = p.upTo(end).From(at)
				all = append(all, part)
			}
		}
		for _, e := range whole {
			if e.End() > at && e.Offset < p.End() {
				keep(e.Offset)
				at = e.End()
			}
		}
		keep(p.End())
	}
	slices.SortStableFunc(all, byOffset)

	// A batch whose repair was not known to be flushed is in the patch twice.
	var end uint64
	return slices.DeleteFunc(all, func(e entry) bool {
		if e.Offset < end {
			return true
		}
		end = e.End()
		return false
	})
}
