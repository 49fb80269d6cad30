package swarm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/docker/cli/cli/compose/convert"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// applier is one run of Apply.
type applier struct {
	*Stack
	file  StackFile
	prune bool
	// images has each name as it was first resolved, so that all services get the same.
	images map[string]image
}

// Apply does what `docker stack deploy` does, but replaces one task at a time. With
// prune, it also removes the services that the file lacks.
func (s *Stack) Apply(ctx context.Context, file StackFile, prune bool, options Options) error {
	a := &applier{Stack: s, file: file, prune: prune, images: map[string]image{}}
	changed, err := s.run(ctx, options, a.plan)
	if err != nil {
		return err
	}
	if !changed {
		s.say("each service of %s is as the file has it", s.name)
	}
	if options.DryRun {
		return nil
	}
	return s.confirmWhole(ctx, options.Timeout)
}

func (a *applier) plan(ctx context.Context, v view) (plan, error) {
	p := plan{mends: true, notes: slices.Clone(a.file.Notes)}
	namespace := convert.NewNamespace(a.name)
	networks, networkIDs, err := a.planNetworks(ctx, namespace)
	if err != nil {
		return p, err
	}
	files, err := a.planFiles(ctx, namespace)
	if err != nil {
		return p, err
	}
	p.objects = slices.Concat(files, networks)
	for _, o := range keep(networks, func(o object) bool { return o.differs }) {
		p.notes = append(p.notes, "the network "+o.name+" has other options than the file, and keeps them, since Swarm cannot change a network; give it a new `name:`")
	}

	specs, err := convert.Services(ctx, namespace, a.file.config, withPlanned{a.docker, a.Stack, files})
	if err != nil {
		return p, err
	}
	inFile := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := specs[name]
		inFile[spec.Name] = true
		// Swarm stores a network by its ID.
		for i, attachment := range spec.TaskTemplate.Networks {
			spec.TaskTemplate.Networks[i].Target = cmp.Or(networkIDs[attachment.Target], attachment.Target)
		}
		c, err := a.planService(ctx, v, spec)
		if err != nil {
			return p, err
		}
		p.changes = append(p.changes, c)
	}

	for _, service := range keep(v.services, func(service swarm.Service) bool { return !inFile[service.Spec.Name] }) {
		if a.prune {
			p.prune = append(p.prune, service)
		} else {
			p.notes = append(p.notes, service.Spec.Name+" is not in the file, and stays; --prune removes it")
		}
	}
	return p, nil
}

func (a *applier) planService(ctx context.Context, v view, spec swarm.ServiceSpec) (change, error) {
	for _, c := range spec.TaskTemplate.Placement.Constraints {
		if err := checkConstraint(c); err != nil {
			return change{}, fmt.Errorf("%s: the constraint %w", spec.Name, err)
		}
	}
	name := imageOf(spec)
	img, resolved := a.images[name]
	if !resolved {
		var err error
		if img, err = a.resolve(ctx, v, name); err != nil {
			return change{}, fmt.Errorf("%s: %w", spec.Name, err)
		}
		// `docker stack deploy` leaves a tag that no registry has as it is. With the ID in
		// its place, a later one would restart every task at once.
		if img.local && !isShortID(name, img.id) {
			img.ref = withTag(name)
		}
		a.images[name] = img
	}
	c, err := a.newChange(ctx, v, spec, img, nil)
	if err == nil && c.needed() && replicas(spec) > 0 && len(eligible(v.hosts, c.target.TaskTemplate.Placement)) == 0 {
		err = fmt.Errorf("%s: no host is active, has its image's platform and meets its constraints %q; check `docker node ls` and the hosts' labels",
			spec.Name, spec.TaskTemplate.Placement.Constraints)
	}
	return c, err
}

// planNetworks returns the networks that the stack owns, and the ID of each network that exists.
func (a *applier) planNetworks(ctx context.Context, namespace convert.Namespace) ([]object, map[string]string, error) {
	used := map[string]struct{}{}
	for _, service := range a.file.config.Services {
		for name := range service.Networks {
			used[name] = struct{}{}
		}
		if len(service.Networks) == 0 {
			used["default"] = struct{}{}
		}
	}
	owned, external := convert.Networks(namespace, a.file.config.Networks, used)

	var objects []object
	ids := map[string]string{}
	for _, name := range slices.Concat(external, slices.Sorted(maps.Keys(owned))) {
		found, err := a.findNetwork(ctx, name)
		if err != nil {
			return nil, nil, err
		}
		ids[name] = found.ID
		options, isOwned := owned[name]
		switch {
		case isOwned:
			options.Driver = cmp.Or(options.Driver, "overlay")
			objects = append(objects, a.networkObject(name, options, found))
		case found.ID == "" && container.NetworkMode(name).IsUserDefined():
			return nil, nil, fmt.Errorf("the swarm has no network %q, which the file calls external; make it with `docker network create --driver overlay %[1]s`", name)
		}
	}
	return objects, ids, nil
}

// planFiles returns the secrets and configs that the stack owns.
func (a *applier) planFiles(ctx context.Context, namespace convert.Namespace) ([]object, error) {
	secrets, err := convert.Secrets(namespace, a.file.config.Secrets)
	if err != nil {
		return nil, fmt.Errorf("a secret of the file cannot be read: %w", err)
	}
	configs, err := convert.Configs(namespace, a.file.config.Configs)
	if err != nil {
		return nil, fmt.Errorf("a config of the file cannot be read: %w", err)
	}
	var objects []object
	for _, spec := range secrets {
		found, err := a.findSecret(ctx, spec.Name)
		if err != nil {
			return nil, err
		}
		o := a.secretObject(spec, found)
		if o.exists {
			o.ensure = func(ctx context.Context) error { return a.compareSecret(ctx, spec) }
		}
		objects = append(objects, o)
	}
	for _, spec := range configs {
		o, err := a.configObject(ctx, spec)
		if err != nil {
			return nil, err
		}
		objects = append(objects, o)
	}
	slices.SortFunc(objects, func(a, b object) int { return cmp.Compare(a.name, b.name) })
	return objects, nil
}

// withPlanned is the manager as it will be once some secrets and configs are made. Docker's
// converter looks each one up, and a plan comes before anything is made.
type withPlanned struct {
	client.APIClient
	stack   *Stack
	objects []object
}

func (w withPlanned) planned(kind string) []object {
	return keep(w.objects, func(o object) bool { return o.kind == kind && !o.exists })
}

func (w withPlanned) SecretList(ctx context.Context, options client.SecretListOptions) (client.SecretListResult, error) {
	list, err := ask(ctx, w.stack, func(ctx context.Context) (client.SecretListResult, error) {
		return w.APIClient.SecretList(ctx, options)
	})
	for _, o := range w.planned("secret") {
		list.Items = append(list.Items, swarm.Secret{Spec: swarm.SecretSpec{Annotations: swarm.Annotations{Name: o.name}}})
	}
	return list, err
}

func (w withPlanned) ConfigList(ctx context.Context, options client.ConfigListOptions) (client.ConfigListResult, error) {
	list, err := ask(ctx, w.stack, func(ctx context.Context) (client.ConfigListResult, error) {
		return w.APIClient.ConfigList(ctx, options)
	})
	for _, o := range w.planned("config") {
		list.Items = append(list.Items, swarm.Config{Spec: swarm.ConfigSpec{Annotations: swarm.Annotations{Name: o.name}}})
	}
	return list, err
}
