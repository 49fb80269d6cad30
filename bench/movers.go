package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/muster/muster/bench/mover"
	w "github.com/muster/muster/bench/worker"
	"github.com/muster/muster/internal/demo/child"
	"github.com/muster/muster/internal/demo/nodeproc"
)

// movers is a cluster of a system that moves files.
type movers struct {
	dir       string
	transport string // Muster's setting
	nodes     []*moverProcess
}

type moverProcess struct {
	cmd *exec.Cmd
	in  io.WriteCloser
	out *json.Decoder
}

func (p *moverProcess) call(command mover.Command) (report mover.Report) {
	check(json.NewEncoder(p.in).Encode(command))
	check(p.out.Decode(&report))
	return report
}

// onLoopback runs measure on a new cluster.
func onLoopback(binary string, size int, measure func(*movers)) {
	var ips []string
	for i := range size {
		ips = append(ips, w.IP(i))
	}
	m := launchMovers(binary, size, 0)
	defer m.close()
	m.start(ips, must(nodeproc.FreePort(ips...)))
	measure(m)
}

// inNamespaces launches nodes of Muster's, each in a network namespace of its own, and
// leaves it to use to connect and start them. It needs root.
func inNamespaces(size int, use func(*movers)) {
	outcome := make(chan any)
	go func() {
		defer func() { outcome <- recover() }()
		// This thread gets a namespace for the switch. It is never unlocked, so both end with the goroutine.
		runtime.LockOSThread()
		check(syscall.Unshare(syscall.CLONE_NEWNET))
		m := launchMovers(documentsBinary, size, syscall.CLONE_NEWNET)
		defer m.close()
		use(m)
	}()
	if failure := <-outcome; failure != nil {
		panic(failure)
	}
}

// onSlowLinks runs measure on nodes that can each send 10 MB/s, into a queue of 200 ms.
func onSlowLinks(size int, measure func(*movers)) {
	inNamespaces(size, func(m *movers) {
		shell("ip link add switch up type bridge")
		var ips []string
		for i, p := range m.nodes {
			ips = append(ips, fmt.Sprint("10.0.0.", i+1))
			shell(fmt.Sprintf(`ip link add port%[1]d up master switch type veth peer name eth0 netns %[2]d
				nsenter -t %[2]d -n ip address add %[3]s/24 dev eth0
				nsenter -t %[2]d -n ip link set eth0 up
				nsenter -t %[2]d -n tc qdisc add dev eth0 root tbf rate 80mbit burst 32k latency 200ms`, i, p.cmd.Process.Pid, ips[i]))
		}
		m.start(ips, 4001)
		measure(m)
	})
}

func shell(script string) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Stderr = os.Stderr
	check(cmd.Run())
}

func launchMovers(binary string, size int, cloneFlags uintptr) *movers {
	m := &movers{dir: must(os.MkdirTemp(scratch, ""))}
	for range size {
		cmd := exec.Command(filepath.Join(scratch, binary))
		cmd.Stderr = os.Stderr
		cmd.SysProcAttr = child.DieWithParent()
		cmd.SysProcAttr.Cloneflags = cloneFlags
		m.nodes = append(m.nodes, &moverProcess{cmd, must(cmd.StdinPipe()), json.NewDecoder(must(cmd.StdoutPipe()))})
		check(cmd.Start())
	}
	return m
}

// start returns when every node is ready.
func (m *movers) start(ips []string, port int) {
	for i, p := range m.nodes {
		spec := mover.Spec{Index: i, IPs: ips, Port: port, Dir: must(os.MkdirTemp(m.dir, "")), Files: m.dir, Transport: m.transport}
		if *profile != "" {
			spec.Profile = filepath.Join(*profile, fmt.Sprint(filepath.Base(p.cmd.Path), i, ".pprof"))
		}
		check(json.NewEncoder(p.in).Encode(spec))
	}
	for _, p := range m.nodes {
		p.call(mover.Command{})
	}
}

func (m *movers) close() {
	for _, p := range m.nodes {
		check(p.in.Close())
		check(p.cmd.Wait())
	}
	check(os.RemoveAll(m.dir))
}

// put has the first node put a new file of random bytes.
func (m *movers) put(mebibytes, copies int) mover.Report {
	file := must(os.CreateTemp(m.dir, ""))
	must(io.CopyN(file, rand.Reader, int64(mebibytes)<<20))
	check(file.Close())
	syscall.Sync() // so that no step pays for the writes of the one before
	defer syscall.Sync()
	return m.nodes[0].call(mover.Command{Put: file.Name(), Copies: copies})
}

// nonHolder returns a node of Muster's that has no copy of a document.
func (m *movers) nonHolder(hash string) *moverProcess {
	for _, p := range m.nodes[1:] {
		if !p.call(mover.Command{Holds: hash}).Holds {
			return p
		}
	}
	panic("every node holds the document")
}
