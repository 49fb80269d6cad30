package muster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
)

// readiness follows the peers and the catch-up. Once caught up, a node stays so
// for as long as it has enough peers and no topic stalls: lag that is being worked
// off is ordinary traffic.
type readiness struct {
	wake     signal
	caughtUp atomic.Bool
	summary  atomic.Pointer[membership.Summary]

	mu      sync.Mutex
	ready   bool
	reason  string
	changed chan struct{} // closed at the next change of readiness or peers
}

func (r *readiness) progress() {
	if !r.caughtUp.Load() {
		r.wake.poke()
	}
}

// get returns the state, why it is not ready, and a channel for its next change.
func (r *readiness) get() (ready bool, reason string, changed <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.ready, r.reason, r.changed
}

// summaryChanged tells the parts of a new peer before readiness, which then asks them
// whether they have caught up with it.
func (n *Node) summaryChanged(s membership.Summary, neighbours []link.Neighbour) {
	n.topics.SetMembers(s.Members, s.Absent)
	n.directory.SetNeighbours(neighbours, !s.Settling && s.Connected >= n.cfg.MinPeers)
	n.directory.SetAbsent(s.Absent, s.Settling)
	n.routes.setNeighbours(neighbours)
	n.readiness.summary.Store(&s)
	n.readiness.wake.poke()
}

func (n *Node) summary() membership.Summary {
	if s := n.readiness.summary.Load(); s != nil {
		return *s
	}
	return membership.Summary{Settling: true}
}

func (n *Node) watchReadiness() {
	for {
		select {
		case <-n.readiness.wake:
			n.updateReadiness()
		case <-n.ctx.Done():
			return
		}
	}
}

func (n *Node) updateReadiness() {
	r := &n.readiness
	r.mu.Lock()
	defer r.mu.Unlock()
	s, stall, waiting := n.summary(), n.topics.Stalled(), n.directory.Waiting()
	shutOut := n.whyShutOut()
	switch {
	case n.ctx.Err() != nil:
		r.reason = "it is draining"
	case shutOut != "":
		r.caughtUp.Store(false)
		r.reason = shutOut
	case s.Connected < n.cfg.MinPeers:
		r.caughtUp.Store(false)
		r.reason = fmt.Sprintf("it has %d of the %d peers that it needs", s.Connected, n.cfg.MinPeers)
	case stall != "":
		r.caughtUp.Store(false)
		r.reason = stall
	case r.caughtUp.Load():
	case s.Settling:
		r.reason = "it is still meeting its peers"
	case waiting != "":
		r.reason = waiting
	case !n.routes.joined.Load():
		r.reason = "it is connecting to the followers of its topics"
	case !n.topics.CaughtUp():
		r.reason = "it is catching up on messages"
	default:
		r.caughtUp.Store(true)
		r.reason = ""
	}
	if ready := r.reason == ""; ready != r.ready {
		r.ready = ready
		if ready {
			n.log.Info("ready")
			n.events.add(Event{Type: EventReady})
		} else {
			n.events.add(Event{Type: EventUnready, Message: r.reason})
		}
	}
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Ready reports whether the node has [Config.MinPeers] peers, has caught up with the
// messages, members and values that they had when they connected, and is not draining.
// It is false, too, while messages are known to be missing and none of them has come
// for 5 seconds.
func (n *Node) Ready() bool {
	ready, _, _ := n.readiness.get()
	return ready
}

// WaitReady waits until the node is ready. If ctx ends first, the error says
// what the node was waiting for.
func (n *Node) WaitReady(ctx context.Context) error {
	for {
		ready, reason, changed := n.readiness.get()
		switch {
		case n.ctx.Err() != nil:
			return ErrClosed
		case ready:
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return fmt.Errorf("the node is not ready: %s (%w)", reason, ctx.Err())
		}
	}
}

// signal wakes the one goroutine that receives from it.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

// poke never blocks. Pokes that come while that goroutine is busy count as one.
func (s signal) poke() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// sleep waits, and reports whether the node still runs.
func (n *Node) sleep(d time.Duration) bool {
	pause(n.ctx, d)
	return n.ctx.Err() == nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
