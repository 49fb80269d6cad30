package swarm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/swarm"
)

// Release is what Upgrade moves to.
type Release struct {
	Image    string
	Rollback string   // or "" for what each service runs now
	Services []string // or none for all the nodes
}

// Upgrade moves services to an image, one task at a time.
func (s *Stack) Upgrade(ctx context.Context, to Release, options Options) error {
	s.reports.suspects = to.Services
	var img image
	var upgraded []string
	changed, err := s.run(ctx, options, func(ctx context.Context, v view) (p plan, err error) {
		services, err := v.named(to.Services)
		if err != nil {
			return p, err
		}
		if img, err = s.resolve(ctx, v, to.Image); err != nil {
			return p, err
		}
		if len(to.Services) == 0 {
			if err := requireOneImage(v, services, img); err != nil {
				return p, err
			}
		}
		for _, service := range services {
			upgraded = append(upgraded, service.Spec.Name)
		}
		p.changes, err = s.planUpgrade(ctx, v, services, img, to.Rollback)
		return p, err
	})
	subject := s.name
	if len(to.Services) > 0 {
		subject = strings.Join(upgraded, ", ")
	}
	switch {
	case err != nil:
	case !changed:
		s.say("%s already runs %s", subject, img)
	case !options.DryRun:
		s.say("%s now runs %s, and the cluster is whole", subject, img)
	}
	return err
}

func (s *Stack) planUpgrade(ctx context.Context, v view, services []swarm.Service, img image, rollbackName string) ([]change, error) {
	var rollback *image
	if rollbackName != "" {
		given, err := s.resolve(ctx, v, rollbackName)
		if err != nil {
			return nil, fmt.Errorf("--rollback-image: %w", err)
		}
		rollback = &given
	}
	var changes []change
	for _, service := range services {
		target, err := released(service.Spec)
		if err != nil {
			return nil, err
		}
		c, err := s.newChange(ctx, v, target, img, rollback)
		if err != nil {
			return nil, err
		}
		// A service that `apply` started by its tag need not restart to get the same build by ID.
		sameBuild := img.local && c.rollback.id == img.id && imageIn(service.Spec).id == img.id
		if !sameBuild || unfinished(service.Spec) {
			changes = append(changes, c)
		}
	}
	return changes, nil
}

// requireOneImage fails if the nodes run different programs, since one image for all
// would overwrite some. Nodes that have had this upgrade already do not count.
func requireOneImage(v view, nodes []swarm.Service, next image) error {
	byName := map[string][]string{}
	repositories, behind := map[string]bool{}, map[string]bool{}
	for _, service := range nodes {
		spec := service.Spec
		if unfinished(spec) {
			var err error
			if spec, err = beforeRollout(spec); err != nil {
				return err
			}
		}
		name := withTag(nameOf(spec))
		byName[name] = append(byName[name], v.shortName(service))
		if repository := repositoryOf(name); repository != "" {
			repositories[repository] = true
		}
		if name != withTag(next.name) && imageIn(spec).exact() != next.exact() {
			behind[name] = true
		}
	}
	// A stack with one tag that is rebuilt has no node "behind" by name, so there any second name counts.
	rebuilt := slices.ContainsFunc(nodes, func(service swarm.Service) bool {
		return withTag(nameOf(service.Spec)) == withTag(next.name) && imageIn(service.Spec).exact() != next.exact()
	})
	if len(repositories) <= 1 && (len(behind) == 0 || len(behind) == 1 && !rebuilt) {
		return nil
	}
	problem := "the nodes run different images, so say with --service which are to get " + next.name
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		problem += fmt.Sprintf("\n--service %s: %s", strings.Join(byName[name], ","), name)
	}
	return errors.New(problem)
}
