// Package stream numbers messages. A stream is what one publisher sent to one
// topic in one run, numbered from 1. The run is named by its epoch. A Ledger is
// how far a node has got with each stream. The package is pure, and of Muster's
// packages imports only ranges.
package stream

import (
	"cmp"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/ranges"
)

// ID names a stream within a topic.
type ID struct {
	Publisher peer.ID
	Epoch     uint64
}

// Compare orders streams by publisher, and each publisher's oldest first.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Publisher, other.Publisher), cmp.Compare(id.Epoch, other.Epoch))
}

// The low bits of an epoch are random. The 10 above them count 1,024ths of a
// second, and the top 32 are the Unix time.
const epochRandomBits = 22

// NewEpoch returns the epoch for a run that begins now.
//
// It is the time, so that epochs sort in order even if the publisher has lost its
// log. If the clock has gone back, it is just past the previous epoch instead. Its
// random part keeps a restored folder from ever using an epoch twice.
func NewEpoch(now time.Time, previous, random uint64) uint64 {
	seconds := uint64(max(now.Unix(), 0))
	fraction := uint64(now.Nanosecond()) << 10 / uint64(time.Second)
	tick := max(seconds<<10|fraction, previous>>epochRandomBits+1)
	return tick<<epochRandomBits | random%(1<<epochRandomBits)
}

// Began returns when the run began, to the second and by its publisher's clock.
func (id ID) Began() time.Time { return time.Unix(int64(id.Epoch>>32), 0) }

// MaxSeq is far above any real number, and keeps arithmetic from overflowing.
const MaxSeq = 1 << 62

// Position is one number of one stream.
type Position struct {
	ID
	Seq uint64
}

// Key is the hash of an idempotency key.
type Key [16]byte

// Keyed ties a key to the last message that was published under it.
type Keyed struct {
	Key Key
	Seq uint64
}

// Head says that a node holds a stream from 1 to Last, less Holes.
type Head struct {
	ID
	Last  uint64
	Holes Ranges
	// Seal is the publisher's signed word that the stream reached Last.
	Seal []byte
	// Synced is how far the stream is flushed to that node's disk.
	Synced uint64
	// Silent is for how long no message of the publisher has been held there, or
	// by the node that told it of the publisher.
	Silent time.Duration
	// Fresh is set by a publisher on the epochs of its present run.
	Fresh bool
	// Tip stands for the last batch, so that two nodes can tell if theirs differ.
	Tip Tip
}

// Tip is the start of the hash of a batch's header, or zero.
type Tip [16]byte

// Next returns the first number from seq on that is held, or Last+1.
func (h *Head) Next(seq uint64) uint64 {
	if hole, ok := h.Holes.Find(seq); ok {
		seq = hole.Last + 1
	}
	return min(seq, h.Last+1)
}

// Holds reports whether message seq is held.
func (h *Head) Holds(seq uint64) bool { return seq <= h.Last && h.Next(seq) == seq }

// LastHeld returns the highest number that is held, or 0.
func (h *Head) LastHeld() uint64 {
	if hole, ok := h.Holes.Find(h.Last); ok {
		return hole.First - 1
	}
	return h.Last
}

// Range is some of a stream's numbers in a row.
type Range = ranges.Range

// Ranges is a set of a stream's numbers.
type Ranges = ranges.Ranges
