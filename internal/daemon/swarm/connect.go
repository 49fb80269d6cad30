// Package swarm deploys, upgrades and watches a cluster in Docker Swarm, through
// a manager's API alone. It learns each node's state from the line that the node
// writes to its own output, which a manager can read from any engine.
//
// Of Muster's packages it imports datadir, statelog and text.
package swarm

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/muster/muster/internal/text"
)

// Stack is one stack on one swarm.
type Stack struct {
	name     string
	docker   *client.Client
	progress io.Writer
}

// Connect reaches a manager as the docker command would.
func Connect(ctx context.Context, name string, progress io.Writer) (*Stack, error) {
	options, err := clientOptions()
	if err != nil {
		return nil, fmt.Errorf("cannot use the Docker context: %w; check `docker context ls`", err)
	}
	engine, err := client.New(options...)
	if err != nil {
		return nil, fmt.Errorf("cannot use DOCKER_HOST: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	info, err := engine.Info(ctx, client.InfoOptions{})
	switch host, state := engine.DaemonHost(), info.Info.Swarm; {
	case err != nil:
		err = fmt.Errorf("no Docker engine answers at %s; start one, or set DOCKER_HOST (%w)", host, err)
	case state.LocalNodeState == swarm.LocalNodeStateLocked:
		err = fmt.Errorf("the swarm at %s is locked; run `docker swarm unlock`", host)
	case state.LocalNodeState != swarm.LocalNodeStateActive:
		err = fmt.Errorf("the Docker engine at %s is not in a swarm; run `docker swarm init`", host)
	case !state.ControlAvailable:
		err = fmt.Errorf("the Docker engine at %s is a worker; run this on a manager, or point DOCKER_HOST at one", host)
	default:
		return &Stack{name, engine, progress}, nil
	}
	_ = engine.Close()
	return nil, err
}

// Close closes the connection.
func (s *Stack) Close() error { return s.docker.Close() }

func (s *Stack) say(format string, args ...any) {
	fmt.Fprintln(s.progress, text.Printable(fmt.Sprintf(format, args...)))
}

func clientOptions() ([]client.Opt, error) {
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.LoadDefaultConfigFile(io.Discard).CurrentContext, "default")
	if host := os.Getenv(client.EnvOverrideHost); host != "" || name == "default" {
		if !isSSH(host) {
			return []client.Opt{client.FromEnv}, nil
		}
		return (&docker.Endpoint{EndpointMeta: docker.EndpointMeta{Host: host}}).ClientOpts()
	}
	contexts := store.New(config.ContextStoreDir(), store.NewConfig(func() any { return new(struct{}) },
		store.EndpointTypeGetter(docker.DockerEndpoint, func() any { return new(docker.EndpointMeta) })))
	metadata, err := contexts.GetMetadata(name)
	if err != nil {
		return nil, err
	}
	meta, err := docker.EndpointFromContext(metadata)
	if err != nil {
		return nil, err
	}
	endpoint, err := docker.WithTLSData(contexts, name, meta)
	if err != nil {
		return nil, err
	}
	return endpoint.ClientOpts()
}

func isSSH(host string) bool { return strings.HasPrefix(host, "ssh://") }

// credentials returns what `docker login` stored for an image's registry, or "".
func credentials(image reference.Named) string {
	server := reference.Domain(image)
	if server == "docker.io" {
		server = "https://index.docker.io/v1/" // the key under which Docker stores it
	}
	stored, err := config.LoadDefaultConfigFile(io.Discard).GetAuthConfig(server)
	if err != nil || stored.Username+stored.IdentityToken == "" {
		return ""
	}
	encoded, _ := authconfig.Encode(registry.AuthConfig{ // never fails
		Username: stored.Username, Password: stored.Password, ServerAddress: stored.ServerAddress, IdentityToken: stored.IdentityToken,
	})
	return encoded
}

// pause waits between two looks at the swarm.
func pause(ctx context.Context) error {
	select {
	case <-time.After(250 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
