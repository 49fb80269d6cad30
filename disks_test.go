package muster_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

// These tests put the logs of real nodes on a disk that misbehaves.

// diskNode is a node whose logs are on a disk in memory.
type diskNode struct {
	*node
	medium *memdisk.Disk
}

func onDisk(n *node, topics ...string) diskNode {
	d := diskNode{n.with(following(topics...)), memdisk.New(time.Now)}
	d.disk = d.medium.Mount()
	return d
}

// stall holds up the calls that match, until release is called.
func (d diskNode) stall(match func(op memdisk.Op, path string) bool) (release func()) {
	released := make(chan struct{})
	d.medium.SetHook(func(op memdisk.Op, path string) error {
		if match(op, path) {
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	d.t.Cleanup(release)
	return release
}

// holdFlushes keeps all that is written from now on in the page cache.
func (d diskNode) holdFlushes() (release func()) {
	return d.stall(func(op memdisk.Op, _ string) bool { return op == memdisk.Sync })
}

// cutPower stops the node, and loses all that it had not flushed. release lets go
// of any stalled call, once that can do no more.
func (d diskNode) cutPower(release func()) {
	d.medium.CutPower(nil)
	release()
	d.medium.SetHook(nil)
	_ = d.Close() // its disk has gone
	d.disk = d.medium.Mount()
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestAFollowerWaitsForAHolderWhoseDiskStalls(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	bodies := numbered(1, 41, 100<<10)
	a.start().publish("t", bodies[:40]...)
	a.stop().start().publish("t", "of the next run")

	var reads atomic.Int32
	release := a.stall(func(op memdisk.Op, _ string) bool { return op == memdisk.Read && reads.Add(1) > 6 })
	b := plan(t, "b", a.address()).with(following("t"))
	b.cfg.GapAfter = 100 * time.Millisecond
	b.start().warns("topic-stalled", `"a" (`+a.id().String(), "says that it holds")
	a.warns("disk-stalled")
	status := b.topic("t")
	Equal(t, status.Lag, 41-status.Received)
	Equal(t, status.Received < 40 && status.Gaps == 0, true)
	Eventually(t, func() error { return Expect(strings.Contains(b.Status().NotReady, "topic t"), "%+v", b.Status()) })

	release()
	b.read("t").expect(append(bodies[:40], "of the next run")...)
	whole(t, a.node, b)
}

func TestAReadyNodeTurnsUnreadyWhileItCannotStore(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(following("t")).start()
	b := onDisk(plan(t, "b", a.address()), "t")
	whole(t, a, b.start())
	release := b.stall(func(op memdisk.Op, _ string) bool { return op == memdisk.Write })
	a.publish("t", "1", "2")
	b.warns("topic-stalled", "has not been able to store")
	Eventually(t, func() error { return Expect(!b.Ready() && b.topic("t").Lag == 2, "%+v", b.Status()) })
	release()
	whole(t, a, b.node)
}

func TestOneTopicsDiskHoldsUpNoOtherTopicAndNoContext(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "stuck", "fine")
	a.start().publish("stuck", numbered(1, 5, 100<<10)...)
	release := a.stall(func(_ memdisk.Op, path string) bool { return strings.Contains(path, "/stuck") })

	_, err := a.Publish(briefly(t), "stuck", []byte("being written"))
	Is(t, err, context.DeadlineExceeded)
	Contains(t, err.Error(), "may yet be published")
	_, err = a.Publish(briefly(t), "stuck", []byte("queued"))
	Contains(t, fmt.Sprint(err), "is not published")
	_, err = a.Publish(briefly(t), "stuck.too", nil)
	Is(t, err, context.DeadlineExceeded)
	_, err = a.read("stuck").Next(briefly(t))
	Is(t, err, context.DeadlineExceeded)

	// The peer asks for the stuck topic, and sends far more of it than can wait.
	b := plan(t, "b", a.address()).with(following("stuck", "fine")).start()
	flood := numbered(1, 40, 100<<10)
	b.publish("stuck", flood...)
	a.hasFollowers("stuck", 1)
	for i := range 10 {
		Must(a.Publish(Context(t), "fine", fmt.Append(nil, i), muster.Acks(1)))
		Must(b.Publish(Context(t), "fine", fmt.Append(nil, i), muster.Acks(1)))
	}

	release()
	for _, n := range []*node{a.node, b} {
		Eventually(t, func() error { return Expect(n.topic("stuck").Retained == 5+1+40, "%+v", n.topic("stuck")) })
	}
}

func TestASlowValidatorHoldsUpOnlyItsTopic(t *testing.T) {
	t.Parallel()
	released := make(chan struct{})
	nodes := cluster(t, 2, following("slow", "fine"), func(c *muster.Config) {
		name := c.Name
		c.Validator = func(m muster.Message) error {
			if m.Topic == "slow" && name == "b" {
				<-released
			}
			return nil
		}
	})
	bodies := numbered(1, 20, 100<<10)
	nodes[0].publish("slow", bodies...)
	_, err := nodes[0].Publish(Context(t), "fine", nil, muster.Acks(1))
	close(released)
	Check(t, err)
	nodes[1].read("slow").expect(bodies...)
}

func TestALogThatCannotBeOpenedStopsNeitherTheNodeNorAnotherTopic(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"))
	a.start().publish("Broken", "1")
	a.stop()
	a.medium.SetHook(func(op memdisk.Op, path string) error {
		return Expect(op != memdisk.Open || !strings.Contains(path, "/broken"), "%w", syscall.EIO)
	})
	a.start().publish("fine", "1")
	a.warns("log-unreadable", "input/output error")
	_, err := a.Publish(Context(t), "Broken", nil)
	Is(t, err, muster.ErrStorage)
	a.warns("storage-failing", "topic Broken")
	Equal(t, a.Ready(), false)

	a.medium.SetHook(nil)
	Check(t, a.WaitReady(Context(t)))
	a.read("Broken").expect("1")
}

func TestAFailedFlushFailsASyncedPublishAndIsNotForgotten(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	a.start().publish("t", "1")
	a.medium.SetHook(func(op memdisk.Op, _ string) error { return Expect(op != memdisk.Sync, "%w", syscall.EIO) })
	receipt, err := a.Publish(Context(t), "t", []byte("2"), muster.Synced())
	Is(t, err, muster.ErrStorage)
	Equal(t, receipt.Seq, 2)
	a.read("t").expect("1", "2")

	a.medium.SetHook(nil)
	Eventually(t, func() error {
		_, err := a.Publish(Context(t), "t", []byte("3"), muster.Synced(), muster.IdempotencyKey("3"))
		return err
	})
	Equal(t, a.warns("sync-failed", "input/output error").Fault, true)
	a.cutPower(func() {})
	a.start().read("t").expect("1", "2", "3")
}

func TestSyncedPublishesShareFlushesAndOutlastAPowerCutOfAll(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	nodes := []diskNode{a, onDisk(plan(t, "b", a.address()), "t"), onDisk(plan(t, "c", a.address()), "t")}
	var flushes atomic.Int32
	a.medium.SetHook(func(op memdisk.Op, path string) error {
		if op == memdisk.Sync && strings.HasSuffix(path, ".log") {
			flushes.Add(1)
			time.Sleep(5 * time.Millisecond) // a slow disk
		}
		return nil
	})
	whole(t, nodes[0].start(), nodes[1].start(), nodes[2].start())
	var wg sync.WaitGroup
	for range 64 {
		wg.Go(func() {
			for range 10 {
				if _, err := a.Publish(Context(t), "t", nil, muster.Synced(), muster.Acks(2)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	Equal(t, flushes.Load() < 640/4, true)

	for _, n := range nodes {
		n.medium.CutPower(nil)
	}
	for _, n := range nodes {
		n.cutPower(func() {})
	}
	for _, n := range nodes {
		Equal(t, n.start().topic("t").Retained, 640)
		n.stop()
	}
}

func TestASyncedAckWaitsForThePeersFlush(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").with(following("t")).start()
	b := onDisk(plan(t, "b", a.address()), "t")
	whole(t, a, b.start())
	release := b.holdFlushes()
	Must(a.Publish(Context(t), "t", nil, muster.Acks(1)))
	_, err := a.Publish(briefly(t), "t", nil, muster.Acks(1), muster.Synced())
	Is(t, err, muster.ErrUnconfirmed)
	release()
	Must(a.Publish(Context(t), "t", nil, muster.Acks(1), muster.Synced()))
}

func TestACursorIntoALostTailResumesWithNoRepeatAndNoHole(t *testing.T) {
	t.Parallel()
	publishers := cluster(t, 2, following("t"))
	c := onDisk(plan(t, "c", publishers[0].address()), "t")
	whole(t, append(publishers, c.start())...)
	r := c.read("t")
	publish := func(body string, options ...muster.PublishOption) {
		Must(publishers[body[0]-'a'].Publish(Context(t), "t", []byte(body), append(options, muster.Acks(2))...))
	}
	publish("a1", muster.Synced())
	publish("b1", muster.Synced())
	release := c.holdFlushes()
	for _, body := range []string{"b2", "a2", "b3", "a3", "b4", "a4"} {
		publish(body)
	}
	cursor := r.expect("a1", "b1", "b2", "a2", "b3")
	c.cutPower(release)
	publishers[0].publish("t", "a5")

	// It stores its cursor after each message, and the node restarts each time.
	var got []string
	for range 4 {
		m := c.start().read("t", muster.After(cursor)).next()
		got, cursor = append(got, string(m.Data)), m.Cursor
		c.stop()
	}
	Equal(t, strings.Join(slices.Sorted(slices.Values(got)), " "), "a3 a4 a5 b4")
	whole(t, append(publishers, c.start())...)
	_, err := c.read("t", muster.After(cursor)).Next(briefly(t))
	Is(t, err, context.DeadlineExceeded)
}

func TestMessagesThatAPublisherLostAndAnotherKeptAreMarkedLate(t *testing.T) {
	t.Parallel()
	p := onDisk(plan(t, "p"), "t")
	holder := plan(t, "holder", p.address()).with(following("t"))
	follower := plan(t, "follower", p.address()).with(following("t"))
	whole(t, p.start(), holder.start(), follower.start())
	Must(p.PublishBatch(Context(t), "t", batchOf(numbered(1, 3, 0)), muster.Synced(), muster.Acks(2)))
	follower.stop()
	release := p.holdFlushes()
	Must(p.PublishBatch(Context(t), "t", batchOf(numbered(4, 6, 0)), muster.Acks(1)))
	holder.stop()
	p.cutPower(release)

	p.start().publish("t", "7")
	follower.start().read("t").expect("1", "2", "3", "7")
	holder.start()
	for range 2 {
		r, got := follower.read("t"), ""
		for range 7 {
			m := r.next()
			got += fmt.Sprintf("%s %t, ", m.Data, m.Late)
		}
		Equal(t, got, "1 false, 2 false, 3 false, 7 false, 4 true, 5 true, 6 true, ")
		follower.stop().start()
	}
}

func TestANodeStartsBesideOneLogThatStallsAndOneThatFails(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "stalls", "fails", "fine")
	released := make(chan struct{})
	defer close(released)
	a.medium.SetHook(func(_ memdisk.Op, path string) error {
		if strings.Contains(path, "/stalls") {
			<-released
		}
		return Expect(!strings.Contains(path, "/fails"), "%w", syscall.EIO)
	})
	a.start().publish("fine", "1")
	a.warns("storage-failing", "topic fails")
}

func TestDamageNamesEachTopicAndARetryOfALostMessageIsNoSuccess(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "one", "two")
	a.start().publish("one", "1")
	Must(a.Publish(Context(t), "two", []byte("2"), muster.IdempotencyKey("k")))
	a.stop()
	for _, path := range a.medium.Files() {
		if strings.HasSuffix(path, ".log") {
			a.medium.Lose(path)
		}
	}
	a.start().warns("log-damaged", "topic one")
	a.warns("log-damaged", "topic two")
	_, err := a.Publish(Context(t), "two", []byte("2"), muster.IdempotencyKey("k"))
	Is(t, err, muster.ErrUnconfirmed)
	Contains(t, err.Error(), "use another key")
}
