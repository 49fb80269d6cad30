package swarm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

// maxLine is where a line that never ends is broken.
const maxLine = 1 << 20

type line struct {
	time time.Time
	text string
}

// lineWriter puts lines together. Docker sends a long one in several frames,
// and each frame starts with a time.
type lineWriter struct {
	emit    func(line)
	pending []byte
	time    time.Time
}

func (w *lineWriter) Write(frame []byte) (int, error) {
	for piece := range bytes.Lines(frame) {
		stamp, rest, _ := bytes.Cut(piece, []byte(" "))
		if t, err := time.Parse(time.RFC3339Nano, string(stamp)); err == nil {
			piece, w.time = rest, t
		}
		if w.pending = append(w.pending, piece...); bytes.HasSuffix(piece, []byte("\n")) || len(w.pending) >= maxLine {
			w.flush()
		}
	}
	return len(frame), nil
}

func (w *lineWriter) flush() {
	if len(w.pending) > 0 {
		w.emit(line{w.time, strings.TrimRight(string(w.pending), "\r\n")})
		w.pending = w.pending[:0]
	}
}

// read gives emit each line of a task's output.
func (s *Stack) read(ctx context.Context, t swarm.Task, options client.TaskLogsOptions, emit func(line)) error {
	options.ShowStdout, options.ShowStderr, options.Timestamps = true, true, true
	stream, err := s.docker.TaskLogs(ctx, t.ID, options)
	if err != nil {
		return err
	}
	defer stream.Close()
	stdout, stderr := &lineWriter{emit: emit}, &lineWriter{emit: emit}
	defer stdout.flush()
	defer stderr.flush()
	if t.Spec.ContainerSpec.TTY {
		_, err = io.Copy(stdout, stream)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, stream)
	}
	return err
}

// lastLines returns the end of a task's output, for an error.
func (s *Stack) lastLines(ctx context.Context, t swarm.Task) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var lines []string
	if t.ID != "" {
		_ = s.read(ctx, t, client.TaskLogsOptions{Tail: "15"}, func(l line) { lines = append(lines, "| "+l.text) })
	}
	if len(lines) == 0 {
		return ""
	}
	return "\nThe task's last lines:\n" + strings.Join(lines, "\n")
}

// label names a task: by its service, and also by its host
// or slot if the service has several.
func (s *Stack) label(services []swarm.Service, hosts []swarm.Node, t swarm.Task) string {
	spec := services[slices.IndexFunc(services, func(service swarm.Service) bool { return service.ID == t.ServiceID })].Spec
	switch r := spec.Mode.Replicated; {
	case r == nil:
		return spec.Name + "@" + hostName(hosts, t.NodeID)
	case r.Replicas != nil && *r.Replicas > 1:
		return fmt.Sprint(spec.Name, ".", t.Slot)
	}
	return spec.Name
}

type labelled struct {
	swarm.Task
	label string
}

func (s *Stack) labelledTasks(ctx context.Context) ([]labelled, error) {
	services, err := s.someServices(ctx, nil)
	if err != nil {
		return nil, err
	}
	tasks, err := s.tasks(ctx, services...)
	if err != nil {
		return nil, err
	}
	hosts, err := s.hosts(ctx)
	var out []labelled
	for _, t := range tasks {
		out = append(out, labelled{t, s.label(services, hosts, t)})
	}
	return out, err
}

// Logs gives emit the lines of each node's newest task, merged by time. To
// follow is to go on with each later task, from its first line, until ctx ends.
// emit is called from one goroutine at a time.
func (s *Stack) Logs(ctx context.Context, tail string, follow bool, emit func(label, text string)) error {
	tasks, err := s.labelledTasks(ctx)
	if err != nil {
		return err
	}
	// In a crash loop, the task that is current has not yet said anything.
	newest, seen := map[string]labelled{}, map[string]bool{}
	for _, t := range tasks {
		if started(t.Task) || ended(t.Task) && t.Status.State != swarm.TaskStateRejected && !started(newest[t.label].Task) {
			newest[t.label] = t
		}
		seen[t.ID] = started(t.Task) || ended(t.Task)
	}
	until := s.printHistory(ctx, newest, tail, emit)
	if !follow {
		return nil
	}

	f := &follower{stack: s, emit: emit, stops: map[string]context.CancelFunc{}}
	defer f.wg.Wait()
	for _, t := range newest {
		f.start(ctx, t, until[t.ID])
	}
	for pause(ctx) == nil {
		// A manager that is electing a leader answers again soon.
		if tasks, err = s.labelledTasks(ctx); err != nil {
			continue
		}
		live := map[string]bool{}
		for _, t := range tasks {
			if live[t.ID] = !ended(t.Task); !seen[t.ID] && (started(t.Task) || ended(t.Task)) {
				seen[t.ID] = true
				f.start(ctx, t, time.Time{})
			}
		}
		maps.DeleteFunc(seen, func(id string, _ bool) bool { _, listed := live[id]; return !listed })
		f.retire(live)
	}
	return nil
}

// printHistory returns the time of each task's last line.
func (s *Stack) printHistory(ctx context.Context, tasks map[string]labelled, tail string, emit func(label, text string)) map[string]time.Time {
	type entry struct {
		line
		label string
	}
	var mu sync.Mutex
	var wg sync.WaitGroup
	var entries []entry
	until := map[string]time.Time{}
	for _, t := range tasks {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
			defer cancel()
			err := s.read(ctx, t.Task, client.TaskLogsOptions{Tail: tail}, func(l line) {
				mu.Lock()
				defer mu.Unlock()
				entries, until[t.ID] = append(entries, entry{l, t.label}), l.time
			})
			if err != nil {
				s.say("%s: its output cannot be read: %v", t.label, err)
			}
		})
	}
	wg.Wait()
	slices.SortStableFunc(entries, func(a, b entry) int { return a.time.Compare(b.time) })
	for _, e := range entries {
		emit(e.label, e.text)
	}
	return until
}

// follower follows tasks one by one. `docker service logs` follows one service by
// its ID, so it shows the tasks that are gone and misses a service made anew.
type follower struct {
	stack *Stack
	wg    sync.WaitGroup
	stops map[string]context.CancelFunc

	mu   sync.Mutex
	emit func(label, text string)
}

func (f *follower) start(ctx context.Context, t labelled, after time.Time) {
	ctx, f.stops[t.ID] = context.WithCancel(ctx)
	f.wg.Go(func() {
		for {
			options, resumed := client.TaskLogsOptions{Follow: true}, after
			if !after.IsZero() {
				options.Since = after.Format(time.RFC3339Nano)
			}
			_ = f.stack.read(ctx, t.Task, options, func(l line) { // a stream that breaks is opened again
				if l.time.After(resumed) {
					f.mu.Lock()
					defer f.mu.Unlock()
					after = l.time
					f.emit(t.label, l.text)
				}
			})
			if pause(ctx) != nil {
				return
			}
		}
	})
}

// retire stops following ended tasks, once their last lines have had time to come.
func (f *follower) retire(live map[string]bool) {
	for id, stop := range f.stops {
		if !live[id] {
			time.AfterFunc(5*time.Second, stop)
			delete(f.stops, id)
		}
	}
}
