package sched

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Monitor is a lock, the waits that release it, and the goroutines that work
// under it. As with [sync.Cond], the methods declared here need the lock held.
// Whatever it guards may have changed when Await, AwaitUntil or Unlocked returns.
type Monitor struct {
	sync.Mutex
	Scheduler

	running int
	outside int // those of them that are in Outside
	ended   Signal
	joined  bool      // no Rest will come any more
	workers []*Worker // that have a goroutine
}

// Signal wakes those who wait for a change. A Monitor's lock guards it.
type Signal struct{ ch chan struct{} }

// Fire wakes all who are waiting now.
func (s *Signal) Fire() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Next returns a channel that the next Fire closes.
func (s *Signal) Next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Await releases the lock until s fires or ctx ends, and reports whether s fired.
func (m *Monitor) Await(ctx context.Context, s *Signal) bool {
	return m.AwaitUntil(ctx, s, time.Time{})
}

// AwaitUntil is Await with a deadline.
func (m *Monitor) AwaitUntil(ctx context.Context, s *Signal, deadline time.Time) bool {
	fired := s.Next()
	m.Unlock()
	defer m.Lock()
	return m.Wait(ctx, fired, deadline)
}

// diskGrace is how long after its context has ended a caller still waits for a
// write that has begun.
const diskGrace = 200 * time.Millisecond

// AwaitDisk waits until done, for which s fires, and reports whether that came.
// It outlasts ctx by a moment. A healthy disk finishes in that moment, so the
// caller learns what became of its write and is not left to guess.
func (m *Monitor) AwaitDisk(ctx context.Context, s *Signal, done func() bool) bool {
	for !done() && ctx.Err() == nil {
		m.Await(ctx, s)
	}
	if done() {
		return true
	}
	deadline := m.Now().Add(diskGrace)
	for !done() && m.Now().Before(deadline) {
		m.AwaitUntil(context.Background(), s, deadline)
	}
	return done()
}

// Unlocked runs f without the lock.
func (m *Monitor) Unlocked(f func()) {
	m.Unlock()
	defer m.Lock()
	f()
}

// Spawn runs f in a new goroutine, with the lock held.
func (m *Monitor) Spawn(f func()) {
	m.running++
	m.Go(func() {
		m.Lock()
		defer m.Unlock()
		f()
		m.running--
		m.ended.Fire()
	})
}

// Join waits for every goroutine that Spawn has started.
func (m *Monitor) Join() {
	m.endWorkers()
	for m.running > 0 {
		m.Await(context.Background(), &m.ended)
	}
}

// Outside is Unlocked for a goroutine of Spawn's that calls the application's code.
func (m *Monitor) Outside(f func()) {
	m.outside++
	m.ended.Fire()
	m.Unlocked(f)
	m.outside--
}

// JoinInside is Join, but does not wait for a goroutine that is in Outside.
func (m *Monitor) JoinInside() {
	m.endWorkers()
	for m.running > m.outside {
		m.Await(context.Background(), &m.ended)
	}
}

// Rest ends the goroutines of the workers that have nothing to do.
func (m *Monitor) Rest() {
	for _, w := range m.workers {
		w.resting = true
		w.kicked.Fire()
	}
}

// endWorkers is Rest, also for a worker that a late caller kicks afterwards.
func (m *Monitor) endWorkers() {
	m.joined = true
	m.Rest()
}

// Worker does one job in the background. It keeps its goroutine, and so its grown
// stack, from when there is work until the next Rest. An idle topic thus costs none.
type Worker struct {
	monitor *Monitor
	work    func()
	running bool
	due     bool
	resting bool
	kicked  Signal
}

// NewWorker returns a worker that calls work with the lock held.
func (m *Monitor) NewWorker(work func()) *Worker { return &Worker{monitor: m, work: work} }

// Kick makes the worker run, or run once more if it is running. It needs the lock.
func (w *Worker) Kick() {
	w.due = true
	w.kicked.Fire()
	if !w.running {
		w.running = true
		w.resting = w.monitor.joined
		w.monitor.workers = append(w.monitor.workers, w)
		w.monitor.Spawn(w.run)
	}
}

func (w *Worker) run() {
	for w.due || !w.resting {
		if !w.due {
			w.monitor.Await(context.Background(), &w.kicked)
			continue
		}
		w.due = false
		w.work()
	}
	w.running = false
	w.monitor.workers = slices.DeleteFunc(w.monitor.workers, func(other *Worker) bool { return other == w })
}
