package muster_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestTheFirstMillisecondAndTheSameBytesTwice(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	r := a.read("t")
	b := plan(t, "b", a.address()).start()
	receipt := b.publish("t", "same", "same", "")
	r.expect("same", "same")
	m := r.next()
	Equal(t, muster.Receipt{From: m.From, Epoch: m.Epoch, Seq: m.Seq, Count: 1}, receipt)
	Equal(t, m.Seq, 3)
}

func TestFromNowSkipsWhatTheClusterHas(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, b := nodes[0], nodes[1]
	a.publish("t", numbered(1, 100, 0)...)
	// b does not follow the topic yet, so the old messages are still to arrive.
	r := b.read("t", muster.FromNow())
	a.publish("t", "new")
	r.expect("new")
	b.read("t").expect("1")
}

func TestManyGoroutinesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	var wg sync.WaitGroup
	for g := range 32 {
		wg.Go(func() {
			for i := range 100 {
				if _, err := nodes[0].Publish(t.Context(), "t", fmt.Append(nil, g, " ", i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	defer wg.Wait()
	r, next := nodes[1].read("t"), [32]int{}
	for seq := range uint64(3200) {
		m := r.next()
		var g, i int
		Must(fmt.Sscan(string(m.Data), &g, &i))
		Equal(t, i, next[g])
		Equal(t, m.Seq, seq+1)
		next[g]++
	}
}

func batchOf(bodies []string) (messages [][]byte) {
	for _, body := range bodies {
		messages = append(messages, []byte(body))
	}
	return messages
}

func TestABurstIsNotDroppedAndAStalledReaderHoldsUpNobody(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	bodies := numbered(1, 100_000, 64)
	stalled := nodes[1].read("t")
	Equal(t, Must(nodes[0].PublishBatch(Context(t), "t", batchOf(bodies), muster.Acks(1))).Seq, 100_000)
	nodes[1].read("t").expect(bodies...)
	stalled.expect(bodies...)
}

func TestCatchUpFromAnyPeerOnceThePublisherIsGone(t *testing.T) {
	t.Parallel()
	rsa, _, err := crypto.GenerateRSAKeyPair(2048, rand.Reader)
	Check(t, err)
	for name, key := range map[string]crypto.PrivKey{"ed25519": KeyOf("publisher"), "rsa": rsa} {
		t.Run(name, func(t *testing.T) {
			holder := plan(t, "holder").with(following("t")).start()
			publisher := plan(t, "publisher", holder.address()).with(func(c *muster.Config) { c.Key = key })
			// Each run is an epoch, and Close hands its messages over.
			for run := range 3 {
				whole(t, holder, publisher.start())
				publisher.publish("t", numbered(10*run+1, 10*run+10, 0)...)
				publisher.stop()
			}
			late := plan(t, "late", holder.address()).with(following("t")).start()
			Check(t, late.WaitReady(Context(t)))
			Equal(t, late.topic("t").Received, 30)
			late.read("t").expect(numbered(1, 30, 0)...)
		})
	}
}

func TestReadinessDoesNotWaitForAStreamThatNeverPauses(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	ctx, stop := context.WithCancel(Context(t))
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		for ctx.Err() == nil {
			_, _ = a.Publish(ctx, "t", nil)
		}
	})
	before := a.publish("t", numbered(1, 200, 0)...).Seq
	b := plan(t, "b", a.address(), freeAddress()).with(following("t")).start()
	Check(t, b.WaitReady(ctx))
	Equal(t, b.topic("t").Received >= before, true)
}

func TestAcks(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 3, following("t"))
	a := nodes[0]
	Must(a.Publish(Context(t), "t", []byte("held"), muster.Acks(2)))
	Equal(t, nodes[1].topic("t").Received+nodes[2].topic("t").Received, 2)

	nodes[2].stop()
	short, cancel := context.WithTimeout(Context(t), 200*time.Millisecond)
	defer cancel()
	receipt, err := a.Publish(short, "t", []byte("late"), muster.Acks(2))
	Is(t, err, muster.ErrUnconfirmed)
	Contains(t, err.Error(), "may still arrive")
	Equal(t, receipt.Seq, 2)
	nodes[2].start().read("t").expect("held", "late")
}

func TestARetryWithAKeyPublishesNothingNew(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	large := batchOf(numbered(1, 10, 100<<10)) // several batches
	send := func(key string, messages [][]byte) muster.Receipt {
		return Must(a.PublishBatch(t.Context(), "t", messages, muster.IdempotencyKey(key)))
	}
	first := send("one", large)
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() { send("two", large[:1]) })
	}
	wg.Wait()
	Equal(t, send("one", large), first)
	a.stop().start()
	Equal(t, send("one", large), first)
	Equal(t, send("two", large[:1]).Seq, 11)
	Equal(t, a.topic("t").Retained, 11)
}

func TestWhatIsRefused(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, func(c *muster.Config) {
		if c.Name == "a" {
			c.MaxMessageBytes = 16 << 20
		}
	})
	a, b, ctx := nodes[0], nodes[1], Context(t)
	_, err := b.PublishBatch(ctx, "t", [][]byte{{1}, make([]byte, 1<<20+1)})
	Is(t, err, muster.ErrTooLarge)
	for _, name := range []string{"", "../x", "a/../b", "a b", "\x1b[0m", "é", strings.Repeat("x", 129)} {
		_, err := b.Publish(ctx, name, nil)
		Is(t, err, muster.ErrInvalid)
	}
	Equal(t, len(b.Status().Topics), 0)

	// A node's own limit does not keep it from following a node with a higher one.
	largest := strings.Repeat("x", 16<<20)
	a.publish("t", largest)
	b.read("t").expect(largest)

	a.publish("Case", "upper")
	a.publish("case", "lower")
	b.read("case").expect("lower")
	b.read("Case").expect("upper")

	_, err = b.stop().Publish(ctx, "t", nil)
	Is(t, err, muster.ErrClosed)
}

func TestAValidatorHidesMessagesAndStallsNothing(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, func(c *muster.Config) {
		if c.Name == "b" {
			c.Validator = func(m muster.Message) error { return Expect(m.Data[0] != '-', "it is negative") }
		}
	})
	a, b := nodes[0], nodes[1]
	Must(a.PublishBatch(t.Context(), "t", batchOf([]string{"1", "-2", "", "4"}))) // the empty one makes it panic
	b.read("t").expect("1", "4")
	Equal(t, b.topic("t").Rejected, 2)
	b.warns("message-rejected", "it is negative")
	_, err := b.Publish(t.Context(), "t", []byte("-5"))
	Is(t, err, muster.ErrRejected)
	b.stop().start().read("t").expect("1", "4")
}

func TestATopicStaysFollowedUntilItIsDropped(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	a, b := nodes[0], nodes[1]
	b.read("t")
	whole(t, a, b.stop().start())
	Must(a.Publish(Context(t), "t", []byte("1"), muster.Acks(1)))

	r := b.read("t")
	cursor := r.expect("1")
	Check(t, b.Unfollow("t"))
	_, err := r.Next(Context(t))
	Is(t, err, muster.ErrUnfollowed)
	a.hasFollowers("t", 0)
	Equal(t, len(b.stop().start().Status().Topics), 0)

	_, err = b.NewReader(Context(t), "t", muster.After(cursor))
	Is(t, err, muster.ErrCursor)
	a.publish("t", "2")
	b.read("t").expect("1", "2")
}
