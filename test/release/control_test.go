//go:build release && unix

package release

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func TestTheLastReleaseIsNamedAndCarriesNoBannedNodesMessages(t *testing.T) {
	last := released(t)
	nodes := rig.ClusterOf(t, last, 3, "--topic", "t")
	a, bad, old := nodes[0], nodes[1], nodes[2]
	authority := filepath.Join(t.TempDir(), "authority.key")
	rig.Muster("keygen", authority).Run(t)
	for _, n := range []*rig.Node{a, bad} {
		n.Env = append(n.Env, "MUSTER_INVITE_FILE="+File(t, rig.Muster("invite", "--authority-key", authority).Run(t)))
		replace(t, n, Binary("muster"))
	}
	rig.Whole(t, nodes...)
	Eventually(t, func() error {
		return Expect(strings.Contains(fmt.Sprint(a.Status().Warnings), "old-member"), "it is not named")
	})
	Contains(t, a.Do("ban", "node2", "--authority-key", authority).Start(t).Exits(t, 0), `"node3"`, "cannot enforce")
	Check(t, a.AwaitPeers(Context(t), 1))

	bad.Do("pub", "t", "through the old node", "--acks", "1").Run(t)
	old.Do("pub", "t", "from the old node", "--acks", "2").Run(t)
	Equal(t, a.Do("sub", "t", "-n", "1").Run(t), "from the old node")
	Equal(t, a.Status().Topics[0].Retained, 1)

	t.Log("the last release opens a folder that has had an invite and a ban")
	replace(t, a, last)
	rig.Whole(t, nodes...)
	Equal(t, a.Do("sub", "t", "-n", "2").Run(t), "from the old node\nthrough the old node")
}
