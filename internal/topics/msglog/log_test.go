package msglog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
)

var streams = []stream.ID{{Publisher: "a", Epoch: 1}, {Publisher: "b", Epoch: 1}}

// subject is a log, and what has been put in it.
type subject struct {
	*Log
	t         testing.TB
	root      string
	retention Retention
	spans     []Span
}

func newSubject(t testing.TB, retainBytes int64) *subject {
	return (&subject{t: t, root: t.TempDir(), retention: Retention{time.Hour, retainBytes}}).open()
}

func (s *subject) open() *subject {
	var err error
	s.Log, _, err = Open(s.root, "t", s.retention, time.Now())
	Check(s.t, err)
	s.t.Cleanup(s.closeFiles)
	return s
}

// crash reopens the log, with nothing flushed or saved first.
func (s *subject) crash() {
	s.closeFiles()
	s.open()
}

func body(span Span) []byte { return bytes.Repeat(fmt.Append(nil, span.Stream, span.Range), 4) }

func (s *subject) add(id stream.ID, count uint64) {
	first := s.Ledger.Last(id) + 1
	span := Span{Batch, s.End(), s.run, id, stream.Range{First: first, Last: first + count - 1}}
	Check(s.t, s.Append(time.Now(), Batch, id, span.Range, body(span), nil, Notes{}))
	s.spans = append(s.spans, span)
}

// unreadable returns the spans that are retained and cannot be read, and checks the rest.
func (s *subject) unreadable() (bad []Span) {
	for _, span := range s.spans {
		if span.Offset < s.First() {
			got := s.Dropped(span.Offset)
			Equal(s.t, got.Stream == span.Stream && got.First == span.First && got.Run == span.Run, true)
			Equal(s.t, s.Ledger.Get(span.Stream).Holds(span.Last), false)
			continue
		}
		r := Must(s.At(span.End() - 1))
		if r.Kind == Unknown {
			bad = append(bad, span)
			continue
		}
		found, _ := s.Find(span.Stream, span.Last)
		Equal(s.t, r.Span, span)
		Equal(s.t, found.Span, span)
		if got, err := r.Read(nil); errors.Is(err, ErrDamaged) {
			bad = append(bad, span)
		} else {
			Equal(s.t, string(got), string(body(span)))
		}
	}
	return bad
}

func TestAppendsTrimsAndCrashesInAnyOrder(t *testing.T) {
	for seed := range uint64(12) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newSubject(t, 16<<10)
		for range 300 {
			switch r.IntN(30) {
			case 0:
				s.crash()
			case 1:
				if chore := s.Trim(time.Now()); chore != nil {
					Check(t, chore())
					s.Trimmed()
				}
				Equal(t, s.Bytes() <= 16<<10, true)
			case 2: // the process dies in mid-trim, with the bodies gone and the state not saved
				if len(s.segments) > 1 {
					Check(t, os.Remove(s.segments[0].logPath()))
					s.crash()
				}
			case 3:
				s.Cool()
			default:
				s.add(streams[r.IntN(2)], 1+r.Uint64N(3))
			}
		}
		s.crash()
		Equal(t, len(s.unreadable()), 0)
		Equal(t, s.First() > 0 && s.End() == s.spans[len(s.spans)-1].End(), true)
	}
}

func TestATornTailIsCutOffAtAnyByte(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 1)
	whole := s.active().size
	for keep := int64(0); ; keep++ {
		s.add(streams[0], 2)
		if whole+keep == s.active().size {
			break
		}
		Check(t, os.Truncate(s.active().logPath(), whole+keep))
		s.crash()
		s.spans = s.spans[:1]
		Equal(t, s.End()+s.Ledger.Last(streams[0]), 2)
		Equal(t, Must(os.Stat(s.active().logPath())).Size(), whole)
	}
	Equal(t, len(s.unreadable()), 0)
}

func spoil(t *testing.T, path string, at int) {
	data := Must(os.ReadFile(path))
	data[at%len(data)] ^= 0x40
	Check(t, os.WriteFile(path, data, 0o600))
}

func TestOneBadByteAnywhereCostsOneRecordAtMost(t *testing.T) {
	repairs := 0
	for seed := range uint64(60) {
		r, s := rand.New(rand.NewPCG(seed, 0)), newSubject(t, 64<<10)
		for range 40 {
			s.add(streams[r.IntN(2)], 2)
		}
		files := Must(filepath.Glob(s.dir + "/0*"))
		spoil(t, files[r.IntN(len(files))], r.Int())
		s.crash()
		bad := s.unreadable()
		Equal(t, len(bad) <= 1, true)
		for _, span := range bad {
			record := Must(s.At(span.Offset))
			Equal(t, s.Repair(record, []byte("another batch")) != nil, true)
			Check(t, s.Repair(record, body(span)))
			repairs++
		}
		Equal(t, len(s.unreadable()), 0)
	}
	Equal(t, repairs > 0, true)
}

func TestASegmentAndItsIndexDamagedTogether(t *testing.T) {
	s := newSubject(t, 1<<20)
	for range 5 {
		s.add(streams[0], 1)
	}
	Check(t, os.Remove(s.active().indexPath()))
	spoil(t, s.active().logPath(), int(s.active().entries[2].pos)+20)
	s.crash()
	Equal(t, fmt.Sprint(s.unreadable()), fmt.Sprint(s.spans[2:3]))
	Equal(t, s.Ledger.Get(streams[0]).Holds(3), false)
}

func TestRetentionByAge(t *testing.T) {
	s := newSubject(t, 1<<20)
	s.add(streams[0], 3)
	Equal(t, s.Trim(time.Now().Add(59*time.Minute)) == nil, true)
	Check(t, s.Trim(time.Now().Add(61*time.Minute))())
	s.crash()
	Equal(t, s.First() == 3 && s.Bytes() == 0 && s.Ledger.Last(streams[0]) == 3, true)
}

func TestOnlyTheNewestKeysAreRemembered(t *testing.T) {
	s, keys := newSubject(t, 16<<20), make([]Keyed, MaxKeys+1)
	for i := range keys {
		le.PutUint32(keys[i].Key[:], uint32(i))
	}
	Check(t, s.Append(time.Now(), Batch, streams[0], stream.Range{First: 1, Last: 1}, nil, nil, Notes{Keys: keys}))
	s.crash()
	_, oldest := s.Lookup(keys[0].Key)
	_, next := s.Lookup(keys[1].Key)
	Equal(t, fmt.Sprint(oldest, next, len(s.keys)), fmt.Sprint(false, true, MaxKeys))
}

func TestANewerLogIsRefused(t *testing.T) {
	s := newSubject(t, 1<<20)
	Check(t, os.WriteFile(filepath.Join(s.dir, metaFile), []byte(`{"version":2}`), 0o600))
	_, _, err := List(s.root)
	Is(t, err, ErrNewer)
}

// resum mends the first entry's checksum, so that a mutation gets past it.
func resum(data []byte) []byte {
	if data = slices.Clone(data); len(data) >= fixedHead {
		le.PutUint32(data, checksum(data[4:min(max(int(le.Uint32(data[4:])), 4), len(data))]))
	}
	return data
}

func FuzzOpen(f *testing.F) {
	s := newSubject(f, 1<<20)
	s.add(streams[0], 2)
	s.add(streams[1], 1)
	f.Add(Must(os.ReadFile(s.active().logPath())), Must(os.ReadFile(s.active().indexPath())), Must(s.encodeState()))
	f.Fuzz(func(t *testing.T, segment, index, state []byte) {
		s.t = t
		s.closeFiles()
		for _, path := range Must(filepath.Glob(s.dir + "/0*")) {
			Check(t, os.Remove(path))
		}
		first, segment, index, state := segmentPath(s.dir, 0), resum(segment), resum(index), slices.Clone(state)
		if len(state) >= 4 {
			le.PutUint32(state, checksum(state[4:]))
		}
		Check(t, errors.Join(os.WriteFile(first+".log", segment, 0o600), os.WriteFile(first+".idx", index, 0o600), os.WriteFile(s.statePath(), state, 0o600)))
		s.open()
		for offset := s.First(); offset < s.End(); {
			r := Must(s.At(offset))
			Equal(t, r.End() > offset, true)
			offset = r.End()
		}
		s.add(streams[0], 1)
	})
}
