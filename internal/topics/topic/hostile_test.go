package topic

import (
	"encoding/binary"
	"io"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// These tests play an admitted member that breaks the rules.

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
	expect(t, oldest(t, topic), "real")
}

func TestReplayedSkippedAndMisdirectedBatchesAreIgnored(t *testing.T) {
	e, topic := newEngine(t)
	m := connect(t, e, "member")
	m.claim(&wire.Head{Last: 3})
	m.asked()
	real := func(seq uint64, body string) *wire.Sync { return signed("publisher", "t", seq, body) }
	m.send(signed("publisher", "other", 1, "elsewhere"), real(1, "1"), real(1, "1"), real(3, "early"), real(2, "2"), real(1, "1"), real(3, "3"))
	expect(t, oldest(t, topic), "1", "2", "3")
	Equal(t, topic.Stats().Retained, 3)
}

func TestAnAbsurdHeadMakesNoGapAndBlocksNobody(t *testing.T) {
	e, topic := newEngine(t)
	const far = 1 << 60
	falseSeal := Must(wire.Field(signed("forger", "t", far, "1").GetBatch(), 1))
	connect(t, e, "says all is dropped").claim(&wire.Head{Last: far, Holes: []*wire.Range{{First: 1, Last: far}}, Seal: falseSeal})
	Eventually(t, func() error {
		return Expect(e.CaughtUp() && len(topic.Stats().Followers) == 1, "it still believes the head")
	})
	Equal(t, topic.Stats().Gaps+topic.Stats().Lag, 0)

	silent := connect(t, e, "never delivers")
	silent.claim(&wire.Head{Last: far})
	silent.asked()
	honest := connect(t, e, "honest")
	honest.claim(&wire.Head{Last: 1})
	honest.asked()
	honest.send(signed("publisher", "t", 1, "1"))
	expect(t, oldest(t, topic), "1")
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
