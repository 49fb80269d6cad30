package swarm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/swarm"
)

const hostConstraint = "node.id=="

// place returns the ID of each node's host. A node that exists stays where its
// volume is, and a new one goes to the eligible host that has the fewest.
func (s *Stack) place(ctx context.Context, l Layout, existing []swarm.Service) ([]string, error) {
	hosts, err := s.hosts(ctx)
	if err != nil {
		return nil, err
	}
	hosts = slices.DeleteFunc(hosts, func(h swarm.Node) bool {
		return h.Status.State != swarm.NodeStateReady || h.Spec.Availability != swarm.NodeAvailabilityActive ||
			slices.ContainsFunc(l.Constraints, func(c string) bool { ok, _ := satisfies(h, c); return !ok })
	})
	placed, load := make([]string, l.Nodes), map[string]int{}
	for i := range placed {
		if service := find(existing, l.service(i)); service != nil {
			if placed[i], err = s.hostOf(ctx, *service); err != nil {
				return nil, err
			}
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

func find(services []swarm.Service, name string) *swarm.Service {
	if i := slices.IndexFunc(services, func(s swarm.Service) bool { return s.Spec.Name == name }); i >= 0 {
		return &services[i]
	}
	return nil
}

func (s *Stack) hostOf(ctx context.Context, service swarm.Service) (string, error) {
	if p := service.Spec.TaskTemplate.Placement; p != nil {
		for _, c := range p.Constraints {
			if id, ok := strings.CutPrefix(c, hostConstraint); ok {
				return id, nil
			}
		}
	}
	tasks, err := s.tasks(ctx, service)
	if len(tasks) == 0 {
		return "", err
	}
	return tasks[len(tasks)-1].NodeID, err
}

// satisfies evaluates one of Swarm's placement constraints.
func satisfies(host swarm.Node, constraint string) (bool, error) {
	key, want, equal := strings.Cut(constraint, "==")
	valid := equal
	if !equal {
		key, want, valid = strings.Cut(constraint, "!=")
	}
	key = strings.TrimSpace(key)
	got, known := map[string]string{
		"node.id": host.ID, "node.hostname": host.Description.Hostname, "node.role": string(host.Spec.Role),
		"node.platform.os": host.Description.Platform.OS, "node.platform.arch": host.Description.Platform.Architecture,
	}[strings.ToLower(key)]
	if label, ok := strings.CutPrefix(key, "node.labels."); ok {
		got, known = host.Spec.Labels[label], true
	} else if label, ok := strings.CutPrefix(key, "engine.labels."); ok {
		got, known = host.Description.Engine.Labels[label], true
	}
	if !valid || !known {
		return false, fmt.Errorf("--constraint %q: write KEY==VALUE or KEY!=VALUE, with a key such as node.hostname, node.role or node.labels.NAME", constraint)
	}
	return strings.EqualFold(got, strings.TrimSpace(want)) == equal, nil
}
