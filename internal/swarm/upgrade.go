package swarm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

// These labels are on a service from its turn until the whole upgrade is done.
// They are how a second run knows what an interrupted one must still undo.
const (
	labelPrevious    = "muster.previous-image"
	labelPreviousTag = "muster.previous-tag"
)

func unfinished(service swarm.Service) bool { return service.Spec.Labels[labelPrevious] != "" }

func imageOf(service swarm.Service) string { return service.Spec.TaskTemplate.ContainerSpec.Image }

// Upgrade moves the named services, or all the nodes, to an image, one at a time.
func (s *Stack) Upgrade(ctx context.Context, tag string, named []string, timeout time.Duration) error {
	img, err := s.pin(ctx, tag)
	if err != nil {
		return err
	}
	return s.locked(ctx, func(ctx context.Context) error {
		all, err := s.someServices(ctx, named)
		if err != nil {
			return err
		}
		chosen, err := s.choose(all, named, img)
		if err != nil || len(chosen) == 0 {
			return err
		}
		r := &rollout{s, all, img.auth, timeout}
		changes, err := r.planUpgrade(ctx, chosen, img)
		if err == nil {
			err = r.run(ctx, changes)
		}
		for _, service := range chosen {
			if err == nil {
				_, err = s.update(ctx, service.ID, img.auth, finish)
			}
		}
		if err == nil {
			s.say("%s now runs %s (%.19s), and is whole", s.name, img.tag, img.pinned)
		}
		return err
	})
}

func finish(spec *swarm.ServiceSpec) {
	delete(spec.Labels, labelPrevious)
	delete(spec.Labels, labelPreviousTag)
}

// choose returns the services that have a part in the upgrade.
func (s *Stack) choose(all []swarm.Service, named []string, img image) ([]swarm.Service, error) {
	for _, name := range named {
		if !slices.ContainsFunc(all, func(service swarm.Service) bool { return s.among([]string{name}, service.Spec.Name) }) {
			return nil, fmt.Errorf("the stack %s has no service %q; see `docker stack services %[1]s`", s.name, name)
		}
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(service swarm.Service) bool {
		return len(named) > 0 && !s.among(named, service.Spec.Name) || imageOf(service) == img.pinned && !unfinished(service)
	})
	if len(chosen) == 0 {
		s.say("%s already runs %s (%.19s)", s.name, img.tag, img.pinned)
	}
	return chosen, nil
}

func (r *rollout) planUpgrade(ctx context.Context, chosen []swarm.Service, img image) ([]change, error) {
	nodes, err := r.survey(ctx, r.all)
	if err != nil {
		return nil, err
	}
	var hosts []string
	down := map[string]bool{}
	for _, n := range nodes {
		down[n.Service] = down[n.Service] || !n.Ready
		if n.task.NodeID != "" && slices.ContainsFunc(chosen, func(service swarm.Service) bool { return service.ID == n.task.ServiceID }) {
			hosts = append(hosts, n.task.NodeID)
		}
	}
	// What an interrupted run left half done goes first, since it is down already.
	rank := func(service swarm.Service) int {
		switch {
		case !unfinished(service):
			return 2
		case down[service.Spec.Name]:
			return 0
		}
		return 1
	}
	slices.SortStableFunc(chosen, func(a, b swarm.Service) int { return rank(a) - rank(b) })
	if err := cmp.Or(r.requireWhole(ctx, chosen[0]), ctx.Err()); err != nil {
		return nil, err
	}
	r.say("checking that each host has %s (%.19s)", img.tag, img.pinned)
	if err := r.checkImage(ctx, img, hosts); err != nil {
		return nil, err
	}

	var changes []change
	for _, service := range chosen {
		labels := service.Spec.Labels
		previous := image{tag: cmp.Or(labels[labelPreviousTag], labels[labelImage], imageOf(service)), pinned: labels[labelPrevious]}
		if previous.pinned == "" {
			previous.pinned = r.pinRunning(ctx, service, nodes)
		}
		changes = append(changes, change{
			service: service,
			apply: func(spec *swarm.ServiceSpec) {
				setImage(spec, img)
				spec.Labels[labelPrevious], spec.Labels[labelPreviousTag] = previous.pinned, previous.tag
			},
			undo: func(spec *swarm.ServiceSpec) {
				setImage(spec, previous)
				finish(spec)
			},
		})
	}
	return changes, nil
}

func setImage(spec *swarm.ServiceSpec, img image) {
	spec.TaskTemplate.ContainerSpec.Image, spec.Labels[labelImage] = img.pinned, img.tag
}

// pinRunning returns what to roll a service back to. If it was deployed by a tag,
// that may have moved since, and only a running container remembers from where.
func (r *rollout) pinRunning(ctx context.Context, service swarm.Service, nodes []Node) string {
	tag := imageOf(service)
	if isPinned(tag) {
		return tag
	}
	for _, n := range nodes {
		if n.Image == tag {
			if id := r.runningImage(ctx, n.task); id != "" {
				return id
			}
		}
	}
	r.say("%s: it runs the tag %s, and none of its tasks is on this manager; a rollback would use that tag, as it stands now", service.Spec.Name, tag)
	return tag
}
