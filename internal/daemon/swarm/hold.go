package swarm

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

// Swarm has no request for "replace one task". But its updater sleeps for the update
// delay after each task, and starts afresh, with the next task, whenever the spec
// changes. So a service is held by a delay that never ends, and each change of a label
// moves it on by one task. If the command is killed, the service just stays held.
const endlessDelay = 100_000 * time.Hour

// These labels are on a service from its turn until the whole rollout is done.
// They are how a second run knows what an interrupted one must still undo.
const (
	labelPreviousSpec = "muster.previous-spec"
	labelUpdateConfig = "muster.update-config" // the service's own, to put back
	labelStep         = "muster.step"
	// labelHeldNode keeps a node from passing for an application while it runs an image that hangs.
	labelHeldNode = "muster.held-node"
	// labelUntried is on a service that the rollout has made.
	labelUntried = "muster.untried"

	// Earlier versions of the command kept only the image.
	labelPreviousImage = "muster.previous-image"
	labelPreviousTag   = "muster.previous-tag"
)

func unfinished(spec swarm.ServiceSpec) bool {
	return spec.Labels[labelPreviousSpec] != "" || spec.Labels[labelPreviousImage] != ""
}

func untried(spec swarm.ServiceSpec) bool { return spec.Labels[labelUntried] != "" }

// held returns the spec that has Swarm replace one more task by one of spec.
func held(spec, previous swarm.ServiceSpec, is kind) swarm.ServiceSpec {
	hold := &swarm.UpdateConfig{Parallelism: 1, Order: swarm.UpdateOrderStopFirst, FailureAction: swarm.UpdateFailureActionPause}
	if hasSeveralTasks(spec) || hasSeveralTasks(previous) {
		hold.Delay = endlessDelay
	}
	// Two nodes cannot share a data folder. An application may start first, if it asks to.
	if is == application && spec.UpdateConfig != nil {
		hold.Order = spec.UpdateConfig.Order
	}
	spec = clone(spec)
	spec.Labels[labelPreviousSpec] = encode(previous)
	spec.Labels[labelUpdateConfig] = encode(spec.UpdateConfig)
	spec.Labels[labelStep] = rand.Text()
	if is == node {
		spec.Labels[labelHeldNode] = "true"
	}
	spec.UpdateConfig = hold
	return spec
}

// released returns the spec that a service is to have once it is no longer held.
func released(spec swarm.ServiceSpec) (swarm.ServiceSpec, error) {
	spec = clone(spec)
	if saved, ok := spec.Labels[labelUpdateConfig]; ok {
		spec.UpdateConfig = nil
		if err := json.Unmarshal([]byte(saved), &spec.UpdateConfig); err != nil {
			return spec, damagedLabel(spec, labelUpdateConfig, err)
		}
	}
	for _, label := range []string{labelPreviousSpec, labelUpdateConfig, labelStep, labelHeldNode, labelUntried, labelPreviousImage, labelPreviousTag} {
		delete(spec.Labels, label)
	}
	return spec, nil
}

// beforeRollout returns the spec that an unfinished service is rolled back to.
func beforeRollout(spec swarm.ServiceSpec) (previous swarm.ServiceSpec, err error) {
	saved, ok := spec.Labels[labelPreviousSpec]
	if !ok {
		previous, err = released(spec)
		setImage(&previous, image{name: spec.Labels[labelPreviousTag], ref: spec.Labels[labelPreviousImage]})
		return previous, err
	}
	err = json.Unmarshal([]byte(saved), &previous)
	if err != nil || previous.Name != spec.Name || previous.TaskTemplate.ContainerSpec == nil {
		return previous, damagedLabel(spec, labelPreviousSpec, err)
	}
	return clone(previous), nil
}

func damagedLabel(spec swarm.ServiceSpec, label string, cause error) error {
	return fmt.Errorf("the label %s of %s is damaged (%v); remove it with `docker service update --label-rm %[1]s %[2]s`", label, spec.Name, fmt.Sprint(cause))
}

// clone returns a deep copy, whose labels can be written to.
func clone(spec swarm.ServiceSpec) swarm.ServiceSpec {
	var copied swarm.ServiceSpec
	_ = json.Unmarshal([]byte(encode(spec)), &copied) // never fails
	if copied.Labels == nil {
		copied.Labels = map[string]string{}
	}
	return copied
}

func encode(apiValue any) string {
	encoded, _ := json.Marshal(apiValue) // never fails for the API's own types
	return string(encoded)
}
