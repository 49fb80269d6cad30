// Package sim runs many nodes in virtual time. Each has the real membership machine
// and the real topic engine, with its store, replicator, publisher, sessions and
// readers. In some runs it has the real directory and router too. Only the network,
// the disk and the scheduler are simulated. One seed decides every delay, fault and
// switch between goroutines, so it replays a run exactly.
package sim

import (
	"container/heap"
	"fmt"
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/topics/store"
)

var beginning = time.Unix(1e9, 0)

type world struct {
	rand    *rand.Rand
	now     time.Time
	queue   queue
	serial  uint64
	trace   hash.Hash64
	stirred []*process // those in which a goroutine may be able to go on

	nodes  []*node
	byAddr map[netip.Addr]*node
	grain  time.Duration // a node takes its events this often at most
	// lag is how long a process takes to notice anything. It makes a large run much cheaper.
	lag time.Duration

	loss    float64
	dnsDown bool

	// wary nodes have an authority, so they check every signature and look for forks.
	wary bool

	retention   store.Retention
	directories *directories
	facts
	err error // the first broken promise
}

type timer struct {
	at     time.Time
	serial uint64
	do     func()
}

type queue []timer

func (q queue) Len() int      { return len(q) }
func (q queue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q queue) Less(i, j int) bool {
	return q[i].at.Before(q[j].at) || q[i].at.Equal(q[j].at) && q[i].serial < q[j].serial
}
func (q *queue) Push(x any) { *q = append(*q, x.(timer)) }
func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func newWorld(seed uint64, size int) *world {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), now: beginning, trace: fnv.New64a(), grain: time.Millisecond,
		byAddr: map[netip.Addr]*node{}, retention: store.Retention{For: time.Hour, Bytes: 128 << 10}, facts: newFacts(),
		wary: seed%4 == 3,
	}
	for i := range size {
		n := &node{world: w, name: fmt.Sprint("n", i)}
		n.wipe(false)
		n.move()
		w.nodes = append(w.nodes, n)
	}
	return w
}

func (w *world) at(t time.Time, do func()) {
	w.serial++
	heap.Push(&w.queue, timer{t, w.serial, do})
}

func (w *world) after(d time.Duration, do func()) { w.at(w.now.Add(d), do) }

func (w *world) run(d time.Duration) {
	end := w.now.Add(d)
	w.runGoroutines()
	for len(w.queue) > 0 && !w.queue[0].at.After(end) && w.err == nil {
		next := heap.Pop(&w.queue).(timer)
		if next.at.After(w.now) {
			w.now = next.at
		}
		next.do()
		w.runGoroutines()
	}
	w.now = end
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

// delay is one trip. A lost packet shows as the wait for its retransmission.
func (w *world) delay() time.Duration {
	d := time.Millisecond + w.upTo(30*time.Millisecond)
	for backoff := 100 * time.Millisecond; w.rand.Float64() < w.loss; backoff *= 2 {
		d += backoff
	}
	return d
}

// answer is what the cluster's name resolves to: a few of the running nodes, or
// all of them in a small cluster.
func (w *world) answer() (targets []seed.Target) {
	for _, n := range w.nodes[:min(len(w.nodes), 8)] {
		if n.up {
			targets = append(targets, seed.Target{Addr: n.addr})
		}
	}
	return targets
}

// move gives a node a new address.
func (n *node) move() {
	n.serial++
	delete(n.byAddr, n.addr.IP)
	n.addr = addr.Addr{IP: netip.AddrFrom4([4]byte{10, byte(n.serial >> 16), byte(n.serial >> 8), byte(n.serial)}), Port: 4001, Transport: addr.QUIC}
	n.byAddr[n.addr.IP] = n
}

// fail notes a broken promise, which ends the run.
func (w *world) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf("after %s: %s", w.now.Sub(beginning), fmt.Sprintf(format, args...))
	}
}

// logf tells the story of a run, with -story.
func (w *world) logf(format string, args ...any) {
	if *story && w.err == nil {
		fmt.Printf("%10s %s\n", w.now.Sub(beginning).Round(time.Millisecond), fmt.Sprintf(format, args...))
	}
}
