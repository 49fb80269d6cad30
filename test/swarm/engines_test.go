//go:build swarm && linux

// Package swarm tests `muster swarm` on three real Docker engines of its own.
package swarm

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	docker "github.com/moby/moby/client"

	"github.com/muster/muster/internal/daemon/swarm"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/netns"
)

func TestMain(m *testing.M) {
	Main(func() int {
		// Inside there is no network, so whatever image.sh needs is fetched now.
		return netns.Isolate(m, exec.Command(filepath.Join(Root(), "deploy/build.sh"), Binary("warm")).Run)
	}, "./cmd/muster", "./examples/actor")
}

const slow = 2 * time.Minute

// engine is a dockerd with a network, a host name and folders of its own.
type engine struct {
	*netns.Host
	name, address string
	env           []string
}

func startEngines(t *testing.T, count int) []*engine {
	lan := netns.NewLAN(t, "192.168.77.254/24")
	cgroup := filepath.Base(Binary(""))
	t.Cleanup(func() {
		_ = exec.Command("sh", "-c", "find /sys/fs/cgroup/$0 /sys/fs/cgroup/*/$0 -depth -type d -delete", cgroup).Run()
	})
	var engines []*engine
	for i := range count {
		dir := Binary(fmt.Sprint("e", i)) // short, as a socket's path must be
		Check(t, os.MkdirAll(dir, 0o700))
		e := &engine{Host: netns.NewHost(t), name: fmt.Sprint("host", i+1), address: fmt.Sprint("192.168.77.", i+1)}
		e.env = []string{"DOCKER_HOST=unix://" + dir + "/sock", "DOCKER_CONFIG=" + dir + "/client", "DOCKER_CONTEXT=", "DOCKER_BUILDKIT=0"}
		lan.Plug(e.Host, "eth0", e.address+"/24")
		daemon := e.Cmd("unshare", "--uts", "--mount", "env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "sh", "-ec", `
			hostname $0; mount -t tmpfs tmpfs /run; mkdir -p /etc/docker; mount -t tmpfs tmpfs /etc/docker
			exec dockerd --host unix://$1/sock --data-root $1/data --exec-root /run/docker --storage-driver vfs \
				--exec-opt native.cgroupdriver=cgroupfs --cgroup-parent /$2 --shutdown-timeout 2`, e.name, dir, cgroup).Start(t)
		t.Cleanup(func() {
			_ = daemon.Process.Signal(syscall.SIGTERM)
			if daemon.Code(); t.Failed() {
				log := daemon.Err.String()
				t.Logf("%s:\n%s", e.name, log[max(len(log)-1500, 0):])
			}
		})
		engines = append(engines, e)
	}
	for _, e := range engines {
		Within(t, slow, func() error { _, err := e.docker("info").Try(t); return err })
	}
	return engines
}

func (e *engine) run(args ...string) Command    { return Command{Args: args, Env: e.env} }
func (e *engine) docker(args ...string) Command { return e.run("docker").With(args...) }
func (e *engine) muster(args ...string) Command {
	return e.run(Binary("muster"), "swarm").With(args...)
}

// cluster is a swarm. Its first engine is the manager.
type cluster struct {
	*engine
	engines []*engine
}

func formSwarm(t *testing.T, engines []*engine) cluster {
	c := cluster{engines[0], engines}
	c.docker("swarm", "init", "--advertise-addr", c.address).Run(t)
	token := c.docker("swarm", "join-token", "--quiet", "worker").Run(t)
	for _, e := range engines[1:] {
		e.docker("swarm", "join", "--token", token, c.address+":2377").Run(t)
	}
	Eventually(t, func() error {
		states := c.docker("node", "ls", "--format", "{{.Status}}").Run(t)
		return Expect(strings.Count(states, "Ready") == len(engines), "the hosts are %s", states)
	})
	return c
}

// derive builds an image on the manager from a Dockerfile. Its context holds the
// programs that the test built.
func (c cluster) derive(t *testing.T, tag, dockerfile string, files ...string) {
	dir := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o600))
	for _, name := range files {
		Cmd("cp", Binary(name), dir).Run(t)
	}
	c.docker("build", "--quiet", "--tag", tag, dir).Run(t)
}

// spread copies an image to the workers, and returns its ID.
func (c cluster) spread(t *testing.T, tag string) string {
	archive := filepath.Join(t.TempDir(), "image.tar")
	c.docker("save", "--output", archive, tag).Run(t)
	for _, e := range c.engines[1:] {
		e.docker("load", "--input", archive).Run(t)
	}
	return c.docker("image", "inspect", "--format", "{{.Id}}", tag).Run(t)
}

func (c cluster) status(t *testing.T, stack string) []swarm.Node {
	t.Helper()
	var reply struct{ Nodes []swarm.Node }
	Check(t, json.Unmarshal([]byte(c.muster("status", stack, "--json").Run(t)), &reply))
	return reply.Nodes
}

// awaitWhole waits until a stack has count nodes that all see each other.
func (c cluster) awaitWhole(t *testing.T, stack string, count int) (nodes []swarm.Node) {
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
func (c cluster) container(t *testing.T, n swarm.Node) (*engine, string) {
	t.Helper()
	for _, e := range c.engines {
		if e.name == n.Host {
			return e, e.docker("ps", "--quiet", "--filter", "label=com.docker.swarm.task.id="+n.Task).Run(t)
		}
	}
	t.Fatalf("no engine is called %q", n.Host)
	return nil, ""
}

func (c cluster) exec(t *testing.T, n swarm.Node, args ...string) Command {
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

// bridgeAddress returns the address of a service's task on this engine's bridge.
func (e *engine) bridgeAddress(ctx context.Context, service string) (string, error) {
	api, err := docker.New(docker.WithHost(strings.TrimPrefix(e.env[0], "DOCKER_HOST=")))
	if err != nil {
		return "", err
	}
	defer api.Close()
	running, err := api.ContainerList(ctx, docker.ContainerListOptions{Filters: docker.Filters{}.Add("label", "com.docker.swarm.service.name="+service)})
	if err != nil || len(running.Items) == 0 {
		return "", fmt.Errorf("%s is not running: %w", service, err)
	}
	bridge, err := api.NetworkInspect(ctx, "docker_gwbridge", docker.NetworkInspectOptions{})
	endpoint, ok := bridge.Network.Containers[running.Items[0].ID]
	if !ok {
		return "", fmt.Errorf("%s has no address: %w", service, err)
	}
	return endpoint.IPv4Address.Addr().String(), nil
}

// remove removes a stack. Its network can go only once its tasks have.
func (c cluster) remove(t *testing.T, stack string) {
	Eventually(t, func() error { _, err := c.docker("stack", "rm", stack).Try(t); return err })
}
