package swarm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// image is an image that cannot change under its name.
type image struct {
	tag    string // as the user gave it
	pinned string // a digest if a registry has it, and else its ID
	auth   string
}

var imageID = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func isPinned(name string) bool { return strings.Contains(name, "sha256:") }

// pin finds what a name stands for now. A tag would not do: after a rebuild it
// would change nothing, and a rollback to it would start the bad image again.
func (s *Stack) pin(ctx context.Context, name string) (image, error) {
	local, localErr := s.docker.ImageInspect(ctx, name)
	if localErr != nil && imageID.MatchString(name) {
		return image{tag: name, pinned: name}, nil // only the hosts that run it need have it
	}
	named, err := reference.ParseNormalizedNamed(name)
	// An image that was built here, and never pushed, is in no registry.
	if localErr == nil && (err != nil || len(local.RepoDigests) == 0 || strings.HasPrefix(name, "sha256:")) {
		return image{tag: name, pinned: local.ID}, nil
	} else if err != nil {
		return image{}, fmt.Errorf("%q is not the name of an image: %w", name, err)
	}
	found := image{tag: name, auth: credentials(named)}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	remote, err := s.docker.DistributionInspect(ctx, name, client.DistributionInspectOptions{EncodedRegistryAuth: found.auth})
	switch {
	case err == nil:
		found.pinned = reference.FamiliarName(named) + "@" + remote.Descriptor.Digest.String()
	case localErr == nil:
		found.pinned = local.ID
	default:
		return image{}, fmt.Errorf("the image %s is not on this manager, and no registry gave it; build it with deploy/image.sh, load it, or push it (%w)", name, err)
	}
	return found, nil
}

// runningImage returns the ID of the image behind a task, which is possible only
// for one on this engine.
func (s *Stack) runningImage(ctx context.Context, t swarm.Task) string {
	if t.Status.ContainerStatus == nil {
		return ""
	}
	found, _ := s.docker.ContainerInspect(ctx, t.Status.ContainerStatus.ContainerID, client.ContainerInspectOptions{})
	return found.Container.Image
}

const labelCheck = "muster.image-check"

// checkImage makes sure that each host has an image, or can pull it. A manager
// cannot list another engine's images, so it gives each a task that gets as far
// as the image and no further.
func (s *Stack) checkImage(ctx context.Context, img image, hostIDs []string) (err error) {
	s.removeChecks(ctx) // of a run that was killed
	defer s.removeChecks(context.WithoutCancel(ctx))
	var checks []swarm.Service
	for _, id := range slices.Compact(slices.Sorted(slices.Values(hostIDs))) {
		created, err := s.docker.ServiceCreate(ctx, client.ServiceCreateOptions{EncodedRegistryAuth: img.auth, Spec: swarm.ServiceSpec{
			Annotations: swarm.Annotations{Labels: map[string]string{labelCheck: s.name}, Name: fmt.Sprintf("%.40s-check-%.12s", s.name, id)},
			TaskTemplate: swarm.TaskSpec{
				ContainerSpec: &swarm.ContainerSpec{Image: img.pinned, Command: []string{"/muster-image-check-runs-nothing"}},
				Placement:     &swarm.Placement{Constraints: []string{"node.id==" + id}},
				RestartPolicy: &swarm.RestartPolicy{Condition: swarm.RestartPolicyConditionNone},
			},
		}})
		if err != nil {
			return err
		}
		checks = append(checks, swarm.Service{ID: created.ID})
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Minute, errors.New("an engine has been pulling the image for ten minutes"))
	defer cancel()
	for len(checks) > 0 {
		if err := pause(ctx); err != nil {
			return err
		}
		tasks, err := s.tasks(ctx, checks...)
		if err != nil {
			return err
		}
		if len(tasks) == len(checks) && !slices.ContainsFunc(tasks, func(t swarm.Task) bool { return !ended(t) && !started(t) && t.Status.Err == "" }) {
			return s.judgeChecks(ctx, img, tasks)
		}
	}
	return nil
}

func (s *Stack) judgeChecks(ctx context.Context, img image, tasks []swarm.Task) error {
	hosts, err := s.hosts(ctx)
	var lacking []string
	for _, t := range tasks {
		if t.Status.State == swarm.TaskStatePending {
			return fmt.Errorf("a host of the stack takes no tasks (%s); check `docker node ls`", t.Status.Err)
		} else if t.Status.State == swarm.TaskStateRejected && strings.Contains(strings.ToLower(t.Status.Err), "image") {
			lacking = append(lacking, hostName(hosts, t.NodeID))
		}
	}
	if slices.Sort(lacking); len(lacking) > 0 {
		return fmt.Errorf("the image %s (%.19s) is missing on %s; copy it there with `docker save %[1]s | docker -H ssh://HOST load`, or push it to a registry. Nothing was changed",
			img.tag, img.pinned, strings.Join(lacking, ", "))
	}
	return err
}

func (s *Stack) removeChecks(ctx context.Context) {
	list, _ := s.docker.ServiceList(ctx, client.ServiceListOptions{Filters: client.Filters{}.Add("label", labelCheck+"="+s.name)})
	for _, service := range list.Items {
		_, _ = s.docker.ServiceRemove(ctx, service.ID, client.ServiceRemoveOptions{}) // the next run tries again
	}
}
