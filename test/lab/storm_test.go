//go:build lab && linux

package lab

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/muster/muster/internal/testkit"
)

// longPause outlasts --gap-after, so a node that gives up on a slow holder is found out.
const longPause = 17 * time.Second

// storm is the faults that are in force.
type storm struct {
	*watch
	rand *rand.Rand
	// counts has how often each fault was dealt.
	counts map[string]int

	stopped map[*node]bool
	drops   map[*node][]string
	limits  map[*node]unix.Rlimit // on descriptors, as they were before a shortage
}

func newStorm(w *watch, seed uint64) *storm {
	return &storm{
		watch: w, rand: rand.New(rand.NewPCG(seed, 0)), counts: map[string]int{},
		stopped: map[*node]bool{}, drops: map[*node][]string{}, limits: map[*node]unix.Rlimit{},
	}
}

func (s *storm) faults() map[string]func() {
	return map[string]func(){
		"kill":                 func() { s.kill(s.pick()) },
		"freeze":               s.stopProcess,
		"two-way split":        s.splitInTwo,
		"one-way split":        func() { s.drop(s.pick(), from(s.pick(), s.pick())) },
		"20% loss":             func() { s.drop(s.pick(), "numgen random mod 100 < 20") },
		"blocked UDP":          func() { s.drop(s.pick(), "meta l4proto udp") },
		"address change":       s.changeAddress,
		"DNS outage":           func() { s.dns.Silence(true) },
		"wiped folder":         s.wipe,
		"power cut":            func() { s.cutPower(s.pick()) },
		"power cut of all":     func() { s.cutPower(s.nodes...) },
		"disk pause":           s.pauseDisk,
		"full disk":            s.fillDisk,
		"bit flips while up":   s.flipWhileUp,
		"bit flips while down": s.flipWhileDown,
		"few descriptors":      s.limitDescriptors,
	}
}

func (s *storm) pick() *node { return s.nodes[s.rand.IntN(len(s.nodes))] }

// pickRunning returns a node that runs, and whose disk the test can write to. If none
// runs, as after a power cut of all, it starts them.
func (s *storm) pickRunning() *node {
	unfit := func(n *node) bool { return s.isDown(n) || n.disk.Frozen() }
	if !slices.ContainsFunc(s.nodes, func(n *node) bool { return !unfit(n) }) {
		s.revive()
	}
	fit := slices.DeleteFunc(slices.Clone(s.nodes), unfit)
	return fit[s.rand.IntN(len(fit))]
}

// revive forgets the faults that ended with a process, and starts the nodes that are down.
func (s *storm) revive() {
	for _, n := range s.nodes {
		if s.isDown(n) {
			delete(s.stopped, n)
			delete(s.limits, n)
		}
	}
	s.watch.revive()
}

func (s *storm) stopProcess() {
	n := s.pickRunning()
	s.tell(s.book.Unlinked, n)
	s.stopped[n] = true
	Check(s.t, n.Signal(syscall.SIGSTOP))
}

func (s *storm) drop(n *node, match string) {
	s.tell(s.book.Unlinked, n)
	s.drops[n] = append(s.drops[n], match)
	n.Drop(s.drops[n]...)
}

func (s *storm) splitInTwo() {
	order := slices.Clone(s.nodes)
	s.rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	for _, n := range order[:2] {
		s.drop(n, from(order[2:]...))
	}
	for _, n := range order[2:] {
		s.drop(n, from(order[:2]...))
	}
}

func (s *storm) changeAddress() {
	n := s.pick()
	s.tell(s.book.Unlinked, n)
	s.readdress(n)
}

func (s *storm) wipe() {
	n := s.pick()
	s.kill(n)
	// Half the time the key survives, as it does in a Docker secret.
	keepKey := s.rand.IntN(2) == 0
	for _, path := range Must(filepath.Glob(n.dir + "/*")) {
		if !keepKey || filepath.Base(path) != "key" {
			Check(s.t, os.RemoveAll(path))
		}
	}
	// A power cut must not bring the files back, and a node needs room to make a new key.
	n.disk.Free()
	n.disk.Sync()
	s.wiped(n)
}

func (s *storm) pauseDisk() {
	n := s.pickRunning()
	s.tell(s.book.Hindered, n)
	n.disk.Freeze()
	if s.rand.IntN(3) == 0 {
		s.counts["disk pause over 15 s"]++
		time.Sleep(longPause)
	}
}

func (s *storm) fillDisk() {
	n := s.pickRunning()
	s.tell(s.book.Hindered, n)
	n.disk.Fill()
}

func (s *storm) flipWhileUp() {
	n := s.pickRunning()
	s.flip(n)
	s.reread(n)
}

func (s *storm) flipWhileDown() {
	n := s.pickRunning()
	// A wiped node that has only just started may have no files yet.
	Eventually(s.t, func() error { return Expect(len(n.topicFiles()) > 0, "%s has no files to damage", n.Name) })
	s.kill(n)
	s.flip(n)
}

func (s *storm) flip(n *node) {
	s.tell(s.book.Flipped, n)
	// The files differ from run to run. With its own source, that cannot change the schedule.
	random := rand.New(rand.NewPCG(s.rand.Uint64(), 0))
	for range 1 + random.IntN(3) {
		Eventually(s.t, func() error {
			where, err := n.flipBit(random)
			if err == nil {
				s.t.Logf("%s: flipped %s", n.Name, where)
			}
			return err
		})
	}
	s.documents.flip(n, random)
}

// limitDescriptors leaves a node what it has open, and lets it open little or nothing more.
func (s *storm) limitDescriptors() {
	n := s.pickRunning()
	s.tell(s.book.Hindered, n)
	usual, short := s.limits[n]
	if !short {
		Check(s.t, unix.Prlimit(n.Pid(), unix.RLIMIT_NOFILE, nil, &usual))
		s.limits[n] = usual
	}
	few := unix.Rlimit{Cur: 3 + s.rand.Uint64N(20), Max: usual.Max}
	Check(s.t, unix.Prlimit(n.Pid(), unix.RLIMIT_NOFILE, &few, nil))
	// Otherwise it might need no new file or socket before the shortage is over.
	s.reread(n)
}

// calm ends every fault.
func (s *storm) calm() {
	s.dns.Silence(false)
	for _, n := range s.nodes {
		n.disk.Thaw()
		n.disk.Free()
		if len(s.drops[n]) > 0 {
			heal(n)
		}
		usual, short := s.limits[n]
		if short && !s.isDown(n) {
			Check(s.t, unix.Prlimit(n.Pid(), unix.RLIMIT_NOFILE, &usual, nil))
		}
		if s.stopped[n] && !s.isDown(n) {
			Check(s.t, n.Signal(syscall.SIGCONT))
		}
		s.tell(s.book.Unhindered, n)
	}
	s.revive()
	clear(s.stopped)
	clear(s.drops)
	clear(s.limits)
}
