package sim

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/muster/muster/internal/mesh/membership"
	. "github.com/muster/muster/internal/testkit"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 300, "how many seeds to run")
	size      = flag.Int("nodes", 100, "the size of the large cluster")
)

// storm runs half a minute of faults under traffic, and checks what follows.
func storm(seed uint64, planted bool) (trace uint64, err error) {
	w := newWorld(seed, 3+int(seed%4))
	w.planted = planted
	trims, wipes := seed%3 == 0, seed%5 < 2
	for _, n := range w.nodes {
		w.after(w.upTo(time.Second), func() { n.start() })
	}
	w.run(time.Second)
	for range 150 {
		n := w.nodes[w.rand.IntN(len(w.nodes))]
		switch fault := w.rand.IntN(40); {
		case !n.up:
			if fault%2 == 0 {
				n.move()
			}
			if wipes && fault < 20 {
				n.wipe(fault < 10)
			}
			n.start()
		case fault < 3:
			n.crash()
		case fault == 3:
			w.split(func(int) int { return w.rand.IntN(2) })
		case fault < 6:
			w.split(func(int) int { return 0 })
		case fault == 6:
			w.loss = 0.2 - w.loss
		case fault == 7:
			w.dnsDown = !w.dnsDown
		case fault < 10 && trims:
			n.topic.trim()
		default:
			for range 1 + w.rand.IntN(3) {
				n.topic.publish()
			}
		}
		w.run(w.upTo(400 * time.Millisecond))
	}

	w.loss, w.dnsDown = 0, false
	w.split(func(int) int { return 0 })
	for _, n := range w.nodes {
		if !n.up {
			n.start()
		}
	}
	w.run(6 * time.Second)
	for _, n := range w.nodes {
		if got := n.machine.Summary().Connected; got != len(w.nodes)-1 {
			return 0, fmt.Errorf("6 s after the faults, %s has %d of %d peers", string(n.id), got, len(w.nodes)-1)
		}
	}
	w.run(30 * time.Second)
	return w.trace.Sum64(), w.audit(trims)
}

func TestStorms(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		if _, err := storm(seed, false); err != nil {
			t.Fatalf("%v; replay it with -seed %d -seeds 1", err, seed)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	for seed := range uint64(10) {
		Equal(t, Must(storm(seed, false)), Must(storm(seed, false)))
	}
	Equal(t, Must(storm(1, false)) == Must(storm(5, false)), false)
}

func TestAPlantedBugIsFound(t *testing.T) {
	for seed := range uint64(20) {
		if _, err := storm(seed, true); err != nil {
			t.Logf("seed %d: %v", seed, err)
			return
		}
	}
	t.Fatal("twenty seeds did not find it")
}

// reach counts the nodes that the first is linked to, in any number of hops.
func (w *world) reach() int {
	seen := map[*node]bool{w.nodes[0]: true}
	for next := []*node{w.nodes[0]}; len(next) > 0; next = next[1:] {
		for _, e := range next[0].ends {
			if to := e.other.owner; !seen[to] && e.other.open {
				seen[to], next = true, append(next, to)
			}
		}
	}
	return len(seen)
}

func TestALargeClusterConvergesAndHeals(t *testing.T) {
	w := newWorld(*firstSeed, *size)
	w.grain = 100 * time.Millisecond
	for _, n := range w.nodes {
		w.after(w.upTo(10*time.Second), func() { n.start() })
	}
	settle := func(what string) {
		start := w.now
		for dials := uint64(0); dials != w.links(); w.run(15 * time.Second) {
			if dials = w.links(); w.now.Sub(start) > 10*time.Minute {
				t.Fatalf("%s, the links still change", what)
			}
		}
		most, total := 0, 0
		for _, n := range w.nodes {
			most, total = max(most, len(n.ends)), total+len(n.ends)
		}
		t.Logf("%s: still after %s; %d links a node on average, and %d at most", what, w.now.Sub(start), total/len(w.nodes), most)
		Equal(t, w.reach(), len(w.nodes))
		Equal(t, most <= membership.FullMesh, true)
	}
	w.run(11 * time.Second)
	Equal(t, w.reach(), len(w.nodes))
	settle("formed")

	w.split(func(i int) int { return i % 2 })
	w.run(20 * time.Second)
	w.nodes[0].topic.publish()
	w.nodes[1].topic.publish()
	w.split(func(int) int { return 0 })
	w.run(6 * time.Second)
	Equal(t, w.reach(), len(w.nodes))
	settle("healed")
	Check(t, w.audit(false))
}

// links is a sum that changes whenever any connection does.
func (w *world) links() (sum uint64) {
	for _, n := range w.nodes {
		for _, e := range n.ends {
			sum += e.link
		}
	}
	return sum
}
