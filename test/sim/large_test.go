package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/membership"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/publisher"
)

// until runs the world until a condition holds at every node that is up, and returns how long that took.
func (w *world) until(t *testing.T, what string, step time.Duration, holds func(*node) bool) time.Duration {
	t.Helper()
	start := w.now
	for left := slices.Clone(w.nodes); len(left) > 0; {
		w.run(step)
		Check(t, w.err)
		left = slices.DeleteFunc(left, func(n *node) bool { return n.daemon == nil || n.up && holds(n) })
		if len(left) > 0 && w.now.Sub(start) > 5*time.Minute {
			t.Fatalf("%s: not so at %d nodes, such as %s", what, len(left), left[0].name)
		}
	}
	return w.now.Sub(start)
}

// listsAlive returns the condition that a node lists so many members as alive.
func listsAlive(count int) func(*node) bool {
	return func(n *node) bool {
		defer n.daemon.stir()
		alive := slices.DeleteFunc(n.daemon.directory.Members(), func(m roster.Member) bool { return m.State != roster.Alive })
		return len(alive) == count
	}
}

// With -nodes 1000, this gives the figures in docs/performance.md. They are in virtual
// time and in bytes, so they do not depend on the machine.
func TestTheDirectoryOfALargeCluster(t *testing.T) {
	t.Parallel()
	if *size <= membership.FullMesh {
		t.Skip("a cluster of this size is a full mesh")
	}
	w := newWorld(*firstSeed, *size).withDirectories(directory.DefaultLimits)
	defer w.end()
	w.grain = 100 * time.Millisecond
	w.lag = 4 * time.Millisecond
	count := len(w.nodes)
	followers := []*node{w.nodes[count/3], w.nodes[count/2], w.nodes[count-1]}
	for _, n := range w.nodes {
		n.bystander = !slices.Contains(followers, n)
		w.after(w.upTo(10*time.Second), n.start)
	}
	w.run(10 * time.Second)
	t.Logf("%d nodes all list each other %s after the last has started", count, w.until(t, "all are listed", time.Second, listsAlive(count)))
	w.run(45 * time.Second) // for the spare connections to close

	t.Logf("forming has cost a node %d kB", w.directories.sent/count/1000)
	links := 0
	for _, n := range w.nodes {
		links += len(n.ends)
	}
	const idle = 60
	before := w.directories.sent
	w.run(idle * time.Second)
	t.Logf("idle, a node has %d links, and its directory sends %d bytes a second", links/count, (w.directories.sent-before)/idle/count)

	w.loss = 0.05
	w.measureSpread(t)
	w.loss = 0
	w.churn(t, followers)

	dead := w.nodes[count/4]
	dead.crash()
	took := w.until(t, "it has failed", 500*time.Millisecond, func(n *node) bool { return n.member(dead.id).State == roster.Failed })
	t.Logf("a node that was killed is listed as failed by all after %s", took)
	dead.start()

	w.split(func(i int) int { return i % 2 })
	took = w.until(t, "the split is seen", time.Second, listsAlive(count/2))
	w.split(func(int) int { return 0 })
	t.Logf("a split in half is seen by all after %s, and its end after %s", took, w.until(t, "it has healed", time.Second, listsAlive(count)))
}

func (w *world) measureSpread(t *testing.T) {
	var times []time.Duration
	before := w.directories.sent
	for i := range 20 {
		writer, text := w.nodes[w.rand.IntN(len(w.nodes))], fmt.Sprint(i)
		seen := func(n *node) bool { return n.member(writer.id).Tags["round"] == text }
		if d := writer.daemon; i%2 == 0 {
			d.announce(map[string]string{"round": text})
		} else {
			d.Go(func() { Check(t, d.directory.Set(d.ctx, "round", []byte(text), 0)) })
			seen = func(n *node) bool {
				r := Must(n.daemon.directory.Get(n.daemon.ctx, "round"))
				return r != nil && dataOf(r) == text
			}
		}
		times = append(times, w.until(t, "the change is seen", 25*time.Millisecond, seen))
		w.run(time.Second)
	}
	slices.Sort(times)
	t.Logf("with 5%% loss, a changed tag or value is seen by all after %s (median of %d) and %s at most; it costs a node %d bytes",
		times[len(times)/2], len(times), times[len(times)-1], (w.directories.sent-before)/len(times)/len(w.nodes))
}

// churn restarts a node every second for a minute, each at a new address, while three
// followers publish. One time in six it is one of those. All must then have every message.
func (w *world) churn(t *testing.T, followers []*node) {
	for round := range 60 {
		for _, n := range followers {
			if n.up {
				n.publish(publisher.Options{})
			}
		}
		w.run(time.Second)
		victim := w.nodes[w.rand.IntN(len(w.nodes))]
		if round%6 == 0 {
			victim = followers[w.rand.IntN(len(followers))]
		}
		if victim.up {
			victim.crash()
			victim.move()
			w.after(w.upTo(8*time.Second), victim.start)
		}
	}
	w.run(9 * time.Second)
	hasAll := func(n *node) bool {
		for at := range w.bodies {
			if !n.bystander && n.app.got[at.ID] < at.Seq {
				return false
			}
		}
		return true
	}
	took := w.until(t, "every message has arrived", 500*time.Millisecond, hasAll)
	t.Logf("under churn, 3 followers got all %d messages, with %d gaps, within %s of the last restart", len(w.bodies), w.gaps, took+time.Second)
	Equal(t, w.gaps, 0)
	Equal(t, len(w.bodies) > 100, true)
	w.until(t, "all are back", time.Second, listsAlive(len(w.nodes)))
}
