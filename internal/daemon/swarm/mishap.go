package swarm

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"

	"github.com/muster/muster/internal/datadir"
)

// isMishap reports whether a new task has ended in a way that a busy engine brings about,
// whatever the image. Swarm starts another, which has until the timeout to pass the gate.
func isMishap(t swarm.Task, failure string) bool {
	// The engine's agent cancels its own work on a task when that task's desired state changes.
	cancelled := strings.HasSuffix(t.Status.Err, context.Canceled.Error())
	// Swarm stops waiting for the old task once its host has missed some heartbeats.
	overlapped := strings.Contains(failure, datadir.ErrLocked.Error())
	return t.ID != "" && (cancelled || overlapped)
}

// neverBegan reports whether the engine gave a task up before its program ran.
// Only the error's text tells a container that did not start from one that crashed.
func neverBegan(t swarm.Task) bool {
	return t.Status.State == swarm.TaskStateRejected || strings.HasPrefix(t.Status.Err, "starting container failed")
}

// isFalseStart reports whether a task never began, and the next in its slot could pass the gate in time.
func isFalseStart(v view, t swarm.Task, timeLeft time.Duration) bool {
	if policy := t.Spec.RestartPolicy; policy != nil {
		tooLate := policy.Delay != nil && *policy.Delay > timeLeft/2
		if tooLate || policy.Condition == swarm.RestartPolicyConditionNone {
			return false
		}
	}
	// With start-first, Swarm pauses its update at the failure, and never stops the old task.
	oldStays := slices.ContainsFunc(v.tasks, func(old swarm.Task) bool {
		return slotOf(old) == slotOf(t) && current(old) && !same(old.Spec, t.Spec)
	})
	return neverBegan(t) && !oldStays
}

// forgivesStart reports whether a task's end is the first false start of its slot and spec, and
// notes it. A busy engine fails a start now and then, as when it cannot mount the secrets.
// A bad spec fails every time. Swarm's history cannot do the counting, since it may hold one task.
func (r *rollout) forgivesStart(v view, t swarm.Task, timeLeft time.Duration) bool {
	key := slotOf(t) + encode(t.Spec)
	if !isFalseStart(v, t, timeLeft) || slices.Contains(r.falseStarts, key) {
		return false
	}
	r.falseStarts = append(r.falseStarts, key)
	return true
}

// failedStart tells of the last task of t's slot that never began, or returns "".
// In a loop of those, t itself is waiting for its turn or is "starting", and there is no output to show.
func failedStart(v view, t swarm.Task) string {
	if t.Status.State == swarm.TaskStateRunning {
		return ""
	}
	for _, other := range slices.Backward(v.tasks) {
		if slotOf(other) == slotOf(t) && same(other.Spec, t.Spec) && neverBegan(other) {
			return "\nThe last try to start it failed: " + other.Status.Err
		}
	}
	return ""
}
