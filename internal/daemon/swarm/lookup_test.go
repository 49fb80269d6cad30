package swarm

import (
	"errors"
	"fmt"
	"testing"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/swarm"

	. "github.com/muster/muster/internal/testkit"
)

func TestWhichImageANameMeans(t *testing.T) {
	const private, plain = "registry.test/app:v2", "app:v2"
	id, pushed, other := digestOf("1"), digestOf("2"), digestOf("3")
	refused, unknown := errors.New("unauthorized"), errdefs.ErrNotFound

	for _, c := range []struct {
		story, name string
		found       lookup
		want        string // the spec's image, or a part of the error
	}{
		{"only the registry has it", private, lookup{digest: pushed}, private + "@" + pushed},
		{"both have the same", private, lookup{digest: pushed, localID: id, localDigests: []string{pushed}}, private + "@" + pushed},
		{"an older pull", private, lookup{digest: pushed, localID: id, localDigests: []string{other}}, private + "@" + pushed},
		{"an older pull, on containerd", private, lookup{containerd: true, digest: pushed, localID: id, localDigests: []string{id}, registryHasLocal: true}, private + "@" + pushed},
		{"a rebuild", private, lookup{digest: pushed, localID: id}, "names two images"},
		{"a rebuild, on containerd", private, lookup{containerd: true, digest: pushed, localID: id, localDigests: []string{id}}, "names two images"},
		{"never pushed", private, lookup{registryErr: unknown, localID: id}, id},
		{"a bad password", private, lookup{registryErr: refused, localID: id}, "run `docker login registry.test`"},
		{"nobody has it", private, lookup{registryErr: unknown}, "is not on this manager"},
		{"a digest needs no registry", private + "@" + pushed, lookup{registryErr: refused}, private + "@" + pushed},
		{"just a name, on containerd", plain, lookup{containerd: true, loggedIn: true, registryErr: refused, localID: id, localDigests: []string{id}}, id},
		{"pulled from Docker Hub", plain, lookup{registryErr: refused, localID: id, localDigests: []string{other}}, "run `docker login`"},
		{"on Docker Hub, by the login", "team/app:v2", lookup{containerd: true, loggedIn: true, registryErr: refused, localID: id, localDigests: []string{id}}, "run `docker login`"},
		{"on Docker Hub, by the stack", plain, lookup{containerd: true, pulledByStack: true, registryErr: refused, localID: id, localDigests: []string{id}}, "run `docker login`"},
	} {
		t.Run(c.story, func(t *testing.T) {
			c.found.name = Must(reference.ParseNormalizedNamed(c.name))
			img, err := c.found.choose()
			if isPinned(c.want) {
				Check(t, err)
				Equal(t, img.ref, c.want)
			} else {
				Contains(t, fmt.Sprint(err), c.want)
			}
		})
	}
}

func TestAnUpgradeOfAllNodesNeverOverwritesAnotherProgram(t *testing.T) {
	accepts := func(next string, running ...string) bool {
		var nodes []swarm.Service
		for i, name := range running {
			service := serviceOf(fmt.Sprint("node", i), digestOf(fmt.Sprint(i)))
			service.Spec.Labels[labelImage] = name
			if name == "done" {
				setImage(&service.Spec, localImage(next, digestOf("9")))
			}
			nodes = append(nodes, service)
		}
		return requireOneImage(view{}, nodes, localImage(next, digestOf("9"))) == nil
	}
	Equal(t, accepts("muster:v2", "muster:v1", "muster:v1"), true)
	Equal(t, accepts("mirror/muster:v2", "muster:v1", "muster:v1"), true)
	Equal(t, accepts("muster", "muster:latest", "muster"), true)
	Equal(t, accepts("muster:v2", "done", "muster:v1"), true)
	Equal(t, accepts("muster:v2", "own:v1", "muster:v1"), false)
	Equal(t, accepts("muster:v2", "own:v1", "done"), false)
	Equal(t, accepts("muster:v2", "muster:own", "muster:v1"), false)
	Equal(t, accepts("muster:v1", "muster:own", "muster:v1"), false)
}

func TestAHostIsEligibleByItsStateConstraintsAndPlatform(t *testing.T) {
	var host swarm.Node
	host.Status.State, host.Spec.Availability = swarm.NodeStateReady, swarm.NodeAvailabilityActive
	host.Spec.Role, host.Spec.Labels = swarm.NodeRoleManager, map[string]string{"zone": "a"}
	host.Description.Platform = swarm.Platform{OS: "linux", Architecture: "x86_64"}
	fits := func(architecture string, constraints ...string) bool {
		placement := &swarm.Placement{Constraints: constraints, Platforms: []swarm.Platform{{OS: "linux", Architecture: architecture}}}
		return len(eligible([]swarm.Node{host}, placement)) == 1
	}
	Equal(t, fits("amd64", "node.role == manager", "node.labels.zone!=b"), true)
	Equal(t, fits("arm64"), false)
	Equal(t, fits("amd64", "node.role==worker"), false)
	host.Spec.Availability = swarm.NodeAvailabilityDrain
	Equal(t, fits("amd64"), false)
	Contains(t, fmt.Sprint(checkConstraint("node.host==a")), "node.hostname")
}
