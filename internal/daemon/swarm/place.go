package swarm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/containerd/platforms"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/swarmkit/v2/api"
	"github.com/moby/swarmkit/v2/manager/constraint"
)

const hostConstraint = "node.id=="

// place returns the ID of each node's host. A node that exists stays where its
// volume is, and a new one goes to the eligible host that has the fewest.
func place(v view, l Layout) ([]string, error) {
	hosts := eligible(v.hosts, &swarm.Placement{Constraints: l.Constraints})
	placed, load := make([]string, l.Nodes), map[string]int{}
	for i := range placed {
		if service, ok := v.service(l.service(i)); ok {
			placed[i] = hostOf(v, service)
			load[placed[i]]++
		}
	}
	for i := range placed {
		if placed[i] != "" {
			continue
		}
		if len(hosts) == 0 {
			return nil, fmt.Errorf("no host is active and meets the constraints %q; check `docker node ls` and the hosts' labels", l.Constraints)
		}
		placed[i] = slices.MinFunc(hosts, func(a, b swarm.Node) int { return load[a.ID] - load[b.ID] }).ID
		load[placed[i]]++
	}
	return placed, nil
}

func hostOf(v view, service swarm.Service) string {
	if p := service.Spec.TaskTemplate.Placement; p != nil {
		for _, c := range p.Constraints {
			if id, ok := strings.CutPrefix(c, hostConstraint); ok {
				return id
			}
		}
	}
	tasks := v.tasksOf(service)
	if len(tasks) == 0 {
		return ""
	}
	return tasks[len(tasks)-1].NodeID
}

// eligible returns the hosts on which Swarm could start a new task.
func eligible(hosts []swarm.Node, placement *swarm.Placement) []swarm.Node {
	return keep(hosts, func(host swarm.Node) bool {
		if host.Status.State != swarm.NodeStateReady || host.Spec.Availability != swarm.NodeAvailabilityActive {
			return false
		}
		if placement == nil {
			return true
		}
		return satisfies(host, placement.Constraints) && runsOn(host, placement.Platforms)
	})
}

// satisfies evaluates placement constraints with Swarm's own code. No host satisfies a malformed one.
func satisfies(host swarm.Node, constraints []string) bool {
	parsed, err := constraint.Parse(constraints)
	if err != nil {
		return false
	}
	described := &api.Node{
		ID:     host.ID,
		Role:   api.NodeRole(api.NodeRole_value[strings.ToUpper(string(host.Spec.Role))]),
		Spec:   api.NodeSpec{Annotations: api.Annotations{Labels: host.Spec.Labels}},
		Status: api.NodeStatus{Addr: host.Status.Addr},
		Description: &api.NodeDescription{
			Hostname: host.Description.Hostname,
			Platform: &api.Platform{OS: host.Description.Platform.OS, Architecture: host.Description.Platform.Architecture},
			Engine:   &api.EngineDescription{Labels: host.Description.Engine.Labels},
		},
	}
	return constraint.NodeMatches(parsed, described)
}

// constraintKey matches the keys that Swarm knows. It takes any other too, and finds no host for it.
var constraintKey = regexp.MustCompile(`(?i)^\s*(node\.(id|hostname|ip|role|platform\.(os|arch))\s*[=!]|(node|engine)\.labels\.)`)

func checkConstraint(c string) error {
	_, err := constraint.Parse([]string{c})
	if err != nil || !constraintKey.MatchString(c) {
		return fmt.Errorf("%q: write KEY==VALUE or KEY!=VALUE, with a key such as node.hostname, node.role or node.labels.NAME", c)
	}
	return nil
}

// runsOn reports whether a host has one of an image's platforms. A host says x86_64
// where an image says amd64.
func runsOn(host swarm.Node, supported []swarm.Platform) bool {
	has := platforms.Normalize(platforms.Platform{OS: host.Description.Platform.OS, Architecture: host.Description.Platform.Architecture})
	return len(supported) == 0 || slices.ContainsFunc(supported, func(p swarm.Platform) bool {
		return (p.OS == "" || p.OS == has.OS) && (p.Architecture == "" || p.Architecture == has.Architecture)
	})
}
