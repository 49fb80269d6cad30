package membership

import (
	"fmt"
	"testing"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	. "github.com/muster/muster/internal/testkit"
)

func TestADeadSeedIsCheapAndNeverGivenUp(t *testing.T) {
	for seed := range uint64(200) {
		s := newScenario(seed)
		s.run("seed 10.0.0.2; seed gone.test; dead 10.0.0.2 tcp:10.0.0.2; start 10.0.0.1; advance 20s")
		dials := len(s.dials[parseAddr("10.0.0.2")]) + len(s.dials[parseAddr("tcp:10.0.0.2")])
		if dials > 20 || s.asks > 10 {
			t.Fatalf("seed %d: %d dials and %d look-ups in 20 s", seed, dials, s.asks)
		}
		if seed == 0 {
			s.run("advance 24h; start 10.0.0.1; advance 1m") // and across a restart
			Equal(t, s.logs, 4)
		}
		for a, times := range s.dials {
			for i, at := range append(times[1:], s.at) {
				if at.Sub(times[i]) > urgentLimit {
					t.Fatalf("seed %d: %s went undialled for %s", seed, a, at.Sub(times[i]))
				}
			}
		}
	}
}

func TestALostPeerIsSoughtEverMoreSlowlyAndThenForgotten(t *testing.T) {
	s := newScenario(1)
	s.run("start 10.0.0.1; called by b 10.0.0.2; advance 1m; dead 10.0.0.2; lost b; advance 71h")
	times := s.dials[parseAddr("10.0.0.2")]
	pause := times[len(times)-1].Sub(times[len(times)-2])
	Equal(t, pause > 4*time.Minute && pause <= slowLimit, true)

	// A week switched off does not count.
	s.at = s.at.Add(7 * 24 * time.Hour)
	s.run("start 10.0.0.1; advance 30m")
	Equal(t, len(s.Peers()), 1)
	s.run("advance 2h")
	Equal(t, len(s.Peers())+len(s.members)+len(s.endpoints), 0)
}

func TestASplitThatOutlastsTheAddressBookHealsThroughTheSeed(t *testing.T) {
	s := newScenario(1)
	s.config.ForgetAfter = time.Hour
	s.run("seed peers.test; dns peers.test 10.0.0.2; start 10.0.0.1; answered 10.0.0.2 as b")
	s.run("called by c 10.0.0.3; dead 10.0.0.2 tcp:10.0.0.2; lost b; advance 3h")
	_, known := s.Peer(ID("b"))
	Equal(t, known, false)
	clear(s.dials)
	clear(s.dead)
	s.advance(urgentLimit)
	Equal(t, len(s.dials[parseAddr("10.0.0.2")]), 1)
	s.run("answered 10.0.0.2 as b")
	Equal(t, s.Summary().Connected, 2)
}

func TestAPeersNameThatResolvesToLoopbackIsNotDialledFromAnotherHost(t *testing.T) {
	for own, dials := range map[string]int{"10.0.0.1": 0, "127.0.0.1": 1} {
		s := newScenario(1)
		s.run("dns c.test 127.0.1.1; start " + own + "; called by b 10.0.0.2; sees b c=c.test; advance 1s")
		Equal(t, len(s.dials[parseAddr("127.0.1.1")]), dials)
	}
}

func TestANodeThatMovesAThousandTimes(t *testing.T) {
	s := newScenario(1)
	s.run("start 10.0.0.1; called by b 10.0.0.2")
	var last string
	for i := range 1000 {
		last = fmt.Sprintf("10.1.%d.%d", i/250, 1+i%250)
		s.run("dead " + last + "; sees b c=" + last + "; called by c " + last + "; advance 3s; sees b; lost c")
	}
	c, _ := s.Peer(ID("c"))
	Equal(t, len(c.Records) <= addrbook.MaxRecords, true)
	Equal(t, len(s.endpoints) < 100, true)
	s.out = nil
	s.run("sees b c=10.2.0.1; advance 100ms")
	Equal(t, len(s.dials[parseAddr("10.2.0.1")]), 1)
}

func TestARestartedPeerNoLongerVouchesForItsOldNeighbours(t *testing.T) {
	s := newScenario(1)
	s.run("start 10.0.0.1; called by b 10.0.0.2; sees b c=10.0.0.3")
	again := *s.linkTo(ID("b"))
	again.Nonce++
	s.step(Linked{again})
	c, _ := s.Peer(ID("c"))
	Equal(t, c.SeenBy, 0)
}

func TestPeersThatAreLongGoneDoNotCrowdOutTheLiveOnes(t *testing.T) {
	s := newScenario(1)
	s.run("start 10.0.0.1")
	for i := range 300 {
		s.run(fmt.Sprintf("called by old%d 10.1.%d.%d; lost old%[1]d", i, i/250, 1+i%250))
	}
	s.run("advance 5m; called by b 10.0.0.2; called by c 10.0.0.3; called by d 10.0.0.4; start 10.0.0.1; advance 1s")
	for _, live := range []string{"10.0.0.2", "10.0.0.3", "10.0.0.4"} {
		Equal(t, len(s.dials[parseAddr(live)]), 1)
	}
}

// TestAnyEventsKeepTheInvariants feeds the machine events in no sensible order.
func TestAnyEventsKeepTheInvariants(t *testing.T) {
	for seed := range uint64(100) {
		s := newScenario(seed)
		s.config.ForgetAfter = time.Duration(1+seed) * time.Second
		s.run("seed peer.test; dns peer.test 10.0.0.1 10.0.0.2 10.0.0.3; start 10.0.0.1")
		name := func() string { return fmt.Sprint("p", s.random.IntN(5)) }
		ip := func() string { return fmt.Sprint("10.0.0.", 1+s.random.IntN(6)) }
		for range 200 {
			switch s.random.IntN(8) {
			case 0:
				s.run("answered " + ip() + " as " + name())
			case 1:
				s.run("called by " + name() + " " + ip() + " " + ip())
			case 2:
				s.run("lost " + name())
			case 3:
				s.run("sees " + name() + " " + name() + "=" + ip())
			case 4:
				s.step(Forget{ID(name())})
			case 5:
				s.step(Dialed{parseAddr(ip()), link.Outcome{Cause: link.Unreachable}})
			case 6:
				s.step(Discovered{[]addr.Addr{parseAddr(ip())}})
			default:
				s.advance(time.Duration(s.random.Int64N(int64(10 * time.Second))))
			}
			Equal(t, s.Wake().After(s.at), true)
			connected := 0
			for _, p := range s.Peers() {
				Equal(t, p.SeenBy >= 0 && (p.Link != nil) == (p.State == Connected), true)
				if p.Link != nil {
					connected++
				}
			}
			Equal(t, connected <= s.Summary().Connected, true)
		}
		Equal(t, len(s.dials[parseAddr("10.0.0.1")]), 0)
		for a, times := range s.dials {
			for i := 1; i < len(times); i++ {
				if times[i].Sub(times[i-1]) < firstRetry*8/10 {
					t.Fatalf("seed %d: %s was dialled twice within %s", seed, a, times[i].Sub(times[i-1]))
				}
			}
		}
	}
}

func TestDialsGoOutInTurnAndDeadAddressesStarveNone(t *testing.T) {
	s := newScenario(1)
	for i := range 100 {
		s.run(fmt.Sprintf("seed /ip4/10.0.1.%d/udp/4001/quic-v1", i))
	}
	s.run("start 10.0.0.1")
	Equal(t, len(s.dials), window)
	s.advance(time.Second)
	Equal(t, len(s.dials), 100)

	// A late timer means that the CPU is short, and more dials would make it worse.
	s.dials = map[addr.Addr][]time.Time{}
	s.run("start 10.0.0.1")
	s.at = s.Wake().Add(minAnswerWait)
	s.step()
	s.advance(time.Second)
	Equal(t, len(s.dials), window)
}

func TestANodeThatIsBusyWithEventsNoticesThatItsCPUIsShort(t *testing.T) {
	s := newScenario(1)
	for i := range 100 {
		s.run(fmt.Sprintf("seed /ip4/10.0.1.%d/udp/4001/quic-v1", i))
	}
	s.run("start 10.0.0.1")
	s.at = s.Wake().Add(maxAnswerWait / 4)
	s.step()
	// It gets the CPU five times a second, and each time something is waiting for it.
	for range 50 {
		s.at = s.at.Add(200 * time.Millisecond)
		s.step(Sees{From: s.id("peer")})
	}
	Equal(t, len(s.dials), window+3*narrowWindow)
}

func TestManyPeersThatHaveGoneCostFewDials(t *testing.T) {
	s := newScenario(1)
	s.run("start 10.0.0.1; called by old 10.0.0.2; dead 10.0.0.2; advance 1h; lost old")
	for i := range 200 {
		s.run(fmt.Sprintf("called by n%d 10.0.1.%[1]d; dead 10.0.1.%[1]d; advance 100ms; lost n%[1]d", i+1))
	}
	s.run("advance 20s")
	clear(s.dials)
	s.run("advance 1m")
	total := 0
	for _, times := range s.dials {
		total += len(times)
	}
	Equal(t, total < 3*60, true)
	// The one that may be on the other side of a split is sought as eagerly as ever.
	Equal(t, len(s.dials[parseAddr("10.0.0.2")]) >= 60/5, true)
}
