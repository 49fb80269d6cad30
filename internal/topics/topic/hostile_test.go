package topic

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// These tests play an admitted member that breaks the rules.

var theirs = stream.ID{Publisher: ID("publisher"), Epoch: 1}

func newEngine(t testing.TB) (*Engine, *Topic) {
	e := Must(Open(Config{
		Dir: t.TempDir(), Key: KeyOf("self"), Self: ID("self"), Retention: msglog.Retention{For: time.Hour, Bytes: 1 << 20},
		OnProgress: func() {}, OnTrouble: func(string, string) {}, Now: time.Now,
	}))
	t.Cleanup(func() { _ = e.Close() })
	return e, Must(e.Follow("t"))
}

type pipe struct{ net.Conn }

func (p pipe) Reset() error { return p.Close() }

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
	source := catchup.Source{Peer: ID(name), Link: links}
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

func TestAForgedBatchIsRefusedAndFetchedFromAnother(t *testing.T) {
	e, topic := newEngine(t)
	forger := connect(t, e, "forger")
	forger.claim(&wire.Head{Last: 1})
	forger.asked()
	forger.send(signed("forger", "t", 1, "forged"))
	Eventually(t, func() error { return Expect(topic.Stats().Forged == 1, "it was not noticed") })

	honest := connect(t, e, "honest")
	honest.claim(&wire.Head{Last: 1})
	Equal(t, honest.asked(), 1)
	honest.send(signed("publisher", "t", 1, "real"))
	expect(t, topic.ReadOldest(), "real")
}

func TestReplayedSkippedAndMisdirectedBatchesAreIgnored(t *testing.T) {
	e, topic := newEngine(t)
	m := connect(t, e, "member")
	m.claim(&wire.Head{Last: 3})
	m.asked()
	real := func(seq uint64, body string) *wire.Sync { return signed("publisher", "t", seq, body) }
	m.send(signed("publisher", "other", 1, "elsewhere"), real(1, "1"), real(1, "1"), real(3, "early"), real(2, "2"), real(1, "1"), real(3, "3"))
	expect(t, topic.ReadOldest(), "1", "2", "3")
	Equal(t, topic.Stats().Retained, 3)
}

func TestAnAbsurdHeadMakesNoGapAndBlocksNobody(t *testing.T) {
	e, topic := newEngine(t)
	const far = 1 << 60
	realSeal := Must(wire.Field(signed("publisher", "t", 1, "1").GetBatch(), 1))
	connect(t, e, "says all is dropped").claim(&wire.Head{Last: far, Holes: []*wire.Range{{First: 1, Last: far}}, Seal: realSeal})
	Eventually(t, func() error { return Expect(e.CaughtUp(1), "it still believes the head") })
	Equal(t, topic.Stats().Gaps+topic.Stats().Lag, 0)

	silent := connect(t, e, "never delivers")
	silent.claim(&wire.Head{Last: far})
	silent.asked()
	honest := connect(t, e, "honest")
	honest.claim(&wire.Head{Last: 1})
	honest.asked()
	honest.send(signed("publisher", "t", 1, "1"))
	expect(t, topic.ReadOldest(), "1")
}

func TestWhatNoNodeWouldSendEndsTheConnection(t *testing.T) {
	e, _ := newEngine(t)
	frame := func(m *wire.Sync) []byte { return Must(wire.Append(nil, m)) }
	head := func(h *wire.Head) []byte { return frame(&wire.Sync{Topic: "t", Replace: true, Heads: []*wire.Head{h}}) }
	id := []byte(theirs.Publisher)
	many := &wire.Sync{Topic: "t", Replace: true}
	for epoch := range uint64(stream.MaxStreams + 10) {
		many.Heads = append(many.Heads, &wire.Head{Publisher: id, Epoch: epoch + 1, Last: 1})
	}
	for _, data := range [][]byte{
		binary.AppendUvarint(nil, wire.MaxFrame+1),
		frame(&wire.Sync{Batch: []byte("not a batch")}),
		frame(many),
		head(&wire.Head{Publisher: []byte("no ID"), Epoch: 1, Last: 1}),
		head(&wire.Head{Publisher: id, Epoch: 1, Last: 1 << 63}),
		head(&wire.Head{Publisher: id, Epoch: 1, Last: 5, Holes: []*wire.Range{{First: 4, Last: 9}}}),
	} {
		m := connect(t, e, "member")
		Must(m.Write(data))
		<-m.ended
		Is(t, m.err, ErrProtocol)
	}
}

func FuzzSession(f *testing.F) {
	id := []byte(theirs.Publisher)
	heads := &wire.Sync{Topic: "t", Follow: true, Replace: true, Complete: true, Heads: []*wire.Head{{Publisher: id, Epoch: 1, Last: 2, Holes: []*wire.Range{{First: 2, Last: 2}}}}}
	wants := []*wire.Want{{Publisher: id, Epoch: 1, From: 1}}
	var script []byte
	for _, m := range []*wire.Sync{heads, signed("publisher", "t", 1, "real"), {Topic: "t", Wants: wants, Fetches: wants, Confirm: true}, {Topic: "t", Unfollow: true}} {
		script = Must(wire.Append(script, m))
	}
	f.Add(script)
	e, topic := newEngine(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		m := connect(t, e, "member")
		go func() { _, _ = io.Copy(io.Discard, m) }()
		_, _ = m.Write(data)
		_ = m.Close()
		<-m.ended
		// Only the one batch has the publisher's signature.
		Equal(t, topic.Stats().Retained <= 1, true)
	})
}
