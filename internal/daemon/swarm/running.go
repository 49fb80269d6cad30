package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// labelBuild is on a service whose spec holds a bare tag. It says which local image the
// tag named when the tasks were started, as TAG@ID.
const labelBuild = "muster.build"

// imageIn returns the image of a spec, as far as the spec itself tells.
func imageIn(spec swarm.ServiceSpec) image {
	img := image{name: nameOf(spec), ref: imageOf(spec)}
	if spec.TaskTemplate.Placement != nil {
		img.platforms = spec.TaskTemplate.Placement.Platforms
	}
	if imageID.MatchString(img.ref) {
		img.id, img.local = img.ref, true
	}
	if id, ok := strings.CutPrefix(spec.Labels[labelBuild], img.ref+"@"); ok {
		img.id, img.local = id, true
	}
	return img
}

// nameOf returns what the user calls a spec's image. Docker's label has it, unless
// `docker service update` has changed the image since.
func nameOf(spec swarm.ServiceSpec) string {
	ref, label := imageOf(spec), spec.Labels[labelImage]
	untagged := strings.HasPrefix(ref, repositoryOf(label)+"@")
	if imageID.MatchString(ref) || untagged || withTag(ref) == withTag(label) {
		return cmp.Or(label, ref)
	}
	name, _, _ := strings.Cut(ref, "@")
	return name
}

// runningImage returns a way to start again what a service runs now. That is its spec's
// own, unless the spec holds a tag that has moved. known is false if nothing tells
// whether it has.
func (s *Stack) runningImage(ctx context.Context, v view, service swarm.Service) (img image, known bool, err error) {
	img = imageIn(service.Spec)
	if isPinned(img.ref) {
		return img, true, nil
	}
	id, err := s.runningID(ctx, v, service)
	if err != nil || id == "" {
		return img, false, err
	}
	now, err := s.resolve(ctx, v, img.ref)
	if errors.Is(err, errManager) || ctx.Err() != nil {
		return img, false, cmp.Or(err, ctx.Err())
	}
	// A tag that cannot be resolved may have moved, for all that we know.
	if err != nil || now.id != id {
		return localImage(img.name, id), true, nil
	}
	img.id, img.local = id, now.local
	return img, true, nil
}

// imageToKeep is runningImage for a change that is not to touch the image. A restart must
// not pick up whatever the tag has come to name.
func (s *Stack) imageToKeep(ctx context.Context, v view, service swarm.Service) (image, error) {
	running, known, err := s.runningImage(ctx, v, service)
	if err != nil {
		return running, err
	}
	if !known {
		return running, unknownImageError(v, service)
	}
	if !running.local {
		running.auth = s.authFor(running.ref)
	}
	return running, nil
}

// runningID returns the ID of the image that a service's tasks got for its tag, or "".
// A manager can look only into its own engine's containers.
func (s *Stack) runningID(ctx context.Context, v view, service swarm.Service) (string, error) {
	tag, recorded := imageOf(service.Spec), imageIn(service.Spec).id
	if recorded != "" && unfinished(service.Spec) {
		return recorded, nil // some of its tasks may not have had their turn
	}
	running := keep(v.tasks, func(t swarm.Task) bool { return current(t) && started(t) && t.Spec.ContainerSpec.Image == tag })
	own := keep(running, func(t swarm.Task) bool { return t.ServiceID == service.ID })
	found, err := s.firstContainer(ctx, own)
	if err != nil || found.Image != "" || recorded != "" {
		return cmp.Or(found.Image, recorded), err
	}

	copyHere, err := s.inspectImage(ctx, tag)
	if err != nil {
		return "", err
	}
	tagged := copyHere.Metadata.LastTagTime // the classic store has none for an image that was loaded
	predates := func(t swarm.Task) bool { return tagged.IsZero() || t.CreatedAt.Before(tagged) }
	if !tagged.IsZero() && !slices.ContainsFunc(own, predates) {
		return copyHere.ID, nil
	}
	// Another service that got the same tag, before it last moved, got the same image.
	found, err = s.firstContainer(ctx, keep(running, predates))
	return found.Image, err
}

// firstContainer returns the container of the first task that is on the manager's own engine.
func (s *Stack) firstContainer(ctx context.Context, tasks []swarm.Task) (container.InspectResponse, error) {
	for _, t := range tasks {
		if t.Status.ContainerStatus == nil || t.Status.ContainerStatus.ContainerID == "" {
			continue
		}
		found, err := ask(ctx, s, func(ctx context.Context) (client.ContainerInspectResult, error) {
			return s.docker.ContainerInspect(ctx, t.Status.ContainerStatus.ContainerID, client.ContainerInspectOptions{})
		})
		if !errdefs.IsNotFound(err) {
			return found.Container, err
		}
	}
	return container.InspectResponse{}, nil
}

func unknownImageError(v view, service swarm.Service) error {
	return fmt.Errorf("%s runs the tag %s, which may have moved since, and has no task on this manager to tell its image from\n"+
		"Run `muster swarm upgrade %s --service %s --image %[2]s --rollback-image ID`, with the ID that `docker inspect -f '{{.Image}}' CONTAINER` prints on its host",
		service.Spec.Name, imageOf(service.Spec), v.stack, v.shortName(service))
}
