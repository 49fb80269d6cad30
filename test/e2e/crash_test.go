//go:build unix

// Package e2e tests the binary and the examples as a user runs them: real
// processes on loopback. It needs only Go.
package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/demo/traffic"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func TestMain(m *testing.M) {
	Main(m.Run, "./cmd/muster", "./examples/...", "./test/e2e/testdata/stock")
}

// flow starts traffic. more waits until each node has published again, and
// finish ends it and checks what arrived.
func flow(t *testing.T, nodes []*rig.Node) (more, finish func()) {
	f := traffic.Start("t", 2*time.Millisecond, rig.APIs(nodes))
	t.Cleanup(f.Stop)
	more = func() {
		t.Helper()
		before := f.Tally().Sent
		Eventually(t, func() error { return Expect(f.Tally().Sent > before+100, "the traffic stands still") })
	}
	return more, func() {
		t.Helper()
		tally, err := f.Finish(Context(t))
		Check(t, err)
		t.Log(tally)
	}
}

func TestKillingOneTwoAndAllLosesNothing(t *testing.T) {
	nodes := rig.Cluster(t, 5, "--topic", "t")
	ids := func() (all string) {
		for _, n := range nodes {
			all += n.Status().ID.String()
		}
		return all
	}
	before := ids()
	more, finish := flow(t, nodes)
	for _, count := range []int{1, 2, 5} {
		more()
		for _, n := range nodes[:count] {
			n.Kill()
		}
		if count == 2 { // the others return before anyone has noticed
			rig.Whole(t, nodes[count:]...)
			Contains(t, nodes[4].Do("peers").Run(t), "failed")
		}
		for _, n := range nodes[:count] {
			n.Up()
		}
		rig.Whole(t, nodes...)
	}
	finish()
	Equal(t, ids(), before)
	for _, n := range nodes {
		Lacks(t, n.Log(), "level=ERROR", "duplicate-key")
		Eventually(t, func() error { return Expect(n.Status().RoutingTable == 4, "%+v", n.Status()) })
		n.Do("doctor").Run(t)
	}
}

func TestRotatingTheSecretLosesNothingAndShowsNoSecret(t *testing.T) {
	nodes := rig.Cluster(t, 3, "--topic", "t", "--log-level", "debug")
	old, fresh := rig.Secret, rig.Muster("secret").Run(t)
	more, finish := flow(t, nodes)
	for _, content := range []string{old + "\n" + fresh, fresh} {
		for _, n := range nodes {
			more()
			Check(t, os.WriteFile(n.SecretFile, []byte(content), 0o600))
			Check(t, n.Stop())
			n.Up()
			rig.Whole(t, nodes...)
		}
	}
	finish()
	stale := rig.New(t, "stale", "--seed", nodes[0].Listen, "--log-level", "debug").Up()
	said := diagnoses(t, stale, "wrong-secret")
	Equal(t, stale.Status().Connected, 0)
	for _, n := range append(nodes, stale) {
		Lacks(t, said+n.Log()+n.Do("status", "--json").Run(t)+string(Must(n.API.Get(t.Context(), "/metrics"))), old, fresh)
	}
}

func TestPubAndSubRideOutARestart(t *testing.T) {
	nodes := rig.Cluster(t, 2, "--topic", "t")
	a, b := nodes[0], nodes[1]
	var want strings.Builder
	for i := range 100_000 {
		fmt.Fprintln(&want, i)
	}
	sub := b.Do("sub", "t", "-n", "100001").Start(t)
	a.Do("pub", "t", "first").Run(t)
	sub.Out.Await(t, "first\n")
	b.Kill()
	a.Do("pub", "t").Fed(want.String()).Run(t)
	Check(t, a.Stop())
	b.Up()
	a.Up()
	Equal(t, sub.Code(), 0)
	Equal(t, sub.Out.String() == "first\n"+want.String(), true)

	resume := b.Do("sub", "t", "-n", "2", "--cursor-file", t.TempDir()+"/cursor")
	Equal(t, resume.Run(t), "first\n0")
	b.Kill()
	b.Up()
	Equal(t, resume.Run(t), "1\n2")
}
