package main

import (
	"math/big"
	"math/bits"
	"slices"
	"time"

	w "github.com/muster/muster/bench/worker"
)

const (
	small, large = 256, 64 << 10
	burstFor     = 1500 * time.Millisecond
	downFor      = 1500 * time.Millisecond
)

// burst is a load that goes as fast as the system takes it, 256 KiB in each call.
func burst(size int) w.Load {
	return w.Load{Size: size, Batch: 256 << 10 / size, Goroutines: 1, For: burstFor}
}

// settle waits until complete is true of the reports, or nothing more has come
// for quiet, and returns them in full.
func (c *cluster) settle(phase byte, quiet time.Duration, complete func(deliveries int) bool) []w.Report {
	for before, moved := -1, time.Now(); time.Since(moved) < quiet; time.Sleep(100 * time.Millisecond) {
		deliveries := 0
		for _, r := range c.each(w.Command{Phase: phase}) {
			deliveries += r.Deliveries
		}
		if complete(deliveries) {
			break
		} else if deliveries != before {
			before, moved = deliveries, time.Now()
		}
	}
	return c.each(w.Command{Phase: phase, Full: true})
}

// count returns how many of a set's members are below limit.
func count(set *big.Int, limit int) (n int) {
	mask := new(big.Int).Lsh(big.NewInt(1), uint(limit))
	for _, word := range mask.And(mask.Sub(mask, big.NewInt(1)), set).Bits() {
		n += bits.OnesCount(uint(word))
	}
	return n
}

// everyoneGot counts the messages of a series that are in every report.
func everyoneGot(reports []w.Report, series, sent int) int {
	all := big.NewInt(-1)
	for _, r := range reports {
		all.And(all, new(big.Int).SetBits(r.Seen[series]))
	}
	return count(all, sent)
}

// throughput has the first nodes publish. It returns how many messages a second
// reached every other node, and the percentage that did not.
func (c *cluster) throughput(load w.Load, publishers int) (rate, lost float64) {
	load.Phase = c.newPhase()
	began, sent, total := time.Now(), make([]int, publishers), 0
	for _, p := range c.nodes[:publishers] {
		p.call(w.Command{Load: &load})
	}
	for i := range sent {
		sent[i] = c.nodes[i].call(w.Command{Wait: true}).Sent
		total += sent[i]
	}
	due := total * (len(c.running()) - 1) * c.spec.Readers
	reports, got, last := c.settle(load.Phase, 2*time.Second, func(deliveries int) bool { return deliveries >= due }), 0, began
	for i := range sent {
		got += everyoneGot(slices.Delete(slices.Clone(reports), i, i+1), c.nodes[i].series, sent[i])
	}
	for _, r := range reports {
		if r.Last.After(last) {
			last = r.Last
		}
	}
	return float64(got) / last.Sub(began).Seconds(), 100 * float64(total-got) / float64(total)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func (c *cluster) latency() (p50, p99 float64) {
	load := paced(w.Latency, time.Second/200)
	load.Count = 500
	c.nodes[0].call(w.Command{Load: load})
	c.nodes[0].call(w.Command{Wait: true})
	var all []time.Duration
	for _, r := range c.settle(w.Latency, time.Second, func(deliveries int) bool { return deliveries >= load.Count*(w.Size-1) }) {
		all = append(all, r.Latencies...)
	}
	return percentile(all, 50), percentile(all, 99)
}

// restart returns how long a killed node takes to hear a new message, or patience.
func (c *cluster) restart() time.Duration {
	phase := c.newPhase()
	c.nodes[0].call(w.Command{Load: paced(phase, 5*time.Millisecond)})
	defer c.nodes[0].call(w.Command{Halt: true})
	c.nodes[w.Size-1].hears(phase, 1)
	c.nodes[w.Size-1].kill()
	p := c.launch(w.Size - 1)
	if at := p.hears(phase, 1); !at.IsZero() {
		return at.Sub(p.launched)
	}
	return patience
}

// rolling restarts each node in turn while all publish, and returns the
// percentage of deliveries that were lost.
func (c *cluster) rolling() float64 {
	phase := c.newPhase()
	load := paced(phase, 10*time.Millisecond)
	c.each(w.Command{Load: load})
	var lives [w.Size][]w.Report
	type run struct{ node, series, sent int }
	var runs []run
	for i, p := range c.nodes {
		time.Sleep(500 * time.Millisecond)
		report := p.stop(phase)
		lives[i], runs = append(lives[i], report), append(runs, run{i, p.series, report.Sent})
		time.Sleep(downFor)
		c.launch(i).call(w.Command{Load: load})
		c.nodes[i].hears(phase, 1)
	}
	for i, r := range c.each(w.Command{Halt: true}) {
		runs = append(runs, run{i, c.nodes[i].series, r.Sent})
	}
	lost := func(now []w.Report) float64 {
		due, got := 0, 0
		for i := range c.nodes {
			for _, r := range runs {
				if seen := new(big.Int); r.node != i {
					for _, life := range append(lives[i], now[i]) {
						seen.Or(seen, new(big.Int).SetBits(life.Seen[r.series]))
					}
					due, got = due+r.sent, got+count(seen, r.sent)
				}
			}
		}
		return 100 * float64(due-got) / float64(due)
	}
	// JetStream's readers can take several seconds to notice that their server went.
	quiet := 2 * time.Second
	if c.spec.Variant == "jetstream" {
		quiet = patience
	}
	return lost(c.settle(phase, quiet, func(int) bool { return lost(c.each(w.Command{Phase: phase, Full: true})) == 0 }))
}

// percentile returns it in milliseconds.
func percentile(times []time.Duration, percent int) float64 {
	return milliseconds(slices.Sorted(slices.Values(times))[len(times)*percent/100])
}
