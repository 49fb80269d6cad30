package swarm

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/moby/moby/api/types/swarm"
)

// current reports whether Swarm wants a task to run.
func current(t swarm.Task) bool {
	return t.DesiredState == swarm.TaskStateRunning || t.DesiredState == swarm.TaskStateReady
}

// started reports whether a task's container runs. A task with a health check is
// "starting" until that has passed.
func started(t swarm.Task) bool {
	return t.Status.State == swarm.TaskStateStarting || t.Status.State == swarm.TaskStateRunning
}

func ended(t swarm.Task) bool {
	return slices.Contains([]swarm.TaskState{
		swarm.TaskStateComplete, swarm.TaskStateShutdown, swarm.TaskStateFailed, swarm.TaskStateRejected, swarm.TaskStateOrphaned,
	}, t.Status.State)
}

// hasRun reports whether a task can have any output.
func hasRun(t swarm.Task) bool {
	hadContainer := t.Status.ContainerStatus != nil && t.Status.ContainerStatus.ContainerID != ""
	return started(t) || ended(t) && hadContainer
}

// finished reports whether a task has done its work, and is not meant to run again.
func finished(t swarm.Task) bool {
	policy := t.Spec.RestartPolicy
	runsOnce := policy != nil && policy.Condition != swarm.RestartPolicyConditionAny
	return runsOnce && t.Status.State == swarm.TaskStateComplete
}

// slotOf names the place that a task fills. Its replacement fills the same one.
func slotOf(t swarm.Task) string {
	if t.Slot == 0 { // a global service has one on each host
		return t.ServiceID + "@" + t.NodeID
	}
	return fmt.Sprint(t.ServiceID, ".", t.Slot)
}

// upToDate reports whether a task runs a spec that Swarm has filled in. Like Swarm, it
// does not hold a change of placement alone against a task.
func upToDate(t swarm.Task, spec swarm.ServiceSpec) bool {
	has, want := t.Spec, spec.TaskTemplate
	has.Placement, has.Runtime = want.Placement, want.Runtime
	return reflect.DeepEqual(has, want)
}

func isJob(spec swarm.ServiceSpec) bool {
	return spec.Mode.ReplicatedJob != nil || spec.Mode.GlobalJob != nil
}

// replicas returns how many tasks a replicated service has, and 0 for any other.
func replicas(spec swarm.ServiceSpec) int {
	switch mode := spec.Mode.Replicated; {
	case mode == nil:
		return 0
	case mode.Replicas == nil:
		return 1
	default:
		return int(*mode.Replicas)
	}
}

func hasSeveralTasks(spec swarm.ServiceSpec) bool {
	return spec.Mode.Global != nil || replicas(spec) > 1
}

func imageOf(spec swarm.ServiceSpec) string { return spec.TaskTemplate.ContainerSpec.Image }
