package swarm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/swarm"

	"github.com/muster/muster/internal/statelog"
)

// Member is one task of a stack, or one that is missing.
type Member struct {
	Service   string `json:"service"`
	Task      string `json:"task"`
	Host      string `json:"host"`
	State     string `json:"state"` // the task's
	Image     string `json:"image"` // as it is pinned
	Tag       string `json:"tag"`
	ID        string `json:"id"`
	Version   string `json:"version"`
	Ready     bool   `json:"ready"`
	Connected int    `json:"connected"`
	Problem   string `json:"problem,omitempty"`

	name   string // the service's, with its slot or host if it has several tasks
	isNode bool
	task   swarm.Task
	state  statelog.State
}

// view is a stack at one moment.
type view struct {
	stack    string
	services []swarm.Service
	tasks    []swarm.Task // ended ones too, oldest first
	hosts    []swarm.Node

	// Only a survey fills these in.
	kinds   map[string]kind // by the service's name
	members []Member
}

func (v view) service(name string) (swarm.Service, bool) {
	return first(v.services, func(s swarm.Service) bool { return s.Spec.Name == name })
}

func (v view) serviceOf(t swarm.Task) (swarm.Service, bool) {
	return first(v.services, func(s swarm.Service) bool { return s.ID == t.ServiceID })
}

func (v view) tasksOf(service swarm.Service) []swarm.Task {
	return keep(v.tasks, func(t swarm.Task) bool { return t.ServiceID == service.ID })
}

func (v view) membersOf(service string) []Member {
	return keep(v.members, func(m Member) bool { return m.Service == service })
}

func (v view) isNode(service string) bool { return v.kinds[service] != application }

func (v view) nodeServices() []swarm.Service {
	return keep(v.services, func(s swarm.Service) bool { return v.isNode(s.Spec.Name) })
}

func (v view) nodes() []Member { return keep(v.members, func(m Member) bool { return m.isNode }) }

// down reports whether any task of a service is missing or not ready.
func (v view) down(service string) bool {
	return slices.ContainsFunc(v.membersOf(service), func(m Member) bool { return !m.Ready })
}

// leftBehind returns a task that still runs an older spec, because an update that Docker
// itself began has paused, or is still under way.
func (v view) leftBehind(service swarm.Service) (swarm.Task, bool) {
	update := service.UpdateStatus
	if update == nil || update.CompletedAt != nil || unfinished(service.Spec) || isJob(service.Spec) {
		return swarm.Task{}, false
	}
	return first(v.tasksOf(service), func(t swarm.Task) bool { return current(t) && !upToDate(t, service.Spec) })
}

// wasPaused reports whether an update that Docker itself began has seen a task fail.
func wasPaused(service swarm.Service) bool {
	return service.UpdateStatus != nil && service.UpdateStatus.State == swarm.UpdateStatePaused && !unfinished(service.Spec)
}

// gaveUp reports whether a task has exited 0 where the one before it ran until Swarm stopped it.
// With `condition: on-failure`, that is all that tells a server from a migration.
func (v view) gaveUp(t swarm.Task) bool {
	earlier := keep(v.tasks, func(other swarm.Task) bool {
		return slotOf(other) == slotOf(t) && other.CreatedAt.Before(t.CreatedAt) && hasRun(other)
	})
	if !finished(t) || len(earlier) == 0 {
		return false
	}
	last := earlier[len(earlier)-1]
	return last.Status.State == swarm.TaskStateShutdown && same(last.Spec.RestartPolicy, t.Spec.RestartPolicy)
}

func (v view) hostName(id string) string {
	if host, ok := first(v.hosts, func(h swarm.Node) bool { return h.ID == id }); ok {
		return host.Description.Hostname
	}
	return id
}

// taskName names a task by its service, and also by its host or slot if the service has several.
func (v view) taskName(service swarm.Service, t swarm.Task) string {
	switch {
	case t.Slot == 0:
		return service.Spec.Name + "@" + v.hostName(t.NodeID)
	case replicas(service.Spec) == 1:
		return service.Spec.Name
	default:
		return fmt.Sprint(service.Spec.Name, ".", t.Slot)
	}
}

// named returns the services with the given names, which may lack the stack's prefix.
// With no names, it returns the nodes.
func (v view) named(names []string) ([]swarm.Service, error) {
	if len(names) == 0 {
		if nodes := v.nodeServices(); len(nodes) > 0 {
			return nodes, nil
		}
		return nil, fmt.Errorf("the stack %q has no Muster node; check `docker stack ls`, or give its services the label %s=true", v.stack, labelNode)
	}
	chosen := map[string]bool{}
	for _, name := range names {
		service, ok := v.service(name)
		if !ok {
			service, ok = v.service(v.stack + "_" + name)
		}
		if !ok {
			return nil, fmt.Errorf("the stack %s has no service %q; see `docker stack services %[1]s`", v.stack, name)
		}
		chosen[service.ID] = true
	}
	return keep(v.services, func(s swarm.Service) bool { return chosen[s.ID] }), nil
}

func (v view) shortName(service swarm.Service) string {
	return strings.TrimPrefix(service.Spec.Name, v.stack+"_")
}

// flaw says why some nodes are not one whole cluster, and which one to blame. It
// returns "" if they are.
func flaw(nodes []Member) (string, Member) {
	for _, n := range nodes {
		if !n.Ready {
			return n.name + ": " + n.Problem, n
		}
	}
	for i, n := range nodes {
		for j, other := range nodes {
			switch {
			case i == j:
			case n.ID == other.ID:
				return n.name + " and " + other.name + " have the same key", other
			case !n.state.Partial && !n.state.Sees(other.ID):
				return n.name + " is not connected to " + other.name, other
			}
		}
	}
	return "", Member{}
}

func keep[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}

func first[T any](all []T, wanted func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i], true
	}
	return item, false
}
