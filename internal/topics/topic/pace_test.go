package topic

import (
	"context"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/publisher"
	"github.com/muster/muster/internal/wire"
)

// The engine retains sixteen of these.
var sixteenth = [][]byte{make([]byte, 64<<10)}

func publish(ctx context.Context, topic *Topic, count int) (err error) {
	for i := 0; i < count && err == nil; i++ {
		_, _, err = topic.Publish(ctx, sixteenth, publisher.Options{})
	}
	return err
}

// follow connects a member that wants this node's messages, and reads none yet.
func follow(t *testing.T, e *Engine, topic *Topic) *member {
	place, _, err := topic.Publish(t.Context(), sixteenth, publisher.Options{})
	Check(t, err)
	m := connect(t, e, "follower")
	m.send(&wire.Sync{Topic: "t", Follow: true, Wants: []*wire.Want{{Publisher: []byte(ID("self")), Epoch: place.Epoch, From: 1}}})
	Eventually(t, func() error { return Expect(len(topic.Stats().Followers) == 1, "it does not follow") })
	return m
}

func TestAPeerThatNeverReadsHoldsUpNobody(t *testing.T) {
	e, topic := newEngine(t)
	follow(t, e, topic)
	Check(t, publish(Context(t), topic, 64))
	Eventually(t, func() error { return Expect(topic.Stats().Bytes <= 1<<20, "the log is kept for the peer") })
}

func TestAPublisherThatOutrunsAllItsFollowersGoesAtTheirPace(t *testing.T) {
	e, topic := newEngine(t)
	m, published := follow(t, e, topic), make(chan error, 1)
	Check(t, m.SetReadDeadline(time.Now().Add(Patience)))
	for next := uint64(1); next <= 48; {
		var frame wire.Sync
		if Check(t, wire.Read(m.in, &frame, wire.MaxFrame)); frame.GetBatch() == nil {
			continue
		}
		if Equal(t, Must(batch.Decode(frame.GetBatch())).First, next); next == 1 {
			go func() { published <- publish(t.Context(), topic, 47) }()
		}
		next++
		time.Sleep(3 * time.Second * (64 << 10) / (4 << 20)) // a third of the rate that a minority can hold it to
	}
	Check(t, <-published)
}

func TestEachWriterHasAShareOfTheLogForItsBacklog(t *testing.T) {
	e, topic := newEngine(t)
	Check(t, publish(Context(t), topic, 1))
	share := func() uint64 {
		topic.monitor.Lock()
		defer topic.monitor.Unlock()
		bytes, _ := publishing{topic}.Backlog(topic.replicator.Own())
		return bytes
	}
	Equal(t, share(), 512<<10)

	other := connect(t, e, "publisher")
	other.claim(&wire.Head{Last: 1})
	other.asked()
	other.send(signed("publisher", "t", 1, "from another writer"))
	Eventually(t, func() error { return Expect(topic.Stats().Received == 1, "it has not arrived") })
	Check(t, publish(Context(t), topic, 1))
	Equal(t, share(), 256<<10)
}
