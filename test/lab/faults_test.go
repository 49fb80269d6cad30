//go:build lab && linux

package lab

import (
	"flag"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/muster/muster/test/lab/promise"
)

var (
	faultSeed = flag.Uint64("seed", 1, "the seed of the fault schedule")
	faultTime = flag.Duration("faults", 45*time.Second, "how long the fault schedule runs")
	auditEach = flag.Int("audit", 20, "after how many rounds each node must have all that was sent")
	onlyKinds = flag.String("kinds", "", "a regular expression; only the faults that match it are dealt")
	spacing   = flag.Duration("spacing", 4*time.Second, "the longest wait after a fault")
)

// healWithin is the promise: the cap of the backoff, and a second to connect.
const healWithin = 6 * time.Second

// mixedCallers publishes most messages plainly, and the rest synced. The synced ones are
// slow enough to leave an unflushed tail for a power cut to take.
func mixedCallers(int) []caller {
	return []caller{
		{pause: 20 * time.Millisecond, terms: []promise.Terms{{}}},
		{pause: 200 * time.Millisecond, terms: []promise.Terms{{Sync: true}, {Sync: true, Acks: 1}, {Sync: true, Acks: 2}}},
	}
}

// TestFaults runs rounds of up to four overlapping faults under traffic, and holds the
// nodes to the four promises all the while. After each round, the cluster must be
// whole again in time.
func TestFaults(t *testing.T) {
	// Each wiped node is due the whole run, however long that is.
	site := newSite(t, 5, "--seed", "peers.test", "--retain-for", "30d", "--retain-bytes", "100GiB")
	// A log grows by about 6 MiB a minute, and the documents that nobody can remove by less.
	diskSize := 256<<20 + int64(faultTime.Minutes()*32)<<20
	s := newStorm(newWatch(site.onDisks(diskSize), mixedCallers), *faultSeed)
	faults := s.faults()
	wanted := regexp.MustCompile(*onlyKinds)
	maps.DeleteFunc(faults, func(kind string, _ func()) bool { return !wanted.MatchString(kind) })
	if len(faults) == 0 {
		t.Fatalf("no fault matches -kinds %q", *onlyKinds)
	}
	var deck []string
	var slowest time.Duration
	rounds, dealt := 0, 0
	defer func() {
		t.Logf("seed %d: %d rounds with %v; the slowest healed in %s", *faultSeed, rounds, s.counts, slowest.Round(time.Millisecond))
	}()

	// Even a short run goes through the deck once, so that it has every kind.
	end := time.Now().Add(*faultTime)
	for time.Now().Before(end) || dealt < len(faults) {
		rounds++
		for range 1 + s.rand.IntN(4) {
			if len(deck) == 0 {
				deck = slices.Sorted(maps.Keys(faults))
				s.rand.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			kind := deck[0]
			deck = deck[1:]
			t.Logf("%s round %d: %s", time.Now().Format("15:04:05.000"), rounds, kind)
			faults[kind]()
			s.counts[kind]++
			dealt++
			time.Sleep(time.Duration(s.rand.Int64N(int64(*spacing))))
		}
		s.calm()
		start := time.Now()
		s.awaitRealLinks()
		took := time.Since(start)
		slowest = max(slowest, took)
		if took > healWithin {
			t.Errorf("round %d: the cluster was whole only after %s", rounds, took)
		}
		s.stopIfBroken()
		// The next wipe of a node would hide that it had stopped short.
		if rounds%*auditEach == 0 {
			t.Logf("round %d: all had all after %s", rounds, s.audit().Round(time.Millisecond))
		}
	}
	t.Logf("at the end, all had all after %s", s.audit().Round(time.Millisecond))
}
