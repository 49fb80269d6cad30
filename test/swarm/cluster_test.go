//go:build swarm && linux

package swarm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/daemon/swarm"
	. "github.com/muster/muster/internal/testkit"
)

// cluster is a swarm. Its first engine is the manager.
type cluster struct {
	*engine
	engines []*engine
	site    *site
}

func formSwarm(t *testing.T, s *site, engines []*engine) cluster {
	c := cluster{engines[0], engines, s}
	c.docker("swarm", "init", "--advertise-addr", c.address).Run(t)
	for _, e := range engines[1:] {
		c.admit(t, e)
	}
	return c
}

func (c cluster) admit(t *testing.T, worker *engine) {
	token := c.docker("swarm", "join-token", "--quiet", "worker").Run(t)
	worker.docker("swarm", "join", "--token", token, c.address+":2377").Run(t)
	Eventually(t, func() error {
		state, err := c.docker("node", "inspect", "--format", "{{.Status.State}}", worker.name).Try(t)
		return Expect(state == "ready", "%s is %s: %v", worker.name, state, err)
	})
}

// derive builds an image on the manager from a Dockerfile. Its context holds the files.
func (c cluster) derive(t *testing.T, tag, dockerfile string, files ...string) {
	dir := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600))
	for _, name := range files {
		Cmd("cp", name, dir).Run(t)
	}
	c.docker("build", "--quiet", "--tag", tag, dir).Run(t)
}

// spread copies an image to the workers, and returns its ID. As docs/swarm.md advises, it has a
// second tag of its own, since the containerd image store deletes an image that has lost its last.
func (c cluster) spread(t *testing.T, tag string) string {
	id := c.imageID(t, tag)
	lasting := fmt.Sprintf("%s-%s", tag, id[len(id)-12:])
	c.docker("tag", tag, lasting).Run(t)
	archive := filepath.Join(t.TempDir(), "image.tar")
	c.docker("save", "--output", archive, tag, lasting).Run(t)
	for _, e := range c.engines[1:] {
		e.docker("load", "--input", archive).Run(t)
	}
	return id
}

func (e *engine) imageID(t *testing.T, tag string) string {
	return e.docker("image", "inspect", "--format", "{{.Id}}", tag).Run(t)
}

func (c cluster) status(t *testing.T, stack string) []swarm.Member {
	t.Helper()
	var reply struct{ Nodes []swarm.Member }
	Check(t, json.Unmarshal([]byte(c.muster("status", stack, "--json").Run(t)), &reply))
	return reply.Nodes
}

// awaitWhole waits until a stack has count nodes that all see each other.
func (c cluster) awaitWhole(t *testing.T, stack string, count int) (nodes []swarm.Member) {
	t.Helper()
	Within(t, slow, func() error {
		nodes = c.status(t, stack)
		for _, n := range nodes {
			if !n.Ready || n.Connected != count-1 {
				return fmt.Errorf("not whole: %+v", n)
			}
		}
		return Expect(len(nodes) == count, "there are %d nodes", len(nodes))
	})
	return nodes
}

// container returns the engine that runs a node's task, and the container.
func (c cluster) container(t *testing.T, n swarm.Member) (*engine, string) {
	t.Helper()
	for _, e := range c.engines {
		if e.name == n.Host {
			return e, e.docker("ps", "--quiet", "--filter", "label=com.docker.swarm.task.id="+n.Task).Run(t)
		}
	}
	t.Fatalf("no engine is called %q", n.Host)
	return nil, ""
}

func (c cluster) exec(t *testing.T, n swarm.Member, args ...string) Command {
	t.Helper()
	e, id := c.container(t, n)
	return e.docker("exec", id, "/muster").With(args...)
}

// objects lists all that a deploy could leave behind.
func (c cluster) objects(t *testing.T) (names string) {
	for _, kind := range []string{"service", "secret", "config"} {
		names += c.docker(kind, "ls", "--format", "{{.Name}}").Run(t)
	}
	return names + c.docker("network", "ls", "--filter", "scope=swarm", "--format", "{{.Name}}").Run(t)
}

// remove removes a stack. Its network can go only once its tasks have.
func (c cluster) remove(t *testing.T, stack string) {
	Eventually(t, func() error { _, err := c.docker("stack", "rm", stack).Try(t); return err })
}

// release builds a tag anew from the base image, copies it to the workers, and returns its ID.
func (c cluster) release(t *testing.T, tag, change string) string {
	c.derive(t, tag, "FROM "+base+"\n"+change+"\n")
	return c.spread(t, tag)
}

// taskIDs lists a stack's running tasks.
func (c cluster) taskIDs(t *testing.T, stack string) string {
	ids := strings.Fields(c.docker("stack", "ps", "--quiet", "--filter", "desired-state=running", stack).Run(t))
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// requireNoReplacement runs `docker stack deploy`, and fails if Swarm then replaces any task.
func (c cluster) requireNoReplacement(t *testing.T, stack string, deploy Command) {
	t.Helper()
	before := c.taskIDs(t, stack)
	deploy.Run(t)
	// Swarm acts on services in the order in which they were written. So once it has
	// given a task to a later one, it has looked at these.
	marker := stack + "-marker"
	c.docker("service", "create", "--detach", "--no-resolve-image", "--name", marker, "--constraint", "node.id==none", base).Run(t)
	Eventually(t, func() error {
		return Expect(strings.Contains(c.docker("service", "ps", marker).Run(t), "no suitable node"), "the marker has no task")
	})
	c.docker("service", "rm", marker).Run(t)
	Equal(t, c.taskIDs(t, stack), before)
}
