package muster_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
)

// all reads a topic to its end, and returns the bodies between spaces.
func (n *node) all(topic string, options ...muster.ReadOption) string {
	n.t.Helper()
	var bodies []string
	for m, err := range n.Subscribe(Context(n.t), topic, append(options, muster.UntilEnd())...) {
		Check(n.t, err)
		if m.Gap != nil {
			m.Data = []byte("(gap)")
		}
		bodies = append(bodies, strings.TrimSpace(string(m.Data)))
	}
	return strings.Join(bodies, " ")
}

func TestANodeThatIsNewToATopicReadsWhatTheClusterHas(t *testing.T) {
	t.Parallel()
	nodes := cluster(t, 2)
	bodies := numbered(1, 200, 50<<10)
	for _, topic := range []string{"all", "last", "since"} {
		nodes[0].publish(topic, bodies...)
	}
	since := time.Now()
	nodes[0].publish("since", "new")

	Equal(t, len(strings.Fields(nodes[1].all("all"))), 200)
	Equal(t, nodes[1].all("last", muster.Last(2)), "199 200")
	Equal(t, nodes[1].all("since", muster.Since(since)), "new")
	Equal(t, nodes[1].all("empty"), "")
}

func TestUntilEndLeavesOutWhatComesLater(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	a.publish("t", "1", "2")
	r := a.read("t", muster.UntilEnd())
	a.publish("t", "3")
	r.expect("1", "2")
	Equal(t, r.Buffered(), false)
	_, err := r.Next(Context(t))
	Equal(t, err, io.EOF)
	Equal(t, a.all("t", muster.After(r.Cursor())), "3")
}

func TestANodeThatHasNotFoundItsClusterClaimsNoEnd(t *testing.T) {
	t.Parallel()
	_, err := plan(t, "a", freeAddress()).start().NewReader(Context(t), "t", muster.UntilEnd())
	Is(t, err, muster.ErrNotReady)
}

func rejecting(body string) func(*muster.Config) {
	return func(c *muster.Config) {
		c.Validator = func(m muster.Message) error {
			return Expect(string(m.Data) != body, "it is bad")
		}
	}
}

func TestLastCountsOnlyWhatAReaderGets(t *testing.T) {
	t.Parallel()
	a := plan(t, "a").start()
	b := plan(t, "b", a.address()).with(rejecting("bad")).start()
	whole(t, a, b)
	Must(a.PublishBatch(t.Context(), "t", [][]byte{[]byte("1"), []byte("2"), []byte("bad"), []byte("3"), []byte("bad")}))
	for last, want := range map[int]string{0: "", 1: "3", 2: "2 3", 1000: "1 2 3"} {
		Equal(t, b.all("t", muster.Last(last)), want)
		Equal(t, b.all("t", muster.After(b.read("t", muster.Last(last)).Cursor())), want)
	}
	_, err := b.NewReader(t.Context(), "t", muster.Last(-1))
	Is(t, err, muster.ErrInvalid)
}

// The two nodes publish apart, and so the log of each has the other's old messages after its own new ones.
func TestSinceFindsJustTheNewerMessagesWhereverTheyLie(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	a, b := plan(t, "a").start(), plan(t, "b").start()
	for i := range 300 {
		batch := slices.Repeat([][]byte{fmt.Append(nil, i)}, 1+random.IntN(3))
		Must([]*node{a, b}[random.IntN(2)].PublishBatch(t.Context(), "t", batch))
		if i == 150 {
			a.stop().start()
		}
	}
	b.stop().cfg.Seeds = []string{a.address()}
	whole(t, a, b.start())
	var all []muster.Message
	for m, err := range a.Subscribe(Context(t), "t", muster.UntilEnd()) {
		Check(t, err)
		all = append(all, m)
	}

	for range 40 {
		since := all[random.IntN(len(all))].Time.Add(time.Duration(random.IntN(2)))
		var want []string
		for _, m := range all {
			if !m.Time.Before(since) {
				want = append(want, string(m.Data))
			}
		}
		Equal(t, a.all("t", muster.Since(since)), strings.Join(want, " "))

		r, read := a.read("t", muster.Since(since)), random.IntN(len(want)+1)
		r.expect(want[:read]...)
		Equal(t, a.all("t", muster.After(r.Cursor())), strings.Join(want[read:], " "))
	}
	Equal(t, a.all("t", muster.Since(time.Now().Add(time.Hour))), "")
	Equal(t, a.all("t", muster.Since(time.Time{})), a.all("t"))
}

func TestFindingTheStartDoesNotScanTheLog(t *testing.T) {
	t.Parallel()
	a := onDisk(plan(t, "a"), "t")
	a.start().publish("t", numbered(1, 1000, 20<<10)...)
	since := time.Now()
	a.publish("t", numbered(1001, 2000, 20<<10)...)

	var reads atomic.Int32
	a.medium.SetHook(func(op memdisk.Op, _ string) error {
		if op == memdisk.Read {
			reads.Add(1)
		}
		return nil
	})
	bySince, byLast := a.read("t", muster.Since(since)), a.read("t", muster.Last(1000))
	Check(t, Expect(reads.Load() < 30, "it took %d reads", reads.Load()))
	Equal(t, bySince.next().Seq, 1001)
	Equal(t, byLast.next().Seq, 1001)
}
