package topic

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

func TestWantsDoNotPileUpForAPeerThatNeverReads(t *testing.T) {
	e, topic := newEngine(t)
	m := connect(t, e, "deaf")
	for round := range 5 {
		frame := &wire.Sync{Topic: "t", Replace: true, Complete: true}
		for i := range 100 {
			frame.Heads = append(frame.Heads, &wire.Head{Publisher: []byte(ID(fmt.Sprint(round, "-", i))), Epoch: 1, Last: 1})
		}
		m.send(frame)
	}
	m.send(&wire.Sync{}) // the pipe takes this once the last has been handled
	topic.mu.Lock()
	defer topic.mu.Unlock()
	Equal(t, len(topic.feeds), 1)
	for _, f := range topic.feeds {
		Equal(t, len(f.wants), 100)
	}
}

func TestAnAuthorThatCannotBeStoredIsCountedAndBlocksNoReader(t *testing.T) {
	_, topic := newEngine(t)
	_, err := topic.Record(peer.ID(strings.Repeat("x", wire.MaxID+1)), []byte("1"))
	Contains(t, fmt.Sprint(err), "too long")
	Must(topic.Record(ID("a"), []byte("2")))
	expect(t, topic.ReadOldest(), "2")
	Equal(t, topic.Stats().Missed, 1)
}

func TestAStoredBatchThatMakesNoSenseIsAGap(t *testing.T) {
	_, topic := newEngine(t)
	topic.mu.Lock()
	err := topic.store(time.Now(), msglog.Batch, theirs, stream.Range{First: 1, Last: 3}, []byte("nonsense"), nil, msglog.Notes{})
	topic.mu.Unlock()
	Check(t, err)
	Must(topic.Record(ID("a"), []byte("next")))
	r := topic.ReadOldest()
	Equal(t, *Must(r.Next(Context(t))).Gap, stream.Range{First: 1, Last: 3})
	expect(t, r, "next")
}

func TestTopicsAreBounded(t *testing.T) {
	e, topic := newEngine(t)
	e.mu.Lock()
	for i := range MaxTopics - 1 {
		e.topics[fmt.Sprint(i)] = topic // a log for each would only be slow
	}
	e.mu.Unlock()
	_, err := e.Follow("one-more")
	Is(t, err, ErrTooMany)
	Equal(t, Must(e.Follow("t")), topic)
}
