package msglog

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
	Run    uint64 // the opening of the log that wrote it
	Stream stream.ID
	stream.Range
}

// End returns the offset after the span.
func (s Span) End() uint64 {
	if s.Kind == Gap {
		return s.Offset + 1
	}
	return s.Offset + s.Last - s.First + 1
}

// From returns the rest of the span, from an offset in it on.
func (s Span) From(offset uint64) Span {
	s.First, s.Offset = s.First+offset-s.Offset, offset
	return s
}

// Key is the hash of an idempotency key.
type Key [16]byte

// Keyed ties a key to the last message that was published under it.
type Keyed struct {
	Key Key
	Seq uint64
}

// Notes is what this node alone knows of a batch.
type Notes struct {
	Keys     []Keyed
	Rejected []uint32 // indexes of the messages that its validator refused
}

// entry precedes each body in a segment, and is repeated in the index.
type entry struct {
	Span
	notes *Notes
	pos   uint32 // of the entry in the segment
	head  uint32 // its own length
	size  uint32 // of the body
	sum   uint32 // of the body
}

func (e *entry) bodyAt() int64 { return int64(e.pos) + int64(e.head) }
func (e *entry) end() int64    { return e.bodyAt() + int64(e.size) }

// fixedHead is the length of an entry before its publisher and notes.
const fixedHead = 70

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// encode appends e to buf, and sets e.head.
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
	for _, n := range [...]uint64{e.Offset, e.Run, e.Stream.Epoch, e.First, e.Last} {
		buf = le.AppendUint64(buf, n)
	}
	buf = le.AppendUint32(le.AppendUint32(buf, uint32(len(notes.Keys))), uint32(len(notes.Rejected)))
	buf = append(append(buf, byte(e.Kind), byte(len(e.Stream.Publisher))), e.Stream.Publisher...)
	for _, k := range notes.Keys {
		buf = le.AppendUint64(append(buf, k.Key[:]...), k.Seq)
	}
	for _, i := range notes.Rejected {
		buf = le.AppendUint32(buf, i)
	}
	e.head = uint32(len(buf) - start)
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
	keys, rejected, name := uint64(le.Uint32(data[60:])), uint64(le.Uint32(data[64:])), uint64(data[69])
	head := fixedHead + name + 24*keys + 4*rejected
	if head != uint64(le.Uint32(data[4:])) || head > uint64(len(data)) || le.Uint32(data) != checksum(data[4:head]) {
		return e, false
	}
	e = entry{head: uint32(head), pos: le.Uint32(data[8:]), size: le.Uint32(data[12:]), sum: le.Uint32(data[16:])}
	e.Span = Span{
		Kind: Kind(data[68]), Offset: le.Uint64(data[20:]), Run: le.Uint64(data[28:]),
		Stream: stream.ID{Publisher: d.name(data[fixedHead : fixedHead+name]), Epoch: le.Uint64(data[36:])},
		Range:  stream.Range{First: le.Uint64(data[44:]), Last: le.Uint64(data[52:])},
	}
	if rest := data[fixedHead+name : head]; len(rest) > 0 {
		e.notes = new(Notes)
		for ; keys > 0; keys, rest = keys-1, rest[24:] {
			e.notes.Keys = append(e.notes.Keys, Keyed{Key(rest), le.Uint64(rest[16:])})
		}
		for ; len(rest) > 0; rest = rest[4:] {
			e.notes.Rejected = append(e.notes.Rejected, le.Uint32(rest))
		}
	}
	return e, (e.Kind == Batch || e.Kind == Gap) && e.First > 0 && e.First <= e.Last
}

func (d *decoder) name(raw []byte) peer.ID {
	if string(raw) == string(d.last) {
		return d.last
	}
	id, ok := d.names[peer.ID(raw)]
	if !ok {
		if id = peer.ID(raw); d.names == nil {
			d.names = map[peer.ID]peer.ID{}
		}
		d.names[id] = id
	}
	d.last = id
	return id
}
