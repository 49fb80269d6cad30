package swarm

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

// labelNode, as true or false, says whether a service is a node.
const labelNode = "muster.node"

// firstReportWithin is how soon after its start a node has reported its state.
const firstReportWithin = 5 * time.Second

// hadTimeToReport reports whether a task would have written a state by now, if it were a node.
func hadTimeToReport(t swarm.Task, now time.Time) bool {
	age := now.Sub(t.UpdatedAt)
	if t.Status.State == swarm.TaskStateStarting {
		// That state begins before the container does, and lasts until it is healthy.
		return age > 3*firstReportWithin
	}
	return t.Status.State == swarm.TaskStateRunning && age > firstReportWithin
}

// kind is what a service is to the cluster.
type kind int

const (
	application kind = iota
	node
	// presumedNode is set up as a node, but has reported no state. It counts
	// as one: to overlook a node that is down would let a second be stopped.
	presumedNode
)

// evidence is what is known of one service.
type evidence struct {
	spec     swarm.ServiceSpec
	earlier  *swarm.ServiceSpec // the spec before its last update
	reported bool               // one of its tasks has written a state
	silent   bool               // one has run for firstReportWithin, and has written none
}

// classify tells the nodes from the applications. Settings alone cannot: a node may get
// all of its own from a Docker config, and an application may share the nodes' variables.
func classify(services []evidence) []kind {
	proven := func(e evidence) bool {
		return e.spec.Labels[labelNode] == "true" || e.spec.Labels[labelHeldNode] != "" || e.reported
	}
	hasTwin := func(spec swarm.ServiceSpec) bool {
		return slices.ContainsFunc(services, func(other evidence) bool { return proven(other) && sameProgram(spec, other.spec) })
	}
	kinds := make([]kind, len(services))
	for i, e := range services {
		label, isLabelled := e.spec.Labels[labelNode]
		twin := hasTwin(e.spec)
		wasTwin := e.earlier != nil && e.earlier.TaskTemplate.ContainerSpec != nil && hasTwin(*e.earlier)
		switch {
		case isLabelled && label != "true":
			kinds[i] = application
		case proven(e):
			kinds[i] = node
		case (twin || wasTwin) && looksLikeNode(e.spec):
			kinds[i] = presumedNode
		case e.silent:
			kinds[i] = application
		case twin || looksLikeNode(e.spec):
			kinds[i] = presumedNode
		default:
			kinds[i] = application
		}
	}
	return kinds
}

// looksLikeNode reports whether a service has settings that only a node needs.
func looksLikeNode(spec swarm.ServiceSpec) bool {
	container := spec.TaskTemplate.ContainerSpec
	for _, variable := range container.Env {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "MUSTER_SEED") || name == "MUSTER_CONFIG" || name == "MUSTER_INVITE_FILE" {
			return true
		}
	}
	words := commandWords(spec)
	runs := slices.Index(words, "run")
	if runs < 0 || runs > 0 && path.Base(words[runs-1]) != "muster" {
		return false
	}
	return runs > 0 || hasFlag(spec, "seed") || hasFlag(spec, "config") || hasFlag(spec, "invite-file")
}

// hasNodeVariable reports whether a service has a variable of Muster's that no client of the API needs.
func hasNodeVariable(spec swarm.ServiceSpec) bool {
	return slices.ContainsFunc(spec.TaskTemplate.ContainerSpec.Env, func(variable string) bool {
		return strings.HasPrefix(variable, "MUSTER_") && !strings.HasPrefix(variable, "MUSTER_API")
	})
}

// commandWords returns the words of a service's command, those inside `sh -c` too.
func commandWords(spec swarm.ServiceSpec) []string {
	container := spec.TaskTemplate.ContainerSpec
	return strings.Fields(strings.Join(slices.Concat(container.Command, container.Args), " "))
}

func hasFlag(spec swarm.ServiceSpec, name string) bool {
	return slices.ContainsFunc(commandWords(spec), func(word string) bool {
		return word == "--"+name || strings.HasPrefix(word, "--"+name+"=")
	})
}

// sameProgram reports whether two services run one image with one subcommand.
func sameProgram(a, b swarm.ServiceSpec) bool {
	subcommand := func(spec swarm.ServiceSpec) []string {
		words := commandWords(spec)
		return words[:min(len(words), len(spec.TaskTemplate.ContainerSpec.Command)+1)]
	}
	return imageOf(a) == imageOf(b) && slices.Equal(subcommand(a), subcommand(b))
}
