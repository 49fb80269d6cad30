// Bench runs Muster and its peers in turn on the same work, and prints the
// medians, the spread and the ratios. It needs Linux. docs/performance.md has the method.
//
//	go run -C bench .
package main

import (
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

	var together, alone table
	on := func(run int, name, binary string, spec w.Spec, measure func(*cluster)) {
		if pattern.MatchString(name) {
			fmt.Fprintf(os.Stderr, "run %d of %d: %s\n", run+1, *runs, name)
			c := form(binary, spec)
			defer c.close()
			measure(c)
		}
	}
	// Each run goes through every system, so that a slow minute costs all alike.
	for run := range *runs {
		for _, scenario := range scenarios {
			for _, s := range systems {
				on(run, s.name+"/"+scenario.name, s.binary, w.Spec{Variant: s.variant}, func(c *cluster) { scenario.run(s, c, together.column(s.name)) })
			}
		}
		for _, s := range solos {
			binary := "muster"
			if s.spec.Variant != "" {
				binary = "musterhttp"
			}
			on(run, "Muster/"+s.name, binary, s.spec, func(c *cluster) { s.run(c, alone.column("Muster")) })
		}
	}
	together.print(os.Stdout)
	together.printRatios(os.Stdout)
	alone.print(os.Stdout)
	if *plot != "" {
		check(os.WriteFile(*plot, together.plot(rowRate, rowLatency, rowForm, rowRestart), 0o644))
	}
}

func build(dir, to, packages string) {
	cmd := exec.Command("go", "build", "-C", dir, "-o", to, packages)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(cmd.Run())
}
