package sim

import (
	"strings"
	"time"

	"github.com/muster/muster/internal/testkit/memdisk"
	"github.com/muster/muster/internal/topics/publisher"
)

// fault is something that can befall a node that is up.
type fault struct {
	name   string
	weight int
	do     func(*node)
}

var faults = []fault{
	{"a crash", 3, (*node).crash},
	{"a power cut", 3, (*node).cutPower},
	{"a power cut of all", 1, func(n *node) {
		for _, each := range n.nodes {
			each.cutPower()
		}
	}},
	{"a split", 2, func(n *node) { n.split(func(int) int { return n.rand.IntN(2) }) }},
	{"packet loss", 1, func(n *node) { n.loss = 0.2 - n.loss }},
	{"a DNS outage", 1, func(n *node) { n.dnsDown = !n.dnsDown }},
	{"a stalled disk", 2, (*node).stallDisk},
	{"failing calls", 2, (*node).failCalls},
	{"a full disk", 1, (*node).fillDisk},
	{"a flipped bit", 3, func(n *node) {
		if path, ok := n.pickDamage(); ok {
			n.disk.Flip(path, n.rand.IntN(1<<20))
		}
	}},
	{"a lost file", 1, (*node).loseFile},
	{"a replaced file", 1, func(n *node) {
		if path, ok := n.pickDamage(); ok {
			n.disk.Replace(path)
		}
	}},
	{"a wipe", 1, func(n *node) {
		n.crash()
		n.wipe(n.rand.IntN(2) == 0)
	}},
	{"lies", 1, (*node).beginLying},
}

// storm runs 40 seconds of faults under traffic, and checks all that happens in
// them and after them. Each seed leaves some kinds of fault out, so that the rest
// come often enough to meet.
func storm(seed uint64) *world {
	w := newWorld(seed, 3+int(seed%4))
	defer w.end()
	if seed%3 == 0 {
		w.retention.Bytes = 24 << 10
	} else {
		w.retention.Bytes = 1 << 20
		w.retention.For = 2*time.Minute + 40*time.Second // a new segment every 20 s, and no expiry
	}
	var deck []fault
	for _, f := range faults {
		if w.rand.IntN(2) == 0 {
			for range f.weight {
				deck = append(deck, f)
			}
		}
	}

	for _, n := range w.nodes {
		w.after(w.upTo(time.Second), n.start)
	}
	w.keepChecking()
	w.run(time.Second)
	for range 200 {
		w.disturb(w.nodes[w.rand.IntN(len(w.nodes))], deck)
		w.run(w.upTo(400 * time.Millisecond))
	}
	w.calm()
	if w.err == nil {
		w.audit()
	}
	return w
}

func (w *world) disturb(n *node, deck []fault) {
	switch dice := w.rand.IntN(100); {
	case n.daemon == nil:
		if dice < 50 {
			n.move()
		}
		n.start()
	case !n.up:
	case dice < 15 && len(deck) > 0:
		// Traffic first, so that the fault finds something that is not yet flushed.
		n.publish(publisher.Options{})
		w.run(w.upTo(60 * time.Millisecond))
		f := deck[w.rand.IntN(len(deck))]
		w.logf("%s: %s", n.name, f.name)
		f.do(n)
	case dice < 21:
		w.split(func(int) int { return 0 })
	case dice < 27:
		n.daemon.stopReading()
		n.daemon.stir()
	case dice < 45:
		n.publish(publisher.Options{Synced: true, Acks: w.rand.IntN(3)})
	default:
		for range 1 + w.rand.IntN(3) {
			n.publish(publisher.Options{})
		}
	}
}

// calm ends every fault, and gives the cluster time to recover.
func (w *world) calm() {
	w.logf("all is calm")
	w.loss, w.dnsDown = 0, false
	w.split(func(int) int { return 0 })
	for _, n := range w.nodes {
		if n.lies != (lies{}) && n.daemon != nil {
			n.crash()
		}
		n.lies = lies{}
		n.disk.failingTill = w.now
		n.disk.Free()
		if n.daemon == nil {
			n.start()
		}
	}
	for _, n := range w.nodes {
		w.run(max(n.disk.stalledTill.Sub(w.now), 0))
	}
	w.run(7 * time.Second)
	for _, n := range w.nodes {
		if w.err == nil && n.machine.Summary().Connected != len(w.nodes)-1 {
			w.fail("%s has %d of %d peers", n.name, n.machine.Summary().Connected, len(w.nodes)-1)
		}
	}
	w.run(30 * time.Second)
}

// end lets every goroutine return.
func (w *world) end() {
	err := w.err
	w.err = nil
	for _, n := range w.nodes {
		if n.daemon != nil {
			n.crash()
		}
	}
	w.run(time.Minute)
	w.err = err
}

func (n *node) cutPower() {
	if n.daemon != nil {
		n.crash()
	}
	n.disk.powerCuts++
	n.disk.CutPower(n.rand)
}

// pickCalls returns a test for all calls, or for those of one kind.
func (n *node) pickCalls() func(memdisk.Op) bool {
	kinds := []memdisk.Op{"", memdisk.Open, memdisk.Read, memdisk.Write, memdisk.Sync, memdisk.Sync}
	kind := kinds[n.rand.IntN(len(kinds))]
	return func(op memdisk.Op) bool { return kind == "" || op == kind }
}

func (n *node) stallDisk() {
	if n.now.Before(n.disk.stalledTill.Add(2 * newsTakes)) {
		return
	}
	n.disk.stalledFrom = n.now
	n.disk.stalledTill = n.now.Add(n.upTo(30 * time.Second))
	n.disk.stalls = n.pickCalls()
}

func (n *node) failCalls() {
	picks, rate := n.pickCalls(), []float64{0.05, 0.3, 1}[n.rand.IntN(3)]
	n.disk.faulted = true
	n.disk.failingTill = n.now.Add(n.upTo(6 * time.Second))
	n.disk.fails = func(op memdisk.Op) bool { return picks(op) && n.rand.Float64() < rate }
}

func (n *node) fillDisk() {
	n.disk.faulted = true
	n.disk.Fill(n.rand.IntN(2000))
	n.after(n.upTo(8*time.Second), n.disk.Free)
}

// pickDamage returns any of the node's files. Half the time the node is stopped first.
func (n *node) pickDamage() (path string, ok bool) {
	if n.rand.IntN(2) == 0 {
		n.crash()
	}
	files := n.disk.Files()
	if len(files) == 0 {
		return "", false
	}
	n.disk.damages++
	path = files[n.rand.IntN(len(files))]
	n.logf("%s: it is %s", n.name, path)
	return path, true
}

// loseFile sometimes takes both files of a segment.
func (n *node) loseFile() {
	path, ok := n.pickDamage()
	if !ok {
		return
	}
	n.disk.Lose(path)
	if segment, isLog := strings.CutSuffix(path, ".log"); isLog && n.rand.IntN(2) == 0 {
		n.logf("%s: and its index", n.name)
		n.disk.Lose(segment + ".idx")
	}
}

// beginLying makes the first node a liar for the rest of the storm.
func (n *node) beginLying() {
	maybe := func() bool { return n.rand.IntN(3) == 0 }
	n.anyLiar = true
	n.nodes[0].lies = lies{withholds: maybe(), forges: maybe(), replays: true, boasts: maybe(), denies: maybe()}
}
