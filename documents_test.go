package muster_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func TestADocumentOfAnySizeReachesEveryNode(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 3, asItIs)
	for _, size := range []int{0, 1, chunk - 1, chunk, chunk + 1, 40*chunk + 7} {
		data := content(size)
		d := nodes[0].put(data)
		Equal(t, fmt.Sprint(d.Size, d.Copies, d.From), fmt.Sprint(size, 2, nodes[0].id()))
		Equal(t, time.Until(d.Expires).Round(time.Hour), 30*24*time.Hour)
		for _, n := range nodes {
			n.gets(data)
		}
	}
	nodes[1].cannotGet([]byte("never put"), muster.ErrNoDocument)
}

func TestAReaderSeeksAndFetchesOnlyWhatItReads(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, asItIs)
	data := content(100 * chunk)
	r := Must(nodes[1].OpenDocument(Context(t), nodes[0].put(data, muster.Copies(1)).Hash))
	Must(r.Seek(-10, io.SeekEnd))
	Equal(t, string(Must(io.ReadAll(r))), string(data[len(data)-10:]))
	Check(t, Expect(nodes[1].Status().Documents.ReceivedBytes < 2*chunk, "%+v", nodes[1].Status().Documents))
	Check(t, r.Close())

	small := content(2*chunk + 5)
	r = Must(nodes[1].OpenDocument(Context(t), strings.ToUpper(nodes[0].put(small, muster.Copies(1)).Hash)))
	Check(t, iotest.TestReader(r, small))
	Check(t, r.Close())
}

func TestAPutSaysHowManyCopiesItGot(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	data := content(chunk)
	Equal(t, a.put(content(1)).Copies, 1)

	d, err := a.tryPut(data, muster.Copies(2))
	Is(t, err, muster.ErrUnconfirmed)
	Contains(t, err.Error(), "1 of the 2", "no other member")
	Equal(t, d.Hash, hashOf(data))
	a.warns("document-copies", d.Hash, "1 of 2")

	plan(t, "b", a.address()).start()
	a.seesCopies(data, 2)
	Eventually(t, func() error { return Expect(len(a.Status().Warnings) == 0, "%v", a.Status().Warnings) })
}

func TestBadPutsAreRefusedAndLeaveNothing(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	for _, option := range []muster.DocumentOption{
		muster.Copies(0), muster.Copies(65), muster.KeepFor(0), muster.KeepFor(4000 * 24 * time.Hour), muster.For(), muster.For("b"),
	} {
		_, err := a.tryPut(content(1), option)
		Is(t, err, muster.ErrInvalid)
	}
	_, err := a.tryGet("abc")
	Is(t, err, muster.ErrInvalid)

	// An HTTP body that is cut off reports that once, and then says that it has ended.
	for _, size := range []int{10, chunk, 3 * chunk} {
		cutOff := iotest.DataErrReader(io.MultiReader(bytes.NewReader(content(size)), &failsOnce{err: io.ErrUnexpectedEOF}))
		_, err = a.PutDocument(Context(t), cutOff)
		Is(t, err, io.ErrUnexpectedEOF)
	}
	Equal(t, len(a.documentFiles()), 0)
	Equal(t, a.Status().Documents, muster.DocumentStatus{Quota: 32 << 30})
}

type failsOnce struct{ err error }

func (f *failsOnce) Read([]byte) (int, error) {
	err := f.err
	f.err = io.EOF
	return 0, err
}

func TestADocumentForNamedMembersGoesOnlyToThemAndWaits(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 3, asItIs)
	a, b, c := nodes[0], nodes[1], nodes[2]
	b.stop()
	whole(t, a, c)
	data := content(3 * chunk)
	d := a.put(data, muster.For(b.id()))
	Equal(t, fmt.Sprint(d.Copies, d.WantedCopies, d.For), fmt.Sprint(1, 2, []any{b.id()}))
	c.cannotGet(data, muster.ErrForbidden)

	b.start()
	a.seesCopies(data, 2)
	a.stop()
	b.gets(data)
	Equal(t, len(c.documentFiles()), 0)
}

func TestARestrictedMemberGetsOnlyWhatNamesIt(t *testing.T) {
	t.Parallel()
	a := invited(t, "a").start()
	worker := invitedBy(t, "worker", muster.Invitation{Read: []string{"jobs"}}, a).start()
	whole(t, a, worker)
	forAll, forWorker, result := content(1), content(2), content(3)
	Equal(t, a.put(forAll).Copies, 1)
	Equal(t, a.put(forWorker, muster.For(worker.id())).Copies, 2)
	worker.cannotGet(forAll, muster.ErrForbidden)
	worker.gets(forWorker)
	Equal(t, len(Must(worker.Documents(Context(t)))), 1)

	worker.put(result)
	a.gets(result)
}

func TestRemovedAndExpiredDocumentsDoNotComeBack(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 3, asItIs)
	a, b, c := nodes[0], nodes[1], nodes[2]
	removed, expired := content(chunk), content(chunk+1)
	a.put(removed, muster.Copies(3))
	a.put(expired, muster.Copies(3), muster.KeepFor(3*time.Second))
	c.stop()

	_, err := b.RemoveDocument(Context(t), hashOf(removed))
	Is(t, err, muster.ErrForbidden)
	Equal(t, len(Must(a.RemoveDocument(Context(t), hashOf(removed)))), 0)
	a.hasNoDocumentFiles()
	b.hasNoDocumentFiles()

	c.start().hasNoDocumentFiles()
	for _, n := range nodes {
		Equal(t, len(Must(n.Documents(Context(t)))), 0)
	}
	c.cannotGet(removed, muster.ErrNoDocument)
	Equal(t, a.put(removed, muster.Copies(3)).Copies, 3)
}

func TestAClockThatIsAheadDeletesNothing(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, asItIs)
	a, b := nodes[0], nodes[1]
	data := content(chunk)
	a.put(data, muster.KeepFor(time.Hour))
	b.stop()
	a.stop().later(48 * time.Hour).start()
	a.cannotGet(data, muster.ErrNoDocument)
	a.stop().later(0).start().gets(data)
}

func TestTheSameBytesAreStoredOnceAndNoMemberUndoesAnothersPut(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, asItIs)
	a, b := nodes[0], nodes[1]
	data := content(5 * chunk)
	first := a.put(data, muster.KeepFor(time.Hour))
	var wg sync.WaitGroup
	for _, n := range []*node{a, a, b, b} {
		wg.Go(func() {
			d, err := n.tryPut(data, muster.KeepFor(time.Minute))
			if err != nil || !d.Expires.Equal(first.Expires) {
				t.Errorf("a later put gave %+v and %v", d, err)
			}
		})
	}
	wg.Wait()
	Equal(t, len(a.documentFiles()), 2)
	Equal(t, len(b.documentFiles()), 2)

	Equal(t, fmt.Sprint(Must(b.RemoveDocument(Context(t), first.Hash))), fmt.Sprint([]any{a.id()}))
	a.stop()
	b.gets(data)
}

func TestEachMemberHasAQuota(t *testing.T) {
	t.Parallel()
	nodes := keepers(t, 2, func(n *node) *node {
		return n.impatient().with(func(c *muster.Config) { c.DocumentQuota = 10 * chunk })
	})
	a, b := nodes[0], nodes[1]
	first, second := content(6*chunk), content(5*chunk)
	a.put(first)
	a.put(first)
	_, err := a.tryPut(second)
	Is(t, err, muster.ErrQuota)
	Equal(t, len(a.documentFiles()), 2)
	b.put(content(9 * chunk))

	// A node that lets itself put more is still held to the quota by the others.
	a.cfg.DocumentQuota = 100 * chunk
	Equal(t, fmt.Sprint(Must(a.Reload(a.cfg)).Changed), "[DocumentQuota]")
	_, err = a.tryPut(second)
	Is(t, err, muster.ErrUnconfirmed)
	Contains(t, err.Error(), b.id().String(), "--document-quota")

	Must(a.RemoveDocument(Context(t), hashOf(first)))
	a.seesCopies(second, 2)
}

func TestDocumentsCountTowardsTheCapAndTheCacheMakesWayFirst(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	b := plan(t, "b", a.address()).with(func(c *muster.Config) { c.MaxDiskBytes = 64 * chunk }).start()
	whole(t, a, b)
	cached, kept := content(30*chunk), content(40*chunk)
	a.put(cached, muster.Copies(1))
	b.gets(cached)
	Check(t, Expect(b.Status().Documents.CacheBytes > 30*chunk, "%+v", b.Status().Documents))

	b.put(kept, muster.Copies(1))
	Equal(t, len(b.documentFiles()), 2)
	b.put(kept, muster.Copies(1))
	b.gets(cached)

	_, err := b.tryPut(content(20 * chunk))
	Is(t, err, muster.ErrStorage)
	Contains(t, err.Error(), "--max-disk-bytes")
	Equal(t, len(b.documentFiles()), 2)

	// The logs have what the documents leave.
	b.publish("t", numbered(1, 80, chunk)...)
	Eventually(t, func() error { return Expect(b.topic("t").LogBytes <= 16*chunk, "%+v", b.topic("t")) })
	b.gets(kept)
}

func TestAReaderEndsWithItsContextAndWithItsNode(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	hash := a.put(content(3 * chunk)).Hash
	ctx, cancel := context.WithCancel(Context(t))
	for range 256 {
		Must(a.OpenDocument(ctx, hash))
	}
	r, err := a.OpenDocument(ctx, hash)
	Is(t, err, muster.ErrBusy)
	cancel()
	Eventually(t, func() error {
		r, err = a.OpenDocument(Context(t), hash)
		return err
	})
	a.stop()
	_, err = io.ReadAll(r)
	Is(t, err, muster.ErrClosed)
	_, err = a.tryPut(content(1))
	Is(t, err, muster.ErrClosed)
}

func TestAPutThatCouldNeverGetItsCopiesIsRefused(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	_, err := a.tryPut(content(10), muster.For(plan(t, "b").id()), muster.Copies(3))
	Is(t, err, muster.ErrInvalid)
	a.hasNoDocumentFiles()
}

func TestANodeThatHasNeverHeardFromItsClusterTakesNoPut(t *testing.T) {
	t.Parallel()
	_, err := plan(t, "a", freeAddress()).start().tryPut(content(10))
	Is(t, err, muster.ErrNotReady)
}
