package directory

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/link"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/wire"
)

func TestAMemberIsAliveWhileAChainOfConnectionsLeadsToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, c, d := plan(t, "a").start(), plan(t, "b").start(), plan(t, "c").start(), plan(t, "d").start()
		connect(a, b)
		connect(b, c)
		connect(c, d)
		time.Sleep(time.Second)
		Equal(t, a.state("d"), roster.Alive)

		// c and d still list each other, but that keeps neither alive for a.
		b.peers[c]()
		time.Sleep(time.Second)
		Equal(t, fmt.Sprint(a.state("b"), " ", a.state("c"), " ", a.state("d"), " ", d.state("a")), "alive failed failed failed")

		// Each side removes the other in time. They come back all the same.
		time.Sleep(time.Hour)
		Equal(t, len(a.Members()), 2)
		connect(a, d)
		time.Sleep(2 * time.Second)
		Equal(t, fmt.Sprint(b.state("c"), " ", c.state("b"), " ", b.state("a")), "alive alive alive")
		Equal(t, b.Digests(), c.Digests())
	})
}

func TestLinksAreNotAnnouncedToTheMembersThatTheyList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, c, far := plan(t, "a").start(), plan(t, "b").start(), plan(t, "c").start(), plan(t, "far").start()
		connect(a, b)
		connect(a, c)
		connect(b, c)
		connect(c, far)
		time.Sleep(time.Second)

		// All of b's peers hear of this from a itself. Only far needs to be told, by c.
		before := b.sent.Load()
		a.peers[&node{name: "silent"}] = func() {}
		a.tellNeighbours()
		time.Sleep(time.Second)
		Equal(t, b.sent.Load(), before)
		Equal(t, far.Digests(), a.Digests())
	})
}

func TestAMemberStaysListedForAsLongAsItHadBeenOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, veteran := plan(t, "a"), plan(t, "veteran").start()
		a.limits.Removals = 5
		connect(a.start(), veteran)
		time.Sleep(10 * time.Hour)
		veteran.stop()
		for i := range 20 {
			job := plan(t, fmt.Sprint("job", i)).start()
			connect(a, job)
			time.Sleep(time.Second)
			job.stop()
		}
		time.Sleep(9 * time.Minute)
		Equal(t, len(a.Members()), 22)
		time.Sleep(2 * time.Minute)
		Equal(t, len(a.Members()), 2)
		a.monitor.Lock()
		Equal(t, a.table.Count(record.KindMember), 2+5)
		Equal(t, a.table.Count(record.KindLinks), 2)
		a.monitor.Unlock()
		time.Sleep(9 * time.Hour)
		Equal(t, a.state("veteran"), roster.Failed)
		time.Sleep(time.Hour)
		Equal(t, len(a.Members()), 1)
	})
}

func TestTwoProcessesWithOneKeyDoNotFloodTheCluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, one, other := plan(t, "a").start(), plan(t, "b").start(), plan(t, "twin").start(), plan(t, "twin").start()
		other.SetProfile(record.Profile{Name: "the other"})
		connect(a, b)
		connect(a, one)
		connect(b, other)
		time.Sleep(5 * time.Minute)
		changes, name := 0, ""
		for range 600 {
			time.Sleep(time.Second)
			if m, _ := a.Member(ID("twin")); m.Name != name {
				changes++
				name = m.Name
			}
		}
		Equal(t, changes > 1 && changes <= 2*10+2, true)
	})
}

func TestANodeIsNotCaughtUpOnTheWordOfOneThatIsStillLoading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder, first, second := plan(t, "holder").start(), plan(t, "first"), plan(t, "second")
		holder.set("k", "v")
		first.unsettled, second.unsettled = true, true
		first.start()
		// The first is connected to the holder, which has not said anything yet.
		first.peers[holder] = func() {}
		connect(first, second.start())
		time.Sleep(5 * time.Second)
		Contains(t, second.Waiting(), "catching up")

		connect(first, holder)
		time.Sleep(time.Second)
		Equal(t, second.Waiting(), "")
		Equal(t, second.get("k"), "v")
	})
}

func TestNewNodesWhoseSourceDiesDoNotAgreeOnAPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder := plan(t, "holder").start()
		holder.fill(2000)
		holder.breaksAfter = holder.sent.Load() + 200_000
		nodes := []*node{plan(t, "a"), plan(t, "b"), plan(t, "c")}
		for _, n := range nodes {
			n.unsettled = true
			n.start()
		}
		connect(holder, nodes[0])
		time.Sleep(time.Second)
		holder.peers[nodes[0]]()
		for _, n := range nodes[1:] {
			connect(nodes[0], n)
		}
		connect(nodes[1], nodes[2])
		for _, n := range nodes {
			n.unsettled = false
			n.tellNeighbours()
		}
		time.Sleep(time.Minute)
		for _, n := range nodes {
			Contains(t, n.Waiting(), "only some of the values")
			_, err := n.List(t.Context(), "")
			Is(t, err, ErrNotReady)
		}

		holder.breaksAfter = 0
		connect(holder, nodes[2])
		time.Sleep(5 * time.Second)
		for _, n := range nodes {
			Equal(t, fmt.Sprint(n.Waiting(), n.Stats().Keys), "2000")
		}
	})
}

func TestAnOldNeighbourIsListedUntilItSpeaksForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := plan(t, "a").start()
		old := []link.Neighbour{{ID: ID("b"), Name: "b", Version: "1", Old: true}}
		isListed := func(state roster.State, isOld bool) {
			t.Helper()
			time.Sleep(time.Second)
			m, _ := a.Member(ID("b"))
			Equal(t, fmt.Sprint(m.Name, m.State, m.Old), fmt.Sprint("b", state, isOld))
		}
		a.SetNeighbours(old, true)
		isListed(roster.Alive, true)
		a.NoteGoodbye(ID("b"))
		a.SetNeighbours(nil, true)
		isListed(roster.Left, true)

		b := plan(t, "b").start()
		connect(a, b)
		isListed(roster.Alive, false)
		b.stop()
		a.SetNeighbours(old, true)
		isListed(roster.Alive, true)
	})
}

type script struct {
	io.Reader
	io.Writer
}

func (script) Reset() error { return nil }

func TestFramesThatBreakTheProtocol(t *testing.T) {
	a := plan(t, "a").start()
	for _, frame := range []*wire.Exchange{
		{Pulled: &wire.Pulled{}},
		{Stamps: []byte{1}},
		{Pull: &wire.Pull{Slots: []byte{1}}},
		{Pull: &wire.Pull{Paths: [][]byte{{}}}},
		{Pull: &wire.Pull{Paths: [][]byte{{1, 16}}}},
		{Records: [][]byte{make([]byte, maxFrame)}},
	} {
		in := bytes.NewReader(Must(wire.Append(nil, frame)))
		Is(t, a.Serve(t.Context(), ID("b"), script{in, io.Discard}, func() {}), ErrProtocol)
	}
}

func FuzzServe(f *testing.F) {
	summary := &wire.Summary{Digests: map[uint32][]byte{1: make([]byte, 16), 9: nil}}
	f.Add(Must(wire.Append(nil, &wire.Exchange{Summary: summary, Stamps: make([]byte, 40), Pull: &wire.Pull{Slots: make([]byte, 16), Paths: [][]byte{{1, 2}, {200}}}})))
	f.Fuzz(func(t *testing.T, raw []byte) {
		a := plan(t, "a").start()
		err := a.Serve(t.Context(), ID("b"), script{bytes.NewReader(raw), io.Discard}, func() {})
		Equal(t, err != nil, true)
		Equal(t, len(a.Members()), 1)
	})
}
