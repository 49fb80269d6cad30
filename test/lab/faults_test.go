//go:build lab && linux

package lab

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
)

var (
	faultSeed = flag.Uint64("seed", 1, "the seed of the fault schedule")
	faultTime = flag.Duration("faults", 45*time.Second, "how long the fault schedule runs")
	auditEach = flag.Int("audit", 20, "after how many rounds each node must have all that was sent")
)

// healWithin is the promise: the cap of the backoff, and a second to connect.
const healWithin = 6 * time.Second

// storm is the faults that are in force.
type storm struct {
	*site
	rand    *rand.Rand
	traffic *traffic.Traffic
	down    map[*node]bool
	frozen  map[*node]bool
	drops   map[*node][]string
}

func (s *storm) pick() *node { return s.nodes[s.rand.IntN(len(s.nodes))] }

func (s *storm) drop(n *node, match string) {
	s.drops[n] = append(s.drops[n], match)
	n.Drop(s.drops[n]...)
}

func (s *storm) kill(n *node) {
	n.Kill()
	s.down[n] = true
	delete(s.frozen, n)
}

func (s *storm) faults() map[string]func() {
	return map[string]func(){
		"kill": func() { s.kill(s.pick()) },
		"freeze": func() {
			if n := s.pick(); !s.down[n] {
				s.frozen[n] = true
				Check(s.t, n.Signal(syscall.SIGSTOP))
			}
		},
		"two-way split": func() {
			order := slices.Clone(s.nodes)
			s.rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
			for _, n := range order[:2] {
				s.drop(n, from(order[2:]...))
			}
			for _, n := range order[2:] {
				s.drop(n, from(order[:2]...))
			}
		},
		"one-way split":  func() { s.drop(s.pick(), from(s.pick(), s.pick())) },
		"20% loss":       func() { s.drop(s.pick(), "numgen random mod 100 < 20") },
		"blocked UDP":    func() { s.drop(s.pick(), "meta l4proto udp") },
		"address change": func() { s.readdress(s.pick()) },
		"DNS outage":     func() { s.dns.Silence(true) },
		"wiped folder": func() {
			n := s.pick()
			s.kill(n)
			// Half the time the key survives, as it does in a Docker secret.
			keepKey := s.rand.IntN(2) == 0
			for _, path := range Must(filepath.Glob(n.dir + "/*")) {
				if !keepKey || filepath.Base(path) != "key" {
					Check(s.t, os.RemoveAll(path))
				}
			}
			s.traffic.Wiped(slices.Index(s.nodes, n))
		},
	}
}

func (s *storm) calm() {
	s.dns.Silence(false)
	for _, n := range s.nodes {
		if len(s.drops[n]) > 0 {
			heal(n)
		}
		if s.frozen[n] {
			Check(s.t, n.Signal(syscall.SIGCONT))
		}
		if s.down[n] {
			n.start()
		}
	}
	s.down, s.frozen, s.drops = map[*node]bool{}, map[*node]bool{}, map[*node][]string{}
}

// TestFaults runs rounds of up to four overlapping faults under traffic. After
// each round, the cluster must be whole again in time.
func TestFaults(t *testing.T) {
	// Each wiped node is due the whole run, however long that is.
	site := newSite(t, 5, "--seed", "peers.test", "--retain-for", "30d", "--retain-bytes", "100GiB")
	s := &storm{site: site.start(), rand: rand.New(rand.NewPCG(*faultSeed, 0))}
	var check func()
	s.traffic, check = flow(t, s.nodes...)
	s.calm()
	faults, counts, rounds := s.faults(), map[string]int{}, 0
	var deck []string
	var slowest time.Duration
	for end := time.Now().Add(*faultTime); time.Now().Before(end); rounds++ {
		var round []string
		for range 1 + s.rand.IntN(4) {
			// From a shuffled deck, so that a short run has every kind.
			if len(deck) == 0 {
				deck = slices.Sorted(maps.Keys(faults))
				s.rand.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			faults[deck[0]]()
			counts[deck[0]]++
			round, deck = append(round, deck[0]), deck[1:]
			time.Sleep(time.Duration(s.rand.Int64N(int64(4 * time.Second))))
		}
		s.calm()
		start := time.Now()
		s.awaitRealLinks()
		took := time.Since(start)
		if slowest = max(slowest, took); took > healWithin {
			t.Errorf("round %d, %q: the cluster was whole only after %s", rounds, round, took)
		}
		// The next wipe of a node would hide that it had stopped short.
		if (rounds+1)%*auditEach == 0 {
			took := s.audit()
			end = end.Add(took)
			t.Logf("round %d: all had all after %s", rounds, took.Round(time.Millisecond))
		}
	}
	t.Logf("seed %d: %d rounds with %v; the slowest healed in %s", *faultSeed, rounds, counts, slowest.Round(time.Millisecond))
	t.Logf("at the end, all had all after %s", s.audit().Round(time.Millisecond))
	check()
}

// audit waits until each reader has all that was sent, and returns how long that took.
func (s *storm) audit() time.Duration {
	s.t.Helper()
	start := time.Now()
	if err := s.traffic.Await(s.t.Context()); err != nil {
		for _, n := range s.nodes {
			s.t.Logf("%s: %+v", n.Name, n.status().Topics)
		}
		s.t.Fatal(err)
	}
	return time.Since(start)
}

// awaitRealLinks waits until each node gets an answer from each other. A count
// of peers would include connections whose death is not yet noticed.
func (s *storm) awaitRealLinks() {
	Eventually(s.t, func() error {
		for _, n := range s.nodes {
			for _, other := range s.nodes {
				if _, err := n.API.Request(s.t.Context(), other.status().ID.String(), "ping", nil, 200*time.Millisecond); err != nil {
					return fmt.Errorf("%s to %s: %w", n.Name, other.Name, err)
				}
			}
		}
		return nil
	})
}
