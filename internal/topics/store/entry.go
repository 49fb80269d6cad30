package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
)

// Kind is what an entry holds.
type Kind uint8

// The kinds of entry.
const (
	// Unknown stands for a stretch of the log of which nothing is left.
	Unknown Kind = iota
	// Batch has an encoded batch for a body, and one offset for each message.
	Batch
	// Gap has the seal that proves it for a body, and one offset.
	Gap
)

// Span says which numbers of which stream lie at an offset of the log.
type Span struct {
	Kind   Kind
	Offset uint64
	Tag    uint64 // goes into the cursors of these messages; see tag.go
	Stream stream.ID
	stream.Range
}

// End returns the offset after the span.
func (s Span) End() uint64 {
	if s.Kind == Gap {
		return s.Offset + 1
	}
	return s.Offset + s.Len()
}

// From returns the rest of the span, from an offset in it on.
func (s Span) From(offset uint64) Span {
	s.First += offset - s.Offset
	s.Offset = offset
	return s
}

// upTo returns the start of the span, up to an offset in it.
func (s Span) upTo(offset uint64) Span {
	s.Last -= s.End() - offset
	return s
}

func unknown(from, to uint64) Span {
	return Span{Offset: from, Range: stream.Range{First: 1, Last: to - from}}
}

// Notes is what this node alone knows of a batch.
type Notes struct {
	Keys     []stream.Keyed
	Rejected []uint32 // indexes of the messages that its validator refused
}

// entry precedes each body in a segment's log, and is repeated in its index.
type entry struct {
	Span
	notes   *Notes
	pos     uint32 // of the entry in its file
	head    uint32 // its own length
	size    uint32 // of the body
	sum     uint32 // of the body
	patched bool   // its file is the segment's patch
}

func newEntry(span Span, pos int64, body []byte, notes Notes) entry {
	e := entry{Span: span, pos: uint32(pos), size: uint32(len(body)), sum: checksum(body)}
	if len(notes.Keys)+len(notes.Rejected) > 0 {
		e.notes = new(notes)
	}
	e.head = uint32(fixedHead + len(span.Stream.Publisher) + keySize*len(notes.Keys) + rejectedSize*len(notes.Rejected))
	return e
}

func (e *entry) bodyAt() int64 { return int64(e.pos) + int64(e.head) }
func (e *entry) end() int64    { return e.bodyAt() + int64(e.size) }

// matches reports whether body is the one that was stored with the entry.
func (e *entry) matches(body []byte) bool {
	return len(body) == int(e.size) && checksum(body) == e.sum
}

// isPlaceholder reports whether the entry only keeps the place of lost batches.
func (e *entry) isPlaceholder() bool { return e.patched && e.Kind == Batch && e.size == 0 }

// The lengths of an entry's parts. docs/storage.md has the layout.
const (
	fixedHead    = 70 // all but the publisher and the notes
	keySize      = 24
	rejectedSize = 4
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// encode appends e to buf.
func (e *entry) encode(buf []byte) []byte {
	var notes Notes
	if e.notes != nil {
		notes = *e.notes
	}
	start := len(buf)
	buf = append(buf, make([]byte, 8)...) // checksum and length
	for _, n := range [...]uint32{e.pos, e.size, e.sum} {
		buf = le.AppendUint32(buf, n)
	}
	for _, n := range [...]uint64{e.Offset, e.Tag, e.Stream.Epoch, e.First, e.Last} {
		buf = le.AppendUint64(buf, n)
	}
	buf = le.AppendUint32(buf, uint32(len(notes.Keys)))
	buf = le.AppendUint32(buf, uint32(len(notes.Rejected)))
	buf = append(buf, byte(e.Kind), byte(len(e.Stream.Publisher)))
	buf = append(buf, e.Stream.Publisher...)
	for _, k := range notes.Keys {
		buf = le.AppendUint64(append(buf, k.Key[:]...), k.Seq)
	}
	for _, i := range notes.Rejected {
		buf = le.AppendUint32(buf, i)
	}
	le.PutUint32(buf[start+4:], e.head)
	le.PutUint32(buf[start:], checksum(buf[start+4:]))
	return buf
}

// decoder reads entries. It shares one string between those of one publisher.
type decoder struct {
	names map[peer.ID]peer.ID
	last  peer.ID
}

// decode reads the entry at the start of data, if there is a sound one.
func (d *decoder) decode(data []byte) (e entry, ok bool) {
	if len(data) < fixedHead {
		return e, false
	}
	keys := uint64(le.Uint32(data[60:]))
	rejected := uint64(le.Uint32(data[64:]))
	name := uint64(data[69])
	head := fixedHead + name + keySize*keys + rejectedSize*rejected
	if head != uint64(le.Uint32(data[4:])) || head > uint64(len(data)) || le.Uint32(data) != checksum(data[4:head]) {
		return e, false
	}
	e = entry{head: uint32(head), pos: le.Uint32(data[8:]), size: le.Uint32(data[12:]), sum: le.Uint32(data[16:])}
	e.Span = Span{
		Kind: Kind(data[68]), Offset: le.Uint64(data[20:]), Tag: le.Uint64(data[28:]),
		Stream: stream.ID{Publisher: d.name(data[fixedHead : fixedHead+name]), Epoch: le.Uint64(data[36:])},
		Range:  stream.Range{First: le.Uint64(data[44:]), Last: le.Uint64(data[52:])},
	}
	if rest := data[fixedHead+name : head]; len(rest) > 0 {
		e.notes = new(Notes)
		for range keys {
			e.notes.Keys = append(e.notes.Keys, stream.Keyed{Key: stream.Key(rest), Seq: le.Uint64(rest[16:])})
			rest = rest[keySize:]
		}
		for range rejected {
			e.notes.Rejected = append(e.notes.Rejected, le.Uint32(rest))
			rest = rest[rejectedSize:]
		}
	}
	return e, e.Kind <= Gap && e.First > 0 && e.First <= e.Last && e.Last <= 2*stream.MaxSeq && e.Offset <= stream.MaxSeq
}

func (d *decoder) name(raw []byte) peer.ID {
	if string(raw) == string(d.last) {
		return d.last
	}
	if d.names == nil {
		d.names = map[peer.ID]peer.ID{}
	}
	id, ok := d.names[peer.ID(raw)]
	if !ok {
		id = peer.ID(raw)
		d.names[id] = id
	}
	d.last = id
	return id
}
