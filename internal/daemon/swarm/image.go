package swarm

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/command"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// registryTimeout is over the 15 s after which an engine gives up on a registry and says why.
const registryTimeout = 40 * time.Second

// image is what a name stood for when it was looked up.
type image struct {
	name string // as the user gave it
	// ref goes into the spec. For an image from a registry it is repo:tag@digest, as Docker
	// spells it. For any other it is the ID, or the tag where the spec must match a stack file.
	ref string
	id  string // on the manager, if it has the image
	// local is set if no registry has it, so that each host needs a copy.
	local     bool
	platforms []swarm.Platform
	auth      string
}

var imageID = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func isPinned(ref string) bool { return strings.Contains(ref, "sha256:") }

func localImage(name, id string) image { return image{name: name, ref: id, id: id, local: true} }

// exact returns a name for the image that cannot come to mean another.
func (i image) exact() string {
	if i.local {
		return i.id
	}
	return i.ref
}

func (i image) String() string {
	_, digest, pinned := strings.Cut(i.exact(), "sha256:")
	name, _, _ := strings.Cut(i.name, "@")
	switch {
	case !pinned:
		return i.ref + " (whatever that tag names on each host)"
	case imageID.MatchString(name):
		return fmt.Sprintf("the local image %.12s", digest)
	case i.local:
		return fmt.Sprintf("%s (local image %.12s)", name, digest)
	default:
		return fmt.Sprintf("%s (registry digest %.12s)", name, digest)
	}
}

// withTag returns a name with the tag that Docker takes for granted, and without its digest.
func withTag(name string) string {
	name, _, _ = strings.Cut(name, "@")
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return name
	}
	return reference.FamiliarString(reference.TagNameOnly(named))
}

// repositoryOf returns a name without its tag and digest, or "" for an ID.
func repositoryOf(name string) string {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil || strings.HasPrefix(name, "sha256:") {
		return ""
	}
	return reference.FamiliarName(named)
}

// setImage puts an image into a spec, as `docker stack deploy` would.
func setImage(spec *swarm.ServiceSpec, img image) {
	spec.TaskTemplate.ContainerSpec.Image = img.ref
	spec.Labels[labelImage] = img.name
	delete(spec.Labels, labelBuild)
	if img.local && img.ref != img.id {
		spec.Labels[labelBuild] = img.ref + "@" + img.id
	}
	if spec.TaskTemplate.Placement == nil && len(img.platforms) > 0 {
		spec.TaskTemplate.Placement = &swarm.Placement{}
	}
	if spec.TaskTemplate.Placement != nil {
		spec.TaskTemplate.Placement.Platforms = img.platforms
	}
}

// resolve finds what a name stands for now. A tag would not do: after a rebuild it
// would change nothing, and a rollback to it would start the bad image again.
func (s *Stack) resolve(ctx context.Context, v view, name string) (image, error) {
	if imageID.MatchString(name) {
		return localImage(name, name), nil // only the hosts that run it need have it
	}
	copyHere, err := s.inspectImage(ctx, name)
	if err != nil {
		return image{}, err
	}
	if isShortID(name, copyHere.ID) {
		return localImage(name, copyHere.ID), nil
	}
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return image{}, fmt.Errorf("%q is not the name of an image: %w", name, err)
	}
	named = reference.TagNameOnly(named)
	auth := s.authFor(name)

	found := lookup{name: named, containerd: s.containerd, loggedIn: auth != "", localID: copyHere.ID}
	for _, repoDigest := range copyHere.RepoDigests {
		if repositoryOf(repoDigest) == reference.FamiliarName(named) {
			_, digest, _ := strings.Cut(repoDigest, "@")
			found.localDigests = append(found.localDigests, digest)
		}
	}
	found.pulledByStack = slices.ContainsFunc(v.services, func(service swarm.Service) bool {
		return isPinned(imageOf(service.Spec)) && repositoryOf(imageOf(service.Spec)) == reference.FamiliarName(named)
	})
	if err := s.askRegistry(ctx, &found, auth); err != nil {
		return image{}, err
	}
	img, err := found.choose()
	img.name = name
	if !img.local {
		img.auth = auth
	}
	return img, err
}

func isShortID(name, id string) bool {
	return id != "" && strings.HasPrefix(id, "sha256:"+strings.TrimPrefix(name, "sha256:"))
}

// inspectImage returns nothing, and no error, if the manager lacks the image.
func (s *Stack) inspectImage(ctx context.Context, name string) (client.ImageInspectResult, error) {
	found, err := ask(ctx, s, func(ctx context.Context) (client.ImageInspectResult, error) {
		return s.docker.ImageInspect(ctx, name)
	})
	if errdefs.IsNotFound(err) || errdefs.IsInvalidArgument(err) {
		return client.ImageInspectResult{}, nil
	}
	return found, err
}

// authFor returns what `docker login` stored for an image's registry, or "". It is encoded
// as the docker command encodes it, since Swarm compares it as part of a spec.
func (s *Stack) authFor(name string) string {
	auth, err := command.RetrieveAuthTokenFromImage(s.config, name)
	var stored *registry.AuthConfig
	if err == nil {
		stored, err = authconfig.Decode(auth)
	}
	if err != nil {
		// Docker too goes on without them, and a public or local image needs none.
		s.say("the credentials for %s cannot be read, so none are sent: %v", name, err)
		return ""
	}
	if stored.Username+stored.IdentityToken+stored.RegistryToken == "" {
		return ""
	}
	return auth
}

// askRegistry adds the registry's answers to a lookup. Only a fault of the manager is an error.
func (s *Stack) askRegistry(ctx context.Context, l *lookup, auth string) error {
	if l.builtHere() && !l.namesRegistry() {
		l.registryErr = errdefs.ErrNotFound // a private name is not sent to Docker Hub
		return nil
	}
	remote, err := s.inspectInRegistry(ctx, l.name.String(), auth)
	if errors.Is(err, errManager) || ctx.Err() != nil {
		return err
	}
	if err != nil {
		l.registryErr = err
		return nil
	}
	l.digest = remote.Descriptor.Digest.String()
	for _, p := range remote.Platforms {
		l.addPlatform(p.OS, p.Architecture)
	}
	if l.containerd && len(l.localDigests) > 0 && !slices.Contains(l.localDigests, l.digest) {
		_, err = s.inspectInRegistry(ctx, l.name.Name()+"@"+l.localDigests[0], auth)
		l.registryHasLocal = err == nil
	}
	return nil
}

// inspectInRegistry asks a registry, through the manager. The manager passes the
// registry's errors on as its own, so only a broken connection is tried again.
func (s *Stack) inspectInRegistry(ctx context.Context, name, auth string) (client.DistributionInspectResult, error) {
	var registryErr error
	remote, err := retry(ctx, s, func() (client.DistributionInspectResult, error) {
		ctx, cancel := context.WithTimeout(ctx, registryTimeout)
		defer cancel()
		remote, err := s.docker.DistributionInspect(ctx, name, client.DistributionInspectOptions{EncodedRegistryAuth: auth})
		if client.IsErrConnectionFailed(err) {
			return remote, err
		}
		registryErr = err
		return remote, nil
	})
	return remote, errors.Join(err, registryErr)
}
