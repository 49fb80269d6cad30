package swarm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/swarm"
)

// Variables is a change to the variables of some services.
type Variables struct {
	Set      []string // NAME=VALUE
	Unset    []string
	Services []string // or none for all the nodes
}

// Set changes variables one task at a time, and keeps all else.
func (s *Stack) Set(ctx context.Context, edit Variables, options Options) error {
	s.reports.suspects = edit.Services
	changed, err := s.run(ctx, options, func(ctx context.Context, v view) (plan, error) {
		p := plan{mends: true}
		services, err := v.named(edit.Services)
		if err != nil {
			return p, err
		}
		for _, service := range services {
			c, err := s.planSet(ctx, v, service, edit)
			if err != nil {
				return p, err
			}
			p.changes = append(p.changes, c)
		}
		for _, name := range edit.Unset {
			if !slices.ContainsFunc(services, func(service swarm.Service) bool { return hasVariable(service.Spec, name) }) {
				p.notes = append(p.notes, "none of these services has the variable "+name)
			}
		}
		return p, nil
	})
	switch {
	case err != nil:
	case !changed:
		s.say("%s has those variables already", s.name)
	case !options.DryRun:
		s.say("%s has the new variables, and the cluster is whole", s.name)
	}
	return err
}

func (s *Stack) planSet(ctx context.Context, v view, service swarm.Service, edit Variables) (change, error) {
	target, err := released(service.Spec)
	if err != nil {
		return change{}, err
	}
	for _, variable := range edit.Set {
		name := variableName(variable)
		if flag, beaten := flagFor(target, name); beaten && v.isNode(target.Name) {
			return change{}, fmt.Errorf("%s has --%s in its command, and a flag beats %s; change the flag in the stack file, and run `muster swarm apply`", target.Name, flag, name)
		}
	}
	container := target.TaskTemplate.ContainerSpec
	edited := edit.applyTo(container.Env)
	_, isBehind := v.leftBehind(service)
	if slices.Equal(edited, slices.Sorted(slices.Values(container.Env))) && !unfinished(service.Spec) && !isBehind {
		return change{service: service, target: target}, nil
	}
	container.Env = edited

	running, err := s.imageToKeep(ctx, v, service)
	if err != nil {
		return change{}, err
	}
	return s.newChange(ctx, v, target, running, nil)
}

// applyTo returns the edited variables, sorted as `docker stack deploy` sorts them.
func (edit Variables) applyTo(env []string) []string {
	for _, name := range edit.Unset {
		env = withoutVariable(env, name)
	}
	for _, variable := range edit.Set {
		env = append(withoutVariable(env, variableName(variable)), variable)
	}
	return slices.Sorted(slices.Values(env))
}

func hasVariable(spec swarm.ServiceSpec, name string) bool {
	env := spec.TaskTemplate.ContainerSpec.Env
	return len(withoutVariable(env, name)) < len(env)
}

// withoutVariable also drops the other spelling of a list, such as MUSTER_TOPIC for
// MUSTER_TOPICS, since a node refuses both at once.
func withoutVariable(env []string, name string) []string {
	return keep(env, func(variable string) bool {
		other := variableName(variable)
		isTwin := strings.HasPrefix(name, "MUSTER_") && (other == name+"S" || other+"S" == name)
		return other != name && !isTwin
	})
}

// flagFor returns the flag in a service's command that sets the same as a variable.
func flagFor(spec swarm.ServiceSpec, variable string) (flag string, found bool) {
	setting, ok := strings.CutPrefix(variable, "MUSTER_")
	if !ok {
		return "", false
	}
	flag = strings.ToLower(strings.ReplaceAll(setting, "_", "-"))
	return first([]string{flag, strings.TrimSuffix(flag, "s")}, func(flag string) bool { return hasFlag(spec, flag) })
}
