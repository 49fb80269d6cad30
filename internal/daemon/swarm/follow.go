package swarm

import (
	"context"
	"sync"
	"time"

	"github.com/moby/moby/client"
)

// follower follows tasks one by one. `docker service logs` follows one service by
// its ID, so it shows the tasks that are gone and misses a service made anew.
type follower struct {
	stack *Stack
	wg    sync.WaitGroup
	stops map[string]context.CancelFunc

	mu   sync.Mutex
	emit func(name, text string)
}

// start follows a task from after the given time. A stream that breaks is opened again.
func (f *follower) start(ctx context.Context, t namedTask, after time.Time) {
	ctx, f.stops[t.ID] = context.WithCancel(ctx)
	f.wg.Go(func() {
		warned := false
		for {
			options, resumed := client.TaskLogsOptions{Follow: true}, after
			if !after.IsZero() {
				options.Since = after.Format(time.RFC3339Nano)
			}
			err := f.stack.read(ctx, t.Task, options, func(l line) {
				if l.time.After(resumed) {
					f.mu.Lock()
					defer f.mu.Unlock()
					after = l.time
					f.emit(t.name, l.text)
				}
			})
			if pause(ctx) != nil {
				return
			}
			if err != nil && !warned {
				f.stack.say("%s: its output broke off, and is asked for again: %v", t.name, err)
				warned = true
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
