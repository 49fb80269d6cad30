// Package stream numbers messages. A stream is what one publisher sent to one
// topic in one run, numbered from 1; a Ledger is how far a node has got with
// each. The package is pure, and imports nothing else of Muster's.
package stream

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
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

// NewEpoch returns the epoch for a run. Its high half is the time, or just past
// the previous epoch if the clock has gone back, so epochs sort in order. Its
// low half is random, so a wiped or restored folder never reuses one.
func NewEpoch(now time.Time, previous uint64, random uint32) uint64 {
	return max(uint64(max(now.Unix(), 0)), previous>>32+1)<<32 | uint64(random)
}

// MaxSeq is far above any real number, and keeps arithmetic from overflowing.
const MaxSeq = 1 << 62

// Range is the numbers from First to Last, both included.
type Range struct{ First, Last uint64 }

// Head says that a node holds a stream from 1 to Last, less Holes.
type Head struct {
	ID
	Last  uint64
	Holes []Range // sorted and apart
	Seal  []byte  // the publisher's signed word that Last was reached
	Fresh bool    // the epoch is new, whatever a floor says
}

// Next returns the first number from seq on that is held, or Last+1.
func (h *Head) Next(seq uint64) uint64 {
	for _, hole := range h.Holes {
		if hole.First <= seq && seq <= hole.Last {
			seq = hole.Last + 1
		}
	}
	return min(seq, h.Last+1)
}

// Holds reports whether message seq is held.
func (h *Head) Holds(seq uint64) bool { return seq <= h.Last && h.Next(seq) == seq }

// punch adds r to the holes.
func (h *Head) punch(r Range) {
	h.Holes = slices.DeleteFunc(slices.Clone(h.Holes), func(hole Range) bool {
		touches := hole.First <= r.Last+1 && r.First <= hole.Last+1
		if touches {
			r = Range{min(r.First, hole.First), max(r.Last, hole.Last)}
		}
		return touches
	})
	i, _ := slices.BinarySearchFunc(h.Holes, r, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	h.Holes = slices.Insert(h.Holes, i, r)
}

// fill takes r out of the holes.
func (h *Head) fill(r Range) {
	var holes []Range
	for _, hole := range h.Holes {
		if hole.First < r.First {
			holes = append(holes, Range{hole.First, min(hole.Last, r.First-1)})
		}
		if hole.Last > r.Last {
			holes = append(holes, Range{max(hole.First, r.Last+1), hole.Last})
		}
	}
	h.Holes = holes
}
