package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	w "github.com/muster/muster/bench/worker"
	"github.com/muster/muster/internal/demo/child"
	"github.com/muster/muster/internal/demo/dnsserver"
	"github.com/muster/muster/internal/demo/nodeproc"
)

// must stops the benchmark by a panic, so that its folders are still removed.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// cluster is five workers of one system.
type cluster struct {
	binary string
	spec   w.Spec
	dns    *dnsserver.Server
	nodes  [w.Size]*process
	phases byte
	formed time.Duration
}

type process struct {
	cmd      *exec.Cmd
	in       io.Writer
	out      *json.Decoder
	series   int
	launched time.Time
}

const patience = 40 * time.Second

// form starts the workers in turn, and waits until each has heard all the others.
func form(binary string, spec w.Spec) *cluster {
	var ips []string
	for i := range w.Size {
		ips = append(ips, w.IP(i))
	}
	c := &cluster{binary: filepath.Join(scratch, binary), spec: spec, dns: must(dnsserver.Start("127.0.0.1")), phases: w.Latency}
	c.spec.Port, c.spec.DNS, c.spec.Dir = must(nodeproc.FreePort(ips...)), c.dns.Addr(), must(os.MkdirTemp(scratch, ""))
	c.spec.Topics, c.spec.Readers = max(spec.Topics, 1), max(spec.Readers, 1)
	check(c.dns.Set("peers.test", ips...))
	for i := range c.nodes {
		c.launch(i).call(w.Command{Load: paced(w.Hello, 10*time.Millisecond)})
	}
	for _, p := range c.nodes {
		at := p.hears(w.Hello, w.Size-1)
		if at.IsZero() {
			panic(binary + " did not form")
		}
		c.formed = max(c.formed, at.Sub(c.nodes[w.Size-1].launched))
	}
	c.each(w.Command{Halt: true})
	return c
}

func paced(phase byte, every time.Duration) *w.Load {
	return &w.Load{Phase: phase, Size: small, Batch: 1, Goroutines: 1, Every: every}
}

func (c *cluster) launch(i int) *process {
	spec := c.spec
	spec.Index, spec.Dir = i, filepath.Join(spec.Dir, fmt.Sprint(i))
	if c.spec.Series++; *profile != "" {
		spec.Profile = filepath.Join(*profile, fmt.Sprint(filepath.Base(c.binary), spec.Series, ".pprof"))
	}
	cmd := exec.Command(c.binary, string(must(json.Marshal(spec))))
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, child.DieWithParent()
	c.nodes[i] = &process{cmd, must(cmd.StdinPipe()), json.NewDecoder(must(cmd.StdoutPipe())), spec.Series, time.Now()}
	check(cmd.Start())
	return c.nodes[i]
}

func (c *cluster) newPhase() byte {
	c.phases++
	return c.phases
}

// each gives every running worker a command.
func (c *cluster) each(command w.Command) (reports []w.Report) {
	for _, p := range c.running() {
		reports = append(reports, p.call(command))
	}
	return reports
}

func (c *cluster) running() (all []*process) {
	for _, p := range c.nodes {
		if p.cmd.ProcessState == nil {
			all = append(all, p)
		}
	}
	return all
}

func (c *cluster) close() {
	for _, p := range c.running() {
		if *profile != "" {
			p.stop(0)
		}
		p.kill()
	}
	check(c.dns.Close())
	check(os.RemoveAll(c.spec.Dir))
}

func (p *process) call(command w.Command) (report w.Report) {
	check(json.NewEncoder(p.in).Encode(command))
	check(p.out.Decode(&report))
	return report
}

// hears returns when the worker had new messages from so many others, or zero.
func (p *process) hears(phase byte, others int) (at time.Time) {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(25 * time.Millisecond) {
		if heard := p.call(w.Command{Phase: phase}).Heard; len(heard) >= others {
			for _, each := range heard {
				if each.After(at) {
					at = each
				}
			}
			break
		}
	}
	return at
}

func (p *process) stop(phase byte) w.Report {
	report := p.call(w.Command{Stop: true, Phase: phase, Full: true})
	check(p.cmd.Wait())
	return report
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait() // it says "killed"
}

// memory returns a field of a process's status, in MiB.
func memory(pid int, field string) (size float64) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), field+":")
	must(fmt.Sscan(rest, &size))
	return size / 1024
}

func (c *cluster) mostMemory(field string) (most float64) {
	for _, p := range c.running() {
		most = max(most, memory(p.cmd.Process.Pid, field))
	}
	return most
}
