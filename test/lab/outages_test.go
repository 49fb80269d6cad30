//go:build lab && linux

package lab

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
)

func TestARollingRestartOntoNewAddresses(t *testing.T) {
	t.Parallel()
	s := newSite(t, 5).start()
	check := flow(t, s.nodes...)
	for _, n := range s.nodes {
		Check(t, n.Stop())
		s.readdress(n)
		time.Sleep(1500 * time.Millisecond)
		n.start()
		whole(t, s.nodes...)
	}
	check()
}

func TestASplitThatOutlastsEveryTimeoutHealsWithoutDNS(t *testing.T) {
	t.Parallel()
	s := newSite(t, 5).start()
	check := flow(t, s.nodes...)
	Check(t, s.dns.Set("peers.test"))
	split(s.nodes[:2], s.nodes[2:])
	whole(t, s.nodes[:2]...)
	whole(t, s.nodes[2:]...)
	s.nodes[4].Kill()       // and one node is down for all of it
	time.Sleep(time.Minute) // past QUIC's idle timeout, the grace time and the cap of the backoff
	heal(s.nodes...)
	s.nodes[4].start()
	whole(t, s.nodes...)
	check()
}

func TestADrainWithTheNetworkCut(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2).start()
	a, b := s.nodes[0], s.nodes[1]
	split(s.nodes[:1], s.nodes[1:])
	// This is quicker than the command, so the drain mostly begins while the peer still seems to be there.
	Must(a.API.Publish(t.Context(), client.Publication{Topic: "t", Body: []byte("accepted")}))
	start := time.Now()
	Check(t, a.Stop()) // it fails after Docker's 10 s
	t.Logf("the drain took %s", time.Since(start).Round(time.Millisecond))

	heal(a, b)
	a.start().muster("pub", "t", "later").Run(t)
	Equal(t, b.muster("sub", "t", "-n", "2").Run(t), "accepted\nlater")
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	a, b := s.nodes[0], s.nodes[1]
	Cmd("mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", a.dir).Run(t)
	t.Cleanup(func() { _ = exec.Command("umount", "--lazy", a.dir).Run() })
	s.start()
	a.muster("pub", "t", "before").Run(t)
	filler := filepath.Join(a.dir, "filler")
	Equal(t, os.WriteFile(filler, make([]byte, 32<<20), 0o600) != nil, true)

	big := strings.Repeat("x", 64<<10)
	a.muster("pub", "t", big).Fails(t, 1, "the disk is full")
	b.muster("pub", "t", big).Run(t)
	a.diagnoses("disk-nearly-full", "storage-failing")
	// It even starts on a full disk.
	a.Kill()
	Equal(t, a.start().muster("sub", "t", "-n", "1").Run(t), "before")

	Check(t, os.Remove(filler))
	whole(t, a, b)
	a.muster("pub", "t", "after").Run(t)
	for _, n := range s.nodes {
		Equal(t, n.muster("sub", "t", "-n", "3").Run(t), "before\n"+big+"\nafter")
	}
}

func TestEveryLogLineIsJSONWithSmallUDPBuffers(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2, "--seed", "peers.test", "--log-format", "json", "--log-level", "debug", "--report-state")
	for _, n := range s.nodes {
		// Without this capability, quic-go cannot force the buffers up, and warns.
		n.Command = append(append(n.Command[:2:2], "setpriv", "--bounding-set", "-net_admin"), n.Command[2:]...)
	}
	n := s.start().nodes[0]
	Check(t, n.Stop())
	if limit := strings.TrimSpace(string(Must(os.ReadFile("/proc/sys/net/core/rmem_max")))); len(limit) < 7 {
		Contains(t, n.Log(), "buffer size")
	}
	for line := range strings.Lines(n.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestFortyProcessesFormFromOneName(t *testing.T) {
	s := newSite(t, 40)
	for _, n := range s.nodes {
		Check(t, n.Launch())
	}
	start := time.Now()
	// How long it all takes depends on the machine. What must not happen is that it stalls.
	first := s.nodes[0]
	for _, peers := range []int{10, 20, 30} {
		Check(t, first.Await(Context(t), func() error {
			status, err := first.API.Status(Context(t))
			if err != nil {
				return err
			}
			return Expect(status.Connected >= peers, "it has %d peers, and not yet %d", status.Connected, peers)
		}))
	}
	whole(t, s.nodes...)
	took, dials, lost := time.Since(start), uint64(0), 0
	for _, n := range s.nodes {
		for _, d := range n.status().Counters.Dials {
			dials += d.Count
		}
		lost += strings.Count(n.Log(), "peer lost")
	}
	t.Logf("whole %s after the last was launched, with %d dials and %d links lost", took.Round(time.Millisecond), dials, lost/2)
	first.muster("pub", "t", "to all", "--acks", "39").Run(t)
}
