package swarm

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// This file has the requests to the manager that several commands share.

// Labels that Docker gives to the services of a stack.
const (
	labelStack = "com.docker.stack.namespace"
	labelImage = "com.docker.stack.image" // the image as the user named it
)

func labelled(key, value string) client.Filters { return client.Filters{}.Add("label", key+"="+value) }

// listServices returns the services that run containers, by name.
func (s *Stack) listServices(ctx context.Context, filters client.Filters) ([]swarm.Service, error) {
	list, err := ask(ctx, s, func(ctx context.Context) (client.ServiceListResult, error) {
		return s.docker.ServiceList(ctx, client.ServiceListOptions{Filters: filters})
	})
	services := slices.DeleteFunc(list.Items, func(service swarm.Service) bool { return service.Spec.TaskTemplate.ContainerSpec == nil })
	slices.SortFunc(services, func(a, b swarm.Service) int { return compareNames(a.Spec.Name, b.Spec.Name) })
	return services, err
}

// compareNames sorts by the alphabet, but puts node10 after node9.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(
		cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)),
		cmp.Compare(len(a), len(b)),
		cmp.Compare(a, b),
	)
}

// listTasks returns tasks, ended ones too, oldest first. A label is that of their service.
func (s *Stack) listTasks(ctx context.Context, filters client.Filters) ([]swarm.Task, error) {
	list, err := ask(ctx, s, func(ctx context.Context) (client.TaskListResult, error) {
		return s.docker.TaskList(ctx, client.TaskListOptions{Filters: filters})
	})
	slices.SortFunc(list.Items, func(a, b swarm.Task) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return list.Items, err
}

// listHosts returns what Docker calls the swarm's nodes, by name.
func (s *Stack) listHosts(ctx context.Context) ([]swarm.Node, error) {
	list, err := ask(ctx, s, func(ctx context.Context) (client.NodeListResult, error) {
		return s.docker.NodeList(ctx, client.NodeListOptions{})
	})
	slices.SortFunc(list.Items, func(a, b swarm.Node) int {
		return cmp.Or(cmp.Compare(a.Description.Hostname, b.Description.Hostname), cmp.Compare(a.ID, b.ID))
	})
	return list.Items, err
}

func (s *Stack) inspectService(ctx context.Context, name string) (swarm.Service, error) {
	found, err := ask(ctx, s, func(ctx context.Context) (client.ServiceInspectResult, error) {
		return s.docker.ServiceInspect(ctx, name, client.ServiceInspectOptions{})
	})
	return found.Service, err
}

// createService makes a service, and returns it as Swarm has filled it in.
func (s *Stack) createService(ctx context.Context, spec swarm.ServiceSpec, auth string) (swarm.Service, error) {
	err := create(ctx, s, func(ctx context.Context) (client.ServiceCreateResult, error) {
		return s.docker.ServiceCreate(ctx, client.ServiceCreateOptions{Spec: spec, EncodedRegistryAuth: auth})
	})
	if err != nil {
		return swarm.Service{}, err
	}
	return s.inspectService(ctx, spec.Name)
}

// updateService replaces a service's spec, and returns it as Swarm has filled it in.
// With no auth, the service keeps the credentials that it has.
func (s *Stack) updateService(ctx context.Context, spec swarm.ServiceSpec, auth string) (swarm.Service, error) {
	_, err := ask(ctx, s, func(ctx context.Context) (result client.ServiceUpdateResult, err error) {
		// Swarm writes to a service too as it updates it, so a version is soon out of date.
		for range 5 {
			var found client.ServiceInspectResult
			found, err = s.docker.ServiceInspect(ctx, spec.Name, client.ServiceInspectOptions{})
			if err != nil {
				break
			}
			options := client.ServiceUpdateOptions{Version: found.Service.Version, Spec: spec, EncodedRegistryAuth: auth}
			result, err = s.docker.ServiceUpdate(ctx, found.Service.ID, options)
			if err == nil || !strings.Contains(err.Error(), "out of sequence") {
				break
			}
		}
		return result, err
	})
	if err != nil {
		return swarm.Service{}, err
	}
	return s.inspectService(ctx, spec.Name)
}

func (s *Stack) removeService(ctx context.Context, id string) error {
	return remove(ctx, s, func(ctx context.Context) (client.ServiceRemoveResult, error) {
		return s.docker.ServiceRemove(ctx, id, client.ServiceRemoveOptions{})
	})
}

func (s *Stack) inspectConfig(ctx context.Context, name string) (swarm.Config, error) {
	found, err := ask(ctx, s, func(ctx context.Context) (client.ConfigInspectResult, error) {
		return s.docker.ConfigInspect(ctx, name, client.ConfigInspectOptions{})
	})
	return found.Config, err
}

func (s *Stack) removeConfig(ctx context.Context, id string) error {
	return remove(ctx, s, func(ctx context.Context) (client.ConfigRemoveResult, error) {
		return s.docker.ConfigRemove(ctx, id, client.ConfigRemoveOptions{})
	})
}

// create is ask for a request that makes something with a unique name. If a repeat
// finds the name taken, an earlier try went through and only its answer was lost.
func create[T any](ctx context.Context, s *Stack, request func(context.Context) (T, error)) error {
	tries := 0
	_, err := ask(ctx, s, func(ctx context.Context) (T, error) {
		tries++
		return request(ctx)
	})
	if tries > 1 && exists(err) {
		return nil
	}
	return err
}

// remove is ask for a request that removes something, which may be gone already.
func remove[T any](ctx context.Context, s *Stack, request func(context.Context) (T, error)) error {
	_, err := ask(ctx, s, request)
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
