package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

// plan is all that a command will do to a stack.
type plan struct {
	objects []object // networks, secrets and configs
	changes []change
	prune   []swarm.Service
	notes   []string
	// mends is set if the plan may replace a node that is down, as its way back up.
	mends bool
}

// planner works out a plan, and changes nothing.
type planner func(context.Context, view) (plan, error)

// rollout carries a plan out.
type rollout struct {
	*lock
	timeout time.Duration

	watched     []swarm.Service
	endedBefore map[string]bool // tasks whose end is none of the rollout's doing
	falseStarts []string        // the slots and specs that have had their second try
	wasDown     map[string]bool // services that the plan may be the cure for
	writtenOff  map[string]bool // services that are down, and that the plan removes
	made        []object
	warnings    int
}

// Options are those of every command that changes a stack.
type Options struct {
	// Timeout is how long each task has to pass its gate.
	Timeout time.Duration
	// DryRun prints the plan, and stops there.
	DryRun bool
}

// run makes a plan and carries it out. It reports whether there was anything to do.
func (s *Stack) run(ctx context.Context, options Options, makePlan planner) (changed bool, err error) {
	if options.DryRun {
		_, p, err := s.prepare(ctx, makePlan)
		if err == nil {
			s.say("this was a dry run: nothing was changed, and the hosts were not checked for the images")
		}
		return len(p.changes) > 0, err
	}
	err = s.locked(ctx, func(ctx context.Context, l *lock) error {
		v, p, err := s.prepare(ctx, makePlan)
		if err != nil {
			return untouched(err)
		}
		changed = len(p.changes) > 0
		r := &rollout{lock: l, timeout: options.Timeout}
		if err := r.preflight(ctx, v, &p); err != nil {
			return untouched(err)
		}
		return r.execute(ctx, v, p, makePlan)
	})
	return changed, err
}

func untouched(err error) error { return fmt.Errorf("%w\nNothing was changed", err) }

// prepare makes a plan, and prints it.
func (s *Stack) prepare(ctx context.Context, makePlan planner) (view, plan, error) {
	v, err := s.settledSurvey(ctx)
	if err != nil {
		return v, plan{}, err
	}
	p, err := makePlan(ctx, v)
	if err != nil {
		return v, p, err
	}
	p.changes = inOrder(v, keep(p.changes, change.needed))

	var lines []string
	for _, o := range keep(p.objects, func(o object) bool { return !o.exists }) {
		lines = append(lines, o.name+": make the "+o.kind)
	}
	for _, c := range p.changes {
		lines = append(lines, c.describe(v)...)
	}
	for _, service := range p.prune {
		lines = append(lines, service.Spec.Name+": remove it, last of all")
	}
	if len(lines) > 0 {
		s.say("the plan for %s:", s.name)
	}
	for _, line := range lines {
		s.say("  %s", line)
	}
	for _, note := range slices.Concat(p.notes, leftOver(v, p)) {
		s.say("%s", note)
	}
	return v, p, nil
}

// leftOver tells of an interrupted run that the plan may not be the rest of.
func leftOver(v view, p plan) (notes []string) {
	for _, service := range keep(v.services, func(s swarm.Service) bool { return unfinished(s.Spec) }) {
		c, planned := first(p.changes, func(c change) bool { return c.name() == service.Spec.Name })
		switch {
		case !planned:
			notes = append(notes, service.Spec.Name+" is held by a run that was interrupted, and stays so; run that command again")
		case !c.none():
			notes = append(notes, service.Spec.Name+" was changed by another run that was interrupted; the services that it had not reached do not get that change")
		}
	}
	return notes
}

// inOrder puts first the services that are down, since to replace them stops nothing. Nodes come
// before applications, so that an application's gate never blames it for its node's restart.
func inOrder(v view, changes []change) []change {
	rank := func(c change) int {
		switch {
		case c.isNew():
			return 0
		case isJob(c.target):
			return 4
		case !v.isNode(c.name()):
			return 3
		case v.down(c.name()):
			return 1
		default:
			return 2
		}
	}
	return slices.SortedFunc(slices.Values(changes), func(a, b change) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), compareNames(a.name(), b.name()))
	})
}

// preflight checks all that can be checked before a task is stopped.
func (r *rollout) preflight(ctx context.Context, v view, p *plan) error {
	r.endedBefore, r.wasDown = endedTasks(v), map[string]bool{}
	for _, c := range p.changes {
		allDown := !slices.ContainsFunc(v.membersOf(c.name()), func(m Member) bool { return m.Ready })
		mayBeDown := !v.isNode(c.name()) || unfinished(c.service.Spec) || p.mends && allDown
		r.wasDown[c.name()] = !c.isNew() && mayBeDown && v.down(c.name())
	}
	r.writtenOff = map[string]bool{}
	for _, service := range p.prune {
		r.writtenOff[service.Spec.Name] = v.down(service.Spec.Name)
	}
	// A new service may be just what the cluster lacks, so then this waits until it is made.
	next, stopsTasks := first(p.changes, func(c change) bool { return c.replaces && c.inTurn() })
	if stopsTasks && !slices.ContainsFunc(p.changes, change.isNew) {
		if err := r.requireWhole(ctx, next.name(), r.excusing(p.changes)); err != nil {
			return err
		}
	}

	var needs []need
	for _, c := range p.changes {
		needs = addNeed(needs, v.hosts, c.target, c.image, false)
	}
	for i, c := range p.changes {
		// A service that is down has no way back to lose.
		if !c.inTurn() || r.hopeless(c) || !c.replaces && !unfinished(c.service.Spec) {
			continue
		}
		rescued, err := r.rescueImage(ctx, v, c.rollback)
		if err != nil {
			return err
		}
		if rescued.id != c.rollback.id {
			p.changes[i].useRescued(rescued)
		}
		needs = addNeed(needs, v.hosts, c.previous, rescued, true)
	}
	for _, n := range needs {
		r.say("checking that each host has %s", n.image)
		if err := r.keepImage(ctx, n.image); err != nil {
			return err
		}
	}
	return r.checkImages(ctx, v, needs)
}

// hopeless reports whether a service was down with the spec that it would be rolled back to.
func (r *rollout) hopeless(c change) bool { return r.wasDown[c.name()] && !unfinished(c.service.Spec) }

func endedTasks(v view) map[string]bool {
	tasks := map[string]bool{}
	for _, t := range v.tasks {
		tasks[t.ID] = ended(t)
	}
	return tasks
}

// excusing excuses the tasks that were down at the start, until their turn has come.
func (r *rollout) excusing(pending []change) func(Member) bool {
	return func(m Member) bool {
		isPending := slices.ContainsFunc(pending, func(c change) bool { return c.name() == m.Service })
		if !isPending || !r.wasDown[m.Service] {
			return false
		}
		service, begun := first(r.watched, func(s swarm.Service) bool { return s.Spec.Name == m.Service })
		return !begun || m.Task != "" && !upToDate(m.task, service.Spec)
	}
}

// execute makes the changes in turn. If one fails, it undoes all that this run or an
// interrupted one has begun.
func (r *rollout) execute(ctx context.Context, v view, p plan, makePlan planner) error {
	err := r.makeObjects(ctx, p.objects)
	if err == nil && len(r.made) > 0 {
		err = r.learnIDs(ctx, v, p.changes, makePlan)
	}
	var added []swarm.Service
	if err == nil {
		added, err = r.addServices(ctx, p.changes)
	}
	if err == nil {
		err = r.replaceTasks(ctx, keep(p.changes, change.inTurn))
	}
	if err == nil {
		for _, c := range keep(p.changes, func(c change) bool { return c.untried }) {
			added = append(added, c.service)
		}
		err = r.awaitApplications(ctx, added)
	}
	switch {
	case err == nil:
		return r.signOff(ctx, p)
	case mustStop(ctx, err):
		return stopped(ctx, err)
	default:
		return r.rollBack(ctx, p.changes, err)
	}
}

// mustStop reports whether an error says nothing about the change itself.
func mustStop(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, errManager) || errors.Is(err, errLockLost) || errors.Is(err, errInterfered)
}

func stopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("stopped: %w\nThe stack is left as it stands, and nothing is rolled back; run this again to carry on", err)
}

// learnIDs works the specs out again, now that the objects that they refer to exist.
func (r *rollout) learnIDs(ctx context.Context, v view, changes []change, makePlan planner) error {
	again, err := makePlan(ctx, v)
	for i, c := range changes {
		if now, found := first(again.changes, func(now change) bool { return now.name() == c.name() }); found {
			changes[i].target = now.target
		}
	}
	return err
}

// addServices makes the new services, and waits for the nodes among them.
func (r *rollout) addServices(ctx context.Context, changes []change) (added []swarm.Service, err error) {
	for _, c := range keep(changes, func(c change) bool { return c.isNew() && !isJob(c.target) }) {
		spec := clone(c.target)
		spec.Labels[labelUntried] = "true"
		service, err := r.createService(ctx, spec, c.image.auth)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be made: %w", c.name(), err)
		}
		r.noteMade(object{kind: "service", name: c.name(), remove: func(ctx context.Context) error { return r.removeService(ctx, service.ID) }})
		added = append(added, service)
	}
	if len(added) == 0 {
		return nil, nil
	}
	r.say("waiting for the nodes to find each other")
	v, err := r.survey(ctx)
	if err != nil {
		return nil, err
	}
	// Only a label is sure so soon. Any other service may be an application, which may
	// well end a few times before its node is up.
	for _, service := range added {
		if v.kinds[service.Spec.Name] == node {
			r.watch(service)
		}
	}
	_, err = r.await(ctx, r.gate(r.excusing(changes)), nodeSteadyFor)
	return added, err
}

func (r *rollout) replaceTasks(ctx context.Context, changes []change) error {
	for i, c := range changes {
		excused := r.excusing(changes[i:])
		// Something else may have failed since the last step.
		if c.replaces {
			if err := r.requireWhole(ctx, c.name(), excused); err != nil {
				return err
			}
		}
		if c.pinFirst && !r.hopeless(c) {
			r.say("%s: pinning its tasks to the image that they run", c.name())
			if err := r.carryOut(ctx, move{spec: c.previous, previous: c.previous, auth: c.rollback.auth, excused: excused}); err != nil {
				return err
			}
		}
		verb := "changing"
		switch {
		case c.replaces:
			verb = "replacing"
		case unfinished(c.service.Spec):
			verb = "carrying on"
		}
		r.say("%s: %s (%d of %d)", c.name(), verb, i+1, len(changes))
		forward := move{spec: c.withOldReplicas(), previous: c.previous, auth: c.image.auth, excused: excused}
		forward.written = unfinished(c.service.Spec) && c.none() && !c.rebuilt
		if err := r.carryOut(ctx, forward); err != nil {
			return err
		}
	}
	return nil
}

// awaitApplications waits for the new services that are not nodes. They may need any
// other change of the plan, so they come last.
func (r *rollout) awaitApplications(ctx context.Context, added []swarm.Service) error {
	g := r.gate(nobody)
	applications := keep(added, func(service swarm.Service) bool {
		_, watched := g.watches(service.Spec.Name)
		return !watched
	})
	if len(applications) == 0 {
		return nil
	}
	r.say("waiting for each new service to run steadily")
	g.watched = slices.Concat(g.watched, applications)
	g.mayEnd = func(t swarm.Task) bool {
		return r.endedBefore[t.ID] || slices.ContainsFunc(applications, func(s swarm.Service) bool { return s.ID == t.ServiceID })
	}
	_, err := r.await(ctx, g, applicationSteadyFor)
	return err
}

// signOff lets go of the services, and does what cannot be rolled back.
func (r *rollout) signOff(ctx context.Context, p plan) error {
	v, err := r.finish(ctx, p)
	if err != nil && mustStop(ctx, err) {
		return stopped(ctx, err)
	}
	if err != nil {
		return err
	}
	if len(p.changes) == 0 && len(p.prune) == 0 {
		return nil
	}
	var images []image
	for _, c := range p.changes {
		images = append(images, c.image, c.rollback)
	}
	if err := r.dropKeptImages(ctx, v, images); err != nil {
		r.warn("old images are left under the name %s: %v", keptRepository, err)
	}
	if r.warnings > 0 {
		r.say("done, but read the warnings above (%d)", r.warnings)
	}
	return nil
}

func (r *rollout) finish(ctx context.Context, p plan) (view, error) {
	shrinks := len(p.prune) > 0
	for _, c := range p.changes {
		var err error
		if c.isNew() && isJob(c.target) {
			_, err = r.createService(ctx, c.target, c.image.auth)
		} else {
			_, err = r.write(ctx, c.target, c.image.auth)
		}
		if err != nil {
			return view{}, err
		}
		shrinks = shrinks || replicas(c.target) < replicas(c.service.Spec)
	}
	for _, service := range p.prune {
		if err := r.removeService(ctx, service.ID); err != nil {
			return view{}, err
		}
		r.say("removed the service %s", service.Spec.Name)
	}
	if !shrinks {
		return r.list(ctx)
	}
	r.watched = nil
	return r.await(ctx, r.gate(nobody), nodeSteadyFor)
}

func (r *rollout) warn(format string, args ...any) {
	r.warnings++
	r.say("warning: "+format, args...)
}

// confirmWhole waits until the cluster is whole, and says so.
func (s *Stack) confirmWhole(ctx context.Context, timeout time.Duration) error {
	r := &rollout{lock: &lock{Stack: s}, timeout: timeout}
	v, err := r.await(ctx, r.gate(nobody), 0)
	if err != nil {
		return err
	}
	for _, m := range keep(v.members, func(m Member) bool { return !m.Ready }) {
		r.warn("%s is not ready: %s", m.name, m.Problem)
	}
	if len(v.nodes()) == 0 {
		r.warn("no service of %s reports a node's state, so only the tasks' health was checked", s.name)
		return nil
	}
	s.say("%s is whole: each of its %d nodes is ready, and sees every other", s.name, len(v.nodes()))
	return nil
}

func nobody(Member) bool { return false }
