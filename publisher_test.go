package muster_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

func send(t *testing.T, p *muster.Publisher, bodies ...string) {
	t.Helper()
	var buf []byte // Send must not keep it
	for _, body := range bodies {
		buf = append(buf[:0], body...)
		Check(t, p.Send(t.Context(), buf))
	}
}

func isLogWrite(op memdisk.Op, path string) bool {
	return op == memdisk.Write && strings.HasSuffix(path, ".log")
}

func TestAPublisherKeepsTheOrderAndNeedsNoFlush(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2, following("t"))
	p, r := Must(nodes[0].NewPublisher("t")), nodes[1].read("t")
	send(t, p, "alone")
	r.expect("alone")

	bodies := append(numbered(1, 20_000, 100), "", strings.Repeat("x", 1<<20), "last")
	send(t, p, bodies...)
	r.expect(bodies...)
	Check(t, p.Close())
	Check(t, p.Close())
	Equal(t, p.Receipt().Count, 1+len(bodies))
	Equal(t, p.Receipt().Seq, uint64(1+len(bodies)))
	Is(t, p.Send(t.Context(), nil), muster.ErrInvalid)
}

func TestManyGoroutinesShareAPublisher(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	p := Must(a.NewPublisher("t"))
	var senders sync.WaitGroup
	for sender := range 8 {
		senders.Go(func() {
			for i := range 1000 {
				send(t, p, fmt.Sprint(sender, i))
			}
			Check(t, p.Flush(t.Context()))
		})
	}
	senders.Wait()
	Equal(t, p.Receipt().Count, 8000)
	r := a.read("t")
	var next [8]int
	for range 8000 {
		var sender, i int
		Must(fmt.Sscan(string(r.next().Data), &sender, &i))
		Equal(t, i, next[sender])
		next[sender]++
	}
}

func TestAPublishersBufferIsBounded(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	p := Must(a.start().NewPublisher("t"))
	release := a.stall(isLogWrite)
	bodies := numbered(1, 1000, 1<<10)
	taken := 0
	for p.Send(briefly(t), []byte(bodies[taken])) == nil {
		taken++
	}
	Check(t, Expect(taken > 0 && taken <= 512, "it took %d KiB", taken))
	err := p.Flush(briefly(t))
	Is(t, err, context.DeadlineExceeded)
	Contains(t, err.Error(), fmt.Sprint("the first 0 of ", taken))

	release()
	send(t, p, bodies[taken:]...)
	Check(t, p.Close())
	a.read("t").expect(bodies...)
}

func TestAFailedPublisherSaysWhatIsInTheLog(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	p := Must(a.start().NewPublisher("t"))
	a.medium.Fill(1 << 20)
	bodies := numbered(1, 5000, 1<<10)
	taken := 0
	for p.Send(t.Context(), []byte(bodies[taken])) == nil {
		taken++
	}
	a.medium.Free()
	for _, err := range []error{p.Send(t.Context(), nil), p.Flush(t.Context()), p.Close()} {
		Is(t, err, muster.ErrStorage)
	}
	failure, _ := errors.AsType[*muster.PublisherError](p.Close())
	Equal(t, failure.Published+len(failure.Unpublished), taken)
	Equal(t, failure.Published, p.Receipt().Count)
	Contains(t, a.log.String(), "a publisher has failed")

	t.Log("the rest, sent again, leaves no hole and no repeat")
	Must(a.PublishBatch(t.Context(), "t", failure.Unpublished))
	a.publish("t", "end")
	a.read("t").expect(append(bodies[:taken:taken], "end")...)
}

func TestAPublisherRefusesOneMessageAndGoesOn(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	p := Must(a.NewPublisher("t"))
	send(t, p, "bad, but there is no validator yet")
	a.cfg.TopicRules = map[string]muster.TopicRule{"t": {Validator: func(_ context.Context, m muster.Message) error {
		if string(m.Data) == "bad" {
			return muster.ErrRejected
		}
		return nil
	}}}
	Must(a.Reload(a.cfg))
	Is(t, p.Send(t.Context(), []byte("bad")), muster.ErrRejected)
	Is(t, p.Send(t.Context(), make([]byte, 2<<20)), muster.ErrTooLarge)
	send(t, p, "good")
	a.read("t").expect("bad, but there is no validator yet", "good")

	for topic, option := range map[string]muster.PublishOption{"t": muster.IdempotencyKey("k"), "": muster.Synced()} {
		_, err := a.NewPublisher(topic, option)
		Is(t, err, muster.ErrInvalid)
	}
}

func TestAPublishersFlushWaitsForDisksAndPeers(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	p := Must(a.start().NewPublisher("t", muster.Synced(), muster.Acks(1)))
	Check(t, p.Flush(t.Context()))
	send(t, p, "one", "two")
	Eventually(t, func() error { return Expect(p.Receipt().Count == 2, "they are not written") })
	Is(t, p.Flush(briefly(t)), muster.ErrUnconfirmed)

	b := onDisk(plan(t, "b", a.address()), "t")
	b.start()
	Check(t, p.Flush(Context(t)))
	Equal(t, a.medium.Has([]byte("two"), true) && b.medium.Has([]byte("two"), true), true)
}

func TestClosingTheNodeWritesWhatAPublisherHolds(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	b := plan(t, "b", a.address()).with(following("t"))
	whole(t, a.start(), b.start())
	p := Must(a.NewPublisher("t"))
	release := a.stall(isLogWrite)
	var bodies []string
	// This fills both the batch that is being written and the one that waits.
	for _, body := range numbered(1, 1000, 1<<10) {
		if p.Send(briefly(t), []byte(body)) != nil {
			break
		}
		bodies = append(bodies, body)
	}
	closed := make(chan error)
	go func() { closed <- a.Close() }()
	Eventually(t, func() error {
		return Expect(errors.Is(p.Send(briefly(t), make([]byte, 1<<10)), muster.ErrClosed), "it is not draining")
	})
	release()
	Check(t, <-closed)
	Check(t, p.Close())
	b.read("t").expect(bodies...)
}

func TestAPublisherDoesNotVouchForALogThatWasDeleted(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	synced, plain := Must(a.NewPublisher("t", muster.Synced())), Must(a.NewPublisher("t"))
	send(t, synced, "lost")
	send(t, plain, "lost")
	Eventually(t, func() error { return Expect(synced.Receipt().Count+plain.Receipt().Count == 2, "they are not written") })
	Check(t, a.Unfollow("t"))

	send(t, synced, "refused")
	Is(t, synced.Close(), muster.ErrUnfollowed)
	send(t, plain, "promised nothing, so it goes on")
	Check(t, plain.Close())
	a.read("t").expect("promised nothing, so it goes on")
}
