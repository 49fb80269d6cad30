package topic

import (
	"context"
	"slices"
	"time"
)

const (
	// meetFor is how long after its start a node expects to meet more of its peers.
	meetFor = 3 * time.Second
	// allFor is how long a drain waits for every follower, when one is enough.
	allFor = 300 * time.Millisecond
)

// SetMembers says how many members are connected, and whether any that may hold
// messages is out of reach.
func (e *Engine) SetMembers(connected int, absent bool) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	was := e.anyAbsent()
	e.members = connected
	e.absent = absent
	e.membersChanged(was)
}

// anyAbsent needs the lock. A member that is connected, and has yet to open its
// session, has said as little as an absent one.
func (e *Engine) anyAbsent() bool { return e.absent || len(e.sessions) < e.members }

func (e *Engine) membersChanged(wasAbsent bool) {
	if absent := e.anyAbsent(); absent != wasAbsent {
		for _, t := range e.sorted() {
			t.setAbsent(e.absentFrom(t))
		}
	}
	e.changed.Fire()
}

// SetComplete gives the topics of which every follower that matters is in reach. Once it
// has been called, any other topic takes a member to be absent.
func (e *Engine) SetComplete(topics map[string]bool) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	before := e.complete
	e.complete = topics
	for _, t := range e.sorted() {
		if before == nil || before[t.name] != topics[t.name] {
			t.setAbsent(e.absentFrom(t))
		}
	}
}

// absentFrom reports whether a member that may hold a topic's messages is out of reach.
// It needs the lock.
func (e *Engine) absentFrom(t *Topic) bool {
	return e.anyAbsent() || e.complete != nil && !e.complete[t.name]
}

// awaitMet waits until a node that has just started has met its peers. It reports
// false if ctx ends first.
func (e *Engine) awaitMet(ctx context.Context) bool {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	deadline := e.started.Add(meetFor)
	for e.anyAbsent() && !e.closed && e.monitor.Now().Before(deadline) {
		if ctx.Err() != nil {
			return false
		}
		e.monitor.AwaitUntil(ctx, &e.changed, deadline)
	}
	return true
}

// CaughtUp reports whether every topic has what each connected peer had when it
// connected.
func (e *Engine) CaughtUp() bool {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	if len(e.sessions) < e.members {
		return false
	}
	for _, err := range e.folders {
		if !isFinal(err) {
			return false
		}
	}
	for _, t := range e.topics {
		if !t.caughtUp() {
			return false
		}
	}
	return true
}

// Stalled says which topic is missing messages and is not getting them, or
// returns "".
func (e *Engine) Stalled() string {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	var stalls []string
	for _, t := range e.topics {
		if why := t.whyStalled(); why != "" {
			stalls = append(stalls, "topic "+t.name+" "+why)
		}
	}
	if len(stalls) == 0 {
		return ""
	}
	return slices.Min(stalls)
}

// Drain refuses new publishes, and waits until a connected follower holds each
// message that this node does. It returns the topics with messages that no peer is
// known to have.
func (e *Engine) Drain(ctx context.Context) (unsafe []string) {
	e.monitor.Lock()
	e.draining = true
	topics := e.sorted()
	e.monitor.Unlock()

	for _, t := range topics {
		t.beginDrain()
	}
	deadline := e.cfg.Scheduler.Now().Add(allFor)
	for _, t := range topics {
		if !t.handOver(ctx, deadline) {
			unsafe = append(unsafe, t.name)
		}
	}
	return unsafe
}

func (t *Topic) beginDrain() {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	t.draining = true
	if t.isOpen() {
		t.publisher.Refuse(ErrClosed)
		t.replicator.ConfirmAll()
		t.step()
	}
}

// handOver waits until the deadline for every follower, and until ctx ends for one.
func (t *Topic) handOver(ctx context.Context, deadline time.Time) (safe bool) {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if !t.isOpen() || t.plain {
		return true
	}
	r := t.replicator
	t.publisher.AwaitIdle(ctx)
	for !r.Answered(0) || !r.HandedOver(len(r.Followers())) {
		if !t.monitor.AwaitUntil(ctx, &t.heard, deadline) {
			break
		}
	}
	for len(r.Followers()) > 0 && !r.HandedOver(1) {
		if t.err != nil || !t.monitor.Await(ctx, &t.heard) {
			return false
		}
	}
	return !r.Unshared()
}
