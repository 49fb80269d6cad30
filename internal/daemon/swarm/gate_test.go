package swarm

import (
	"testing"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"

	. "github.com/muster/muster/internal/testkit"
)

func TestWhatKeepsAClusterFromBeingWhole(t *testing.T) {
	a := serviceOf("a", "muster:v1")
	problem := func(nodes ...Member) string {
		text, _ := flaw(nodes)
		return text
	}
	Equal(t, problem(readyNode(a, 1, "a2"), readyNode(a, 2, "a1")), "")
	// A peer from outside the stack does not stand in for one of its own.
	Equal(t, problem(readyNode(a, 1, "a2"), readyNode(a, 2, "x")), "a2 is not connected to a1")
	Equal(t, problem(readyNode(a, 1, "a1"), readyNode(a, 1, "a1")), "a1 and a1 have the same key")
}

func TestAGate(t *testing.T) {
	old, next := serviceOf("a", "muster:v1"), serviceOf("a", "muster:v2")
	g := gate{
		watched: []swarm.Service{next}, outgoing: []swarm.Task{taskOf(old, 1), taskOf(old, 2)},
		excused: nobody, mayEnd: func(swarm.Task) bool { return false },
	}
	judge := func(members ...Member) verdict { return g.judge(view{members: members}) }

	Equal(t, judge(readyNode(old, 1, "a2"), readyNode(old, 2, "a1")).problem, "a: Swarm has not replaced its old task")
	Equal(t, judge(readyNode(old, 1, "a2"), readyNode(next, 2, "a1")).problem, "")
	Contains(t, judge(readyNode(old, 1), unready(readyNode(next, 2)), readyNode(old, 2)).problem, "has not taken over")

	t.Log("the new task is blamed, though the old one is unready without it")
	Equal(t, judge(unready(readyNode(old, 1)), unready(readyNode(next, 2))).culprit.ID, taskOf(next, 2).ID)

	t.Log("a task that ends is final, unless Swarm stopped it")
	v := view{members: []Member{readyNode(old, 1, "a2"), readyNode(next, 2, "a1")}, tasks: []swarm.Task{taskOf(next, 2)}}
	for state, final := range map[swarm.TaskState]bool{
		swarm.TaskStateFailed: true, swarm.TaskStateRejected: true, swarm.TaskStateComplete: true, swarm.TaskStateShutdown: false,
	} {
		v.tasks[0].Status.State = state
		Equal(t, g.judge(v).final, final)
	}

	t.Log("one tag that names two builds")
	newer := readyNode(next, 2, "a1")
	newer.Version = "v9"
	Contains(t, judge(readyNode(next, 1, "a2"), newer).problem, "load the same image on each host")
}

func TestANodeIsNotLetOffCatchingUpWhileAPeerIsUp(t *testing.T) {
	a, b := serviceOf("a", "muster:v1"), serviceOf("b", "muster:v2")
	g := gate{excused: func(m Member) bool { return m.Service == "b" }}
	lone := unready(readyNode(a, 1))
	Equal(t, g.judge(view{members: []Member{lone, unready(readyNode(b, 1))}}).problem, "")
	Equal(t, g.judge(view{members: []Member{lone, readyNode(b, 1)}}).problem, "a1: it is not ready")
}

func TestWhatANewTaskHasLostIsToldWithItsCause(t *testing.T) {
	member := func(id, host, volume string) Member {
		service := serviceOf("a", id+host+volume)
		if volume != "" {
			service.Spec.TaskTemplate.ContainerSpec.Mounts = []mount.Mount{{Source: volume, Target: "/data"}}
		}
		m := readyNode(service, 1)
		m.ID, m.Host = id, host
		return m
	}
	old := member("X", "host1", "data")
	restarted := old
	restarted.Task = "another"
	Equal(t, moved(old, restarted), "")
	Contains(t, moved(old, member("Y", "host2", "data")), "a new ID, Y in place of X", "moved from host1 to host2")
	Contains(t, moved(old, member("X", "host2", "data")), "moved from host1 to host2")
	Contains(t, moved(old, member("Y", "host1", "other")), "a new ID", "from [data:/data] to [other:/data]")
	Contains(t, moved(old, member("Y", "host1", "data")), "its data folder is not on its volume")
	Contains(t, moved(member("X", "host1", ""), member("Y", "host1", "")), "no named volume")
}

func TestARollbackWaitsForNodesThatAreStillJoining(t *testing.T) {
	a, b := serviceOf("a", "muster:v1"), serviceOf("b", "muster:v1")
	lonely := []Member{unready(readyNode(a, 1)), unready(readyNode(b, 1))}
	Equal(t, stillJoining(lonely, nil), true)
	Equal(t, stillJoining([]Member{readyNode(a, 1, "b1"), readyNode(b, 1, "a1")}, nil), false)

	t.Log("but not if one was down before, or does not run")
	Equal(t, stillJoining(lonely, map[string]bool{"b": true}), false)
	lonely[1].ID = ""
	Equal(t, stillJoining(lonely, nil), false)
}
