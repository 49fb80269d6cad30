package swarm

import (
	"fmt"
	"strings"

	"github.com/moby/moby/api/types/swarm"

	"github.com/muster/muster/internal/statelog"
)

func digestOf(digit string) string { return "sha256:" + strings.Repeat(digit, 64) }

// serviceOf returns a service with one replica. A word with = is a variable, and any other is an argument.
func serviceOf(name, image string, words ...string) swarm.Service {
	container := &swarm.ContainerSpec{Image: image}
	for _, word := range words {
		if strings.Contains(word, "=") && !strings.HasPrefix(word, "-") {
			container.Env = append(container.Env, word)
		} else {
			container.Args = append(container.Args, word)
		}
	}
	return swarm.Service{ID: name, Spec: swarm.ServiceSpec{
		Annotations:  swarm.Annotations{Name: name, Labels: map[string]string{}},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: container},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{}},
	}}
}

func taskOf(service swarm.Service, slot int) swarm.Task {
	return swarm.Task{
		ID: fmt.Sprint(service.ID, slot, imageOf(service.Spec)), ServiceID: service.ID, Slot: slot, Spec: service.Spec.TaskTemplate,
		DesiredState: swarm.TaskStateRunning, Status: swarm.TaskStatus{State: swarm.TaskStateRunning},
	}
}

// readyNode returns a node whose ID is its service's name and its slot, such as a1.
func readyNode(service swarm.Service, slot int, sees ...string) Member {
	t, id := taskOf(service, slot), fmt.Sprint(service.ID, slot)
	return Member{
		Service: service.Spec.Name, Task: t.ID, ID: id, Image: imageOf(service.Spec), Ready: true,
		name: id, isNode: true, task: t, state: statelog.State{Peers: sees},
	}
}

func unready(m Member) Member {
	m.Ready, m.Problem = false, "it is not ready"
	return m
}
