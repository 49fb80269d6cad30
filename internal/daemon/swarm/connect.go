// Package swarm deploys, upgrades and watches a cluster in Docker Swarm, through
// a manager's API alone. It learns each node's state from the line that the node
// writes to its own output, which a manager can read from any engine.
//
// Each command that changes a stack works out a list of changes (deploy.go, apply.go,
// upgrade.go, set.go), and hands it to a rollout (rollout.go). The rollout replaces
// one task at a time (hold.go), and each must pass a gate (gate.go).
//
// Of Muster's packages it imports datadir, statelog and text.
package swarm

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/docker/cli/cli/command"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/flags"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/text"
)

// Stack is one stack on one swarm.
type Stack struct {
	name   string
	docker client.APIClient
	config *configfile.ConfigFile
	// containerd is set if the manager keeps its images in the containerd image store.
	containerd bool

	outage  outage
	reports reports

	progressMu sync.Mutex
	progress   io.Writer
}

// Connect reaches a manager as the docker command would.
func Connect(ctx context.Context, name string, progress io.Writer) (*Stack, error) {
	settings := config.LoadDefaultConfigFile(progress)
	engine, host, err := newClient(settings)
	if err != nil {
		return nil, fmt.Errorf("cannot use DOCKER_HOST or the Docker context: %w; check that `docker info` works", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	info, err := engine.Info(ctx, client.InfoOptions{})
	state := info.Info.Swarm
	switch {
	case err != nil:
		err = fmt.Errorf("no Docker engine answers at %s; start one, or set DOCKER_HOST (%w)", host, err)
	case state.LocalNodeState == swarm.LocalNodeStateLocked:
		err = fmt.Errorf("the swarm at %s is locked; run `docker swarm unlock`", host)
	case state.LocalNodeState == swarm.LocalNodeStateInactive:
		err = fmt.Errorf("the Docker engine at %s is not in a swarm; run `docker swarm init`", host)
	case state.LocalNodeState == swarm.LocalNodeStateActive && !state.ControlAvailable:
		err = fmt.Errorf("the Docker engine at %s is a worker; run this on a manager, or point DOCKER_HOST at one", host)
	default:
		return &Stack{name: name, docker: engine, config: settings, containerd: usesContainerdStore(info.Info), progress: progress}, nil
	}
	_ = engine.Close()
	return nil, err
}

// Close closes the connection.
func (s *Stack) Close() error { return s.docker.Close() }

func (s *Stack) say(format string, args ...any) {
	s.progressMu.Lock()
	defer s.progressMu.Unlock()
	fmt.Fprintln(s.progress, text.Printable(fmt.Sprintf(format, args...)))
}

// newClient returns a client, and how to name its engine to the user.
func newClient(settings *configfile.ConfigFile) (client.APIClient, string, error) {
	// Docker reads DOCKER_TLS_VERIFY and its kin as the defaults of its own flags.
	options := flags.NewClientOptions()
	defaults := pflag.NewFlagSet("docker", pflag.ContinueOnError)
	options.InstallFlags(defaults)
	if os.Getenv(client.EnvOverrideCertPath) != "" {
		options.TLS = true
	}
	options.SetDefaultOptions(defaults)

	engine, err := command.NewAPIClientFromFlags(options, settings)
	if err != nil {
		return nil, "", err
	}
	// Docker gives an engine behind ssh a made-up http:// address.
	if !strings.HasPrefix(engine.DaemonHost(), "http://") {
		return engine, engine.DaemonHost(), nil
	}
	pooled, err := withIdleConnections(engine)
	return pooled, "the ssh:// address", err
}

// withIdleConnections returns a client that keeps each connection for its next
// request. Over ssh a connection is a process and a login, and Docker keeps only two.
func withIdleConnections(engine client.APIClient) (client.APIClient, error) {
	dial := engine.Dialer()
	transport := &http.Transport{MaxIdleConnsPerHost: 2 * maxReads}
	return client.New(
		client.WithHTTPClient(&http.Client{Transport: transport}),
		client.WithHost(engine.DaemonHost()),
		client.WithScheme("http"), // ssh encrypts, and the client would guess at TLS
		client.WithDialContext(func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }),
		client.WithAPIVersionFromEnv(),
	)
}

func usesContainerdStore(info system.Info) bool {
	for _, pair := range info.DriverStatus {
		if pair[0] == "driver-type" && strings.HasPrefix(pair[1], "io.containerd.snapshotter") {
			return true
		}
	}
	return false
}
