package replicator

import (
	"iter"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// ownStreams is what is known of the messages that this node publishes.
type ownStreams struct {
	epochs []uint64          // those of this run; the last is being written
	shared map[uint64]uint64 // by epoch: the furthest that any peer has been seen to get

	// How many callers wait for peers to hold messages, and to have flushed them.
	confirming, flushing int
}

func (o *ownStreams) has(self peer.ID, id stream.ID) bool {
	return id.Publisher == self && slices.Contains(o.epochs, id.Epoch)
}

// Own returns the stream that this node is writing. Its epoch is 0 before the first
// message of this run.
func (r *Replicator) Own() stream.ID {
	id := stream.ID{Publisher: r.Self}
	if n := len(r.own.epochs); n > 0 {
		id.Epoch = r.own.epochs[n-1]
	}
	return id
}

// Published notes that this node has added to its own stream.
func (r *Replicator) Published(now time.Time, id stream.ID) {
	r.now = now
	isNew := id != r.Own()
	if isNew {
		r.own.epochs = append(r.own.epochs, id.Epoch)
		for _, l := range r.links {
			l.ownNext = 1
		}
	}
	r.grown(id, isNew)
}

func (r *Replicator) takeOwnHead(l *link, head *stream.Head) {
	if r.own.has(r.Self, head.ID) {
		head.Last = min(head.Last, r.Ledger.Last(head.ID)) // nobody is ahead of the publisher
	}
	if head.ID == r.Own() {
		l.ownNext = max(l.ownNext, head.Last+1)
	}
	if r.Ledger.Get(head.ID) != nil && !l.barred {
		r.own.shared[head.Epoch] = max(r.own.shared[head.Epoch], head.Last)
	}
}

func (r *Replicator) sentOwn(now time.Time, l *link, id stream.ID, last uint64) {
	l.askConfirm = l.askConfirm || r.own.confirming > 0
	if id.Publisher != r.Self {
		return
	}
	l.askFlush = l.askFlush || r.own.flushing > 0 && l.has(wire.Feature_FEATURE_FLUSH)
	if id == r.Own() && last >= l.ownNext {
		l.ownNext = last + 1
		l.movedAt = now
	}
}

// Progress yields, for each connection to a follower, the first of this node's own
// messages that it has not been sent, and when that last rose.
func (r *Replicator) Progress() iter.Seq2[uint64, time.Time] {
	return func(yield func(uint64, time.Time) bool) {
		for _, l := range r.links {
			if l.follows && !l.barred && !yield(l.ownNext, l.movedAt) {
				return
			}
		}
	}
}

// Confirm has the followers send their heads as soon as they hold a message, or, if
// synced, as soon as they have flushed it. That goes on until done is called.
func (r *Replicator) Confirm(at stream.Position, synced bool) (done func()) {
	waiting := &r.own.confirming
	if synced {
		waiting = &r.own.flushing
	}
	*waiting++
	for _, l := range r.links {
		// A follower that has yet to be sent the message is asked along with it.
		if !l.follows || at.ID == r.Own() && l.ownNext <= at.Seq {
			continue
		}
		if synced {
			l.askFlush = l.has(wire.Feature_FEATURE_FLUSH)
		} else {
			l.askConfirm = true
		}
		r.schedule(l)
	}
	return func() { *waiting-- }
}

// ConfirmAll has the followers send their heads now, and after every batch from now on.
func (r *Replicator) ConfirmAll() { r.Confirm(stream.Position{}, false) }

// Holders counts the peers that hold a message, or, if synced, that have flushed it.
func (r *Replicator) Holders(at stream.Position, synced bool) int {
	return r.countPeers(func(l *link) bool {
		c := l.claims[at.ID]
		return c != nil && c.Holds(at.Seq) && (!synced || c.Synced >= at.Seq)
	})
}

// CannotSync counts the followers whose release does not say what it has flushed.
func (r *Replicator) CannotSync() int {
	return r.countPeers(func(l *link) bool { return l.follows && l.answered && !l.has(wire.Feature_FEATURE_FLUSH) })
}

// countPeers counts a peer once, however many connections it has. One that may not read was
// sent nothing, whatever it says.
func (r *Replicator) countPeers(match func(*link) bool) int {
	var peers []peer.ID
	for _, l := range r.links {
		if !l.barred && match(l) && !slices.Contains(peers, l.Peer) {
			peers = append(peers, l.Peer)
		}
	}
	return len(peers)
}

// HandedOver reports whether n connected peers need no more of any stream here.
func (r *Replicator) HandedOver(n int) bool {
	for _, p := range r.Ledger.Publishers() {
		for _, s := range p.Epochs {
			last := s.LastHeld()
			isPast := func(l *link) bool {
				if c := l.claims[s.ID]; c != nil {
					return c.Last >= last
				}
				return p.ID != r.Self && l.newest[p.ID] > s.Epoch // its claim has been retired
			}
			if last > 0 && !r.policy.Banned(p.ID) && r.countPeers(isPast) < n {
				return false
			}
		}
	}
	return true
}

// Unshared reports whether this node holds messages of its own that no peer has
// been seen to have.
func (r *Replicator) Unshared() bool {
	for _, p := range r.Ledger.Publishers() {
		isUnshared := func(s *stream.State) bool { return s.LastHeld() > r.own.shared[s.Epoch] }
		if p.ID == r.Self && slices.ContainsFunc(p.Epochs, isUnshared) {
			return true
		}
	}
	return false
}
