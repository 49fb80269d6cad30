package swarm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// LogOptions says which lines Logs shows.
type LogOptions struct {
	Services []string // or none for the nodes
	All      bool     // every service
	Tail     string   // how many past lines of each task, or "all"
	Follow   bool
}

// namedTask is a task, and what to put before its lines.
type namedTask struct {
	swarm.Task
	name string
}

// Logs gives emit the lines of each slot's newest task, merged by time. To follow is
// to go on with each later task, from its first line, until ctx ends. emit is called
// from one goroutine at a time.
func (s *Stack) Logs(ctx context.Context, options LogOptions, emit func(name, text string)) error {
	chooser := &taskChooser{stack: s, options: options}
	tasks, err := chooser.start(ctx)
	if err != nil {
		return err
	}
	// In a crash loop, the task that is current has not yet said anything.
	newest, seen := map[string]namedTask{}, map[string]bool{}
	for _, t := range tasks {
		if started(t.Task) || hasRun(t.Task) && !started(newest[t.name].Task) {
			newest[t.name] = t
		}
		seen[t.ID] = hasRun(t.Task)
	}
	until, err := s.printHistory(ctx, slices.Collect(maps.Values(newest)), options.Tail, emit)
	if ctx.Err() != nil {
		return nil
	}
	if !options.Follow {
		return err
	}
	if err != nil {
		s.say("%v", err)
	}

	f := &follower{stack: s, emit: emit, stops: map[string]context.CancelFunc{}}
	defer f.wg.Wait()
	for _, t := range newest {
		f.start(ctx, t, until[t.ID])
	}
	for pause(ctx) == nil {
		tasks, err = chooser.next(ctx)
		if err != nil {
			continue // ask has said that it waits for the manager
		}
		live := map[string]bool{}
		for _, t := range tasks {
			live[t.ID] = !ended(t.Task)
			if !seen[t.ID] && hasRun(t.Task) {
				seen[t.ID] = true
				f.start(ctx, t, time.Time{})
			}
		}
		maps.DeleteFunc(seen, func(id string, _ bool) bool {
			_, listed := live[id]
			return !listed
		})
		f.retire(live)
	}
	return nil
}

// taskChooser picks the tasks whose lines are wanted. It knows services by name, so that
// it finds one that is removed and made again.
type taskChooser struct {
	stack   *Stack
	options LogOptions
	wanted  map[string]bool // false for a service that is known not to be
}

func (c *taskChooser) start(ctx context.Context) ([]namedTask, error) {
	v, err := c.stack.survey(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := v.named(c.options.Services)
	if err != nil && (!c.options.All || len(v.services) == 0) {
		return nil, err
	}
	c.wanted = map[string]bool{}
	for _, service := range v.services {
		c.wanted[service.Spec.Name] = false
	}
	for _, service := range chosen {
		c.wanted[service.Spec.Name] = true
	}
	return c.tasks(v), nil
}

func (c *taskChooser) next(ctx context.Context) ([]namedTask, error) {
	v, err := c.stack.list(ctx)
	if err != nil {
		return nil, err
	}
	if c.options.All || len(c.options.Services) > 0 {
		return c.tasks(v), nil
	}
	// A service that is new to the stack may be a node.
	isNew := func(service swarm.Service) bool {
		_, known := c.wanted[service.Spec.Name]
		return !known && slices.ContainsFunc(v.tasksOf(service), func(t swarm.Task) bool { return t.Status.State == swarm.TaskStateRunning || ended(t) })
	}
	if added := keep(v.services, isNew); len(added) > 0 {
		if v, err = c.stack.survey(ctx); err != nil {
			return nil, err
		}
		for _, service := range added {
			c.wanted[service.Spec.Name] = v.isNode(service.Spec.Name)
		}
	}
	return c.tasks(v), nil
}

func (c *taskChooser) tasks(v view) (tasks []namedTask) {
	for _, t := range v.tasks {
		service, ok := v.serviceOf(t)
		if ok && (c.options.All || c.wanted[service.Spec.Name]) {
			tasks = append(tasks, namedTask{t, v.taskName(service, t)})
		}
	}
	return tasks
}

// printHistory merges the tasks' past lines as they arrive, so that it never holds a
// whole log. It returns the time of each task's last line.
func (s *Stack) printHistory(ctx context.Context, tasks []namedTask, tail string, emit func(name, text string)) (map[string]time.Time, error) {
	type source struct {
		namedTask
		lines chan line
		head  line
	}
	var sources []*source
	failures := make([]error, len(tasks))
	for i, t := range tasks {
		lines := make(chan line, 16)
		sources = append(sources, &source{namedTask: t, lines: lines})
		go func() {
			defer close(lines)
			if err := s.read(ctx, t.Task, client.TaskLogsOptions{Tail: tail}, func(l line) { lines <- l }); err != nil {
				failures[i] = errors.New(t.name + ": its output cannot be read: " + err.Error())
			}
		}()
	}
	exhausted := func(from *source) bool {
		var more bool
		from.head, more = <-from.lines
		return !more
	}

	until := map[string]time.Time{}
	sources = slices.DeleteFunc(sources, exhausted)
	for len(sources) > 0 {
		oldest := slices.MinFunc(sources, func(a, b *source) int { return a.head.time.Compare(b.head.time) })
		emit(oldest.name, oldest.head.text)
		until[oldest.ID] = oldest.head.time
		if exhausted(oldest) {
			sources = keep(sources, func(other *source) bool { return other != oldest })
		}
	}
	return until, errors.Join(failures...)
}
