package swarm

import (
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	. "github.com/muster/muster/internal/testkit"
)

func FuzzConstraint(f *testing.F) {
	f.Add("node.role", "manager")
	f.Add("node.labels.zone ", " a")
	f.Fuzz(func(t *testing.T, key, value string) {
		var host swarm.Node
		host.Spec.Role, host.Spec.Labels = swarm.NodeRoleManager, map[string]string{"zone": "a"}
		is, err := satisfies(host, key+"=="+value)
		isNot, _ := satisfies(host, key+"!="+value)
		if err == nil && !strings.ContainsAny(key+value, "=!") {
			Equal(t, is, !isNot)
		}
	})
}
