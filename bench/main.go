// Bench runs Muster and its peers in turn on the same work, and prints the
// medians, the spread and the ratios. It needs Linux. docs/performance.md has the method.
//
//	go run -C bench .
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"

	w "github.com/muster/muster/bench/worker"
)

var (
	runs    = flag.Int("runs", 5, "how often to measure each thing")
	only    = flag.String("only", "", "a pattern for the SYSTEM/SCENARIO names to run")
	plot    = flag.String("plot", "", "write a plot to this SVG file")
	profile = flag.String("profile", "", "write each worker's CPU profile to this folder")
)

// scratch holds the binaries and the data folders.
var scratch string

func main() {
	flag.Parse()
	pattern := must(regexp.Compile(*only))
	scratch = must(os.MkdirTemp("", "muster-bench-"))
	defer os.RemoveAll(scratch)
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-interrupted
		_ = os.RemoveAll(scratch) // the workers end with this process
		os.Exit(1)
	}()
	build(".", scratch, "./systems/...")
	build("..", filepath.Join(scratch, "daemon"), "./cmd/muster")

	var together, alone, flushed, moved, documents, transports table
	var failures []error
	try := func(run int, name string, measure func()) {
		if !pattern.MatchString(name) {
			return
		}
		fmt.Fprintf(os.Stderr, "run %d of %d: %s\n", run+1, *runs, name)
		// One failure must not cost the figures of all the others. It is raised again after the tables.
		defer func() {
			if failure := recover(); failure != nil {
				failures = append(failures, fmt.Errorf("run %d of %s failed, and is left out: %v", run+1, name, failure))
			}
		}()
		measure()
	}
	on := func(run int, name, binary string, spec w.Spec, measure func(*cluster)) {
		try(run, name, func() {
			c := form(binary, spec)
			defer c.close()
			measure(c)
		})
	}
	// Each run goes through every system, so that a slow minute costs all alike.
	for run := range *runs {
		for _, scenario := range scenarios {
			for _, s := range systems {
				on(run, s.name+"/"+scenario.name, s.binary, w.Spec{Variant: s.variant}, func(c *cluster) { scenario.run(s, c, together.column(s.name)) })
			}
		}
		for _, s := range systems {
			if s.name == "Muster" || s.name == "JetStream" {
				spec := w.Spec{Variant: s.variant, Synced: true, Acks: 2}
				on(run, s.name+"/synced", s.binary, spec, func(c *cluster) { synced(64)(c, flushed.column(s.name)) })
			}
		}
		for _, s := range solos {
			binary := "muster"
			if s.spec.Variant != "" {
				binary = "musterhttp"
			}
			on(run, "Muster/"+s.name, binary, s.spec, func(c *cluster) { s.run(c, alone.column("Muster")) })
		}
		for _, s := range documentScenarios(&moved, &documents, &transports) {
			try(run, s.name, s.run)
		}
	}
	together.print(os.Stdout)
	together.printRatios(os.Stdout)
	alone.print(os.Stdout)
	flushed.print(os.Stdout)
	moved.print(os.Stdout)
	moved.printRatios(os.Stdout)
	documents.print(os.Stdout)
	transports.print(os.Stdout)
	if *plot != "" {
		check(os.WriteFile(*plot, together.plot(rowRate, rowOneByOne, rowLarge, rowLatency, rowForm, rowRestart), 0o644))
	}
	check(errors.Join(failures...))
}

func build(dir, to, packages string) {
	cmd := exec.Command("go", "build", "-C", dir, "-o", to, packages)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(cmd.Run())
}
