package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"golang.org/x/sync/errgroup"
)

// Status is the state of a stack.
type Status struct {
	// Whole is set if each node is ready and sees every other. Otherwise Problem says why.
	Whole        bool     `json:"whole"`
	Problem      string   `json:"problem,omitempty"`
	Nodes        []Member `json:"nodes"`
	Applications []Member `json:"applications"`
	// Unfinished names the services that a run has changed and not yet signed off.
	Unfinished []string `json:"unfinished,omitempty"`
}

// Status describes each task of the stack.
func (s *Stack) Status(ctx context.Context) (Status, error) {
	v, err := s.survey(ctx)
	if err != nil {
		return Status{}, err
	}
	if _, err := v.named(nil); err != nil {
		return Status{}, err
	}
	status := Status{Nodes: v.nodes(), Applications: keep(v.members, func(m Member) bool { return !m.isNode })}
	status.Problem, _ = flaw(status.Nodes)
	if len(status.Nodes) == 0 {
		status.Problem = "every node is scaled to 0"
	}
	status.Whole = status.Problem == ""
	for _, service := range v.services {
		if unfinished(service.Spec) || untried(service.Spec) {
			status.Unfinished = append(status.Unfinished, service.Spec.Name)
		}
	}
	return status, nil
}

// list returns what the manager knows of the stack.
func (s *Stack) list(ctx context.Context) (v view, err error) {
	v.stack = s.name
	if v.services, err = s.listServices(ctx, labelled(labelStack, s.name)); err != nil {
		return v, err
	}
	if v.tasks, err = s.listTasks(ctx, labelled(labelStack, s.name)); err != nil {
		return v, err
	}
	v.hosts, err = s.listHosts(ctx)
	return v, err
}

// survey is list, with what the tasks' own output says.
func (s *Stack) survey(ctx context.Context) (view, error) {
	v, err := s.list(ctx)
	if err != nil {
		return v, err
	}
	s.reports.keepOnly(v.tasks)
	asked := time.Now()
	unreadable, err := s.readStates(ctx, v)
	if err != nil {
		return v, err
	}

	var known []evidence
	for _, service := range v.services {
		silent := slices.ContainsFunc(v.tasksOf(service), func(t swarm.Task) bool {
			return current(t) && unreadable[t.ID] == nil && hadTimeToReport(t, asked)
		})
		known = append(known, evidence{spec: service.Spec, earlier: service.PreviousSpec, reported: s.reports.hasReported(service), silent: silent})
	}
	v.kinds = map[string]kind{}
	for i, kind := range classify(known) {
		v.kinds[v.services[i].Spec.Name] = kind
	}

	v.members = []Member{}
	for _, service := range v.services {
		for _, m := range v.slots(service) {
			m.state = s.reports.get(m.task).state
			m.ID, m.Version, m.Connected = m.state.ID, m.state.Version, m.state.Connected
			m.Problem = problemOf(m, unreadable[m.Task])
			m.Ready = m.Problem == ""
			if !m.Ready && v.kinds[m.Service] == presumedNode {
				m.Problem += " (if it is no node, give it the label " + labelNode + "=false)"
			}
			v.members = append(v.members, m)
		}
	}
	return v, nil
}

// settledSurvey is survey, but gives services that have just started the time to show what they are.
func (s *Stack) settledSurvey(ctx context.Context) (view, error) {
	deadline := s.now().Add(2 * firstReportWithin)
	for {
		v, err := s.survey(ctx)
		settled := !slices.Contains(slices.Collect(maps.Values(v.kinds)), presumedNode)
		if err != nil || settled || s.now().After(deadline) {
			return v, err
		}
		if err := pause(ctx); err != nil {
			return v, err
		}
	}
}

// readStates reads the output of each task that may be a node. It returns, by task,
// why some could not be read.
func (s *Stack) readStates(ctx context.Context, v view) (map[string]error, error) {
	var mu sync.Mutex
	unreadable := map[string]error{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxReads)
	for _, service := range v.services {
		label := service.Spec.Labels[labelNode]
		if isJob(service.Spec) || label != "" && label != "true" {
			continue
		}
		proven := label == "true" || s.reports.hasReported(service)
		suspect := slices.Contains(s.reports.suspects, service.Spec.Name) || slices.Contains(s.reports.suspects, v.shortName(service))
		thorough := proven || suspect || hasNodeVariable(service.Spec) || looksLikeNode(service.Spec)
		for _, t := range worthReading(v.tasksOf(service), proven) {
			group.Go(func() error {
				err := s.readState(ctx, t, thorough)
				if errors.Is(err, errManager) || ctx.Err() != nil {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				unreadable[t.ID] = err
				return nil
			})
		}
	}
	return unreadable, group.Wait()
}

// worthReading returns the tasks that run. Of a service that is down, and not yet known
// to be a node, it returns the last task that ran.
func worthReading(tasks []swarm.Task, proven bool) []swarm.Task {
	running := keep(tasks, func(t swarm.Task) bool { return current(t) && started(t) })
	if len(running) > 0 || proven {
		return running
	}
	past := keep(tasks, hasRun)
	return past[max(len(past)-1, 0):]
}

// slots returns a member for each task that a service has, or should have.
func (v view) slots(service swarm.Service) []Member {
	spec := service.Spec
	if isJob(spec) {
		return nil
	}
	missing := Member{Service: spec.Name, Image: imageOf(spec), Tag: spec.Labels[labelImage], name: spec.Name, isNode: v.isNode(spec.Name)}

	tasks := v.tasksOf(service)
	newest := map[string]string{}
	for _, t := range tasks {
		newest[slotOf(t)] = t.ID
	}
	var members []Member
	for _, t := range tasks {
		if current(t) || finished(t) && newest[slotOf(t)] == t.ID {
			m := missing
			m.Task, m.Host, m.State, m.Image = t.ID, v.hostName(t.NodeID), string(t.Status.State), t.Spec.ContainerSpec.Image
			m.name, m.task = v.taskName(service, t), t
			members = append(members, m)
		}
	}
	slices.SortStableFunc(members, func(a, b Member) int { return compareNames(a.name, b.name) })

	// Swarm takes the task of a global service away with its host. So only a service that
	// has no task at all is known to miss one. An application may be meant for hosts to come.
	wanted := replicas(spec)
	if spec.Mode.Global != nil && (missing.isNode || len(eligible(v.hosts, spec.TaskTemplate.Placement)) > 0) {
		wanted = 1
	}
	for len(members) < wanted {
		members = append(members, missing)
	}
	return members
}

// problemOf says why a member is not ready, or returns "".
func problemOf(m Member, unreadable error) string {
	switch {
	case m.Task == "":
		return "it has no task"
	case finished(m.task) && !m.isNode:
		return ""
	case !started(m.task):
		return strings.TrimSuffix("its task is "+m.State+": "+m.task.Status.Err, ": ")
	}
	var unhealthy string
	if m.task.Status.State != swarm.TaskStateRunning {
		unhealthy = "its health check has not passed yet"
	}
	if !m.isNode {
		return unhealthy
	}
	return cmp.Or(nodeProblem(m, unreadable), unhealthy)
}

func nodeProblem(m Member, unreadable error) string {
	switch {
	case unreadable != nil:
		return "its output cannot be read: " + unreadable.Error()
	case m.ID == "":
		return "it has not reported its state, which takes MUSTER_REPORT_STATE=true or Config.StateLog"
	case !m.state.Ready:
		return fmt.Sprintf("it is not ready, with %d peers", m.Connected)
	default:
		return ""
	}
}
