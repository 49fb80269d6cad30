// Package mover is the application that the benchmark runs on each system that moves files.
package mover

import (
	"encoding/json"
	"io"
	"os"
	"runtime/pprof"
	"time"

	w "github.com/muster/muster/bench/worker"
)

// Spec is the first line on a mover's standard input.
type Spec struct {
	Index   int
	IPs     []string
	Port    int // every node's; it has the next one too
	Dir     string
	Files   string // the folder of the files that are put
	Profile string
	// Transport is the setting of that name, for Muster.
	Transport string
}

// System is one node of what is measured.
type System interface {
	// Put stores a file from the first node, and returns its name.
	Put(file *os.File, copies int) (name string)
	// Get writes a file out, and checks its SHA-256.
	Get(name string, out io.Writer)
}

// Inspector is what Muster can do beside that.
type Inspector interface {
	Holds(name string) bool
	// Probe publishes small messages until it is stopped.
	Probe() (stop func())
	// Heard returns how long each of those took to come, and the longest round trip of a heartbeat.
	Heard() (latencies []time.Duration, heartbeat time.Duration)
}

// Command is each later line. Each gets one Report.
type Command struct {
	Put    string // a path
	Copies int
	// Get and Holds are names.
	Get, Holds string
	// Probe starts the small messages, and any other command stops them.
	Probe, Heard bool
}

// Report answers a command.
type Report struct {
	Name      string
	Took      time.Duration
	Holds     bool
	Latencies []time.Duration
	Heartbeat time.Duration
}

// Main runs a mover. start returns when the node is ready.
func Main(start func(Spec) System) {
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var spec Spec
	w.Check(in.Decode(&spec))
	if spec.Profile != "" {
		w.Check(pprof.StartCPUProfile(w.Must(os.Create(spec.Profile))))
		defer pprof.StopCPUProfile()
	}
	system := start(spec)
	stopProbe := func() {}
	for {
		var c Command
		if in.Decode(&c) != nil {
			return
		}
		stopProbe()
		stopProbe = func() {}
		if c.Probe {
			stopProbe = system.(Inspector).Probe()
		}
		w.Check(out.Encode(run(system, c, spec.Dir)))
	}
}

func run(system System, c Command, dir string) (r Report) {
	began := time.Now()
	switch {
	case c.Put != "":
		file := w.Must(os.Open(c.Put))
		defer file.Close()
		r.Name = system.Put(file, c.Copies)
	case c.Get != "":
		file := w.Must(os.CreateTemp(dir, ""))
		defer os.Remove(file.Name())
		defer file.Close()
		system.Get(c.Get, file)
	case c.Holds != "":
		r.Holds = system.(Inspector).Holds(c.Holds)
	case c.Heard:
		r.Latencies, r.Heartbeat = system.(Inspector).Heard()
	}
	r.Took = time.Since(began)
	return r
}
