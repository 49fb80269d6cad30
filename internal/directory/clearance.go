package directory

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A node that was away has missed any ban of that time, and the banned node may well be the
// first that it meets. So it takes no messages, values or requests from a peer until it has
// the orders of the others that are in reach. The peer is then cleared.

// clearWithin bounds that wait, since the others may all be down.
const clearWithin = 2 * time.Second

// clearance is a session's part in that.
type clearance struct {
	began time.Time
	// bansKnown is set once a round has brought the peer's orders and joins.
	bansKnown bool
	// clearing is set while records of the peer's are held back.
	clearing, cleared bool
}

// SetAbsent says whether a known member or a seed is out of reach, and whether the node
// has only just started to look for it.
func (d *Directory) SetAbsent(absent, settling bool) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.control.absent, d.control.settling = absent, settling
	d.loading.changed.Fire()
}

func (s *session) noteBansKnown() {
	if !s.bansKnown {
		s.bansKnown = true
		s.directory.loading.changed.Fire()
	}
}

// AwaitCleared waits until a peer that has just connected is cleared, or until ctx ends.
// The policy then says whether it is banned.
func (d *Directory) AwaitCleared(ctx context.Context, id peer.ID) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.awaitCleared(ctx, id, d.monitor.Now())
}

func (s *session) awaitCleared(ctx context.Context) {
	if !s.cleared {
		s.clearing = true
		s.directory.awaitCleared(ctx, s.peer, s.began)
		s.clearing = false
		s.cleared = true
	}
}

func (d *Directory) awaitCleared(ctx context.Context, id peer.ID, connected time.Time) {
	deadline := connected.Add(clearWithin)
	for !d.hasHeardOthers(id) && !d.closed && ctx.Err() == nil && d.monitor.Now().Before(deadline) {
		d.monitor.AwaitUntil(ctx, &d.loading.changed, deadline)
	}
}

// hasHeardOthers reports whether this node would know of a peer's ban by now.
func (d *Directory) hasHeardOthers(id peer.ID) bool {
	heard := map[peer.ID]bool{}
	for _, s := range d.sessions {
		if s.peer == id || !s.bansKnown {
			continue
		}
		if d.monitor.Now().Sub(s.began) > clearWithin {
			return true // this node has not been away
		}
		heard[s.peer] = true
	}
	isAwaited := func(n *neighbour) bool { return n.ID != id && !n.Old && !heard[n.ID] }
	if slices.ContainsFunc(d.members.neighbours, isAwaited) {
		return false
	}
	return !d.control.absent || len(heard) > 0 && !d.control.settling
}
