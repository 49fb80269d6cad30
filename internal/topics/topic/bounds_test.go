package topic

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/disk"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

func TestAnAuthorThatCannotBeStoredIsCountedAndBlocksNoReader(t *testing.T) {
	_, topic := newEngine(t)
	_, err := topic.Record(t.Context(), peer.ID(strings.Repeat("x", wire.MaxID+1)), []byte("1"))
	Contains(t, fmt.Sprint(err), "too long")
	Must(topic.Record(t.Context(), ID("a"), []byte("2")))
	expect(t, oldest(t, topic), "2")
	Equal(t, topic.Stats().Missed, 1)
}

func TestAStoredBatchThatMakesNoSenseIsAGap(t *testing.T) {
	_, topic := newEngine(t)
	topic.monitor.Lock()
	_, err := topic.store.Append(store.Item{Kind: store.Batch, Stream: theirs, Range: stream.Range{First: 1, Last: 3}, Body: []byte("nonsense")})
	topic.monitor.Unlock()
	Check(t, err)
	Must(topic.Record(t.Context(), ID("a"), []byte("next")))
	r := oldest(t, topic)
	Equal(t, *Must(r.Next(Context(t))).Gap, stream.Range{First: 1, Last: 3})
	expect(t, r, "next")
}

func TestTopicsAreBoundedAndIdleOnesHoldNoDescriptor(t *testing.T) {
	medium := memdisk.New(time.Now)
	e, topic := openEngine(t, testConfig("/data", medium.Mount()))
	for i := range MaxTopics - 1 {
		Must(Must(e.Follow(fmt.Sprint(i))).Record(Context(t), ID("a"), nil))
	}
	_, err := e.Follow("one-more")
	Is(t, err, ErrTooMany)
	Equal(t, Must(e.Follow("t")), topic)
	Eventually(t, func() error { return Expect(medium.OpenFiles() == 0, "%d files are open", medium.OpenFiles()) })
}

func TestLogsOnASlowDiskStayWithinTheirDescriptors(t *testing.T) {
	const limit = 16
	medium := memdisk.New(time.Now)
	cfg := testConfig("/data", medium.Mount())
	cfg.Budget = disk.Budget{Writers: disk.NewSlots(limit / 4), Calls: disk.NewSlots(limit / 8)}
	e, _ := openEngine(t, cfg)
	var exceeded atomic.Bool
	medium.SetHook(func(op memdisk.Op, _ string) error {
		if op == memdisk.Sync {
			time.Sleep(2 * time.Millisecond) // the slow disk
		}
		if medium.OpenFiles() > limit {
			exceeded.Store(true)
		}
		return nil
	})

	var group errgroup.Group
	for i := range 4 * limit {
		topic := Must(e.Follow(fmt.Sprint(i)))
		group.Go(func() error {
			_, first := topic.Record(Context(t), ID("a"), nil)
			_, second := topic.Record(Context(t), ID("a"), nil)
			topic.monitor.Lock()
			defer topic.monitor.Unlock()
			if err := errors.Join(first, second); err != nil {
				return err
			}
			return topic.store.AwaitDurable(Context(t), topic.store.End())
		})
	}
	Check(t, group.Wait())
	Equal(t, exceeded.Load(), false)
}

func TestANewPublisherIsHeardAfterALedgerFullOfExpiredOnes(t *testing.T) {
	cfg := testConfig("/data", memdisk.New(time.Now).Mount())
	rule := usualRule
	rule.Retention.For = 100 * time.Millisecond
	cfg.Rule = func(string) Rule { return rule }
	e, topic := openEngine(t, cfg)
	items := make([]store.Item, stream.MaxStreams)
	for i := range items {
		items[i] = store.Item{Kind: store.Batch, Stream: stream.ID{Publisher: peer.ID(fmt.Sprint(i)), Epoch: 1}, Range: stream.Range{First: 1, Last: 1}}
	}
	topic.monitor.Lock()
	_, err := topic.store.Append(items...)
	topic.monitor.Unlock()
	Check(t, err)

	m := connect(t, e, "publisher")
	m.claim(&wire.Head{Last: 1})
	Equal(t, m.asked(), 1)
	m.send(signed("publisher", "t", 1, "heard"))
	Eventually(t, func() error { return Expect(topic.Stats().Received == 1, "%+v", topic.Stats()) })
}
