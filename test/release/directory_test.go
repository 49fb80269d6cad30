//go:build release && unix

package release

import (
	"fmt"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

// lists waits until a node lists the members so: each one's state, and whether it is old.
func lists(t *testing.T, n *rig.Node, want string) {
	t.Helper()
	Eventually(t, func() error {
		got := ""
		for _, m := range Must(n.API.Members(t.Context())) {
			got += fmt.Sprintf("[%s %t]", m.State, m.Old)
		}
		return Expect(got == want, "%s lists %s", n.Name, got)
	})
}

func TestTheLastReleaseIsListedAndValuesOutliveARollback(t *testing.T) {
	old, current := released(t), Binary("muster")
	nodes := rig.ClusterOf(t, old, 3, "--topic", "t")
	a, b, c := nodes[0], nodes[1], nodes[2]
	replace(t, a, current)
	rig.Whole(t, nodes...)
	lists(t, a, "[alive false][alive true][alive true]")
	Contains(t, a.Do("topics").Run(t), "node1,node2,node3")
	Contains(t, a.Do("call", "--all", "ping", "hello").Run(t), "node2", "node3")
	a.Do("value", "set", "k", "v").Run(t)

	replace(t, b, current)
	Check(t, c.Stop())
	lists(t, a, "[alive false][alive false][left true]")
	c.Up()
	lists(t, b, "[alive false][alive false][alive true]")
	c.Kill()
	lists(t, b, "[alive false][alive false][failed true]")
	c.Up()

	replace(t, a, old)
	lists(t, b, "[alive true][alive false][alive true]")
	replace(t, b, old)
	rig.Whole(t, nodes...)
	Equal(t, len(b.Status().Warnings), 0)
	replace(t, b, current)
	Equal(t, b.Do("value", "get", "k").Run(t), "v")
}

func TestTheLastReleaseIsNotCountedOnForCopiesAndDocumentsOutliveARollback(t *testing.T) {
	old, current := released(t), Binary("muster")
	nodes := rig.ClusterOf(t, old, 2)
	a, b := nodes[0], nodes[1]
	replace(t, a, current)
	rig.Whole(t, nodes...)
	hash := a.Do("doc", "put").Fed("a document").Run(t)
	a.Do("doc", "put", "--copies", "2").Fed("another").Fails(t, 1, "1 of the 2")

	replace(t, a, old)
	rig.Whole(t, nodes...)
	replace(t, a, current)
	replace(t, b, current)
	rig.Whole(t, nodes...)
	Equal(t, b.Do("doc", "get", hash).Run(t), "a document")
}
