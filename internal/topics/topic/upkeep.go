package topic

import (
	"context"
	"maps"
	"time"
)

// flushEvery bounds what a power cut can take, while the disk keeps up.
const flushEvery = time.Second

// retain enforces retention: each second, and at once when a log is too large.
func (e *Engine) retain(ctx context.Context) {
	every := min(time.Second, max(e.cfg.Retention.For/8, 10*time.Millisecond))
	tick := time.NewTicker(every)
	defer tick.Stop()
	for {
		var elapsed time.Duration
		select {
		case <-ctx.Done():
			return
		case <-e.trim:
		case <-tick.C:
			elapsed = every
		}
		for _, t := range e.Topics() {
			t.retain(elapsed)
		}
	}
}

func (t *Topic) retain(elapsed time.Duration) {
	t.chores.Lock()
	defer t.chores.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return
	}
	chore := t.log.Trim(time.Now())
	if elapsed > 0 {
		t.log.Cool()
		t.log.Ledger.Age(elapsed, t.own, t.machine.Spoken)
	}
	if chore == nil {
		if elapsed > 0 {
			t.announce() // says nothing unless a publisher was forgotten
		}
		return
	}
	maps.DeleteFunc(t.lost, func(offset uint64, _ bool) bool { return offset < t.log.First() })
	t.grown.fire() // a reader may be waiting for a repair that is now moot
	t.announceSoon()
	t.mu.Unlock()
	err := chore()
	t.mu.Lock()
	if err != nil {
		t.stats.WriteErr = storageError(err)
		return
	}
	t.log.Trimmed()
}

func (e *Engine) flush(ctx context.Context) {
	tick := time.NewTicker(flushEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		for _, t := range e.Topics() {
			t.mu.Lock()
			chore := t.log.Flush()
			t.mu.Unlock()
			if err := chore(); err != nil {
				t.mu.Lock()
				t.stats.WriteErr = storageError(err)
				t.mu.Unlock()
			}
		}
	}
}

// courtesy is how long a drain waits for every follower, when one is enough.
const courtesy = 300 * time.Millisecond

// Drain refuses new publishes, and waits until a connected follower holds each
// message that this node does. It returns the topics for which that failed.
func (e *Engine) Drain(ctx context.Context) (unsafe []string) {
	e.draining.Store(true)
	polite, cancel := context.WithTimeout(ctx, courtesy)
	defer cancel()
	topics := e.Topics()
	for _, t := range topics {
		t.mu.Lock()
		t.confirming++
		for _, f := range t.feeds {
			f.askHeads()
		}
		t.mu.Unlock()
	}
	for _, t := range topics {
		t.writer.quiesce()
		t.mu.Lock()
		for (!t.answered() || !t.heldBy(len(t.followers()))) && t.await(polite, &t.heard) == nil {
		}
		for !t.heldBy(min(len(t.followers()), 1)) && t.await(ctx, &t.heard) == nil {
		}
		if len(t.followers()) > 0 && !t.heldBy(1) {
			unsafe = append(unsafe, t.name)
		}
		t.mu.Unlock()
	}
	return unsafe
}

// heldBy reports whether n peers hold the last message of each stream.
func (t *Topic) heldBy(n int) bool {
	for _, p := range t.log.Ledger.Publishers() {
		for _, s := range p.Epochs {
			if s.Last > 0 && s.Holds(s.Last) && t.machine.Past(s.ID, s.Last) < n {
				return false
			}
		}
	}
	return true
}
