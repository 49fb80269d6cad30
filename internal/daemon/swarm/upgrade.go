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

// Release is what Upgrade moves to.
type Release struct {
	Image    string
	Rollback string   // or "" for what each service runs now
	Services []string // or none for all the nodes
}

// Upgrade moves services to an image, one at a time.
func (s *Stack) Upgrade(ctx context.Context, to Release, timeout time.Duration) error {
	img, err := s.pin(ctx, to.Image)
	if err != nil {
		return err
	}
	return s.locked(ctx, func(ctx context.Context) error {
		all, err := s.someServices(ctx, to.Services)
		if err != nil {
			return err
		}
		chosen, err := s.choose(all, to.Services, img)
		if err != nil || len(chosen) == 0 {
			return err
		}
		r := &rollout{Stack: s, all: all, auth: img.auth, timeout: timeout}
		changes, err := r.planUpgrade(ctx, chosen, img, to.Rollback)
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

func (r *rollout) planUpgrade(ctx context.Context, chosen []swarm.Service, img image, rollback string) ([]change, error) {
	nodes, err := r.look(ctx)
	if err != nil {
		return nil, err
	}
	var changes []change
	var hosts []string
	unproven := map[image][]string{} // what a rollback would need, and on which hosts
	for _, service := range chosen {
		previous, err := r.previous(ctx, service, nodes, img, rollback)
		if err != nil {
			return nil, err
		}
		for _, n := range nodes {
			if host := n.task.NodeID; host != "" && n.task.ServiceID == service.ID {
				if hosts = append(hosts, host); previous.pinned != n.Image && !unfinished(service) {
					unproven[previous] = append(unproven[previous], host)
				}
			}
		}
		changes = append(changes, change{
			service: service, excused: unfinished(service) && down(nodes, service.Spec.Name),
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
	if err := cmp.Or(r.excusing(changes).requireWhole(ctx, chosen[0].Spec.Name), ctx.Err()); err != nil {
		return nil, err
	}
	r.say("checking that each host has %s (%.19s)", img.tag, img.pinned)
	if err := r.checkImage(ctx, img, hosts); err != nil {
		return nil, err
	}
	for previous, hosts := range unproven {
		if err := r.checkImage(ctx, previous, hosts); err != nil {
			return nil, fmt.Errorf("a rollback would fail, unless --rollback-image names another: %w", err)
		}
	}
	return changes, nil
}

func setImage(spec *swarm.ServiceSpec, img image) {
	spec.TaskTemplate.ContainerSpec.Image, spec.Labels[labelImage] = img.pinned, img.tag
}

// previous returns what to roll a service back to. If it was deployed by a tag,
// that may have moved since, and only a running container remembers from where.
func (r *rollout) previous(ctx context.Context, service swarm.Service, nodes []Node, next image, given string) (image, error) {
	labels, now := service.Spec.Labels, imageOf(service)
	found := image{tag: cmp.Or(labels[labelPreviousTag], labels[labelImage], now), pinned: cmp.Or(labels[labelPrevious], now)}
	if given != "" {
		return r.pin(ctx, given)
	} else if isPinned(found.pinned) {
		return found, nil
	}
	for _, n := range nodes {
		if n.Image == now {
			if id := r.runningImage(ctx, n.task); id != "" {
				return image{tag: found.tag, pinned: id}, nil
			}
		}
	}
	if moved, err := r.pin(ctx, found.pinned); err == nil && moved.pinned == next.pinned {
		return found, fmt.Errorf("%s runs the tag %s, which now names the new image, and has no task on this manager to tell the old one from; "+
			"give --rollback-image, with the ID that `docker inspect -f '{{.Image}}' CONTAINER` prints on its host", service.Spec.Name, now)
	}
	return found, nil
}
