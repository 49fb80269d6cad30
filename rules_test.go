package muster_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

func TestAQuotaHoldsAFloodBack(t *testing.T) {
	t.Parallel()
	rule := muster.TopicRule{RetainFor: 30 * 24 * time.Hour, RetainBytes: 256 << 10, PublisherBytes: 64 << 10}
	nodes := cluster(t, 3, following("results"), ruled("results", rule))
	a, b, flooder := nodes[0], nodes[1], nodes[2]
	a.publish("results", "precious")

	t.Log("an honest node is told")
	var err error
	sent := 0
	for ; err == nil; sent++ {
		_, err = flooder.Publish(Context(t), "results", make([]byte, 4<<10), muster.Acks(2))
	}
	Is(t, err, muster.ErrQuota)
	Equal(t, sent-1, 14)

	t.Log("one that drops the rule is held to it by the others, which stay ready")
	flooder.reload(func(c *muster.Config) { c.TopicRules = nil })
	flooder.publish("results", numbered(1, 200, 4<<10)...)
	for _, n := range []*node{a, b} {
		n.warns("over-quota", "results", `"c"`)
		Equal(t, n.topic("results").LogBytes < 66<<10, true)
		Equal(t, fmt.Sprint(n.Ready(), n.topic("results").Lag, n.topic("results").Gaps), "true 0 0")
	}
	Equal(t, slices.Contains(b.bodies("results"), "precious"), true)

	t.Log("what was held back comes once there is room")
	b.reload(ruled("results", muster.TopicRule{PublisherBytes: 2 << 20}))
	Eventually(t, func() error { return Expect(b.topic("results").Retained == 215, "%+v", b.topic("results")) })
}

// bodies returns all that a topic has now.
func (n *node) bodies(topic string) (bodies []string) {
	r := n.read(topic)
	for range n.topic(topic).Retained {
		bodies = append(bodies, string(r.next().Data))
	}
	return bodies
}

func TestRetentionMakesRoomInAQuota(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	a, b := nodes[0], nodes[1]
	b.reload(ruled("t", muster.TopicRule{RetainFor: 300 * time.Millisecond, PublisherBytes: 8 << 10}))
	r := b.read("t")
	bodies := numbered(1, 9, 2<<10)
	a.publish("t", bodies...)
	r.expect(bodies...)
}

func TestALateFollowerHasRoomForWhatThePublisherHasRoomFor(t *testing.T) {
	t.Parallel()
	rule := muster.TopicRule{RetainFor: time.Hour, PublisherBytes: 16 << 10}
	a := plan(t, "a").with(following("t")).with(ruled("t", rule)).later(-time.Hour).start()
	late := plan(t, "late", a.address()).with(following("t")).with(ruled("t", rule)).start()
	r, bodies := late.read("t"), numbered(1, 6, 4<<10)
	a.publish("t", bodies[:3]...)
	r.expect(bodies[:3]...)

	// The publisher's copies expire, and the follower's do not.
	a.reload(ruled("t", muster.TopicRule{RetainFor: time.Millisecond}))
	Eventually(t, func() error { return Expect(a.topic("t").Retained == 0, "%+v", a.topic("t")) })
	a.reload(ruled("t", rule))
	a.publish("t", bodies[3:]...)
	r.expect(bodies[3:]...)
}

func TestAWarningSaysWhenSizeOverridesTime(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("results"), ruled("res*", muster.TopicRule{RetainBytes: 64 << 10}))
	a, b := nodes[0], nodes[1]
	for _, large := range numbered(1, 40, 4<<10) {
		a.publish("results", "small")
		Must(b.Publish(Context(t), "results", []byte(large), muster.Acks(1)))
	}
	a.warns("size-overrode-time", "topic results", `largest publisher is "b"`)
}

func TestTheNarrowestRuleWinsEachField(t *testing.T) {
	t.Parallel()
	failing := memdisk.New(time.Now)
	a := plan(t, "a").with(func(c *muster.Config) {
		c.TopicRules = map[string]muster.TopicRule{
			"*":         {PublisherBytes: 2 << 10, Sync: new(true)},
			"jobs.*":    {PublisherBytes: 8 << 10},
			"jobs.fast": {Sync: new(false)},
		}
	})
	a.disk = failing.Mount()
	a.start()
	_, err := a.Publish(Context(t), "other", make([]byte, 4<<10))
	Is(t, err, muster.ErrQuota)
	Must(a.Publish(Context(t), "jobs.fast", make([]byte, 4<<10)))
	a.publish("jobs.safe", "first")

	failing.SetHook(func(op memdisk.Op, _ string) error { return Expect(op != memdisk.Sync, "%w", syscall.EIO) })
	a.publish("jobs.fast", "is not flushed")
	_, err = a.Publish(Context(t), "jobs.safe", nil)
	Is(t, err, muster.ErrStorage)
}

func TestATopicWaitsForItsValidator(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	validator := func(_ context.Context, m muster.Message) error {
		switch {
		case down.Load():
			return errors.New("connection refused")
		case string(m.Data) == "bad":
			return fmt.Errorf("%w: it is bad", muster.ErrRejected)
		}
		return nil
	}
	nodes := cluster(t, 2, following("t", "other"))
	a, b := nodes[0], nodes[1]
	b.reload(ruled("t", muster.TopicRule{Validator: validator}))
	_, err := b.Publish(Context(t), "t", []byte("bad"))
	Is(t, err, muster.ErrRejected)

	down.Store(true)
	a.publish("t", "1", "bad", "2")
	b.warns("validator-down", "topic t", "connection refused")
	_, err = b.Publish(soon(t), "t", []byte("unjudged"))
	Is(t, err, context.DeadlineExceeded)
	Contains(t, err.Error(), "validator", "connection refused")
	b.getsOnly(a, "other")
	Equal(t, fmt.Sprint(b.topic("t").Retained, b.topic("t").Lag > 0), "0 true")

	t.Log("a restart meanwhile neither passes nor hides a message")
	b.stop().start()
	down.Store(false)
	b.getsOnly(a, "t", "1", "2")
	Lacks(t, fmt.Sprint(b.Status().Warnings), "validator-down")
}

func (n *node) follows(topic string) bool {
	return slices.ContainsFunc(n.Status().Topics, func(t muster.TopicStatus) bool { return t.Name == topic })
}

func TestAnIdleTopicIsDroppedAndComesBack(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("jobs.*", "jobs.named"), ruled("jobs.*", muster.TopicRule{DropWhenIdle: 300 * time.Millisecond}))
	a, b := nodes[0], nodes[1]
	a.publish("jobs.1", "first")
	a.publish("jobs.watched", "first")
	watcher := a.read("jobs.watched")
	watcher.expect("first")
	got := make(chan string, 1)
	go func() { m, _ := watcher.Next(t.Context()); got <- string(m.Data) }()

	for _, n := range nodes {
		n.log.Await(t, `"dropped an idle topic" topic=jobs.1`)
	}
	Eventually(t, func() error { return Expect(!a.follows("jobs.1") && !b.follows("jobs.1"), "it is still followed") })
	Equal(t, a.follows("jobs.named") && b.follows("jobs.watched"), true)
	b.publish("jobs.watched", "second")
	Equal(t, <-got, "second")

	b.publish("jobs.1", "again")
	Eventually(t, func() error { return Expect(a.follows("jobs.1"), "it is not taken up again") })
	a.read("jobs.1").expect("again")
}

func TestTheDataFolderKeepsToItsCap(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	a := plan(t, "a").with(func(c *muster.Config) { c.MaxDiskBytes = limit }).start()
	a.publish("small", "kept")
	size := func() (total int64) {
		_ = filepath.WalkDir(a.cfg.DataDir, func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Stat(path); err == nil {
				total += info.Size()
			}
			return nil
		})
		return total
	}
	for _, topic := range []string{"x", "y", "z"} {
		a.publish(topic, numbered(1, 300, 16<<10)...)
	}
	Eventually(t, func() error { return Expect(limit/2 < size() && size() < limit, "the folder has %d bytes", size()) })
	a.read("small").expect("kept")
	a.warns("size-overrode-time", "topic x", "cap")
	Equal(t, a.topic("x").LogBytes > limit/5, true)
}

func TestAWriterDoesNotOutrunTheCap(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a").with(func(c *muster.Config) { c.MaxDiskBytes = 1 << 20 }), "t")
	a.start().publish("t", "first")
	defer a.holdFlushes()()
	var err error
	for sent := 0; err == nil; sent++ {
		Equal(t, sent < 128, true)
		_, err = a.Publish(soon(t), "t", make([]byte, 16<<10))
	}
	Is(t, err, context.DeadlineExceeded)
	Equal(t, a.topic("t").LogBytes < 1<<20, true)
}

func TestANodeStartsWithOneTopicMoreThanTheLimit(t *testing.T) {
	t.Parallel()
	a := plan(t, "a")
	a.disk = memdisk.New(time.Now).Mount()
	a.start()
	for i := range 1024 {
		a.read(fmt.Sprint("misspelt", i))
	}
	_, err := a.NewReader(Context(t), "another")
	Is(t, err, muster.ErrTooManyTopics)

	a.stop().with(following("wanted")).start()
	a.publish("wanted", "it works")
	a.warns("too-many-topics", "1025")
	Equal(t, slices.Contains(a.Members()[0].Topics, "wanted"), true)
	Check(t, a.Unfollow("misspelt0"))
	Lacks(t, fmt.Sprint(a.Status().Warnings), "too-many-topics")
}
