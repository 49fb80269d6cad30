package swarm

import (
	"context"
	"fmt"
	"slices"

	"github.com/moby/moby/api/types/swarm"
)

// change is what to do to one service, and how to take it back.
type change struct {
	difference
	target swarm.ServiceSpec
	image  image

	// The rest is zero for a service that is to be made.
	service  swarm.Service
	previous swarm.ServiceSpec
	rollback image
	// rebuilt is set if the spec keeps its tag, which names a new image.
	rebuilt bool
	// pinFirst is set if the tasks must first be moved to previous. They run that image
	// already, but by a tag that has moved. A rollback would count all of them as out of
	// date, and Swarm might then stop a good one while the bad one is still down.
	pinFirst bool
	// untried is set if the service has its spec, but has not passed a gate with it: an interrupted
	// run made it, or an update by Docker replaced all its tasks and saw one fail.
	untried bool
}

func (c change) name() string { return c.target.Name }
func (c change) isNew() bool  { return c.service.ID == "" }

// needed reports whether there is anything to do.
func (c change) needed() bool {
	return c.isNew() || !c.none() || c.rebuilt || c.untried || unfinished(c.service.Spec)
}

// inTurn reports whether the change is made in its turn, behind a gate. One that only takes
// replicas away is not: it comes last, and the replicas that go may be down.
func (c change) inTurn() bool {
	shrinks := replicas(c.target) < replicas(c.service.Spec)
	onlyShrinks := shrinks && (!c.replaces || replicas(c.target) == 0) && !unfinished(c.service.Spec)
	return !c.isNew() && !isJob(c.target) && !c.untried && !onlyShrinks
}

// newChange works out how to bring a service to target, with img as its image. rollback
// is the image to go back to, or nil for the one that runs now.
func (s *Stack) newChange(ctx context.Context, v view, target swarm.ServiceSpec, img image, rollback *image) (change, error) {
	c := change{target: clone(target), image: img}
	setImage(&c.target, img)
	service, exists := v.service(target.Name)
	if !exists {
		return c, nil
	}
	c.service = service
	now, err := released(service.Spec)
	if err != nil {
		return c, err
	}
	if modeOf(now) != modeOf(target) {
		return c, fmt.Errorf("%s is a %s service, and Swarm cannot make it a %s one; give the new service another name", c.name(), modeOf(now), modeOf(target))
	}
	c.difference = compare(now, c.target)

	running, known, err := s.runningImage(ctx, v, service)
	if err != nil {
		return c, err
	}
	sameTag := withTag(running.ref) == withTag(img.name)
	if !known && sameTag && rollback == nil && !unfinished(service.Spec) {
		return c, unknownImageError(v, service)
	}
	c.rebuilt = !c.difference.image && img.local && running.id != img.id
	c.replaces = c.replaces || c.rebuilt

	// ForceUpdate means nothing but "another task", and `docker stack deploy` keeps it.
	c.target.TaskTemplate.ForceUpdate = now.TaskTemplate.ForceUpdate
	if c.unseen || c.rebuilt {
		c.target.TaskTemplate.ForceUpdate++
	}

	c.previous, c.rollback = clone(now), running
	stale, isBehind := v.leftBehind(service)
	if isBehind {
		c.details = append(c.details, "has tasks that an update by Docker has not reached")
		c.replaces = true
		c.previous.TaskTemplate = stale.Spec
		c.previous = clone(c.previous)
		c.rollback = imageIn(c.previous)
	}
	c.untried = (untried(service.Spec) || wasPaused(service) && !isBehind) && c.none() && !c.rebuilt
	if unfinished(service.Spec) {
		if c.previous, err = beforeRollout(service.Spec); err != nil {
			return c, err
		}
		c.rollback = imageIn(c.previous)
	}
	if rollback != nil {
		c.rollback = *rollback
	}
	if !c.rollback.local && c.rollback.auth == "" {
		c.rollback.auth = s.authFor(c.rollback.ref)
	}
	setImage(&c.previous, c.rollback)
	c.pinFirst = rollback == nil && !isBehind && !unfinished(service.Spec) && hasSeveralTasks(now) && c.replaces && c.rollback.ref != imageOf(now)
	return c, nil
}

func modeOf(spec swarm.ServiceSpec) string {
	switch {
	case spec.Mode.Global != nil:
		return "global"
	case spec.Mode.GlobalJob != nil:
		return "global-job"
	case spec.Mode.ReplicatedJob != nil:
		return "replicated-job"
	default:
		return "replicated"
	}
}

// describe returns the lines of the plan for a change.
func (c change) describe(v view) []string {
	if c.isNew() {
		return []string{c.name() + ": make it, with " + c.image.String()}
	}
	action := "change it, and keep its tasks"
	switch {
	case isJob(c.target):
		action = "run the job again, last of all, and do not wait for it"
	case c.untried && !untried(c.service.Spec):
		action = "check that it runs well, since Docker has paused its last update"
	case c.untried:
		action = "check that it runs well, since the run that made it was interrupted"
	case !c.inTurn():
		action = "take replicas away, last of all"
	case c.replaces:
		action = "replace its tasks, one at a time"
	case unfinished(c.service.Spec):
		action = "carry on with it"
	}
	lines := []string{c.name() + ": " + action}
	add := func(format string, args ...any) { lines = append(lines, "  "+fmt.Sprintf(format, args...)) }
	for _, detail := range c.details {
		add("%s", detail)
	}
	if !c.replaces && !unfinished(c.service.Spec) || !c.inTurn() {
		return lines
	}
	add("runs %s", c.image)
	add("a rollback would use %s", c.rollback)
	if c.pinFirst {
		add("its tag has moved, so each task first restarts on that image, to make a rollback safe")
	}
	if v.isNode(c.name()) && !keepsData(c.target) {
		add("it has no named volume, so each node gets a new ID and fetches its messages from the others")
	}
	if v.isNode(c.name()) && c.target.UpdateConfig != nil && c.target.UpdateConfig.Order == swarm.UpdateOrderStartFirst {
		add("it asks for start-first, but two nodes cannot share a data folder, so each stops first")
	}
	return lines
}

// keepsData reports whether a service has any storage that outlives a task.
func keepsData(spec swarm.ServiceSpec) bool { return len(storageOf(spec.TaskTemplate)) > 0 }

// storageOf returns the named volumes and the folders of the host that a task can write to.
func storageOf(task swarm.TaskSpec) (storage []string) {
	for _, m := range task.ContainerSpec.Mounts {
		if m.Source != "" && !m.ReadOnly {
			storage = append(storage, m.Source+":"+m.Target)
		}
	}
	slices.Sort(storage)
	return storage
}

// withOldReplicas returns the target, but with no fewer replicas than now. Replicas go
// only once the rest have passed, so that a rollback finds them still there.
func (c change) withOldReplicas() swarm.ServiceSpec {
	spec := clone(c.target)
	if replicas(c.service.Spec) > replicas(spec) {
		spec.Mode = c.service.Spec.Mode
	}
	return spec
}

// useRescued rolls back to an image that was made anew, in place of one that is gone.
func (c *change) useRescued(rescued image) {
	if c.image.exact() == c.rollback.exact() {
		c.image = rescued
		setImage(&c.target, rescued)
	}
	c.rollback = rescued
	setImage(&c.previous, rescued)
	c.pinFirst = hasSeveralTasks(c.service.Spec) && !unfinished(c.service.Spec)
}
