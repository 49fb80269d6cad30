package muster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/statelog"
	"github.com/muster/muster/internal/version"
)

// readiness follows the peers and the catch-up. Once caught up, a node stays so
// for as long as it has enough peers and no topic stalls: lag that is being worked
// off is ordinary traffic.
type readiness struct {
	wake     chan struct{}
	caughtUp atomic.Bool
	summary  atomic.Pointer[membership.Summary]

	mu      sync.Mutex
	ready   bool
	reason  string
	changed chan struct{} // closed at the next change of readiness or peers
}

func (r *readiness) poke() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *readiness) progress() {
	if !r.caughtUp.Load() {
		r.poke()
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

func (n *Node) summaryChanged(s membership.Summary) {
	n.topics.SetMembers(s.Members, s.Absent)
	n.readiness.summary.Store(&s)
	n.readiness.poke()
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
	s, stall := n.summary(), n.topics.Stalled()
	switch {
	case n.ctx.Err() != nil:
		r.reason = "it is draining"
	case s.Connected < n.cfg.MinPeers:
		r.caughtUp.Store(false)
		r.reason = fmt.Sprintf("it has %d of the %d peers that it needs", s.Connected, n.cfg.MinPeers)
	case stall != "":
		r.caughtUp.Store(false)
		r.reason = stall
	case r.caughtUp.Load():
	case s.Settling:
		r.reason = "it is still meeting its peers"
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

// Ready reports whether the node has [Config.MinPeers] peers, has caught up with
// what they had when they connected, and is not draining. It is false, too, while
// messages are known to be missing and none of them has come for 5 seconds.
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

// reportState feeds Config.StateLog.
func (n *Node) reportState() {
	var last statelog.State
	for {
		ready, _, changed := n.readiness.get()
		draining := n.ctx.Err() != nil
		state := statelog.State{
			Time: time.Now(), ID: n.id.String(), Version: version.String(),
			Ready: ready && !draining, Partial: n.summary().Sparse, Peers: []string{},
		}
		for _, p := range n.peerViews() {
			if p.Link != nil {
				state.Peers = append(state.Peers, statelog.Short(p.ID.String()))
			}
		}
		state.Connected = len(state.Peers)
		if !state.Same(last) || state.Time.Sub(last.Time) >= statelog.Repeat {
			_, _ = n.cfg.StateLog.Write(state.Line()) // there is nowhere to report that it failed
			last = state
		}
		if draining {
			return
		}
		select {
		case <-changed:
			n.sleep(50 * time.Millisecond) // one line for a wave of joins
		case <-time.After(5 * time.Second):
		case <-n.ctx.Done():
		}
	}
}

// sleep waits, and reports whether the node still runs.
func (n *Node) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-n.ctx.Done():
	}
	return n.ctx.Err() == nil
}
