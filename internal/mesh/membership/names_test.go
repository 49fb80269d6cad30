package membership

import (
	"testing"
	"time"

	"github.com/muster/muster/internal/mesh/seed"
	. "github.com/muster/muster/internal/testkit"
)

func TestASlowLookUpIsReportedOnlyUntilTheNameHasResolved(t *testing.T) {
	s := newScenario(1)
	s.run("seed peers.test")
	s.run("dns peers.test 10.0.0.2")
	s.run("start 10.0.0.1")
	name := s.seeds[0]

	// Behind a dead name server every look-up is slow, and nothing is wrong with the seed.
	s.at = s.at.Add(time.Minute)
	s.Step(s.at)
	Equal(t, name.resolving, true)
	more := []seed.Target{{Addr: parseAddr("10.0.0.3")}}
	s.Step(s.at, Resolving{Seed: "peers.test", Targets: more, Err: "slow"})
	Equal(t, name.err, "")
	Equal(t, len(name.targets), 2)
	Equal(t, name.resolving, true)

	name.answered = false
	s.Step(s.at, Resolving{Seed: "peers.test", Err: "slow"})
	Equal(t, name.err, "slow")
}
