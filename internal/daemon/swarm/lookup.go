package swarm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/swarm"
)

// lookup is what the manager and the registry each say that a name stands for.
type lookup struct {
	name          reference.Named
	containerd    bool // the manager has the containerd image store
	loggedIn      bool // to the name's registry
	pulledByStack bool // a service of the stack runs a digest of the same repository

	localID string // of the manager's copy, or ""
	// localDigests are that copy's digests in the name's repository. The classic store
	// has one only after a push or a pull. The containerd store has one for every image.
	localDigests []string

	registryErr      error
	digest           string
	platforms        []swarm.Platform
	registryHasLocal bool // it holds the manager's copy too, under another tag or none
}

// builtHere reports whether the manager's copy has surely never been in the registry.
func (l lookup) builtHere() bool { return l.localID != "" && len(l.localDigests) == 0 }

// namesRegistry reports whether the name starts with a registry's host. Any other name
// may be one on Docker Hub, or just a name.
func (l lookup) namesRegistry() bool { return reference.Domain(l.name) != "docker.io" }

// belongsToRegistry reports whether the user most likely takes this name from a registry.
// Docker Hub cannot tell us: it refuses a name that does not exist as it does a bad password.
func (l lookup) belongsToRegistry() bool {
	pushedOrPulled := !l.containerd && len(l.localDigests) > 0
	ownOnHub := l.loggedIn && !strings.HasPrefix(reference.Path(l.name), "library/")
	return l.namesRegistry() || pushedOrPulled || ownOnHub || l.pulledByStack
}

// addPlatform adds a platform as the docker command does, so that its specs equal ours.
func (l *lookup) addPlatform(os, architecture string) {
	if os == "unknown" || architecture == "unknown" { // an attestation
		return
	}
	if architecture == "arm" { // hosts call it armv7l and the like
		architecture = ""
	}
	if p := (swarm.Platform{OS: os, Architecture: architecture}); !slices.Contains(l.platforms, p) {
		l.platforms = append(l.platforms, p)
	}
}

// choose returns the image that the name means, or an error if there is any doubt.
func (l lookup) choose() (image, error) {
	name := reference.FamiliarString(l.name)
	if _, hasDigest := l.name.(reference.Digested); hasDigest {
		// It can mean nothing else. If the registry is away, the hosts may have it still.
		return image{ref: name, id: l.localID, platforms: l.platforms}, nil
	}
	if l.registryErr != nil {
		return l.chooseWithoutRegistry(name)
	}

	remote := image{ref: name + "@" + l.digest, platforms: l.platforms}
	olderCopy := l.registryHasLocal || !l.containerd && len(l.localDigests) > 0
	switch {
	case slices.Contains(l.localDigests, l.digest):
		remote.id = l.localID
		return remote, nil
	case l.localID == "" || olderCopy:
		return remote, nil
	default:
		return image{}, fmt.Errorf("%s names two images: one in its registry, and one on this manager that the registry does not have. Which is meant?\n"+
			"For the manager's, run `docker push %[1]s`, or name it %s\n"+
			"For the registry's, run `docker pull %[1]s`, or name it %[3]s", name, l.localID, remote.ref)
	}
}

func (l lookup) chooseWithoutRegistry(name string) (image, error) {
	login := "docker login"
	if l.namesRegistry() {
		login += " " + reference.Domain(l.name)
	}
	unknown := errdefs.IsNotFound(l.registryErr)
	switch {
	case l.localID == "" && (unknown || !l.belongsToRegistry()):
		return image{}, fmt.Errorf("the image %s is not on this manager, and no registry gave it; build it with deploy/image.sh, load it, push it, or run `%s` (%w)",
			name, login, l.registryErr)
	case unknown || !l.belongsToRegistry():
		return localImage(name, l.localID), nil
	}
	err := fmt.Errorf("the registry does not say which image %s is: %w\nCheck that the manager can reach it, and run `%s`", name, l.registryErr, login)
	if l.localID != "" {
		err = fmt.Errorf("%w\nThis manager's copy may be an older one, so it is not used unless you name it %s", err, l.localID)
	}
	return image{}, err
}
