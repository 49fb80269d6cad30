package swarm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// object is a network, a secret or a config that a plan needs, or anything that a run has made.
type object struct {
	kind, name string
	exists     bool
	// differs is set for a network that exists with other options than the plan's.
	differs bool
	// ensure makes it, or checks that the one that exists is as the plan wants it.
	ensure func(context.Context) error
	remove func(context.Context) error
}

func (r *rollout) makeObjects(ctx context.Context, objects []object) error {
	for _, o := range objects {
		if err := o.ensure(ctx); err != nil {
			return fmt.Errorf("the %s %s: %w", o.kind, o.name, err)
		}
		if !o.exists {
			r.noteMade(o)
		}
	}
	return nil
}

func (r *rollout) noteMade(o object) {
	r.say("made the %s %s", o.kind, o.name)
	r.made = append(r.made, o)
}

func (r *rollout) wasMade(service string) bool {
	return slices.ContainsFunc(r.made, func(o object) bool { return o.kind == "service" && o.name == service })
}

// removeMade removes what the run has made. An object is in use until its tasks have stopped.
func (r *rollout) removeMade(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*stopGrace)
	defer cancel()
	for _, o := range slices.Backward(r.made) {
		for err := o.remove(ctx); err != nil; err = o.remove(ctx) {
			if pause(ctx) != nil {
				return fmt.Errorf("the %s %s, which this run made, could not be removed again; `docker %[1]s rm %[2]s` does that (%w)", o.kind, o.name, err)
			}
		}
	}
	return nil
}

func nothingToDo(context.Context) error { return nil }

// findNetwork returns nothing, and no error, if the swarm has no such network.
func (s *Stack) findNetwork(ctx context.Context, name string) (network.Inspect, error) {
	found, err := ask(ctx, s, func(ctx context.Context) (client.NetworkInspectResult, error) {
		return s.docker.NetworkInspect(ctx, name, client.NetworkInspectOptions{Scope: "swarm"})
	})
	if errdefs.IsNotFound(err) {
		return network.Inspect{}, nil
	}
	return found.Network, err
}

func (s *Stack) networkObject(name string, options client.NetworkCreateOptions, found network.Inspect) object {
	o := object{kind: "network", name: name, exists: found.ID != "", ensure: nothingToDo}
	if o.exists {
		o.differs = found.Internal != options.Internal || found.Attachable != options.Attachable || !maps.Equal(merged(found.Options, options.Options), found.Options)
		return o
	}
	o.ensure = func(ctx context.Context) error { return s.createNetwork(ctx, name, options) }
	o.remove = func(ctx context.Context) error { return s.removeNetwork(ctx, name) }
	return o
}

func (s *Stack) createNetwork(ctx context.Context, name string, options client.NetworkCreateOptions) error {
	err := create(ctx, s, func(ctx context.Context) (client.NetworkCreateResult, error) {
		return s.docker.NetworkCreate(ctx, name, options)
	})
	// Swarm gives an overlay its subnet a moment later.
	deadline := s.now().Add(10 * time.Second)
	for err == nil && options.Driver == "overlay" && s.now().Before(deadline) {
		var found network.Inspect
		found, err = s.findNetwork(ctx, name)
		if err != nil || len(found.IPAM.Config) > 0 {
			break
		}
		err = pause(ctx)
	}
	return err
}

// removeNetwork fails while a task is left on the network. Swarm itself would
// remove it then, and an engine would keep a copy under the same name.
func (s *Stack) removeNetwork(ctx context.Context, name string) error {
	found, err := s.findNetwork(ctx, name)
	if err != nil || found.ID == "" {
		return err
	}
	tasks, err := s.listTasks(ctx, nil)
	if err != nil {
		return err
	}
	for _, task := range tasks {
		if slices.ContainsFunc(task.NetworksAttachments, func(a swarm.NetworkAttachment) bool { return a.Network.ID == found.ID }) {
			return errors.New("the network is still in use")
		}
	}
	return remove(ctx, s, func(ctx context.Context) (client.NetworkRemoveResult, error) {
		return s.docker.NetworkRemove(ctx, found.ID, client.NetworkRemoveOptions{})
	})
}

// findSecret returns nothing, and no error, if the swarm has no such secret.
func (s *Stack) findSecret(ctx context.Context, name string) (swarm.Secret, error) {
	found, err := ask(ctx, s, func(ctx context.Context) (client.SecretInspectResult, error) {
		return s.docker.SecretInspect(ctx, name, client.SecretInspectOptions{})
	})
	if errdefs.IsNotFound(err) {
		return swarm.Secret{}, nil
	}
	return found.Secret, err
}

// secretObject makes a secret if it is missing, and leaves one that exists as it is.
func (s *Stack) secretObject(spec swarm.SecretSpec, found swarm.Secret) object {
	o := object{kind: "secret", name: spec.Name, exists: found.ID != "", ensure: nothingToDo}
	if o.exists {
		return o
	}
	o.ensure = func(ctx context.Context) error {
		return create(ctx, s, func(ctx context.Context) (client.SecretCreateResult, error) {
			return s.docker.SecretCreate(ctx, client.SecretCreateOptions{Spec: spec})
		})
	}
	o.remove = func(ctx context.Context) error {
		return remove(ctx, s, func(ctx context.Context) (client.SecretRemoveResult, error) {
			return s.docker.SecretRemove(ctx, spec.Name, client.SecretRemoveOptions{})
		})
	}
	return o
}

var errImmutable = errors.New("its content has changed, which Swarm does not allow; give it a new `name:` in the file, such as one with a version")

// compareSecret fails if a secret holds something else. A secret cannot be read back, but
// Swarm refuses an update that would change it.
func (s *Stack) compareSecret(ctx context.Context, spec swarm.SecretSpec) error {
	_, err := ask(ctx, s, func(ctx context.Context) (client.SecretUpdateResult, error) {
		found, err := s.docker.SecretInspect(ctx, spec.Name, client.SecretInspectOptions{})
		if err != nil {
			return client.SecretUpdateResult{}, err
		}
		return s.docker.SecretUpdate(ctx, found.Secret.ID, client.SecretUpdateOptions{Version: found.Secret.Version, Spec: spec})
	})
	if errdefs.IsInvalidArgument(err) {
		return fmt.Errorf("%w (%w)", errImmutable, err)
	}
	return err
}

func (s *Stack) configObject(ctx context.Context, spec swarm.ConfigSpec) (object, error) {
	o := object{kind: "config", name: spec.Name, ensure: nothingToDo}
	found, err := s.inspectConfig(ctx, spec.Name)
	if !errdefs.IsNotFound(err) {
		if err == nil && !bytes.Equal(found.Spec.Data, spec.Data) {
			err = fmt.Errorf("the config %s: %w", spec.Name, errImmutable)
		}
		o.exists = true
		return o, err
	}
	o.ensure = func(ctx context.Context) error {
		return create(ctx, s, func(ctx context.Context) (client.ConfigCreateResult, error) {
			return s.docker.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
		})
	}
	o.remove = func(ctx context.Context) error { return s.removeConfig(ctx, spec.Name) }
	return o, nil
}
