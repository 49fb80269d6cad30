package store

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster/internal/atomicfile"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
	"github.com/muster/muster/internal/topics/stream"
)

func TestAppendsTrimsAndCrashesInAnyOrder(t *testing.T) {
	for seed := range uint64(12) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newSubject(t, 16<<10)
		for range 300 {
			switch r.IntN(20) {
			case 0:
				s.kill()
				s.open()
			case 1:
				s.tick(time.Second)
				Equal(t, s.Bytes() <= 16<<10, true)
			default:
				s.add(streams[r.IntN(2)], 1+r.Uint64N(3))
			}
		}
		s.kill()
		s.open()
		Equal(t, s.First() > 0, true)
		Equal(t, fmt.Sprint(s.messages(Resume{Offset: s.First()})), fmt.Sprint(s.due(s.First())))
		for _, span := range s.spans {
			if span.Offset < s.First() {
				dropped := s.Dropped(span.Offset).From(span.Offset)
				Equal(t, dropped.Stream == span.Stream && dropped.First == span.First, true)
				Equal(t, s.ledger.Get(span.Stream).Holds(span.Last), false)
			}
		}
		Equal(t, len(s.reports), 0)
	}
}

func TestATornTailIsCutOffAtAnyByte(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 1)
	whole := int(s.active().logSize)
	for keep := 0; ; keep++ {
		s.add(streams[0], 2)
		if whole+keep == int(s.active().logSize) {
			break
		}
		s.kill()
		s.disk.Shorten(s.files(logExt)[0], whole+keep)
		s.open()
		s.spans = s.spans[:1]
		Equal(t, s.End(), 1)
		Equal(t, s.ledger.Last(streams[0]), 1)
	}
	Equal(t, fmt.Sprint(s.messages(Resume{})), "[a1 a2 a3]")
	Equal(t, len(s.reports), 0)
}

func TestRetentionByAge(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 3)
	s.tick(59 * time.Minute)
	Equal(t, s.First(), 0)
	s.tick(2 * time.Minute)
	s.kill()
	s.open()
	Equal(t, fmt.Sprint(s.First(), s.Bytes(), s.ledger.Last(streams[0])), "3 0 3")
}

func TestRetentionMakesRoomOnAFullDiskAndACrashThenIsNoDamage(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 3)
	s.tick(30 * time.Minute)
	s.add(streams[0], 1)
	s.tick(time.Second)
	s.disk.SetHook(func(op memdisk.Op, path string) error {
		if op == memdisk.Write && strings.HasSuffix(path, ".new") {
			return syscall.ENOSPC
		}
		return nil
	})
	s.tick(31 * time.Minute)
	Equal(t, s.disk.Has(body(streams[0], s.spans[0].Range), false), false)

	s.kill()
	s.open()
	Equal(t, s.First(), 3)
	Equal(t, s.Dropped(0).Range, s.spans[0].Range)
	Equal(t, len(s.reports), 0)
}

func TestOnlyTheNewestKeysAreRemembered(t *testing.T) {
	s, keys := newSubject(t, 16<<20), make([]stream.Keyed, MaxKeys+1)
	for i := range keys {
		le.PutUint32(keys[i].Key[:], uint32(i))
	}
	Must(s.Append(Item{Kind: Batch, Stream: streams[0], Range: stream.Range{First: 1, Last: 1}, Notes: Notes{Keys: keys}}))
	s.kill()
	s.open()
	_, oldest := s.Lookup(keys[0].Key)
	_, next := s.Lookup(keys[1].Key)
	Equal(t, fmt.Sprint(oldest, next, len(s.keys.places)), fmt.Sprint(false, true, MaxKeys))
}

func TestANewerLogIsRefused(t *testing.T) {
	s := newSubject(t, 1<<20)
	dir := s.dir
	Check(t, atomicfile.WriteOn(s.FS, dir+"/"+metaFile, []byte(`{"version":2}`)))
	_, err := TopicOf(s.FS, dir)
	Is(t, err, ErrNewer)
	Is(t, s.tryOpen(), ErrNewer)
}

// Linux reports a failed write-back once, and then treats the pages as clean.
func TestAFlushAfterAFailedOneWritesTheBytesAgain(t *testing.T) {
	for _, restart := range []bool{false, true} {
		s := newSubject(t, 1<<20)
		s.add(streams[0], 1)
		s.disk.SetHook(func(op memdisk.Op, _ string) error { return Expect(op != memdisk.Sync, "%w", syscall.EIO) })
		Is(t, s.AwaitDurable(t.Context(), s.End()), syscall.EIO)
		s.monitor.Join()
		s.disk.SetHook(nil)
		if restart {
			s.kill()
			s.open()
		}

		Check(t, s.AwaitDurable(t.Context(), s.End()))
		if !restart {
			Is(t, s.Health().SyncFailed, syscall.EIO)
		}
		s.monitor.Join()
		s.disk.CutPower(nil)
		s.open()
		Equal(t, fmt.Sprint(s.messages(Resume{})), "[a1]")
	}
}

// Whichever call fails while the log opens, it is an error and never an empty log.
func TestAnErrorIsNeverTakenForAnAnswer(t *testing.T) {
	s := filled(t)
	id, end := s.ID(), s.End()
	s.stop()
	for failing := int64(1); ; failing++ {
		var calls atomic.Int64
		s.disk.SetHook(func(memdisk.Op, string) error { return Expect(calls.Add(1) != failing, "%w", syscall.EIO) })
		if err := s.tryOpen(); err != nil {
			Is(t, err, syscall.EIO)
			continue
		}
		Equal(t, fmt.Sprint(s.ID(), s.End(), s.ledger.Wanting(), s.reports), fmt.Sprint(id, end, " [] []"))
		if calls.Load() < failing {
			break
		}
	}

	s.disk.SetHook(func(op memdisk.Op, _ string) error { return Expect(op != memdisk.Read, "%w", syscall.EIO) })
	last := s.spans[len(s.spans)-1]
	_, err := s.Read(Query{Offset: last.Offset}, nil)
	Is(t, err, syscall.EIO)
	Equal(t, s.ledger.Get(last.Stream).Holds(last.First), true)
	s.disk.SetHook(nil)
	s.expectAfter(Cursor{Log: id, Offset: s.First()})
	Equal(t, len(s.ledger.Wanting()), 0)
}

func TestALogThatCannotFlushForWantOfDescriptorsGivesItsOwnUp(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 1)
	s.add(streams[0], 1)
	Equal(t, s.disk.OpenFiles(), 1)
	s.disk.SetHook(func(op memdisk.Op, _ string) error {
		return Expect(op != memdisk.Open || s.disk.OpenFiles() == 0, "%w", syscall.EMFILE)
	})
	Is(t, s.AwaitDurable(t.Context(), s.End()), syscall.EMFILE)
	s.monitor.Join()
	s.add(streams[0], 1)
	Check(t, s.AwaitDurable(t.Context(), s.End()))
	Equal(t, s.Health().SyncFailed, nil)
}

// resum mends the checksum of a file's first entry, so that a mutation gets past it.
func resum(data []byte) []byte {
	data = slices.Clone(data)
	if len(data) >= fixedHead {
		le.PutUint32(data, checksum(data[4:min(max(int(le.Uint32(data[4:])), 4), len(data))]))
	}
	return data
}

func FuzzOpen(f *testing.F) {
	s := newSubject(f, 1<<20)
	s.add(streams[0], 2)
	cursor := s.add(streams[1], 1)
	s.stop()
	first, state := s.segments[0].path, s.dir+"/"+stateFile
	f.Add(s.disk.Content(first+logExt), s.disk.Content(first+indexExt), []byte{}, s.disk.Content(state), cursor.Tag, cursor.Offset)
	f.Fuzz(func(t *testing.T, log, index, patch, saved []byte, tag, offset uint64) {
		s := newSubject(t, 1<<20)
		saved = slices.Clone(saved)
		if len(saved) >= 4 {
			le.PutUint32(saved, checksum(saved[4:]))
		}
		for path, data := range map[string][]byte{first + logExt: resum(log), first + indexExt: resum(index), first + patchExt: resum(patch), state: saved} {
			Check(t, atomicfile.WriteOn(s.FS, path, data))
		}
		if s.tryOpen() != nil {
			return
		}
		for at := s.First(); at < s.End(); {
			span := Must(s.spanAt(at))
			Equal(t, span.End() > at, true)
			at = span.End()
		}
		if resume, err := s.Resolve(Cursor{s.ID(), tag, offset}); err == nil {
			Equal(t, resume.Offset <= s.End(), true)
		}
	})
}

func TestAHeavyLogIsFlushedBeforeItsSecondIsUp(t *testing.T) {
	s := newSubject(t, 1<<30)
	const mebibytes = flushBytes >> 20
	for seq := uint64(1); seq <= mebibytes; seq++ {
		Equal(t, s.Durable(), 0)
		Must(s.Append(Item{Kind: Batch, Stream: streams[0], Range: stream.Range{First: seq, Last: seq}, Body: make([]byte, 1<<20)}))
		s.monitor.Join()
	}
	Equal(t, s.Durable(), mebibytes)
}
