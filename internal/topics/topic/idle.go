package topic

import (
	"sync/atomic"
	"time"
)

// use is the state of telling whether a topic is idle: nothing is stored in it, nothing of
// it is missing, and nobody reads it.
type use struct {
	// touched is set by each use, which may not hold the lock. idleFor turns it into a time.
	touched atomic.Bool
	last    time.Time
	readers int // that are waiting for a message
}

// touch spares the cache line a write where it can, since every publish comes here.
func (u *use) touch() {
	if !u.touched.Load() {
		u.touched.Store(true)
	}
}

// Touch counts as a use of the topic.
func (t *Topic) Touch() { t.use.touch() }

// IdleFor returns for how long the topic has been idle. It errs on the short side, by as
// much as the time between two calls.
func (t *Topic) IdleFor() time.Duration {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	now := t.monitor.Now()
	if t.use.touched.Swap(false) || t.use.readers > 0 || !t.isOpen() || t.replicator.Lag() > 0 || t.intake.bytes > 0 {
		t.use.last = now
	}
	return now.Sub(t.use.last)
}

// UnfollowIfIdle is Unfollow for a topic that has been idle for a time. A publish or a reader
// that comes meanwhile either keeps the topic, or follows it anew.
func (e *Engine) UnfollowIfIdle(name string, idle time.Duration) (dropped bool, err error) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	t := e.topics[name]
	if e.closed || t == nil || t.IdleFor() < idle {
		return false, nil
	}
	return true, e.remove(t)
}
