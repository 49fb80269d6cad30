//go:build swarm && linux

// Package swarm tests `muster swarm` on real Docker engines of its own, with a private registry.
package swarm

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	docker "github.com/moby/moby/client"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/netns"
)

var installed = flag.Bool("installed", false, "run the engine that is installed here, with the classic image store, and not Debian 13's")

func TestMain(m *testing.M) {
	Main(func() int { return netns.Isolate(m, fetch) }, "./cmd/muster", "./examples/actor")
}

// fetch gets what the tests need from outside, since inside there is no network.
func fetch() error {
	for _, args := range [][]string{{"deploy/build.sh", Binary("warm")}, {"test/swarm/unpack-engine.sh", Binary("debian13")}} {
		if out, err := exec.Command(filepath.Join(Root(), args[0]), args[1]).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %s%w", args[0], out, err)
		}
	}
	return nil
}

const slow = 2 * time.Minute

// site is a network for engines, with a registry on it.
type site struct {
	netns.LAN
	cgroup string
	count  int
}

func newSite(t *testing.T) *site {
	s := &site{LAN: netns.NewLAN(t, "192.168.77.254/24"), cgroup: filepath.Base(Binary(""))}
	t.Cleanup(func() {
		_ = exec.Command("sh", "-c", "find /sys/fs/cgroup/$0 /sys/fs/cgroup/*/$0 -depth -type d -delete", s.cgroup).Run()
	})
	return s
}

// engine is a dockerd with a network, a host name and folders of its own.
type engine struct {
	*netns.Host
	name, address string
	socket        string
	programs      string // the folder that its /usr is in
	env           []string
}

// startEngine starts Debian 13's engine with the containerd image store, or else the installed one.
func (s *site) startEngine(t *testing.T, debian13 bool) *engine {
	s.count++
	dir := Binary(fmt.Sprint("e", s.count)) // short, as a socket's path must be
	e := &engine{Host: netns.NewHost(t), name: fmt.Sprint("host", s.count), address: fmt.Sprint("192.168.77.", s.count), socket: dir + "/sock"}
	s.Plug(e.Host, "eth0", e.address+"/24")

	// Each builds as it does by default. BuildKit is what deletes an image on a rebuild.
	settings, buildKit := `{"storage-driver": "vfs"}`, "0"
	if debian13 {
		e.programs = Binary("debian13")
		settings, buildKit = `{"storage-driver": "native", "features": {"containerd-snapshotter": true}}`, "1"
	}
	Check(t, os.MkdirAll(dir+"/client", 0o700))
	Check(t, os.WriteFile(dir+"/daemon.json", []byte(settings), 0o600))
	Check(t, os.Symlink(Binary("debian13/usr/libexec/docker/cli-plugins"), dir+"/client/cli-plugins"))
	path := fmt.Sprintf("%s/usr/sbin:%[1]s/usr/bin:", e.programs)
	e.env = []string{
		"DOCKER_HOST=unix://" + e.socket, "DOCKER_CONFIG=" + dir + "/client", "DOCKER_CONTEXT=", "DOCKER_BUILDKIT=" + buildKit,
		"PATH=" + path + os.Getenv("PATH"),
	}

	daemon := e.Cmd("unshare", "--uts", "--mount", "env", "-i", "PATH="+path+"/usr/sbin:/usr/bin:/sbin:/bin", "sh", "-ec", `
		hostname $0; mount -t tmpfs tmpfs /run; mkdir -p /etc/docker; mount -t tmpfs tmpfs /etc/docker
		exec dockerd --config-file $1/daemon.json --host unix://$1/sock --data-root $1/data --exec-root /run/docker \
			--insecure-registry 192.168.77.0/24 --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent /$2 --shutdown-timeout 2`,
		e.name, dir, s.cgroup).Start(t)
	t.Cleanup(func() {
		_ = daemon.Process.Signal(syscall.SIGTERM)
		daemon.Code()
		if t.Failed() {
			log := daemon.Err.String()
			t.Logf("%s:\n%s", e.name, log[max(len(log)-500, 0):])
		}
	})
	Within(t, slow, func() error { _, err := e.docker("info").Try(t); return err })
	return e
}

func (e *engine) run(args ...string) Command { return Command{Args: args, Env: e.env} }

func (e *engine) docker(args ...string) Command {
	return e.run(e.programs + "/usr/bin/docker").With(args...)
}

func (e *engine) muster(args ...string) Command {
	return e.run(Binary("muster"), "swarm").With(args...)
}

// withEnv returns the engine as it is seen from a shell with more variables.
func (e *engine) withEnv(variables ...string) *engine {
	other := *e
	other.env = slices.Concat(e.env, variables)
	return &other
}

func (e *engine) api() *docker.Client { return Must(docker.New(docker.WithHost("unix://" + e.socket))) }

// bridgeAddress returns the address of a service's task on this engine's bridge.
func (e *engine) bridgeAddress(ctx context.Context, service string) (string, error) {
	api := e.api()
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
