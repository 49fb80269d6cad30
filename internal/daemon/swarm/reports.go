package swarm

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/muster/muster/internal/statelog"
)

const (
	// maxReads is how many tasks' output is read at once, and so bounds the connections.
	maxReads = 4
	// firstTail is how many lines a search starts with. It grows by tailGrowth.
	firstTail  = 32
	tailGrowth = 16
	// stateSpan is how far back from a node's last line its newest state can lie.
	stateSpan = statelog.Repeat + time.Minute
)

// report is what a task's output has told so far.
type report struct {
	state statelog.State // its newest, or zero
	until time.Time      // the time of the last line that was read
}

// reports remembers each task's report, so that no output is searched twice.
type reports struct {
	// suspects names services to search thoroughly, though they do not look like nodes.
	suspects []string

	mu     sync.Mutex
	byTask map[string]report
	// nodes has the ID of each service that was seen to report a state.
	nodes map[string]bool
}

func (r *reports) get(t swarm.Task) report {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byTask[t.ID]
}

func (r *reports) put(t swarm.Task, found report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byTask == nil {
		r.byTask, r.nodes = map[string]report{}, map[string]bool{}
	}
	r.byTask[t.ID] = found
	if found.state.ID != "" {
		r.nodes[t.ServiceID] = true
	}
}

func (r *reports) hasReported(service swarm.Service) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nodes[service.ID]
}

// keepOnly forgets the tasks that Swarm has forgotten.
func (r *reports) keepOnly(tasks []swarm.Task) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byTask, func(id string, _ report) bool {
		return !slices.ContainsFunc(tasks, func(t swarm.Task) bool { return t.ID == id })
	})
}

// readState brings a task's report up to date. A program that embeds a node may bury
// the state under its own lines, so it reads ever longer tails. An engine finds a tail
// by seeking, where it would scan the whole log for the lines since some time.
//
// Unless thorough, it gives up after two tails: the task is most likely no node.
func (s *Stack) readState(ctx context.Context, t swarm.Task, thorough bool) error {
	known := s.reports.get(t)
	for tail := firstTail; ; tail *= tailGrowth {
		var found tailSummary
		err := s.read(ctx, t, client.TaskLogsOptions{Tail: strconv.Itoa(tail)}, found.add)
		if err != nil {
			return err
		}
		if found.state.ID != "" {
			known.state = found.state
		}
		if found.settles(tail, known.until) || !thorough && tail > firstTail {
			known.until = found.last
			s.reports.put(t, known)
			return nil
		}
	}
}

// tailSummary is what a search needs to know of one tail.
type tailSummary struct {
	state       statelog.State
	first, last time.Time
	entries     int
}

func (s *tailSummary) add(l line) {
	if state, ok := statelog.Parse(l.text); ok {
		s.state = state
	}
	if s.first.IsZero() {
		s.first = l.time
	}
	s.last = l.time
	s.entries += l.entries
}

// settles reports whether a longer tail could tell nothing more.
func (s *tailSummary) settles(asked int, readUntil time.Time) bool {
	wholeLog := s.entries < asked
	meetsLastSearch := !s.first.After(readUntil)
	tooOld := s.last.Sub(s.first) > stateSpan
	return s.state.ID != "" || wholeLog || meetsLastSearch || tooOld
}
