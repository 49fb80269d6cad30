package main

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	w "github.com/muster/muster/bench/worker"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/demo/nodeproc"
)

type system struct {
	name, binary, variant string
	// batch and callers shape a burst of small messages, where the default is not its best.
	batch, callers int
}

var systems = []system{
	{name: "Muster", binary: "muster"},
	{name: "Ceiling", binary: "ceiling"},
	{name: "NATS core", binary: "nats"},
	{name: "NATS TLS", binary: "nats", variant: "tls"},
	{name: "JetStream", binary: "nats", variant: "jetstream", batch: 1024, callers: 2},
	{name: "GossipSub", binary: "gossipsub", batch: 16, callers: 1},
	{name: "GossipSub tuned", binary: "gossipsub", variant: "tuned"},
	{name: "Serf", binary: "serf", batch: 16, callers: 1},
}

// The rows that the plot shows.
const (
	rowRate     = "256 B, messages/s"
	rowOneByOne = "256 B one by one, messages/s"
	rowLarge    = "64 KiB, MiB/s"
	rowLatency  = "latency p50, ms"
	rowForm     = "last start to all hearing all, ms"
	rowRestart  = "kill -9 to a new message, ms"
)

// scenario is some measures that share a cluster.
type scenario struct {
	name string
	run  func(s system, c *cluster, note func(row string, value float64))
}

var scenarios = []scenario{
	{"rate", func(s system, c *cluster, note func(string, float64)) {
		rate, lost := c.throughput(s.burst(), 1)
		note(rowRate, rate)
		note("256 B, % lost", lost)
	}},
	{"onebyone", func(_ system, c *cluster, note func(string, float64)) {
		rate, lost := c.throughput(streamed(), 1)
		note(rowOneByOne, rate)
		note("256 B one by one, % lost", lost)
	}},
	{"large", func(s system, c *cluster, note func(string, float64)) {
		if s.binary != "serf" {
			rate, lost := c.throughput(burst(large), 1)
			note(rowLarge, rate*large/(1<<20))
			note("64 KiB, % lost", lost)
		}
	}},
	{"all", func(s system, c *cluster, note func(string, float64)) {
		rate, lost := c.throughput(s.burst(), w.Size)
		note("five publishers, messages/s", rate)
		note("five publishers, % lost", lost)
	}},
	{"latency", func(s system, c *cluster, note func(string, float64)) {
		time.Sleep(1500 * time.Millisecond) // GossipSub's mesh forms at a heartbeat
		idle := c.mostMemory("VmRSS")
		p50, p99 := c.latency()
		note(rowLatency, p50)
		note("latency p99, ms", p99)
		note("idle memory, MiB", idle)
		if s.binary != "ceiling" {
			note(rowForm, milliseconds(c.formed))
			note(rowRestart, milliseconds(c.restart()))
		}
	}},
	{"rolling", func(s system, c *cluster, note func(string, float64)) {
		if s.binary != "ceiling" {
			note("rolling restart, % lost", c.rolling())
		}
	}},
}

func (s system) burst() w.Load {
	load := burst(small)
	if s.batch > 0 {
		load.Batch, load.Goroutines = s.batch, s.callers
	}
	return load
}

// solo is a measure of Muster alone. One with a variant goes through HTTP.
type solo struct {
	name string
	spec w.Spec
	run  func(c *cluster, note func(row string, value float64))
}

// whole returns the rate of a load, none of which may be lost.
func (c *cluster) whole(load w.Load) float64 {
	rate, lost := c.throughput(load, 1)
	if lost > 0 {
		panic(fmt.Sprintf("%.3f%% of the messages were lost", lost))
	}
	return rate
}

func rateOf(row string, load w.Load) func(*cluster, func(string, float64)) {
	return func(c *cluster, note func(string, float64)) { note(row, c.whole(load)) }
}

// synced measures publishes that wait for disks: their rate, and how long each takes.
func synced(goroutines int) func(*cluster, func(string, float64)) {
	return func(c *cluster, note func(string, float64)) {
		what := fmt.Sprintf("synced, acks=%d, %d at once", c.spec.Acks, goroutines)
		load := single(goroutines)
		load.Timed = true
		note(what+", messages/s", c.whole(load))
		calls := c.nodes[0].call(w.Command{Wait: true}).Calls
		note(what+", p50 ms", percentile(calls, 50))
		note(what+", p99 ms", percentile(calls, 99))
	}
}

func single(goroutines int) w.Load {
	return w.Load{Size: small, Batch: 1, Goroutines: goroutines, For: burstFor}
}

func streamed() w.Load {
	load := single(1)
	load.Streamed = true
	return load
}

func volume(mebibytes int) w.Load {
	load := burst(small)
	load.For, load.Count = 0, mebibytes<<20/small
	return load
}

// timeOf is for work that grows.
func timeOf(what string, mebibytes int) func(*cluster, func(string, float64)) {
	return func(c *cluster, note func(string, float64)) {
		load := volume(mebibytes)
		note(what+", ms", 1000*float64(load.Count)/c.whole(load))
		note(what+", peak MiB", c.mostMemory("VmHWM"))
	}
}

func catchUp(mebibytes int) func(*cluster, func(string, float64)) {
	return func(c *cluster, note func(string, float64)) {
		load, what := volume(mebibytes), fmt.Sprintf("catch-up on %d MiB", mebibytes)
		c.nodes[w.Size-1].stop(0)
		c.whole(load)
		p := c.launch(w.Size - 1)
		last := c.settle(c.phases, patience, func(deliveries int) bool { return deliveries >= load.Count*(w.Size-1) })[w.Size-1]
		note(what+", messages/s", float64(last.Deliveries)/last.Last.Sub(p.launched).Seconds())
		note(what+", peak MiB", c.mostMemory("VmHWM"))
	}
}

// backlog measures the CPU that a node spends on catching up, when one other node is running.
func backlog(from string, source int) func(*cluster, func(string, float64)) {
	return func(c *cluster, note func(string, float64)) {
		load := single(1)
		load.For, load.Count = 0, 100_000
		for _, p := range c.nodes[2:] {
			p.stop(0)
		}
		c.whole(load)
		c.nodes[1-source].stop(0)
		p := c.launch(w.Size - 1)
		for p.call(w.Command{Phase: c.phases}).Deliveries < load.Count {
			time.Sleep(20 * time.Millisecond)
		}
		p.stop(0)
		used := p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
		note("100,000 single messages from "+from+", CPU ms", milliseconds(used))
	}
}

// startFull fills the log with single messages, which makes its index largest.
func startFull(c *cluster, note func(string, float64)) {
	for _, p := range c.nodes[1:] {
		p.stop(0)
	}
	load := single(1)
	load.Phase, load.For, load.Count = c.newPhase(), 0, 400_000
	c.nodes[0].call(w.Command{Load: &load})
	c.nodes[0].call(w.Command{Wait: true})
	c.nodes[0].kill()
	p := c.launch(0)
	p.call(w.Command{})
	note("start with a full log, ms", milliseconds(time.Since(p.launched)))
}

// daemon measures five `muster run` processes, which link more than the library does.
func daemon(c *cluster, note func(string, float64)) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	free := func() string { return fmt.Sprint("127.0.0.1:", must(nodeproc.FreePort("127.0.0.1"))) }
	first, most := free(), 0.0
	var nodes []*nodeproc.Node
	for listen := first; len(nodes) < w.Size; listen = free() {
		api := free()
		n := &nodeproc.Node{API: client.New(api, ""), Command: []string{
			filepath.Join(scratch, "daemon"), "run", "--open", "--topic", "t", "--listen", listen, "--seed", first, "--api", api,
			"--data-dir", filepath.Join(c.spec.Dir, listen),
		}}
		defer n.Kill()
		check(n.Start(ctx))
		nodes = append(nodes, n)
	}
	check(nodes[w.Size-1].AwaitPeers(ctx, w.Size-1))
	time.Sleep(1500 * time.Millisecond)
	for _, n := range nodes {
		most = max(most, memory(n.Pid(), "VmRSS"))
	}
	note("`muster run`, idle MiB", most)
}

var solos = []solo{
	{"single", w.Spec{}, rateOf("`Publish` from 1 goroutine, messages/s", single(1))},
	{"many", w.Spec{}, rateOf("`Publish` from 64 goroutines, messages/s", single(64))},
	{"synced", w.Spec{Synced: true}, synced(1)},
	{"synced", w.Spec{Synced: true}, synced(64)},
	{"synced", w.Spec{Synced: true, Acks: 2}, synced(1)},
	{"post", w.Spec{Variant: "in"}, rateOf("HTTP `split=lines` in, library out, messages/s", burst(small))},
	{"http", w.Spec{Variant: "both"}, rateOf("HTTP `split=lines` in, JSON lines out, messages/s", burst(small))},
	{"stream", w.Spec{Variant: "in"}, rateOf("HTTP `stream=true` in, library out, messages/s", streamed())},
	{"backlog", w.Spec{}, backlog("its publisher", 0)},
	{"backlog", w.Spec{}, backlog("a third node", 1)},
	{"catchup", w.Spec{}, catchUp(20)},
	{"catchup", w.Spec{}, catchUp(200)},
	{"topics", w.Spec{Topics: 10}, timeOf("10 topics of 1 MiB", 10)},
	{"topics", w.Spec{Topics: 100}, timeOf("100 topics of 1 MiB", 100)},
	{"readers", w.Spec{Readers: 10}, timeOf("10 readers a node, 10 MiB", 10)},
	{"readers", w.Spec{Readers: 100}, timeOf("100 readers a node, 10 MiB", 10)},
	{"full", w.Spec{}, startFull},
	{"daemon", w.Spec{}, daemon},
}
