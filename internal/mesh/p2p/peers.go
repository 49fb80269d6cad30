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
	// How long an older process's connection has to show that it is alive.
	challengeWait = 500 * time.Millisecond
	// How long a connection stays open once a better one is in use, and the
	// most that a request under way can add to that.
	linger    = 2 * time.Second
	maxLinger = time.Minute
)

// remote is every connection to one ID.
type remote struct {
	links   []*Link      // admitted, or about to be
	primary *Link        // the one in use
	member  *link.Member // what others are told; replaced, never changed
}

// reserve registers a link that is about to be accepted, unless it turns out to
// be of no use. Only the side with the lower ID may call a link redundant, so
// two nodes that dial each other at once always keep the same one.
func (h *Host) reserve(l *Link, verdict wire.Verdict) wire.Verdict {
	switch {
	case verdict != accepted:
		return verdict
	case l.id == h.id:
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
	for _, other := range r.links {
		asGood := other.nonce == l.nonce && other.via.Cost() <= l.via.Cost()
		if asGood && h.id < l.id && !l.plain && !other.retired && other.silence() < deadAfter/2 {
			return wire.Verdict_VERDICT_REDUNDANT
		}
	}
	h.serial++
	l.serial, l.info.Plain = h.serial, l.plain
	r.links = append(r.links, l)
	return accepted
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
	h.elect(l.id, nil)
	h.wg.Go(l.watch)
	if l.plain {
		h.wg.Go(l.pingPlain)
		return
	}
	h.wg.Go(l.readControl)
	h.wg.Go(l.writeControl)
	h.wg.Go(func() {
		h.serve(l)
		// A goodbye may be just behind the end of the stream.
		l.sleep(beatEvery / 4)
		l.close()
	})
	if l.info.Relay && l.via.Transport != addr.Circuit {
		h.wg.Go(l.keepReservation)
	}
	for _, other := range h.peers[l.id].links {
		switch {
		case other == l || other.conn == nil || other.retired || other.plain:
		case other.nonce != l.nonce:
			h.wg.Go(func() { h.challenge(other, l) })
		case h.id < l.id:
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
	h.elect(l.id, nil)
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
	return cmp.Or(cmp.Compare(a.via.Cost(), b.via.Cost()), cmp.Compare(b.serial, a.serial))
}

// elect picks the link in use to a peer, and tells everyone if that is news.
// It needs h.mu.
func (h *Host) elect(id peer.ID, updated *Link) {
	r := h.peers[id]
	old := r.primary
	r.primary = nil
	for _, l := range r.links {
		if l.conn != nil && (r.primary == nil || preferred(l, r.primary) < 0) {
			r.primary = l
		}
	}
	l := r.primary
	if l == old && (l == nil || l != updated) {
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
	close(h.changed)
	h.changed = make(chan struct{})
	for _, r := range h.peers {
		for _, other := range r.links {
			other.post(func(o *outbox) { o.roster = true })
		}
	}
}

// challenge settles whether a peer's other process is dead or a clone. Closing
// its link unasked would have two clones evict each other for ever.
func (h *Host) challenge(old, newer *Link) {
	// Let what a dying process had already sent arrive first.
	for range 2 {
		asked := h.uptime()
		old.post(func(o *outbox) { o.beat, o.ask = true, true })
		h.mu.Lock()
		wait := min(challengeWait+2*old.rtt, deadAfter)
		h.mu.Unlock()
		if !old.sleep(wait) || newer.ctx.Err() != nil {
			return
		}
		if time.Duration(old.heard.Load()) < asked {
			old.close()
			return
		}
	}
	h.mu.Lock()
	first, second := old.dialable(), newer.dialable()
	h.mu.Unlock()
	for {
		h.noteClone(old.id, first, second)
		old.post(func(o *outbox) { o.clone = second })
		newer.post(func(o *outbox) { o.clone = first })
		if !old.sleep(cloneMemory/3) || newer.ctx.Err() != nil {
			return
		}
	}
}

// dialable is the address by which a person would know the peer. It needs host.mu.
func (l *Link) dialable() string {
	if !l.info.Proven() && len(l.info.Addrs) > 0 {
		return l.info.Addrs[0].String()
	}
	return l.RemoteMultiaddr().String()
}

func (l *Link) retire() {
	defer l.close()
	for waited := time.Duration(0); l.sleep(linger) && waited < maxLinger; waited += linger {
		if !l.busy() {
			return
		}
	}
}

// busy reports whether the link carries a request or an application's stream.
// The other protocols reopen their streams by themselves.
func (l *Link) busy() bool {
	return slices.ContainsFunc(l.conn.GetStreams(), func(s network.Stream) bool {
		p := string(s.Protocol())
		return p != wire.SyncProtocol && !strings.Contains(p, "/kad/") &&
			!strings.HasPrefix(p, "/meshsub/") && !strings.HasPrefix(p, "/ipfs/")
	})
}

// HangUp closes the connections to a peer that stays a member. Unless forced,
// it spares one that is busy.
func (h *Host) HangUp(id peer.ID, force bool) {
	for _, l := range h.links() {
		if l.id == id && (force || !l.busy()) {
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
		r, changed := h.peers[id], h.changed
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
