package swarm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/muster/muster/internal/statelog"
)

// Labels of services.
const (
	labelStack = "com.docker.stack.namespace"
	labelImage = "com.docker.stack.image" // the name that the pinned image had
	labelNode  = "muster.node"
)

// Node is one task of a service that runs Muster.
type Node struct {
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

	task  swarm.Task
	state statelog.State
}

// services returns the stack's services that are nodes, or are named, by name.
func (s *Stack) services(ctx context.Context, named []string) ([]swarm.Service, error) {
	list, err := s.docker.ServiceList(ctx, client.ServiceListOptions{Filters: client.Filters{}.Add("label", labelStack+"="+s.name)})
	if err != nil {
		return nil, err
	}
	services := slices.DeleteFunc(list.Items, func(service swarm.Service) bool {
		return service.Spec.TaskTemplate.ContainerSpec == nil || !isNode(service.Spec) && !s.among(named, service.Spec.Name)
	})
	// Shorter first, so that node10 comes after node9.
	slices.SortFunc(services, func(a, b swarm.Service) int {
		return cmp.Or(cmp.Compare(len(a.Spec.Name), len(b.Spec.Name)), cmp.Compare(a.Spec.Name, b.Spec.Name))
	})
	return services, nil
}

func (s *Stack) someServices(ctx context.Context, named []string) ([]swarm.Service, error) {
	services, err := s.services(ctx, named)
	if err == nil && len(services) == 0 {
		err = fmt.Errorf("the stack %q has no Muster node; check `docker stack ls`, or give its services the label %s=true", s.name, labelNode)
	}
	return services, err
}

// among reports whether a service is named, with or without the stack's prefix.
func (s *Stack) among(names []string, service string) bool {
	return slices.Contains(names, service) || slices.Contains(names, strings.TrimPrefix(service, s.name+"_"))
}

func isNode(spec swarm.ServiceSpec) bool {
	if label, ok := spec.Labels[labelNode]; ok {
		return label == "true"
	}
	return slices.ContainsFunc(spec.TaskTemplate.ContainerSpec.Env, func(v string) bool { return strings.HasPrefix(v, "MUSTER_SEED") })
}

// tasks returns the tasks of some services, old ones too, oldest first.
func (s *Stack) tasks(ctx context.Context, services ...swarm.Service) ([]swarm.Task, error) {
	if len(services) == 0 {
		return nil, nil // no filter would be every task
	}
	filters := client.Filters{}
	for _, service := range services {
		filters.Add("service", service.ID)
	}
	list, err := s.docker.TaskList(ctx, client.TaskListOptions{Filters: filters})
	slices.SortFunc(list.Items, func(a, b swarm.Task) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list.Items, err
}

func current(t swarm.Task) bool {
	return t.DesiredState == swarm.TaskStateRunning || t.DesiredState == swarm.TaskStateReady
}

func ended(t swarm.Task) bool {
	return slices.Contains([]swarm.TaskState{
		swarm.TaskStateComplete, swarm.TaskStateShutdown, swarm.TaskStateFailed, swarm.TaskStateRejected, swarm.TaskStateOrphaned,
	}, t.Status.State)
}

func started(t swarm.Task) bool {
	return t.Status.State == swarm.TaskStateStarting || t.Status.State == swarm.TaskStateRunning
}

func (s *Stack) hosts(ctx context.Context) ([]swarm.Node, error) {
	list, err := s.docker.NodeList(ctx, client.NodeListOptions{})
	slices.SortFunc(list.Items, func(a, b swarm.Node) int {
		return cmp.Or(cmp.Compare(a.Description.Hostname, b.Description.Hostname), cmp.Compare(a.ID, b.ID))
	})
	return list.Items, err
}

func hostName(hosts []swarm.Node, id string) string {
	if i := slices.IndexFunc(hosts, func(h swarm.Node) bool { return h.ID == id }); i >= 0 {
		return hosts[i].Description.Hostname
	}
	return id
}

// Status describes each node of the stack.
func (s *Stack) Status(ctx context.Context) ([]Node, error) {
	services, err := s.someServices(ctx, nil)
	if err != nil {
		return nil, err
	}
	return s.survey(ctx, services)
}

// survey describes the current tasks, and each service that lacks its own.
func (s *Stack) survey(ctx context.Context, services []swarm.Service) ([]Node, error) {
	tasks, err := s.tasks(ctx, services...)
	if err != nil {
		return nil, err
	}
	hosts, err := s.hosts(ctx)
	if err != nil {
		return nil, err
	}
	nodes := []Node{}
	for _, service := range services {
		spec, before := service.Spec, len(nodes)
		for _, t := range tasks {
			if t.ServiceID == service.ID && current(t) {
				nodes = append(nodes, Node{
					Service: spec.Name, Task: t.ID, Host: hostName(hosts, t.NodeID), State: string(t.Status.State),
					Image: t.Spec.ContainerSpec.Image, Tag: spec.Labels[labelImage], task: t,
				})
			}
		}
		if r := spec.Mode.Replicated; len(nodes) == before && (r == nil || r.Replicas == nil || *r.Replicas > 0) {
			nodes = append(nodes, Node{Service: spec.Name, Image: spec.TaskTemplate.ContainerSpec.Image, Tag: spec.Labels[labelImage], Problem: "it has no task"})
		}
	}
	var wg sync.WaitGroup
	for i := range nodes {
		if nodes[i].Task != "" {
			wg.Go(func() { s.inspect(ctx, &nodes[i]) })
		}
	}
	wg.Wait()
	return nodes, nil
}

func (s *Stack) inspect(ctx context.Context, n *Node) {
	if !started(n.task) {
		n.Problem = strings.TrimSuffix("its task is "+n.State+": "+n.task.Status.Err, ": ")
		return
	}
	// The logs of a task on an engine that is down never come.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var err error
	for _, tail := range []string{"100", "all"} {
		if n.state.ID == "" && err == nil {
			err = s.read(ctx, n.task, client.TaskLogsOptions{Tail: tail}, func(l line) {
				if state, ok := statelog.Parse(l.text); ok {
					n.state = state
				}
			})
		}
	}
	n.ID, n.Version, n.Connected = n.state.ID, n.state.Version, n.state.Connected
	switch {
	case err != nil:
		n.Problem = "its output cannot be read: " + err.Error()
	case n.ID == "":
		n.Problem = "it has not reported its state, which takes MUSTER_REPORT_STATE=true or Config.StateLog"
	case !n.state.Ready:
		n.Problem = fmt.Sprintf("it is not ready, with %d peers", n.Connected)
	case n.task.Status.State != swarm.TaskStateRunning:
		n.Problem = "its health check has not passed yet"
	default:
		n.Ready = true
	}
}

// flaw says why the nodes are not one whole cluster, or returns "".
func flaw(nodes []Node) string {
	for _, n := range nodes {
		if !n.Ready {
			return n.Service + ": " + n.Problem
		}
	}
	for i, n := range nodes {
		for j, other := range nodes {
			switch {
			case i == j:
			case n.ID == other.ID:
				return n.Service + " and " + other.Service + " have the same key"
			case !n.state.Partial && !n.state.Sees(other.ID):
				return n.Service + " is not connected to " + other.Service
			}
		}
	}
	return ""
}
