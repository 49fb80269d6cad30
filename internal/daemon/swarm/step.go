package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

const (
	// nodeSteadyFor is how long the cluster must stay whole before the next task goes,
	// so that an image that joins and then dies is caught on the first.
	nodeSteadyFor = 2 * time.Second
	// applicationSteadyFor is longer, since to keep running may be all that an
	// application can show. It is Swarm's own default for update_config.monitor.
	applicationSteadyFor = 5 * time.Second
	// wholeWithin is how long a cluster that is not whole is given before a task is stopped.
	wholeWithin = 10 * time.Second
)

var errInterfered = errors.New("something else has changed the stack")

// move takes one service to one spec, a task at a time. A rollback is a move too.
type move struct {
	spec     swarm.ServiceSpec
	previous swarm.ServiceSpec // for the next run, should this one be interrupted
	auth     string
	// written is set if the service has the spec already, from an interrupted run.
	written bool
	excused func(Member) bool
	// hopeless is set if the service did not run well with this spec before.
	hopeless bool
}

// carryOut returns once every task of the service runs the spec, and has passed its gate.
func (r *rollout) carryOut(ctx context.Context, m move) error {
	name := m.spec.Name
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	service, ok := v.service(name)
	if !ok {
		return fmt.Errorf("%w: %s is gone", errInterfered, name)
	}
	is := v.kinds[name]
	for write := !m.written; ; write = true {
		start := time.Now()
		if write {
			if service, err = r.write(ctx, held(m.spec, m.previous, is), m.auth); err != nil {
				return err
			}
		}
		r.watch(service)

		g := r.gate(m.excused)
		if write {
			g.outgoing = outdated(v, service)
		}
		if m.hopeless {
			g = g.excusing(name)
		}
		steadyFor := steadyTime(m.spec, is != application)
		before := v
		if v, err = r.await(ctx, g, steadyFor); err != nil {
			return err
		}
		r.reportStep(before, v, service, time.Since(start)-steadyFor)
		if len(outdated(v, service)) == 0 {
			return nil
		}
	}
}

func (r *rollout) write(ctx context.Context, spec swarm.ServiceSpec, auth string) (swarm.Service, error) {
	if err := r.check(ctx); err != nil {
		return swarm.Service{}, err
	}
	service, err := r.updateService(ctx, spec, auth)
	if err != nil {
		return service, fmt.Errorf("%s cannot be updated: %w", spec.Name, err)
	}
	return service, nil
}

func (r *rollout) watch(service swarm.Service) {
	r.unwatch(service.Spec.Name)
	r.watched = append(r.watched, service)
}

func (r *rollout) unwatch(name string) {
	r.watched = keep(r.watched, func(s swarm.Service) bool { return s.Spec.Name != name })
}

func (r *rollout) gate(excused func(Member) bool) gate {
	return gate{
		watched: r.watched,
		excused: func(m Member) bool { return r.writtenOff[m.Service] || excused(m) },
		mayEnd:  func(t swarm.Task) bool { return r.endedBefore[t.ID] },
	}
}

// excusing returns a gate that asks of a service only that its tasks are replaced.
func (g gate) excusing(service string) gate {
	excused := g.excused
	g.excused = func(m Member) bool { return m.Service == service || excused(m) }
	g.watched = keep(g.watched, func(s swarm.Service) bool { return s.Spec.Name != service })
	return g
}

func outdated(v view, service swarm.Service) (tasks []swarm.Task) {
	for _, m := range v.membersOf(service.Spec.Name) {
		if m.Task != "" && !upToDate(m.task, service.Spec) {
			tasks = append(tasks, m.task)
		}
	}
	return tasks
}

func steadyTime(spec swarm.ServiceSpec, isNode bool) time.Duration {
	steadyFor := applicationSteadyFor
	if isNode {
		steadyFor = nodeSteadyFor
	}
	if spec.UpdateConfig != nil {
		return max(steadyFor, spec.UpdateConfig.Monitor)
	}
	return steadyFor
}

// await returns the stack's state once a gate has held for steadyFor.
func (r *rollout) await(ctx context.Context, g gate, steadyFor time.Duration) (view, error) {
	start := r.now()
	deadline := start.Add(r.timeout)
	var last verdict
	var holdsSince time.Time
	for {
		v, err := r.survey(ctx)
		if err != nil {
			return v, err
		}
		if err := interference(v, g.watched); err != nil {
			return v, err
		}
		now, found := r.now(), g.judge(v)
		if stillStopping(v, g.outgoing, now.Sub(start)) {
			deadline = now.Add(r.timeout)
		}
		restarted := !holdsSince.IsZero() && found.tasks != last.tasks
		if found.problem == "" && restarted {
			found.problem = "a task keeps restarting"
		}
		if found.final {
			failure := found.problem + r.lastLines(ctx, found.culprit)
			if !isMishap(found.culprit, failure) && !r.forgivesStart(v, found.culprit, deadline.Sub(now)) {
				return v, errors.New(failure)
			}
			r.say("%s; that may be Swarm's own doing, so it gets another try", found.problem)
			r.endedBefore[found.culprit.ID] = true
		}
		switch {
		case found.problem != "" && now.After(deadline):
			details := failedStart(v, found.culprit) + r.lastLines(ctx, lastToRun(v, found.culprit))
			return v, fmt.Errorf("the stack was not whole within %s: %s%s", r.timeout, found.problem, details)
		case found.problem != "":
			holdsSince = time.Time{}
		case holdsSince.IsZero():
			holdsSince = now
		case now.Sub(holdsSince) >= steadyFor:
			return v, nil
		}
		last = found
		if err := pause(ctx); err != nil {
			return v, err
		}
	}
}

// interference fails if a service no longer has the spec that the rollout wrote.
func interference(v view, watched []swarm.Service) error {
	for _, wrote := range watched {
		now, ok := v.service(wrote.Spec.Name)
		if !ok || now.ID != wrote.ID {
			return fmt.Errorf("%w: %s was removed", errInterfered, wrote.Spec.Name)
		}
		if !same(now.Spec.TaskTemplate, wrote.Spec.TaskTemplate) || now.Spec.Labels[labelStep] != wrote.Spec.Labels[labelStep] {
			return fmt.Errorf("%w: %s was updated", errInterfered, wrote.Spec.Name)
		}
	}
	return nil
}

// stillStopping reports whether an old task is using its grace period, which is not the new one's time.
func stillStopping(v view, outgoing []swarm.Task, waited time.Duration) bool {
	return slices.ContainsFunc(v.tasks, func(t swarm.Task) bool {
		isOutgoing := slices.ContainsFunc(outgoing, func(old swarm.Task) bool { return old.ID == t.ID })
		if !isOutgoing || current(t) || ended(t) {
			return false
		}
		grace := t.Spec.ContainerSpec.StopGracePeriod
		return grace != nil && waited < *grace
	})
}

// lastToRun returns the newest task of t's slot that has any output. In a crash loop, t itself has none yet.
func lastToRun(v view, t swarm.Task) swarm.Task {
	for _, other := range slices.Backward(v.tasks) {
		if t.ID != "" && slotOf(other) == slotOf(t) && hasRun(other) && same(other.Spec, t.Spec) {
			return other
		}
	}
	return t
}

// requireWhole fails unless it is safe to stop a task of the next service.
func (r *rollout) requireWhole(ctx context.Context, next string, excused func(Member) bool) error {
	deadline := r.now().Add(min(r.timeout, wholeWithin))
	for {
		v, err := r.survey(ctx)
		if err != nil {
			return err
		}
		found := r.gate(excused).judge(v)
		switch {
		case found.problem == "":
			return nil
		case found.final:
			return errors.New(found.problem + r.lastLines(ctx, found.culprit))
		case r.now().After(deadline):
			return fmt.Errorf("the cluster is not whole, so %s is left as it is: %s; see `muster swarm status %s`", next, found.problem, r.name)
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// reportStep tells of each task of a service that is new since the last step.
func (r *rollout) reportStep(before, after view, service swarm.Service, took time.Duration) {
	name, replaced := service.Spec.Name, 0
	for _, m := range after.membersOf(name) {
		old, hadSlot := first(before.membersOf(name), func(old Member) bool { return slotOf(old.task) == slotOf(m.task) })
		if m.Task == "" || old.Task == m.Task {
			continue
		}
		outcome := "runs well"
		switch {
		case !m.Ready:
			outcome = "is replaced, and " + m.Problem + ","
		case m.isNode:
			outcome = "rejoined and caught up"
		}
		r.say("%s: %s after %s", m.name, outcome, took.Round(100*time.Millisecond))
		if hadSlot && old.Ready {
			replaced++
		}
		if loss := moved(old, m); loss != "" {
			r.warn("%s", loss)
		}
	}
	if replaced > 1 {
		r.warn("%s: %d tasks were replaced in one step. Swarm does that if a task fails, a new leader is elected, "+
			"or a host of a global service changes, during a step", name, replaced)
	}
}
