package store

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/atomicfile"
	. "github.com/muster/muster/internal/testkit"
)

// filled returns a flushed log of several segments, the first of which are dropped.
// One stream ends in the middle of it.
func filled(t *testing.T) *subject {
	r, s := rand.New(rand.NewPCG(1, 0)), newSubject(t, 20<<10)
	for i := range 130 {
		s.add(streams[r.IntN(3-i/90)], 1+r.Uint64N(3))
		if i%7 == 0 {
			s.tick(time.Second)
		}
	}
	s.tick(time.Second)
	Equal(t, s.First() > 0 && len(s.segments) > 3, true)
	return s
}

// expectWhole checks that, with the peers' help, the log is as good as before: now,
// and after a restart. Cursors within a range of offsets may be refused.
func (s *subject) expectWhole(id, first, exceptFrom, exceptTo uint64) {
	s.t.Helper()
	for range 2 {
		for s.ScrubDue() {
			Must(s.Scrub(1 << 10))
		}
		s.giveBack()
		Equal(s.t, fmt.Sprint(s.ID(), s.First()), fmt.Sprint(id, first))
		for _, span := range s.spans {
			c := Cursor{id, span.Tag, span.End()}
			_, err := s.Resolve(c)
			if c.Offset >= first && (err == nil || c.Offset <= exceptFrom || c.Offset > exceptTo) {
				s.expectAfter(c)
			}
		}
		Equal(s.t, len(s.reports) > 0, true)
		s.tick(time.Second)
		s.stop()
		reported := len(s.reports)
		s.open()
		Equal(s.t, fmt.Sprint(s.reports[reported:]), "[]")
	}
}

func TestOneBadBitAnywhereIsReportedAndRepaired(t *testing.T) {
	for seed := range uint64(60) {
		r, s := rand.New(rand.NewPCG(seed, 0)), filled(t)
		id, first := s.ID(), s.First()
		s.stop()
		files := s.disk.Files()
		path := files[int(seed)%len(files)]
		before := s.disk.Content(path)
		s.disk.Flip(path, r.IntN(1<<20))
		// JSON does not mind the case of a key, or a field that it does not know.
		if after := s.disk.Content(path); strings.EqualFold(string(before), string(after)) && strings.HasSuffix(path, metaFile) ||
			strings.HasSuffix(path, metaFile) && !strings.Contains(string(after), `"sum"`) {
			continue
		}
		Equal(t, Must(TopicOf(s.FS, s.dir)), "T")
		s.open()
		s.expectWhole(id, first, 0, 0)
	}
}

func TestAnyLostFileIsReportedAndRepaired(t *testing.T) {
	for i := range filled(t).disk.Files() {
		for _, running := range []bool{false, true} {
			s := filled(t)
			id, first := s.ID(), s.First()
			if running {
				s.tick(time.Minute)
				s.disk.Lose(s.disk.Files()[i])
				s.tick(auditEvery)
			} else {
				s.stop()
				s.disk.Lose(s.disk.Files()[i])
				Equal(t, Must(TopicOf(s.FS, s.dir)), "T")
				s.open()
			}
			s.expectWhole(id, first, 0, 0)
		}
	}
}

func TestASegmentLostWithItsIndexIsFetchedIntoItsOldPlace(t *testing.T) {
	for i := range filled(t).segments {
		for _, running := range []bool{false, true} {
			s := filled(t)
			id, first, g := s.ID(), s.First(), s.segments[i]
			s.tick(time.Minute)
			if !running {
				s.stop()
			}
			s.disk.Lose(g.path + logExt)
			s.disk.Lose(g.path + indexExt)
			if running {
				s.tick(auditEvery)
			} else {
				s.open()
			}
			s.expectWhole(id, first, g.first, g.end)
			Equal(t, len(s.files(patchExt)), 0)
		}
	}
}

func TestAFlippedVersionIsNoNewerLog(t *testing.T) {
	s := filled(t)
	id := s.ID()
	s.stop()
	Check(t, atomicfile.WriteOn(s.FS, s.dir+"/"+metaFile, fmt.Appendf(nil, `{"version":3,"topic":"T","id":"%d"}`, id)))
	s.open()
	s.expectWhole(id, s.First(), 0, 0)
}

func TestTheIndexAndTheLogMendEachOther(t *testing.T) {
	s := newSubject(t, 1<<20)
	for range 8 {
		s.add(streams[0], 1)
	}
	g := s.active()
	fifth := int(g.entries[4].pos)
	s.stop()
	s.disk.Flip(g.path+indexExt, 20*8)
	s.disk.Flip(g.path+logExt, (fifth+20)*8)
	s.open()
	Equal(t, s.giveBack(), 0)
	s.expectWhole(s.ID(), 0, 0, 0)
}

func TestAnEntryDamagedInBothFilesIsFetchedAgain(t *testing.T) {
	for lost := range 5 {
		s := newSubject(t, 1<<20)
		for range 5 {
			s.add(streams[0], 2)
		}
		g := s.active()
		e := g.entries[lost]
		s.stop()
		s.disk.Flip(g.path+indexExt, (lost*int(e.head)+20)*8)
		s.disk.Flip(g.path+logExt, (int(e.pos)+20)*8)
		s.open()
		Equal(t, fmt.Sprint(s.ledger.Get(streams[0]).Holes), fmt.Sprintf("[%v]", e.Range))
		s.add(streams[0], 1)
		s.expectWhole(s.ID(), 0, e.Offset, e.End())
	}
}

func TestALogThatIsReplacedWhileItIsWrittenConfirmsNothingThatItLacks(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 1)
	s.add(streams[0], 1)
	s.disk.Replace(s.files(logExt)[0])
	s.add(streams[0], 1)
	Check(t, s.AwaitDurable(t.Context(), s.End()))
	Equal(t, fmt.Sprint(s.ledger.Get(streams[0]).Holes), "[{3 3}]")
	s.add(streams[0], 1)
	Equal(t, s.giveBack(), 1)
	s.expectWhole(s.ID(), 0, 0, 0)
}

func TestTheLossOfTheOnlySegmentIsReportedAfterAKill(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.tick(time.Second)
	s.add(streams[0], 2)
	s.tick(time.Second)
	s.tick(time.Second)
	s.kill()
	s.disk.Lose(s.files(logExt)[0])
	s.disk.Lose(s.files(indexExt)[0])
	s.open()
	s.expectWhole(s.ID(), 0, 0, 2)
}

func TestALostFirstSegmentIsFetchedIntoALogThatHasNoStateYet(t *testing.T) {
	s := newSubject(t, 64<<10)
	for range 40 {
		s.add(streams[0], 1)
	}
	s.stop()
	Check(t, atomicfile.WriteOn(s.FS, s.dir+"/"+metaFile, fmt.Appendf(nil, `{"version":1,"topic":"T","id":"%d"}`, s.ID())))
	first := s.segments[0]
	for _, path := range []string{s.dir + "/" + stateFile, s.dir + "/" + copyFile, first.path + logExt, first.path + indexExt} {
		s.disk.Lose(path)
	}
	s.open()
	s.expectWhole(s.ID(), 0, 0, first.end)
}

func TestAnotherBatchIsNoRepair(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 1)
	s.disk.Flip(s.files(logExt)[0], int(s.active().logSize-1)*8)
	Equal(t, s.records(0)[0].Damaged, true)
	other := itemOf(streams[0], s.spans[0].Range)
	other.Body[0]++
	Is(t, s.Repair(other), ErrOtherBatch)
	Equal(t, s.records(0)[0].Damaged, true)
}

func TestWithNoRecordOfWhatWasDroppedCursorsAreRefused(t *testing.T) {
	s := filled(t)
	cursor := s.CursorAtEnd()
	s.stop()
	s.disk.Flip(s.dir+"/"+stateFile, 100)
	s.disk.Lose(s.dir + "/" + copyFile)
	s.open()
	_, err := s.Resolve(cursor)
	Is(t, err, ErrOtherLog)
	Contains(t, fmt.Sprint(s.reports), "refused from now on")
	Equal(t, fmt.Sprint(s.messages(Resume{Offset: s.First()})), fmt.Sprint(s.due(s.First())))
}

func TestALargeBodyNeverYieldsAWrongByte(t *testing.T) {
	s := newSubject(t, 16<<20)
	item := itemOf(streams[0], Span{}.Range)
	item.First, item.Last, item.Body = 1, 1, []byte(strings.Repeat("large", blockSize))
	Must(s.Append(item))
	opened := Must(s.OpenBody(0))
	got := make([]byte, opened.Size())
	Must(opened.ReadAt(got, 0))
	Equal(t, string(got) == string(item.Body), true)

	s.disk.Flip(s.files(logExt)[0], 2*blockSize*8)
	_, err := opened.ReadAt(got, 0)
	Is(t, err, ErrBodyGone)
	_, err = s.OpenBody(0)
	Is(t, err, ErrMoved)
	Equal(t, s.ledger.Get(streams[0]).Holds(1), false)
}
