package swarm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

// await waits until each task of some services runs its service's spec, and the
// cluster is whole. It fails as soon as such a task ends, unless it had already.
func (r *rollout) await(ctx context.Context, services []swarm.Service, before []swarm.Task) error {
	var wholeSince time.Time
	deadline, furthest := time.Now().Add(r.timeout), 0
	for {
		if err := pause(ctx); err != nil {
			return err
		}
		tasks, err := r.tasks(ctx, services...)
		if err != nil {
			return err
		}
		for _, t := range tasks {
			known := func(old swarm.Task) bool { return old.ID == t.ID && ended(old) }
			if name, ok := upToDate(services, t); ok && ended(t) && t.Status.State != swarm.TaskStateShutdown && !slices.ContainsFunc(before, known) {
				return fmt.Errorf("%s: the new task ended: %s%s", name, cmp.Or(t.Status.Err, string(t.Status.State)), r.lastLines(ctx, t))
			}
		}
		nodes, err := r.look(ctx)
		if err != nil {
			return err
		}
		problem, culprit, done := progress(services, nodes)
		// Each task of a global service has the whole timeout.
		if done > furthest {
			deadline, furthest = time.Now().Add(r.timeout), done
		}
		switch {
		case problem != "" && time.Now().After(deadline):
			return fmt.Errorf("the cluster was not whole within %s: %s%s", r.timeout, problem, r.lastLines(ctx, culprit))
		case problem != "":
			wholeSince = time.Time{}
		case wholeSince.IsZero():
			wholeSince = time.Now()
		case time.Since(wholeSince) >= steadyFor:
			return nil
		}
	}
}

// upToDate returns the name of a task's service, if that is one of services and
// the task runs its spec.
func upToDate(services []swarm.Service, t swarm.Task) (name string, ok bool) {
	for _, service := range services {
		if want, got := service.Spec.TaskTemplate, t.Spec; service.ID == t.ServiceID {
			return service.Spec.Name, want.ForceUpdate == got.ForceUpdate && want.ContainerSpec.Image == got.ContainerSpec.Image
		}
	}
	return "", false
}

// progress says what is still amiss, which new task to blame, and how many of
// them are ready.
func progress(services []swarm.Service, nodes []Node) (problem string, culprit swarm.Task, done int) {
	for _, n := range nodes {
		switch name, ok := upToDate(services, n.task); {
		case name == "":
		case !ok:
			problem = cmp.Or(problem, name+": its old task is not yet replaced")
		case n.Ready:
			if done++; culprit.ID == "" {
				culprit = n.task
			}
		default:
			problem, culprit = name+": "+n.Problem, n.task
		}
	}
	return cmp.Or(problem, flaw(nodes)), culprit, done
}
