package store

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/sched"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
	"github.com/muster/muster/internal/topics/stream"
)

var streams = []stream.ID{{Publisher: "a", Epoch: 1}, {Publisher: "b", Epoch: 1}, {Publisher: "c", Epoch: 1}}

// clock is the real scheduler, with a time that the test moves.
type clock struct {
	sched.Real
	now time.Time
}

func (c *clock) Now() time.Time { return c.now }

// subject is a log on a disk in memory, and what has been put in it. The test's
// goroutine holds its lock throughout.
type subject struct {
	*Store
	t         testing.TB
	disk      *memdisk.Disk
	clock     *clock
	monitor   *sched.Monitor
	retention Retention
	spans     []Span
	reports   []string
}

func newSubject(t testing.TB, retainBytes int64) *subject {
	s := &subject{t: t, clock: &clock{now: time.Unix(1e9, 0)}, retention: Retention{time.Hour, retainBytes}}
	s.disk = memdisk.New(s.clock.Now)
	s.monitor = &sched.Monitor{Scheduler: s.clock}
	s.monitor.Lock()
	s.open()
	return s
}

func (s *subject) tryOpen() (err error) {
	report := func(message string) { s.reports = append(s.reports, message) }
	s.Store, err = Open(Config{
		FS: s.disk.Mount(), Monitor: s.monitor, Root: "/topics", Topic: "T", Retention: s.retention,
		OnChange: func() {}, OnError: func(error) {}, OnDamage: report, OnReset: report,
	})
	return err
}

func (s *subject) open() {
	s.t.Helper()
	Check(s.t, s.tryOpen())
}

// kill ends the process, with nothing flushed or saved first.
func (s *subject) kill() {
	s.monitor.Join()
	s.disk.Kill()
}

func (s *subject) stop() {
	s.Stop()
	s.monitor.Join()
	Check(s.t, s.Close(true))
}

// tick lets time pass, and waits for the upkeep that is then due.
func (s *subject) tick(d time.Duration) {
	s.monitor.Join()
	s.clock.now = s.clock.now.Add(d)
	s.Tick(d, stream.ID{}, func(peer.ID) bool { return false })
	s.monitor.Join()
}

func body(id stream.ID, r stream.Range) []byte { return bytes.Repeat(fmt.Append(nil, id, r), 4) }

func itemOf(id stream.ID, r stream.Range) Item {
	return Item{Kind: Batch, Stream: id, Range: r, Body: body(id, r)}
}

// add appends a batch of count messages, and returns the cursor after it.
func (s *subject) add(id stream.ID, count uint64) Cursor {
	s.t.Helper()
	first := s.ledger.Last(id) + 1
	span := Span{Kind: Batch, Offset: s.End(), Stream: id, Range: stream.Range{First: first, Last: first + count - 1}}
	Must(s.Append(itemOf(id, span.Range)))
	span.Tag = s.CursorAtEnd().Tag
	s.spans = append(s.spans, span)
	return s.CursorAtEnd()
}

// files returns the paths that end in a suffix.
func (s *subject) files(suffix string) []string {
	return slices.DeleteFunc(s.disk.Files(), func(path string) bool { return !strings.HasSuffix(path, suffix) })
}

// records reads the log from an offset to its end.
func (s *subject) records(offset uint64) (all []Record) {
	s.t.Helper()
	for offset < s.End() {
		some, err := s.Read(Query{Offset: offset, Bytes: 1 << 10}, nil)
		if errors.Is(err, ErrMoved) {
			continue
		}
		Check(s.t, err)
		for _, r := range some {
			if r.Kind == Batch && !r.Damaged {
				Equal(s.t, string(r.Body), string(body(r.Stream, r.Range)))
			}
			all = append(all, r)
			offset = r.End()
		}
	}
	return all
}

// giveBack plays peers that hold everything, and returns how many batches they repaired.
func (s *subject) giveBack() (repaired int) {
	s.t.Helper()
	s.records(s.First())
	for _, span := range s.spans {
		if state := s.ledger.Get(span.Stream); state != nil && state.Wanted.Has(span.First) {
			Check(s.t, s.Repair(itemOf(span.Stream, span.Range)))
			repaired++
		}
	}
	return repaired
}

// messages lists each message from a place on that is not skipped, in sorted order.
func (s *subject) messages(from Resume) (all []string) {
	s.t.Helper()
	skip := map[stream.ID]uint64{}
	for _, at := range from.Skip {
		skip[at.ID] = at.Seq
	}
	for _, r := range s.records(from.Offset) {
		Equal(s.t, r.Kind == Batch && !r.Damaged, true)
		span := r.From(max(r.Offset, from.Offset))
		for seq := max(span.First, skip[r.Stream]+1); seq <= r.Last; seq++ {
			all = append(all, fmt.Sprint(string(r.Stream.Publisher), seq))
		}
	}
	slices.Sort(all)
	return all
}

// due lists, in the same way, the messages that were added from an offset on.
func (s *subject) due(offset uint64) (all []string) {
	for _, span := range s.spans {
		for at := max(span.Offset, offset); at < span.End(); at++ {
			all = append(all, fmt.Sprint(string(span.Stream.Publisher), span.From(at).First))
		}
	}
	slices.Sort(all)
	return all
}

// expectAfter checks that a cursor yields just what was added after it.
func (s *subject) expectAfter(c Cursor) {
	s.t.Helper()
	resume, err := s.Resolve(c)
	Check(s.t, err)
	Equal(s.t, fmt.Sprint(s.messages(resume)), fmt.Sprint(s.due(c.Offset)))
}
