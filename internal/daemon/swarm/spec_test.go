package swarm

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/swarm"

	. "github.com/muster/muster/internal/testkit"
)

func TestWhatSwarmFillsInIsNoChange(t *testing.T) {
	asked := serviceOf("a", "muster:v1").Spec
	asked.TaskTemplate.RestartPolicy = &swarm.RestartPolicy{}
	asked.UpdateConfig = &swarm.UpdateConfig{Parallelism: 1}

	stored := clone(asked)
	stored.TaskTemplate.Runtime, stored.TaskTemplate.ForceUpdate, stored.TaskTemplate.ContainerSpec.Isolation = "container", 3, "default"
	stored.TaskTemplate.RestartPolicy = &swarm.RestartPolicy{Condition: "any", MaxAttempts: new(uint64)}
	stored.TaskTemplate.Placement = &swarm.Placement{Platforms: []swarm.Platform{{OS: "linux"}}}
	stored.UpdateConfig = &swarm.UpdateConfig{Parallelism: 1, Order: "stop-first", FailureAction: "pause"}
	stored.EndpointSpec = &swarm.EndpointSpec{Mode: "vip"}
	stored.Mode.Replicated.Replicas = new(uint64(1))
	Equal(t, fmt.Sprint(compare(stored, asked)), fmt.Sprint(difference{}))

	// A zero that was asked for is not the default.
	asked.TaskTemplate.RestartPolicy.Delay = new(time.Duration)
	Equal(t, compare(stored, asked).replaces, true)
}

func TestADifferenceIsToldWithoutValues(t *testing.T) {
	from := serviceOf("a", "muster:v1", "GONE=1", "KEPT=1", "PASSWORD=old").Spec
	to := serviceOf("a", "muster:v1", "KEPT=1", "NEW=1", "PASSWORD=new", "run").Spec
	to.EndpointSpec = &swarm.EndpointSpec{Ports: []swarm.PortConfig{{TargetPort: 80, PublishedPort: 8080}}}
	d := compare(from, to)
	Equal(t, strings.Join(d.details, "; "), "adds NEW; changes PASSWORD; takes away GONE; adds the port 8080:80/tcp; changes Args")
	Equal(t, d.replaces && d.unseen, true)

	to = clone(from)
	to.Mode.Replicated.Replicas = new(uint64(2))
	Equal(t, fmt.Sprint(compare(from, to)), fmt.Sprint(difference{details: []string{"goes from 1 to 2 replicas"}}))
}

func TestAHeldServiceKnowsBothWaysOut(t *testing.T) {
	previous, target := serviceOf("a", "muster:v1").Spec, serviceOf("a", "muster:v2").Spec
	target.Mode.Replicated.Replicas = new(uint64(3))
	target.UpdateConfig = &swarm.UpdateConfig{Order: swarm.UpdateOrderStartFirst, FailureAction: swarm.UpdateFailureActionRollback}

	spec := held(target, previous, node)
	Equal(t, *spec.UpdateConfig, swarm.UpdateConfig{Parallelism: 1, Delay: endlessDelay, Order: "stop-first", FailureAction: "pause"})
	Equal(t, held(target, previous, application).UpdateConfig.Order, swarm.UpdateOrderStartFirst)
	Equal(t, encode(Must(released(spec))), encode(target))
	Equal(t, encode(Must(beforeRollout(spec))), encode(previous))

	spec.Labels[labelPreviousSpec] = "{}"
	_, err := beforeRollout(spec)
	Contains(t, fmt.Sprint(err), "--label-rm")
}

func TestAnUpgradeThatTheLastReleaseBeganIsCarriedOn(t *testing.T) {
	spec := serviceOf("a", digestOf("2")).Spec
	spec.Labels = map[string]string{labelImage: "muster:v2", "muster.previous-image": digestOf("1"), "muster.previous-tag": "muster:v1"}
	Equal(t, unfinished(spec), true)
	previous := Must(beforeRollout(spec))
	Equal(t, imageOf(previous), digestOf("1"))
	Equal(t, fmt.Sprint(previous.Labels), fmt.Sprint(map[string]string{labelImage: "muster:v1"}))
}

func TestSetReplacesBothSpellingsOfAList(t *testing.T) {
	edit := Variables{Set: []string{"MUSTER_TOPIC=b"}, Unset: []string{"MUSTER_SEEDS", "USER"}}
	got := edit.applyTo([]string{"USERS=1", "USER=1", "MUSTER_TOPICS=a", "MUSTER_SEED=x"})
	Equal(t, strings.Join(got, " "), "MUSTER_TOPIC=b USERS=1")

	flag, beaten := flagFor(serviceOf("a", "muster", "run", "--topic=a").Spec, "MUSTER_TOPICS")
	Equal(t, fmt.Sprint(flag, beaten), "topictrue")
}
