package swarm

import (
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	. "github.com/muster/muster/internal/testkit"
)

const busyEngine = "starting container failed: unable to remount dir as readonly: device or resource busy"

func endedTask(service swarm.Service, slot int, state swarm.TaskState, err string) swarm.Task {
	t := taskOf(service, slot)
	t.DesiredState, t.Status = swarm.TaskStateShutdown, swarm.TaskStatus{State: state, Err: err}
	return t
}

func TestOnlyTheEnginesOwnFailuresGetAnotherTry(t *testing.T) {
	endedWith := func(err string) swarm.Task { return swarm.Task{ID: "t", Status: swarm.TaskStatus{Err: err}} }
	crashed := endedWith("task: non-zero exit (1)")
	Equal(t, isMishap(endedWith("failed to get config descriptor: context canceled"), ""), true)
	Equal(t, isMishap(crashed, "| muster: /data: another node is using this data folder; stop that node"), true)
	Equal(t, isMishap(crashed, "| worker: context canceled"), false)
	Equal(t, isMishap(swarm.Task{}, "another node is using this data folder"), false)
}

func TestATaskThatNeverBeganGetsOneMoreTry(t *testing.T) {
	old, next := serviceOf("a", "muster:v1"), serviceOf("a", "muster:v2")
	r := new(rollout)
	forgives := func(task swarm.Task) bool { return r.forgivesStart(view{}, task, time.Minute) }
	Equal(t, forgives(endedTask(next, 1, swarm.TaskStateFailed, "task: non-zero exit (1)")), false)
	Equal(t, forgives(endedTask(next, 1, swarm.TaskStateFailed, busyEngine)), true)
	Equal(t, forgives(endedTask(next, 1, swarm.TaskStateFailed, busyEngine)), false)

	t.Log("another slot has a try of its own, and so has the rollback")
	Equal(t, forgives(endedTask(next, 2, swarm.TaskStateRejected, "network sandbox join failed")), true)
	Equal(t, forgives(endedTask(old, 1, swarm.TaskStateFailed, busyEngine)), true)
}

func TestATryThatCannotHelpIsNotWaitedFor(t *testing.T) {
	old, next := serviceOf("a", "muster:v1"), serviceOf("a", "muster:v2")
	waits := func(policy swarm.RestartPolicy, others ...swarm.Task) bool {
		task := endedTask(next, 1, swarm.TaskStateFailed, busyEngine)
		task.Spec.RestartPolicy = &policy
		return isFalseStart(view{tasks: others}, task, time.Minute)
	}
	Equal(t, waits(swarm.RestartPolicy{Delay: new(5 * time.Second)}, taskOf(old, 2)), true)
	Equal(t, waits(swarm.RestartPolicy{Delay: new(time.Minute)}), false)
	Equal(t, waits(swarm.RestartPolicy{Condition: swarm.RestartPolicyConditionNone}), false)
	Equal(t, waits(swarm.RestartPolicy{}, taskOf(old, 1)), false)
}

func TestATimeoutTellsWhyATaskNeverBegins(t *testing.T) {
	a := serviceOf("a", "muster:v1")
	v := view{tasks: []swarm.Task{endedTask(a, 1, swarm.TaskStateFailed, busyEngine), endedTask(a, 2, swarm.TaskStateRejected, "another slot's")}}
	next := taskOf(a, 1)
	Equal(t, failedStart(v, next), "")
	for _, state := range []swarm.TaskState{swarm.TaskStateReady, swarm.TaskStateStarting} {
		next.Status.State = state
		Contains(t, failedStart(v, next), busyEngine)
	}
}
