package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
)

func TestACursorOutlastsAPowerCutWhateverOrderTheTailReturnsIn(t *testing.T) {
	lostTails := 0
	for seed := range uint64(150) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newSubject(t, 64<<10)
		var cursors []Cursor
		for i := range 60 {
			count := []uint64{1, 1, 3, 20}[r.IntN(4)]
			after := s.add(streams[r.IntN(3)], count)
			// A reader gets any other cursor only after a flush.
			if !IsSelfDescribing(after.Tag) || i < 40 && r.IntN(10) == 0 {
				Check(t, s.AwaitDurable(t.Context(), s.End()))
			}
			after.Offset -= r.Uint64N(count)
			cursors = append(cursors, after)
		}
		end := s.End()
		s.monitor.Join()
		s.disk.CutPower(r)
		s.open()
		if s.End() < end {
			lostTails++
		}

		// The peers give the rest back one stream at a time.
		for _, span := range slices.SortedStableFunc(slices.Values(s.spans), func(a, b Span) int { return b.Stream.Compare(a.Stream) }) {
			if span.First > s.ledger.Last(span.Stream) {
				Must(s.Append(itemOf(span.Stream, span.Range)))
			}
		}
		s.giveBack()
		for _, c := range cursors[30:] {
			s.expectAfter(c)
		}
	}
	Equal(t, lostTails > 50, true)
}

func TestOnlyWhatDoesNotFitATagWaitsForAFlush(t *testing.T) {
	s := newSubject(t, 16<<20)
	Equal(t, IsSelfDescribing(s.add(streams[0], 1).Tag), false)
	s.tick(time.Second)
	for range 1000 {
		Equal(t, IsSelfDescribing(s.add(streams[0], 1000).Tag), true)
	}
	Equal(t, IsSelfDescribing(s.add(streams[1], 1).Tag), false)
	s.add(streams[2], 1)
	s.tick(time.Second)

	// Three streams have 13 bits each.
	for count := range 8200 {
		tag := s.add(streams[0], 1).Tag
		Equal(t, IsSelfDescribing(tag), count < 1<<13)
		Equal(t, IsCrowded(tag), count >= 1<<12 && count < 1<<13)
	}
}

func TestACursorFromAfterABackupIsRefusedByIt(t *testing.T) {
	for seed := range uint64(50) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newSubject(t, 1<<20)
		s.add(streams[0], 1)
		s.tick(time.Second)
		log, index := s.files(logExt)[0], s.files(indexExt)[0]
		logSize, indexSize := len(s.disk.Content(log)), len(s.disk.Content(index))
		s.add(streams[1], 2)
		s.tick(time.Second)
		cursor := s.add(streams[r.IntN(2)], 1+r.Uint64N(3))
		s.kill()
		s.disk.Shorten(log, logSize)
		s.disk.Shorten(index, indexSize)
		s.open()
		for range 10 {
			s.add(streams[2*r.IntN(2)], 1)
		}
		_, err := s.Resolve(cursor)
		Is(t, err, ErrLostPart)
	}
}

func TestSkipsAreKeptAndBounded(t *testing.T) {
	s := newSubject(t, 1<<20)
	keep := func(seq uint64) Cursor {
		return Cursor{Log: s.ID(), Tag: s.KeepSkip(t.Context(), []stream.Position{{ID: streams[0], Seq: seq}}).Tag}
	}
	s.add(streams[0], 1)
	oldest, next := keep(1), keep(2)
	oldest.Offset, next.Offset = 1, 1
	for seq := range uint64(MaxSkips - 1) {
		keep(3 + seq)
	}
	s.monitor.Join()
	s.disk.CutPower(nil)
	s.open()
	s.add(streams[0], 1)
	Equal(t, fmt.Sprint(Must(s.Resolve(next)).Skip), fmt.Sprint([]stream.Position{{ID: streams[0], Seq: 2}}))
	_, err := s.Resolve(oldest)
	Is(t, err, ErrLostPart)
}
