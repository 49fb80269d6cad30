package swarm

import (
	"cmp"
	"context"

	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// steadyFor is how long the cluster must stay whole before the next node goes,
// so that an image that joins and then dies is caught on the first.
const steadyFor = 2 * time.Second

// change is what to do to one service, and how to take it back.
type change struct {
	service     swarm.Service
	apply, undo func(*swarm.ServiceSpec)
}

// rollout replaces the tasks of a stack's services, one service at a time.
type rollout struct {
	*Stack
	all     []swarm.Service // all the nodes, changed or not
	auth    string
	timeout time.Duration
}

// run makes the changes in turn. If one fails, it undoes that and those before.
func (r *rollout) run(ctx context.Context, changes []change) error {
	for i, c := range changes {
		name, start := c.service.Spec.Name, time.Now()
		// Something else may have failed since the last step.
		if err := r.requireWhole(ctx, c.service); err != nil {
			return err
		}
		r.say("%s: replacing (%d of %d)", name, i+1, len(changes))
		err := r.step(ctx, c.service, c.apply)
		if ctx.Err() != nil {
			return fmt.Errorf("stopped at %s (%w); run this again to carry on", name, context.Cause(ctx))
		} else if err != nil {
			return r.rollBack(ctx, changes[:i+1], err)
		}
		r.say("%s: rejoined and caught up in %s", name, (time.Since(start) - steadyFor).Round(100*time.Millisecond))
	}
	return nil
}

func (r *rollout) rollBack(ctx context.Context, changes []change, cause error) error {
	r.say("%s", strings.SplitN(cause.Error(), "\n", 2)[0])
	r.timeout = max(r.timeout, time.Minute) // haste is for bad images, and this one worked
	for _, c := range slices.Backward(changes) {
		r.say("%s: rolling back", c.service.Spec.Name)
		if err := r.step(ctx, c.service, c.undo); err != nil {
			return fmt.Errorf("%w\nThe rollback failed too, and has stopped: %w", cause, err)
		}
	}
	return fmt.Errorf("%w\nEvery change is rolled back, and the cluster is whole", cause)
}

// requireWhole fails unless it is safe to take a service down. One that an
// interrupted run left half done is down already, so only the rest count.
func (r *rollout) requireWhole(ctx context.Context, next swarm.Service) error {
	var problem string
	for deadline := time.Now().Add(min(r.timeout, 10*time.Second)); time.Now().Before(deadline); {
		nodes, err := r.survey(ctx, r.all)
		if err != nil {
			return err
		}
		if unfinished(next) {
			nodes = slices.DeleteFunc(nodes, func(n Node) bool { return n.Service == next.Spec.Name })
			for i := range nodes {
				nodes[i].Ready = nodes[i].Ready || len(nodes) == 1 && nodes[i].ID != "" // it has nobody to be ready with
			}
		}
		if problem = flaw(nodes); problem == "" {
			return nil
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("the cluster is not whole, so %s is left as it is: %s; see `muster swarm status %s`", next.Spec.Name, problem, r.name)
}

// update edits a service's spec as it stands now.
func (s *Stack) update(ctx context.Context, id, auth string, edit func(*swarm.ServiceSpec)) (spec swarm.ServiceSpec, err error) {
	for tries := 0; ; tries++ {
		found, err := s.docker.ServiceInspect(ctx, id, client.ServiceInspectOptions{})
		if err != nil {
			return spec, err
		}
		spec = found.Service.Spec
		edit(&spec)
		_, err = s.docker.ServiceUpdate(ctx, id, client.ServiceUpdateOptions{Version: found.Service.Version, Spec: spec, EncodedRegistryAuth: auth})
		// Swarm writes to a service too, as its own update goes on.
		if err == nil || tries == 5 || !strings.Contains(err.Error(), "out of sequence") {
			return spec, err
		}
	}
}

// step edits a service, and waits for the cluster to be whole with its new tasks.
func (r *rollout) step(ctx context.Context, service swarm.Service, edit func(*swarm.ServiceSpec)) error {
	before, err := r.tasks(ctx, service)
	if err != nil {
		return err
	}
	spec, err := r.update(ctx, service.ID, r.auth, func(spec *swarm.ServiceSpec) {
		edit(spec)
		// Two tasks must never share a data folder.
		if spec.UpdateConfig == nil {
			spec.UpdateConfig = &swarm.UpdateConfig{Parallelism: 1}
		}
		spec.UpdateConfig.Order = swarm.UpdateOrderStopFirst
	})
	if err != nil {
		return fmt.Errorf("%s cannot be updated: %w", service.Spec.Name, err)
	}
	service.Spec = spec
	return r.await(ctx, []swarm.Service{service}, before)
}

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
		nodes, err := r.survey(ctx, r.all)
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
