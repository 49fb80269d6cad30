package swarm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/moby/moby/api/types/swarm"
)

// gate is what must hold before the next task may be stopped.
type gate struct {
	// watched are the services that the rollout has written, as Swarm filled them in.
	// All of them count at each gate, since a bad image may fail late.
	watched []swarm.Service
	// outgoing has the tasks that were out of date. Swarm is to replace one of them.
	outgoing []swarm.Task
	// mayEnd reports whether the end of a new task is no cause for a rollback.
	mayEnd func(swarm.Task) bool
	// excused reports whether a member may be down.
	excused func(Member) bool
}

// verdict is what a gate makes of one view.
type verdict struct {
	problem string // or "" if the gate holds
	culprit swarm.Task
	// final is set if no wait can mend the problem.
	final bool
	// tasks names the tasks that were judged. If it changes, one has been restarted.
	tasks string
}

func (g gate) watches(service string) (swarm.Service, bool) {
	return first(g.watched, func(s swarm.Service) bool { return s.Spec.Name == service })
}

func (g gate) judge(v view) verdict {
	if failed := g.failure(v); failed.final {
		return failed
	}
	if problem := g.pendingReplacement(v); problem != "" {
		return verdict{problem: problem}
	}

	var counted []Member
	var result verdict
	for _, m := range v.members {
		_, watched := g.watches(m.Service)
		if (m.isNode || watched) && !g.excused(m) {
			counted = append(counted, m)
			result.tasks += m.Task
		}
	}
	nodes := keep(counted, func(m Member) bool { return m.isNode })
	if aloneAmongBroken(nodes, v.nodes()) {
		nodes[0].Ready = true
	}

	// A new task is the likelier cause of any trouble, so it is named first.
	isNew := func(m Member) bool {
		service, watched := g.watches(m.Service)
		return watched && m.Task != "" && upToDate(m.task, service.Spec)
	}
	applications := keep(counted, func(m Member) bool { return !m.isNode })
	if m, found := first(slices.Concat(keep(nodes, isNew), applications), func(m Member) bool { return !m.Ready }); found {
		result.problem, result.culprit = m.name+": "+m.Problem, m.task
		return result
	}
	if problem, m := flaw(nodes); problem != "" {
		result.problem, result.culprit = problem, m.task
		return result
	}
	if problem := mixedBuilds(keep(nodes, isNew)); problem != "" {
		return verdict{problem: problem, final: true}
	}
	return result
}

// failure finds a new task that has ended by itself.
func (g gate) failure(v view) verdict {
	for _, service := range g.watched {
		for _, t := range v.tasksOf(service) {
			byItself := ended(t) && t.Status.State != swarm.TaskStateShutdown && (!finished(t) || v.gaveUp(t))
			if !byItself || !upToDate(t, service.Spec) || g.mayEnd(t) {
				continue
			}
			cause := cmp.Or(t.Status.Err, string(t.Status.State))
			if v.gaveUp(t) {
				cause = "it exited 0, though the task before it ran until it was stopped"
			}
			return verdict{problem: v.taskName(service, t) + ": the new task ended: " + cause, culprit: t, final: true}
		}
	}
	return verdict{}
}

// pendingReplacement says what Swarm has yet to do for this step, or returns "".
func (g gate) pendingReplacement(v view) string {
	if len(g.outgoing) == 0 {
		return ""
	}
	members := keep(v.members, func(m Member) bool { return m.task.ServiceID == g.outgoing[0].ServiceID })
	slots := map[string]bool{}
	for _, m := range members {
		// With start-first, the old task stays until the new one is healthy.
		if slots[slotOf(m.task)] {
			return m.name + ": its new task has not taken over: " + cmp.Or(m.Problem, "the old one still runs")
		}
		slots[slotOf(m.task)] = true
	}
	for _, old := range g.outgoing {
		if !slices.ContainsFunc(members, func(m Member) bool { return m.Task == old.ID }) {
			return ""
		}
	}
	return members[0].Service + ": Swarm has not replaced its old task"
}

// aloneAmongBroken reports whether the one node that counts runs well, and is unready only
// because every other is down. To wait for it would keep the others from being mended.
func aloneAmongBroken(counted, all []Member) bool {
	if len(counted) != 1 || len(all) == 1 || counted[0].ID == "" {
		return false
	}
	return !slices.ContainsFunc(all, func(m Member) bool { return m.Ready })
}

// mixedBuilds finds nodes that were started by one tag, and run different programs.
func mixedBuilds(nodes []Member) string {
	for _, n := range nodes {
		other, found := first(nodes, func(m Member) bool { return m.Image == n.Image && m.Version != n.Version })
		if found && !isPinned(n.Image) {
			return fmt.Sprintf("the tag %s names version %s on %s, and version %s on %s; load the same image on each host, or use a registry",
				n.Image, n.Version, n.Host, other.Version, other.Host)
		}
	}
	return ""
}

// moved says what a task has lost of the one that it replaced, or returns "".
func moved(old, now Member) string {
	if old.Task == "" || now.Task == "" || old.Task == now.Task {
		return ""
	}
	before, after := storageOf(old.task.Spec), storageOf(now.task.Spec)
	var cause string
	switch {
	case len(before) > 0 && !slices.Equal(before, after):
		cause = fmt.Sprintf("its storage changed from %v to %v", before, after)
	case len(before) > 0 && old.Host != now.Host:
		cause = fmt.Sprintf("it moved from %s to %s, and a local volume stays on its host; a placement constraint would keep it there", old.Host, now.Host)
	case len(before) == 0 && old.Host != now.Host && now.isNode:
		cause = fmt.Sprintf("it had no named volume, and moved from %s to %s", old.Host, now.Host)
	}
	if old.ID == "" || now.ID == "" || old.ID == now.ID {
		if cause == "" {
			return ""
		}
		return now.name + ": " + cause
	}
	if len(before) == 0 {
		cause = cmp.Or(cause, "it had no named volume")
	}
	return fmt.Sprintf("%s has a new ID, %s in place of %s: %s", now.name, now.ID, old.ID, cmp.Or(cause, "its data folder is not on its volume, or its key was changed"))
}
