package swarm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/muster/muster/internal/datadir"
)

// deployment is one run of Deploy.
type deployment struct {
	*Stack
	layout Layout
	made   []func(context.Context) error // how to remove each thing that it made
}

// Deploy makes what the layout lacks, changes what differs one node at a time,
// and returns once the cluster is whole. If a new node fails, it removes what it
// has made.
func (s *Stack) Deploy(ctx context.Context, l Layout, timeout time.Duration) error {
	img, err := s.pin(ctx, l.Image)
	if err != nil {
		return err
	}
	return s.locked(ctx, func(ctx context.Context) error {
		d := &deployment{Stack: s, layout: l}
		changes, err := d.create(ctx, img, timeout)
		if err != nil {
			return d.abandon(ctx, err)
		}
		all, err := s.services(ctx, nil)
		if err != nil {
			return err
		}
		if err := (&rollout{Stack: s, all: all, auth: img.auth, timeout: timeout}).run(ctx, changes); err != nil {
			return err
		}
		if len(all) > l.Nodes {
			s.say("the stack has %d nodes more than were asked for; `docker service rm` removes one", len(all)-l.Nodes)
		}
		s.say("%s is whole: each of its %d nodes is ready, and sees every other", s.name, len(all))
		return nil
	})
}

// create makes the missing services, and returns the changes that the others need.
func (d *deployment) create(ctx context.Context, img image, timeout time.Duration) (changes []change, err error) {
	existing, err := d.services(ctx, nil)
	if err != nil {
		return nil, err
	}
	hosts, err := d.place(ctx, d.layout, existing)
	if err != nil {
		return nil, err
	}
	d.say("checking that each host has %s (%.19s)", img.tag, img.pinned)
	if err := d.checkImage(ctx, img, hosts); err != nil {
		return nil, err
	}
	f, err := d.lay(ctx, img)
	if err != nil {
		return nil, err
	}
	nodes, err := d.survey(ctx, existing)
	if err != nil {
		return nil, err
	}
	var awaited []swarm.Service
	for i, host := range hosts {
		spec := d.layout.spec(i, host, f)
		switch old := find(existing, spec.Name); {
		case old == nil:
			created, err := d.docker.ServiceCreate(ctx, client.ServiceCreateOptions{Spec: spec, EncodedRegistryAuth: img.auth})
			if err != nil {
				return nil, fmt.Errorf("%s cannot be made: %w", spec.Name, err)
			}
			d.note("service "+spec.Name, func(ctx context.Context) error {
				_, err := d.docker.ServiceRemove(ctx, created.ID, client.ServiceRemoveOptions{})
				return err
			})
			awaited = append(awaited, swarm.Service{ID: created.ID, Spec: spec})
		case old.Spec.Labels[labelSpec] != spec.Labels[labelSpec] || imageOf(*old) != img.pinned:
			changes = append(changes, change{*old, replaceWith(spec), replaceWith(old.Spec), down(nodes, spec.Name)})
		default:
			awaited = append(awaited, *old)
		}
	}
	if len(awaited) == 0 {
		return changes, nil
	}
	all, err := d.services(ctx, nil)
	if err != nil {
		return nil, err
	}
	before, err := d.tasks(ctx, existing...)
	if err != nil {
		return nil, err
	}
	d.say("waiting for the nodes to find each other")
	return changes, (&rollout{Stack: d.Stack, all: all, auth: img.auth, timeout: timeout}).excusing(changes).await(ctx, awaited, before)
}

// replaceWith also forces new tasks, which is how they are told from the old.
func replaceWith(with swarm.ServiceSpec) func(*swarm.ServiceSpec) {
	return func(spec *swarm.ServiceSpec) {
		with.TaskTemplate.ForceUpdate = spec.TaskTemplate.ForceUpdate + 1
		*spec = with
	}
}

func (d *deployment) note(what string, remove func(context.Context) error) {
	d.say("made the %s", what)
	d.made = append(d.made, remove)
}

// abandon removes what this run has made. After Ctrl-C it all stays, for the
// next run to carry on from.
func (d *deployment) abandon(ctx context.Context, cause error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("stopped (%w); run this again to carry on", context.Cause(ctx))
	}
	if len(d.made) == 0 {
		return cause
	}
	ctx, cancel := context.WithTimeout(ctx, 3*stopGrace)
	defer cancel()
	for _, remove := range slices.Backward(d.made) {
		for err := remove(ctx); err != nil && !errdefs.IsNotFound(err); err = remove(ctx) {
			if pause(ctx) != nil {
				return errors.Join(cause, fmt.Errorf("it could not all be removed again; `docker stack rm %s` does that (%w)", d.name, err))
			}
		}
	}
	return fmt.Errorf("%w\nWhat this run made is removed again, but for the volumes", cause)
}

// lay finds or makes the network and the secrets.
func (d *deployment) lay(ctx context.Context, img image) (f foundation, err error) {
	l, labels := d.layout, map[string]string{labelStack: d.name}
	if l.Secret != "" {
		if _, err := d.docker.SecretInspect(ctx, l.Secret, client.SecretInspectOptions{}); errdefs.IsNotFound(err) {
			return f, fmt.Errorf("the swarm has no secret %q; make it with `muster secret | docker secret create %[1]s -`, or leave --secret out", l.Secret)
		}
	}
	found, err := d.docker.NetworkInspect(ctx, l.network(), client.NetworkInspectOptions{Scope: "swarm"})
	if errdefs.IsNotFound(err) && l.Network != "" {
		return f, fmt.Errorf("the swarm has no network %q; make it with `docker network create --driver overlay %[1]s`, or leave --network out", l.Network)
	} else if errdefs.IsNotFound(err) {
		created, createErr := d.docker.NetworkCreate(ctx, l.network(), client.NetworkCreateOptions{Driver: "overlay", Attachable: true, Labels: labels})
		if createErr != nil {
			return f, createErr
		}
		d.note("network "+l.network(), func(ctx context.Context) error { return d.removeNetwork(ctx, created.ID) })
		// Swarm gives it a subnet a moment later.
		for tries := 0; tries < 40 && len(found.Network.IPAM.Config) == 0 && pause(ctx) == nil; tries++ {
			found, err = d.docker.NetworkInspect(ctx, created.ID, client.NetworkInspectOptions{Scope: "swarm"})
		}
	}
	if err != nil {
		return f, err
	}
	f = foundation{image: img, network: found.Network.ID}
	if subnets := found.Network.IPAM.Config; len(subnets) == 1 {
		f.subnet = subnets[0].Subnet.String()
	}
	if f.secret, err = d.secret(ctx, l.secret(), labels); err == nil {
		f.token, err = d.secret(ctx, l.token(), labels)
	}
	return f, err
}

func (d *deployment) secret(ctx context.Context, name string, labels map[string]string) (id string, err error) {
	found, err := d.docker.SecretInspect(ctx, name, client.SecretInspectOptions{})
	if !errdefs.IsNotFound(err) {
		return found.Secret.ID, err
	}
	created, err := d.docker.SecretCreate(ctx, client.SecretCreateOptions{Spec: swarm.SecretSpec{
		Annotations: swarm.Annotations{Name: name, Labels: labels}, Data: []byte(datadir.NewSecret() + "\n"),
	}})
	if err == nil {
		d.note("secret "+name, func(ctx context.Context) error {
			_, err := d.docker.SecretRemove(ctx, created.ID, client.SecretRemoveOptions{})
			return err
		})
	}
	return created.ID, err
}

// removeNetwork fails while a task is left on the network. Swarm itself would
// remove it then, and an engine would keep a copy under the same name.
func (d *deployment) removeNetwork(ctx context.Context, id string) error {
	tasks, err := d.docker.TaskList(ctx, client.TaskListOptions{})
	if err != nil {
		return err
	}
	for _, task := range tasks.Items {
		if slices.ContainsFunc(task.NetworksAttachments, func(a swarm.NetworkAttachment) bool { return a.Network.ID == id }) {
			return errors.New("the network is still in use")
		}
	}
	_, err = d.docker.NetworkRemove(ctx, id, client.NetworkRemoveOptions{})
	return err
}
