package store

import (
	"cmp"
	"os"
	"slices"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/topics/stream"
)

// A hole is a run of offsets whose entries are lost from both the log and the
// index. The entries round it say what it held: if a stream stops at 4 before the
// hole and goes on at 9 after it, 5 to 8 were in it. The state file says the same
// for the streams that end in it.
//
// Each such range gets a placeholder, which lies in the hole and waits for peers to
// give the batches back. The order of the streams within the hole may differ from
// what it was, but a reader before the hole or after it cannot tell.

type hole struct {
	first, end uint64
	lost       []lostRange
}

// lostRange is numbers of a stream that lay in a hole.
type lostRange struct {
	id stream.ID
	stream.Range
}

// room returns how many more offsets the hole has than its lost ranges need.
func (h *hole) room() int64 {
	room := int64(h.end - h.first)
	for _, r := range h.lost {
		room -= int64(min(r.Len(), h.end-h.first+1))
	}
	return room
}

// survey finds the holes in a run of entries, and what they held.
type survey struct {
	offset   uint64                 // where the next entry should begin
	last     func(stream.ID) uint64 // how far a stream had got before the first hole
	holes    []*hole
	seen     map[stream.ID]sighting // since the first hole
	unplaced []unplaced
}

// unplaced is a range that may have lain in any of several holes.
type unplaced struct {
	lostRange
	candidates []*hole
}

func (v *survey) isAmbiguous() bool { return len(v.unplaced) > 0 }

type sighting struct {
	last  uint64
	holes int // how many came before
}

// reach notes that the log went on up to an offset.
func (v *survey) reach(offset uint64) {
	if offset <= v.offset {
		return
	}
	if n := len(v.holes); n > 0 && v.holes[n-1].end == v.offset {
		v.holes[n-1].end = offset
	} else {
		v.holes = append(v.holes, &hole{first: v.offset, end: offset})
	}
	v.offset = offset
}

// see notes the next entry.
func (v *survey) see(span Span) {
	v.reach(span.Offset)
	if len(v.holes) > 0 && span.Kind != Unknown {
		v.expect(span.Stream, span.First-1)
		v.seen[span.Stream] = sighting{span.Last, len(v.holes)}
	}
	v.offset = span.End()
}

// expect notes that a stream had got to seq by now.
func (v *survey) expect(id stream.ID, seq uint64) {
	if len(v.holes) == 0 {
		return
	}
	if v.seen == nil {
		v.seen = map[stream.ID]sighting{}
	}
	before, ok := v.seen[id]
	if !ok {
		before.last = v.last(id)
	}
	candidates := v.holes[before.holes:]
	if seq <= before.last || len(candidates) == 0 {
		return
	}
	lost := lostRange{id, stream.Range{First: before.last + 1, Last: seq}}
	if len(candidates) == 1 {
		candidates[0].lost = append(candidates[0].lost, lost)
	} else {
		v.unplaced = append(v.unplaced, unplaced{lost, candidates})
	}
	// The stream may go on in the same hole.
	v.seen[id] = sighting{seq, len(v.holes) - 1}
}

// surveySegment compares what a segment's files hold with what they held before.
func surveySegment(g *segment, entries []entry) *survey {
	v := &survey{offset: g.first}
	last := map[stream.ID]uint64{}
	v.last = func(id stream.ID) uint64 { return max(last[id], g.streams[id].First-1) }
	for i := range entries {
		v.see(entries[i].Span)
		last[entries[i].Stream] = entries[i].Last
	}
	v.reach(g.end)
	if len(v.holes) == 0 {
		return v
	}
	ends := make([]stream.Position, 0, len(g.streams))
	for id, r := range g.streams {
		ends = append(ends, stream.Position{ID: id, Seq: r.Last})
	}
	slices.SortFunc(ends, byStream)
	for _, end := range ends {
		v.expect(end.ID, end.Seq)
	}
	return v
}

func byStream(a, b stream.Position) int { return a.Compare(b.ID) }

// layOut returns spans that fill the hole exactly.
func (h *hole) layOut(tag uint64) (spans []Span) {
	// A lost gap had one offset for many numbers. So if the ranges do not fit, the
	// longest were most likely gaps, and become gaps again.
	kinds := map[lostRange]Kind{}
	need := uint64(0)
	shortestFirst := slices.SortedStableFunc(slices.Values(h.lost), func(a, b lostRange) int { return cmp.Compare(a.Len(), b.Len()) })
	for i, r := range shortestFirst {
		others := uint64(len(shortestFirst) - i - 1)
		if need+r.Len()+others <= h.end-h.first {
			kinds[r] = Batch
			need += r.Len()
		} else {
			kinds[r] = Gap
			need++
		}
	}

	offset := h.first
	inOrder := slices.SortedStableFunc(slices.Values(h.lost), func(a, b lostRange) int { return cmp.Or(a.id.Compare(b.id), cmp.Compare(a.First, b.First)) })
	for _, r := range inOrder {
		span := Span{Kind: kinds[r], Offset: offset, Tag: tag, Stream: r.id, Range: r.Range}
		if span.End() <= h.end {
			spans = append(spans, span)
			offset = span.End()
		}
	}
	if offset < h.end {
		rest := unknown(offset, h.end)
		rest.Tag = tag
		spans = append(spans, rest)
	}
	return spans
}

// patchHoles writes placeholders for each hole, in the patch of the segment that
// owner gives for its offset. It releases the lock.
func (s *Store) patchHoles(v *survey, owner func(offset uint64) *segment) error {
	if v.isAmbiguous() {
		if err := s.renewID("entries are lost in several places"); err != nil {
			return err
		}
	}
	for _, u := range v.unplaced {
		fits := slices.IndexFunc(u.candidates, func(h *hole) bool { return h.room() >= int64(u.Len()) })
		h := u.candidates[max(fits, 0)]
		h.lost = append(h.lost, u.lostRange)
	}
	for _, h := range v.holes {
		g := owner(h.first)
		spans := h.layOut(s.Monitor.Random() | 1)
		s.report("the entries of offsets %d to %d are lost from both the log and the index; asking peers for the messages", h.first, h.end-1)
		if err := s.io(opWrite, func() error { return s.writePlaceholders(g.path+patchExt, spans) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) writePlaceholders(path string, spans []Span) error {
	if err := disk.MakeDir(s.FS, s.dir); err != nil {
		return err
	}
	err := disk.Use(s.FS, path, os.O_RDWR|os.O_CREATE, func(f disk.File) error {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		var buf []byte
		for _, span := range spans {
			e := newEntry(span, info.Size()+int64(len(buf)), nil, Notes{})
			buf = e.encode(buf)
		}
		if _, err := f.WriteAt(buf, info.Size()); err != nil {
			return err
		}
		return f.Sync()
	})
	if err != nil {
		return err
	}
	return s.FS.SyncDir(s.dir)
}

// renewID gives the log a new ID, which ends every cursor. It is for damage after
// which a cursor might repeat or skip messages in silence. It releases the lock.
func (s *Store) renewID(why string) error {
	id := s.Monitor.Random() | 1
	if err := s.io(opWrite, func() error { return writeMeta(s.FS, s.dir, s.Topic, id) }); err != nil {
		return err
	}
	s.id = id
	s.skips = nil
	s.tags.anchor = anchor{}
	s.saving.due = true
	s.OnReset(why + ", so the cursors of this log can no longer be trusted, and are refused from now on")
	return nil
}
