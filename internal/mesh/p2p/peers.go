package p2p

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/wire"
)

const (
	// linger is how long a connection stays open once a better one is in use.
	linger = 2 * time.Second
	// maxLinger is the most that a request under way can add to that.
	maxLinger = time.Minute
)

// remote is every connection to one ID.
type remote struct {
	links   []*Link      // admitted, or about to be
	primary *Link        // the one in use
	member  *link.Member // what others are told; replaced, never changed
}

// reserve takes admission's verdict on a link, and returns the final one. If that is
// to accept, it registers the link, so that handshakes that overlap see each other.
func (h *Host) reserve(l *Link, verdict wire.Verdict) wire.Verdict {
	if verdict != accepted {
		return verdict
	}
	if l.id == h.id {
		return wire.Verdict_VERDICT_REDUNDANT
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.leaving.Load() || l.ctx.Err() != nil {
		return wire.Verdict_VERDICT_LEAVING
	}
	r := h.peers[l.id]
	if r == nil {
		r = new(remote)
		h.peers[l.id] = r
	}
	if h.decidesFor(l.id) && !l.plain && slices.ContainsFunc(r.links, l.redundantWith) {
		return wire.Verdict_VERDICT_REDUNDANT
	}
	for _, other := range r.links {
		if other.nonce == l.nonce && other.via.Cost(addr.Auto) == l.via.Cost(addr.Auto) {
			l.trips = other.trips
		}
	}
	h.serial++
	l.serial = h.serial
	l.info.Plain = l.plain
	r.links = append(r.links, l)
	return accepted
}

// decidesFor reports whether it is this node that chooses among several links to a
// peer. If two nodes dial each other at once and both chose, each might close the
// link that the other keeps. So only the side with the lower ID does.
func (h *Host) decidesFor(id peer.ID) bool { return h.id < id }

// redundantWith reports whether other leads to the same process as l, by a path
// that is no worse. A link that has gone quiet does not count, because the peer may
// be dialling again for the very reason that it is broken. It needs host.mu.
func (l *Link) redundantWith(other *Link) bool {
	asGood := other.nonce == l.nonce && other.cost() <= l.via.Cost(other.chosen())
	healthy := !other.retired && other.silence() < deadAfter/2
	return asGood && healthy
}

// connected starts a link's life once the swarm has it.
func (h *Host) connected(_ network.Network, conn network.Conn) {
	l := linkOf(conn)
	if l == nil {
		// A transport that was added to the swarm later has no gate.
		h.wg.Go(func() { _ = conn.Close() })
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if l.ctx.Err() != nil {
		return
	}
	l.conn = conn
	l.Heard()
	h.choosePrimary(l.id, nil)
	h.wg.Go(l.watch)
	h.wg.Go(l.clear)
	if l.plain {
		h.wg.Go(l.pingPlain)
		return
	}
	h.wg.Go(l.readControl)
	h.wg.Go(l.writeControl)
	for _, serve := range h.servers {
		h.wg.Go(func() {
			serve(l)
			// serve returns when its stream ends. If the peer is leaving, its goodbye may
			// be just behind that, and closing at once would report it as failed.
			l.sleep(heartbeatEvery / 4)
			l.close()
		})
	}
	if l.info.Relay && l.via.Transport != addr.Circuit {
		h.wg.Go(l.keepReservation)
	}
	h.settleDuplicates(l)
}

// settleDuplicates deals with the other links to the peer of a new one. One to
// another process is challenged. Of two to the same process, the worse is retired.
// It needs h.mu.
func (h *Host) settleDuplicates(l *Link) {
	for _, other := range h.peers[l.id].links {
		active := other.conn != nil && !other.retired
		if other == l || !active || other.plain {
			continue
		}
		if other.nonce != l.nonce {
			h.wg.Go(func() { h.challenge(other, l) })
		} else if h.decidesFor(l.id) {
			worse := slices.MaxFunc([]*Link{l, other}, preferred)
			worse.retired = true
			h.wg.Go(worse.retire)
		}
	}
}

func (h *Host) remove(l *Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := h.peers[l.id]
	if r == nil || !slices.Contains(r.links, l) {
		return
	}
	r.links = slices.DeleteFunc(r.links, func(other *Link) bool { return other == l })
	h.choosePrimary(l.id, nil)
	if len(r.links) == 0 {
		delete(h.peers, l.id)
	}
}

// preferred orders links, best first: the newer process, and then the cheaper
// path, and then the newer link.
func preferred(a, b *Link) int {
	if a.nonce != b.nonce {
		return cmp.Compare(b.serial, a.serial)
	}
	return cmp.Or(cmp.Compare(a.cost(), b.cost()), cmp.Compare(b.serial, a.serial))
}

// cost ranks a link among those to its peer. It needs host.mu.
func (l *Link) cost() int { return l.via.Cost(l.chosen()) }

// best returns the preferred one of the links that the swarm has, or nil.
func (r *remote) best() *Link {
	var best *Link
	for _, l := range r.links {
		if l.conn == nil {
			continue
		}
		if best == nil || preferred(l, best) < 0 {
			best = l
		}
	}
	return best
}

// choosePrimary picks the link in use to a peer. If that is another than before, or
// is the one whose details were just updated, it tells the observer and every peer.
// updated may be nil. It needs h.mu.
func (h *Host) choosePrimary(id peer.ID, updated *Link) {
	r := h.peers[id]
	old := r.primary
	l := r.best()
	r.primary = l
	replaced := l != old
	detailsChanged := l != nil && l == updated
	if !replaced && !detailsChanged {
		return
	}

	r.member = nil
	switch {
	case l == nil:
		h.observer.Unlinked(id, old.end)
		if old.end != link.Parted {
			h.wg.Go(func() { h.dropRoute(id) })
		}
	case l.plain:
		h.observer.Linked(l.info)
	default:
		r.member = new(l.member())
		h.observer.Linked(l.info)
		if len(l.sees) > 0 {
			h.observer.Sees(id, l.neighbours())
		}
	}
	h.notifyChanged()
}

// notifyChanged wakes awaitLink, and has each link tell its peer of this node's
// neighbours. It needs h.mu.
func (h *Host) notifyChanged() {
	close(h.changed)
	h.changed = make(chan struct{})
	for _, r := range h.peers {
		for _, l := range r.links {
			l.post(func(o *outbox) { o.neighbours = true })
		}
	}
}

// retire closes a link that a better one has replaced, once it is no longer busy.
func (l *Link) retire() {
	defer l.close()
	var waited time.Duration
	for l.sleep(linger) {
		if waited >= maxLinger || !l.busy() {
			return
		}
		waited += linger
	}
}

// busy reports whether the link carries a request or an application's stream.
// The other protocols reopen their streams by themselves.
func (l *Link) busy() bool {
	return slices.ContainsFunc(l.conn.GetStreams(), func(s network.Stream) bool {
		p := string(s.Protocol())
		reopens := slices.Contains(standing, s.Protocol()) ||
			strings.Contains(p, "/kad/") ||
			strings.HasPrefix(p, "/meshsub/") ||
			strings.HasPrefix(p, "/ipfs/")
		return !reopens
	})
}

// HangUp closes the connections to a peer that stays a member. Unless forced,
// it spares one that is busy.
func (h *Host) HangUp(id peer.ID, force bool) {
	for _, l := range h.links() {
		if l.id != id {
			continue
		}
		if force || !l.busy() {
			l.goodbye(link.Parted)
		}
	}
}

// Report tells a peer what came of dialling an address that it advertises.
func (h *Host) Report(id peer.ID, a addr.Addr, problem string) {
	if l := h.Link(id); l != nil {
		l.post(func(o *outbox) {
			if o.reach == nil {
				o.reach = map[addr.Addr]string{}
			}
			if len(o.reach) < maxAddrs {
				o.reach[a] = problem
			}
		})
	}
}

// Link returns the connection in use to a member, or nil.
func (h *Host) Link(id peer.ID) *Link {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r := h.peers[id]; r != nil && r.member != nil {
		return r.primary
	}
	return nil
}

// links returns every link that the swarm has, to any peer.
func (h *Host) links() []*Link {
	h.mu.Lock()
	defer h.mu.Unlock()
	var links []*Link
	for _, r := range h.peers {
		for _, l := range r.links {
			if l.conn != nil {
				links = append(links, l)
			}
		}
	}
	return links
}

// awaitLink waits for a connection to one process of a peer. That connection
// has had its handshake, so the wait is short.
func (h *Host) awaitLink(ctx context.Context, id peer.ID, nonce uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for {
		h.mu.Lock()
		changed := h.changed
		r := h.peers[id]
		up := r != nil && slices.ContainsFunc(r.links, func(l *Link) bool { return l.conn != nil && l.nonce == nonce })
		h.mu.Unlock()
		if up {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
