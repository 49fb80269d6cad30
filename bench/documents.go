package main

import (
	"fmt"
	"os"
	"time"

	"github.com/muster/muster/bench/mover"
)

const documentsBinary = "musterdocs"

type documentScenario struct {
	name string
	run  func()
}

// documentScenarios fills one table with the systems side by side, one with Muster alone,
// and one with its transports.
func documentScenarios(together, alone, transports *table) []documentScenario {
	beside := func(name, binary string) documentScenario {
		return documentScenario{name + "/documents", func() {
			onLoopback(binary, 3, func(m *movers) { m.measureRates(binary, together.column(name)) })
		}}
	}
	note := alone.column("Muster")
	return []documentScenario{
		beside("Muster", documentsBinary),
		beside("NATS object store", "natsobjects"),
		beside("HTTPS", "https"),
		{"Muster/documents-memory", func() {
			for _, mebibytes := range []int{100, 1024} {
				onLoopback(documentsBinary, 3, func(m *movers) { m.measureMemory(mebibytes, note) })
			}
		}},
		{"Muster/documents-links", asRoot(func() { onSlowLinks(4, func(m *movers) { m.measureSlowLinks(note) }) })},
		{"Muster/paths", asRoot(func() { measurePaths(transports) })},
	}
}

func asRoot(run func()) func() {
	if os.Geteuid() != 0 {
		return func() { fmt.Fprintln(os.Stderr, "it is left out, since network namespaces need root") }
	}
	return run
}

func (m *movers) measureRates(binary string, note func(string, float64)) {
	// The first transfer pays for connections and for growing the heap.
	m.nodes[2].call(mover.Command{Get: m.put(25, 1).Name})
	for _, mebibytes := range []int{25, 1024} {
		for copies := 1; copies <= 2 && (copies == 1 || binary != "https"); copies++ {
			put := m.put(mebibytes, copies)
			getter := m.nodes[2]
			if binary == documentsBinary {
				getter = m.nonHolder(put.Name)
			}
			get := getter.call(mover.Command{Get: put.Name})

			what := fmt.Sprintf("%d MiB, copies=%d, ", mebibytes, copies)
			note(what+"get, MiB/s", float64(mebibytes)/get.Took.Seconds())
			if binary != "https" {
				note(what+"put, MiB/s", float64(mebibytes)/put.Took.Seconds())
				note(what+"put and get, MiB/s", float64(mebibytes)/(put.Took+get.Took).Seconds())
			}
		}
	}
}

// measureMemory takes the most of the node that puts, the one that copies and the one that gets.
func (m *movers) measureMemory(mebibytes int, note func(string, float64)) {
	time.Sleep(1500 * time.Millisecond)
	var idle []float64
	for _, p := range m.nodes {
		idle = append(idle, memory(p.cmd.Process.Pid, "VmRSS"))
	}
	hash := m.put(mebibytes, 2).Name
	m.nonHolder(hash).call(mover.Command{Get: hash})
	var most float64
	for i, p := range m.nodes {
		most = max(most, memory(p.cmd.Process.Pid, "VmHWM")-idle[i])
	}
	note(fmt.Sprintf("a document of %d MiB, peak MiB above idle", mebibytes), most)
}

func (m *movers) measureSlowLinks(note func(string, float64)) {
	const mebibytes = 64
	rate := func(get mover.Report) float64 { return mebibytes << 20 / 1e6 / get.Took.Seconds() }
	hash := m.put(mebibytes, 3).Name
	fromThree := rate(m.nonHolder(hash).call(mover.Command{Get: hash}))

	// The small messages take the same link as the document, in the same direction.
	get, heard := m.getBesideMessages(mebibytes)
	fromOne := rate(get)

	note("from one holder at 10 MB/s, MB/s", fromOne)
	note("from three holders at 10 MB/s each, MB/s", fromThree)
	note("three holders divided by one", fromThree/fromOne)
	note("small messages beside that transfer, p50 ms", percentile(heard.Latencies, 50))
	note("small messages beside that transfer, p99 ms", percentile(heard.Latencies, 99))
	note("the slowest heartbeat meanwhile, there and back, ms", milliseconds(heard.Heartbeat))
}
