package muster_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

func TestOrderHoldsAcrossAnUnfollowWhateverTheClockDoes(t *testing.T) {
	t.Parallel()
	var topics []string
	for i := range 12 {
		topics = append(topics, fmt.Sprint("t", i))
	}
	holder := plan(t, "holder").with(following(topics...)).start()
	a := plan(t, "a", holder.address())
	stopped := time.Now()
	a.now = func() time.Time { return stopped }
	a.start()
	for _, topic := range topics {
		Must(a.Publish(Context(t), topic, []byte("1"), muster.Acks(1)))
		Check(t, a.Unfollow(topic))
		Must(a.Publish(Context(t), topic, []byte("2"), muster.Acks(1)))
	}
	later := plan(t, "later", holder.address()).start()
	for _, topic := range topics {
		later.read(topic).expect("1", "2")
	}
}

func TestFromNowStraightAfterTheStart(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	a.publish("t", numbered(1, 100, 0)...)
	r := plan(t, "b", a.address()).start().read("t", muster.FromNow())
	a.publish("t", "new")
	r.expect("new")
}

func TestACursorFromNowSkipsTheBacklogThatWasStillToCome(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	a.start().publish("t", numbered(1, 10, 100<<10)...)
	b := plan(t, "b", a.address()).start()
	whole(t, a.node, b)
	release := a.stall(func(op memdisk.Op, _ string) bool { return op == memdisk.Read })
	cursor := b.read("t", muster.FromNow()).Cursor()
	b.stop()
	release()

	a.publish("t", "new", "newer")
	cursor = b.start().read("t", muster.After(cursor)).expect("new")
	b.read("t", muster.After(cursor)).expect("newer")
}

func TestAHandlerCanPublishWhileItsNodeDrains(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	a, b := nodes[0], nodes[1]
	closed := make(chan error, 1)
	b.Handle("order", func(ctx context.Context, _ peer.ID, _ []byte) ([]byte, error) {
		go func() { closed <- b.Close() }()
		for e := range b.Events(ctx) {
			if e.Message == "it is draining" {
				break
			}
		}
		_, err := b.Publish(ctx, "t", []byte("done"))
		return nil, err
	})
	_, err := a.Request(Context(t), b.id(), "order", nil)
	Check(t, err)
	Check(t, <-closed)
	Equal(t, a.topic("t").Received, 1)
}

func TestAStopNamesTheTopicsWhoseMessagesNoPeerHas(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("shared", "idle"))
	a := nodes[0]
	Must(a.Publish(Context(t), "shared", nil, muster.Acks(1)))
	nodes[1].stop()
	a.hasFollowers("shared", 0)
	a.publish("alone", "1")
	Contains(t, a.stop().log.String(), "no peer confirmed", "topics=[alone]")
}

func TestFromNowFailsIfThePeersCouldNotBeAsked(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	a.stall(func(_ memdisk.Op, path string) bool { return strings.Contains(path, "/t-") })
	b := plan(t, "b", a.start().address()).start()
	b.sees(a.node, "connected")
	_, err := b.NewReader(briefly(t), "t", muster.FromNow())
	Is(t, err, context.DeadlineExceeded)
}

func TestAValidatorCanUnfollowItsTopic(t *testing.T) {
	t.Parallel()
	unfollowed := make(chan error, 1)
	var self atomic.Pointer[muster.Node]
	a := plan(t, "a").with(following("t"))
	a.cfg.Validator = func(muster.Message) error {
		unfollowed <- self.Load().Unfollow("t")
		return nil
	}
	self.Store(a.start().Node)
	Must(plan(t, "b", a.address()).start().PublishBatch(Context(t), "t", batchOf(numbered(1, 3, 0))))
	select {
	case err := <-unfollowed:
		Check(t, err)
	case <-Context(t).Done():
		t.Fatal("Unfollow waits for the validator that called it")
	}
	a.stop()
	Equal(t, len(unfollowed), 0)
}
