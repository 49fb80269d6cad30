package topic

import (
	"bufio"
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/sched"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

var theirs = stream.ID{Publisher: ID("publisher"), Epoch: 1}

var usualRule = Rule{Retention: store.Retention{For: time.Hour, Bytes: 1 << 20}, GapAfter: 50 * time.Millisecond}

func testConfig(dir string, fsys disk.FS) Config {
	return Config{
		Dir: dir, Key: KeyOf("self"), Self: ID("self"), Topics: []string{"t"},
		Rule:       func(string) Rule { return usualRule },
		OnProgress: func() {}, OnStall: func() {}, OnTrouble: func(_, _, _ string) {},
		FS: fsys, Scheduler: sched.Real{}, Clock: time.Now,
	}
}

func openEngine(t testing.TB, cfg Config) (*Engine, *Topic) {
	e := Must(Open(t.Context(), cfg))
	t.Cleanup(func() { _ = e.Close() })
	e.SetMembers(0, false)
	return e, Must(e.Follow("t"))
}

func newEngine(t testing.TB) (*Engine, *Topic) {
	return openEngine(t, testConfig(t.TempDir(), disk.OS{}))
}

func oldest(t *testing.T, topic *Topic) *Reader { return Must(topic.ReadOldest(Context(t))) }

type pipe struct{ net.Conn }

func (p pipe) Reset() error { return p.Close() }

// member is a peer whose frames the test writes by hand.
type member struct {
	net.Conn
	t     testing.TB
	in    *bufio.Reader
	ended chan struct{}
	err   error // why, once it has ended
}

var links uint64

func connect(t testing.TB, e *Engine, name string) *member {
	ours, far := net.Pipe()
	m := &member{Conn: far, t: t, in: bufio.NewReader(far), ended: make(chan struct{})}
	links++
	source := replicator.Source{Peer: ID(name), Link: links}
	go func() {
		m.err = e.Serve(context.Background(), source, pipe{ours}, func() {})
		close(m.ended)
	}()
	t.Cleanup(func() {
		_ = far.Close()
		<-m.ended
	})
	return m
}

func (m *member) send(frames ...proto.Message) { Check(m.t, wire.Write(m, frames...)) }

func (m *member) claim(head *wire.Head) {
	head.Publisher, head.Epoch = []byte(theirs.Publisher), theirs.Epoch
	m.send(&wire.Sync{Topic: "t", Replace: true, Complete: true, Heads: []*wire.Head{head}})
}

// asked waits for a want, and returns from where.
func (m *member) asked() uint64 {
	Check(m.t, m.SetReadDeadline(time.Now().Add(Patience)))
	for {
		var frame wire.Sync
		if Check(m.t, wire.Read(m.in, &frame, wire.MaxFrame)); len(frame.GetWants()) > 0 && frame.GetWants()[0].GetFrom() > 0 {
			return frame.GetWants()[0].GetFrom()
		}
	}
}

func signed(signer, topic string, seq uint64, body string) *wire.Sync {
	encoded, _, err := batch.Encode(nil, batch.Header{Topic: topic, Stream: theirs, Range: stream.Range{First: seq}}, [][]byte{[]byte(body)}, KeyOf(signer))
	return &wire.Sync{Batch: Must(encoded, err)}
}

func expect(t *testing.T, r *Reader, bodies ...string) {
	t.Helper()
	for _, want := range bodies {
		m := Must(r.Next(Context(t)))
		Equal(t, m.Gap, nil)
		Equal(t, string(m.Data), want)
	}
}
