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
	// excused is set if it is down, and this change is its way back up.
	excused bool
}

// rollout replaces the tasks of a stack's services, one service at a time.
type rollout struct {
	*Stack
	all     []swarm.Service // the nodes that must be whole, changed or not
	auth    string
	timeout time.Duration
	partial bool // some nodes are left out of all
}

// without returns the rollout as if some services were not there.
func (r *rollout) without(out func(service string) bool) *rollout {
	rest := *r
	rest.all = slices.DeleteFunc(slices.Clone(r.all), func(s swarm.Service) bool { return out(s.Spec.Name) })
	rest.partial = len(rest.all) < len(r.all)
	return &rest
}

func (r *rollout) excusing(changes []change) *rollout {
	return r.without(func(service string) bool {
		return slices.ContainsFunc(changes, func(c change) bool { return c.excused && c.service.Spec.Name == service })
	})
}

// look surveys the nodes that count.
func (r *rollout) look(ctx context.Context) ([]Node, error) {
	nodes, err := r.survey(ctx, r.all)
	if r.partial && len(nodes) == 1 && nodes[0].ID != "" {
		nodes[0].Ready = true // it may have nobody to be ready with
	}
	return nodes, err
}

func down(nodes []Node, service string) bool {
	return slices.ContainsFunc(nodes, func(n Node) bool { return n.Service == service && !n.Ready })
}

// run makes the changes in turn, first those whose service is down already. If
// one fails, it undoes all that this run or an interrupted one has begun.
func (r *rollout) run(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	changes = slices.Concat(keep(changes, func(c change) bool { return c.excused }), keep(changes, func(c change) bool { return !c.excused }))
	before, err := r.tasks(ctx, r.all...)
	if err != nil {
		return err
	}
	var changed []swarm.Service // as they are now; a bad image may fail late
	for i, c := range changes {
		name, start := c.service.Spec.Name, time.Now()
		// Something else may have failed since the last step.
		err := r.excusing(changes[i:]).requireWhole(ctx, name)
		if err == nil {
			r.say("%s: replacing (%d of %d)", name, i+1, len(changes))
			if c.service, err = r.replace(ctx, c.service, c.apply); err == nil {
				changed = append(changed, c.service)
				err = r.excusing(changes[i+1:]).await(ctx, changed, before)
			}
		}
		if ctx.Err() != nil {
			return fmt.Errorf("stopped at %s (%w); run this again to carry on", name, context.Cause(ctx))
		} else if err != nil {
			resumed := keep(changes[len(changed):], func(c change) bool { return unfinished(c.service) })
			return r.rollBack(ctx, append(resumed, changes[:len(changed)]...), err)
		}
		r.say("%s: rejoined and caught up in %s", name, (time.Since(start) - steadyFor).Round(100*time.Millisecond))
	}
	return nil
}

func keep(changes []change, wanted func(change) bool) []change {
	return slices.DeleteFunc(slices.Clone(changes), func(c change) bool { return !wanted(c) })
}

// rollBack undoes changes, the last first, but any that is down before the rest.
// It waits for no other node that is down, since that may be the next to undo.
func (r *rollout) rollBack(ctx context.Context, changes []change, cause error) error {
	if len(changes) == 0 {
		return cause
	}
	r.say("%s", strings.SplitN(cause.Error(), "\n", 2)[0])
	r.timeout = max(r.timeout, time.Minute) // haste is for bad images, and this one worked
	for slices.Reverse(changes); ; {
		nodes, err := r.look(ctx)
		if err == nil && len(changes) == 0 {
			return fmt.Errorf("%w\nEvery change is rolled back, and %s", cause, cmp.Or(flaw(nodes), "the cluster is whole"))
		}
		if err == nil {
			i := max(slices.IndexFunc(changes, func(c change) bool { return down(nodes, c.service.Spec.Name) }), 0)
			c := changes[i]
			changes = slices.Delete(changes, i, i+1)
			err = r.without(func(service string) bool { return service != c.service.Spec.Name && down(nodes, service) }).undo(ctx, c)
		}
		if err != nil {
			return fmt.Errorf("%w\nThe rollback failed too, and has stopped: %w", cause, err)
		}
	}
}

func (r *rollout) undo(ctx context.Context, c change) error {
	r.say("%s: rolling back", c.service.Spec.Name)
	before, err := r.tasks(ctx, c.service)
	if err != nil {
		return err
	}
	service, err := r.replace(ctx, c.service, c.undo)
	if err != nil {
		return err
	}
	return r.await(ctx, []swarm.Service{service}, before)
}

// requireWhole fails unless it is safe to take the next service down.
func (r *rollout) requireWhole(ctx context.Context, next string) error {
	var problem string
	for deadline := time.Now().Add(min(r.timeout, 10*time.Second)); time.Now().Before(deadline); {
		nodes, err := r.look(ctx)
		if err != nil {
			return err
		}
		if problem = flaw(nodes); problem == "" {
			return nil
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return fmt.Errorf("the cluster is not whole, so %s is left as it is: %s; see `muster swarm status %s`", next, problem, r.name)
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

// replace edits a service, which has Swarm replace its tasks.
func (r *rollout) replace(ctx context.Context, service swarm.Service, edit func(*swarm.ServiceSpec)) (swarm.Service, error) {
	spec, err := r.update(ctx, service.ID, r.auth, func(spec *swarm.ServiceSpec) {
		edit(spec)
		// One task at a time, and never two on one data folder.
		spec.UpdateConfig = cmp.Or(spec.UpdateConfig, new(swarm.UpdateConfig))
		spec.UpdateConfig.Parallelism, spec.UpdateConfig.Order = 1, swarm.UpdateOrderStopFirst
	})
	if err != nil {
		return service, fmt.Errorf("%s cannot be updated: %w", service.Spec.Name, err)
	}
	service.Spec = spec
	return service, nil
}
