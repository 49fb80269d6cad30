package record

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"
)

// Slot is the place of one key of one kind: the kind, and then a hash of the key.
type Slot [16]byte

// SlotOf returns a key's slot.
func SlotOf(kind Kind, key string) Slot {
	sum := sha256.Sum256([]byte(key))
	slot := Slot{byte(kind)}
	copy(slot[1:], sum[:])
	return slot
}

// Kind returns the kind of record that the slot holds.
func (s Slot) Kind() Kind { return Kind(s[0]) }

// WithKind returns the slot that another kind of record has for the same key.
func (s Slot) WithKind(kind Kind) Slot {
	s[0] = byte(kind)
	return s
}

// Compare orders slots.
func (s Slot) Compare(other Slot) int { return bytes.Compare(s[:], other[:]) }

// Version orders the records of one slot. It is a hybrid logical clock with a way out:
// the time of the write, unless that had to be raised to beat the record before it.
type Version struct {
	Generation uint32
	Time       int64 // in Unix nanoseconds
}

const (
	// maxAhead is how far a time is raised at most.
	maxAhead = time.Minute
	maxTime  = math.MaxInt64 - int64(time.Hour)
)

// Next returns the version of a write at now, which is higher than v.
//
// If v comes from a clock that is a year ahead, to go just above it would make every later
// write to the key a year ahead too, and real time would no longer order them. So such
// a write starts a new generation, and keeps its true time.
func (v Version) Next(now time.Time) (Version, error) {
	at := max(now.UnixNano(), 0)
	switch {
	case v.Time-at < int64(maxAhead):
		return Version{v.Generation, max(at, v.Time+1)}, nil
	case v.Generation == math.MaxUint32:
		return v, errors.New("a member has given the key a version that cannot be beaten")
	default:
		return Version{v.Generation + 1, at}, nil
	}
}

// Stamp names a record, and is all that it takes to tell which of two wins.
type Stamp struct {
	Slot Slot
	Version
	Hash [12]byte
}

// StampBytes is the size of an encoded stamp.
const StampBytes = 40

// Beats reports whether s wins over another stamp of its slot. The hash settles a tie.
func (s Stamp) Beats(other Stamp) bool {
	return cmp.Or(cmp.Compare(s.Generation, other.Generation), cmp.Compare(s.Time, other.Time), bytes.Compare(s.Hash[:], other.Hash[:])) > 0
}

// Append appends the encoded stamp.
func (s Stamp) Append(buf []byte) []byte {
	buf = append(buf, s.Slot[:]...)
	buf = binary.BigEndian.AppendUint32(buf, s.Generation)
	buf = binary.BigEndian.AppendUint64(buf, uint64(s.Time))
	return append(buf, s.Hash[:]...)
}

// EachStamp calls visit with each of some encoded stamps.
func EachStamp(raw []byte, visit func(Stamp)) error {
	if len(raw)%StampBytes != 0 {
		return errors.New("a stamp is cut short")
	}
	for one := range slices.Chunk(raw, StampBytes) {
		version := Version{Generation: binary.BigEndian.Uint32(one[16:]), Time: int64(binary.BigEndian.Uint64(one[20:]))}
		visit(Stamp{Slot: Slot(one[:16]), Version: version, Hash: [12]byte(one[28:])})
	}
	return nil
}
