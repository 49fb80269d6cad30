package sim

import (
	"flag"
	"testing"
	"time"

	"github.com/muster/muster/internal/mesh/membership"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/topics/publisher"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 300, "how many seeds to run")
	size      = flag.Int("nodes", 100, "the size of the large cluster")
	goOn      = flag.Bool("go-on", false, "go on after a seed has failed")
	story     = flag.Bool("story", false, "print each fault, publish, gap and warning")
)

func TestStorms(t *testing.T) {
	t.Parallel()
	var total facts
	synced := 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := storm(seed)
		if w.err != nil {
			t.Errorf("seed %d: %v; replay it with -seed %[1]d -seeds 1 -story", seed, w.err)
			if !*goOn {
				return
			}
		}
		total.deliveries += w.deliveries
		total.gaps += w.gaps
		total.lates += w.lates
		total.refusals += w.refusals
		synced += len(w.synced)
	}
	t.Logf("%d deliveries, %d gaps, %d late, %d refused cursors, %d synced publishes", total.deliveries, total.gaps, total.lates, total.refusals, synced)
	if *seeds >= 100 {
		Equal(t, min(total.deliveries, total.gaps, total.lates, synced) > 0, true)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	t.Parallel()
	trace := func(seed uint64) uint64 { return storm(seed).trace.Sum64() }
	for seed := range min(*seeds, 16) {
		Equal(t, trace(seed), trace(seed))
	}
	Equal(t, trace(1) == trace(5), false)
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
	t.Parallel()
	w := newWorld(*firstSeed, *size)
	defer w.end()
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
	w.nodes[0].publish(publisher.Options{})
	w.nodes[1].publish(publisher.Options{})
	w.split(func(int) int { return 0 })
	w.run(6 * time.Second)
	Equal(t, w.reach(), len(w.nodes))
	settle("healed")
	Equal(t, len(w.streams), 2)
	w.audit()
	Check(t, w.err)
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
