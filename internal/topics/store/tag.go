package store

import (
	"slices"

	"github.com/muster/muster/internal/topics/stream"
)

// A cursor is an offset, and the tag of the entry before it. The tag is what keeps
// a cursor good after a power cut.
//
// Readers get a message before it is flushed. If the power then fails, peers give
// the tail of the log back, but its streams may interleave differently, and the
// offset alone no longer says what the reader has had. So a tag says it too.
//
// It counts from the anchor, which is the end of the log at the last flush. Take the
// streams that wrote last before the anchor, the latest first: say B, which had got
// to 40, and A, at 70. Then come B 41, B 42 and A 71. The tag of A 71 says "since
// the anchor, the first stream has had 2 messages and the second none, and this
// entry is of the second". With the offset, that gives the anchor's place. The
// anchor was flushed, so after any power cut the log still says who B and A are.
// The reader resumes at the anchor, and skips B up to 42 and A up to 71.
//
// A cursor has 64 bits for this, as readers store it and as the last release reads
// it. From the lowest:
//
//	 1   zero, which marks a self-describing tag
//	 1   set if the entry has more than one message
//	 3   how many streams are counted, less one
//	 3   which of them the entry belongs to
//	16   a checksum of the anchor, never zero
//	13   the low bits of the anchor's offset; only if the second bit is set
//	     and the rest, in equal shares: the count of each stream
//
// What does not fit, such as a new stream or a gap, gets an odd tag: the random
// number of this opening of the log. Readers wait for a flush before such an entry.
const (
	maxCounted = 8
	countsAt   = 24
	offsetBits = 13 // enough to tell apart the places in the largest batch
)

// IsSelfDescribing reports whether cursors with a tag are good before their entry
// is flushed.
func IsSelfDescribing(tag uint64) bool { return tag != 0 && tag&1 == 0 }

// description is what a self-describing tag says.
type description struct {
	batched   bool
	streams   int
	own       int
	check     uint16
	offsetLow uint64
	counts    [maxCounted]uint64
}

// layout returns where the counts begin, and the width of each.
func (d *description) layout() (at, width int) {
	at = countsAt
	if d.batched {
		at += offsetBits
	}
	return at, (64 - at) / d.streams
}

// pack returns the tag, or 0 if a count does not fit.
func (d *description) pack() uint64 {
	tag := uint64(d.streams-1)<<2 | uint64(d.own)<<5 | uint64(d.check)<<8
	if d.batched {
		tag |= 1<<1 | d.offsetLow<<countsAt
	}
	at, width := d.layout()
	for i, count := range d.counts[:d.streams] {
		if count>>width != 0 {
			return 0
		}
		tag |= count << (at + i*width)
	}
	return tag
}

func unpack(tag uint64) (d description) {
	field := func(at, width int) uint64 { return tag >> at & (1<<width - 1) }
	d.batched = field(1, 1) == 1
	d.streams = int(field(2, 3)) + 1
	d.own = int(field(5, 3))
	d.check = uint16(field(8, 16))
	if d.batched {
		d.offsetLow = field(countsAt, offsetBits)
	}
	at, width := d.layout()
	for i := range d.streams {
		d.counts[i] = field(at+i*width, width)
	}
	return d
}

// IsCrowded reports whether a tag has used half of its room. A flush now makes
// room before a reader has to wait for one.
func IsCrowded(tag uint64) bool {
	if !IsSelfDescribing(tag) {
		return false
	}
	d := unpack(tag)
	_, width := d.layout()
	return slices.Max(d.counts[:])>>(width-1) != 0
}

// anchor is a flushed place in the log.
type anchor struct {
	offset uint64
	recent []stream.Position // the streams that wrote last before it, the latest first
	checks [maxCounted]uint16
}

// anchorCheck sums an anchor up, with the streams that a tag counts.
func anchorCheck(log, offset uint64, streams []stream.Position) uint16 {
	data := le.AppendUint64(le.AppendUint64(nil, log), offset)
	for _, at := range streams {
		data = append(data, at.Publisher...)
		data = le.AppendUint64(le.AppendUint64(data, at.Epoch), at.Seq)
	}
	return uint16(checksum(data)%0xffff) + 1
}

// tagger follows the end of the log, to tag what is appended.
type tagger struct {
	anchor anchor
	recent []stream.Position // as in an anchor, for the end of the log
	gapEnd uint64            // the offset after the last gap
	last   uint64            // the tag of the last entry
}

// note takes in the next entry of the log.
func (t *tagger) note(span Span) {
	t.last = span.Tag
	if span.Kind == Unknown {
		t.recent = nil // no tag can count from before it
		return
	}
	i := slices.IndexFunc(t.recent, func(at stream.Position) bool { return at.ID == span.Stream })
	if i < 0 {
		if len(t.recent) < maxCounted {
			t.recent = append(t.recent, stream.Position{})
		}
		i = len(t.recent) - 1
	}
	copy(t.recent[1:i+1], t.recent[:i])
	t.recent[0] = stream.Position{ID: span.Stream, Seq: span.Last}
	if span.Kind == Gap {
		t.gapEnd = span.End()
	}
}

// anchorAt returns the anchor that the end of the log will be, once it is flushed.
func (t *tagger) anchorAt(log, end uint64) anchor {
	a := anchor{offset: end, recent: slices.Clone(t.recent)}
	for i := range a.recent {
		a.checks[i] = anchorCheck(log, end, a.recent[:i+1])
	}
	return a
}

// tagging gives the tags of entries that are appended together.
type tagging struct {
	anchor  anchor
	counts  [maxCounted]uint64
	counted bool // the counts cover all since the anchor
	opaque  uint64
}

func (t *tagger) begin(ledger stream.View, end, opaque uint64) tagging {
	g := tagging{anchor: t.anchor, opaque: opaque}
	total := t.anchor.offset
	for i, at := range t.anchor.recent {
		g.counts[i] = ledger.Last(at.ID) - at.Seq
		total += g.counts[i]
	}
	g.counted = total == end && t.gapEnd <= t.anchor.offset
	return g
}

func (g *tagging) next(span Span) uint64 {
	own := slices.IndexFunc(g.anchor.recent, func(at stream.Position) bool { return at.ID == span.Stream })
	if own < 0 || span.Kind != Batch || span.Len() > 1<<offsetBits {
		g.counted = false
	}
	if !g.counted {
		return g.opaque
	}
	d := description{batched: span.Len() > 1, own: own, offsetLow: g.anchor.offset % (1 << offsetBits), counts: g.counts}
	for i, count := range g.counts {
		if count > 0 || i == own {
			d.streams = i + 1
		}
	}
	d.check = g.anchor.checks[d.streams-1]
	g.counts[own] += span.Len()
	if tag := d.pack(); tag != 0 {
		return tag
	}
	return g.opaque
}
