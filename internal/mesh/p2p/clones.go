package p2p

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// cloneMemory is how long a clone is reported after it was last seen.
const cloneMemory = 15 * time.Second

// Clone is two live processes with one key.
type Clone struct {
	ID    peer.ID
	Addrs [2]string
	seen  time.Time
}

// noteClone records that two processes, at the given addresses, have one ID.
func (h *Host) noteClone(id peer.ID, one, other string) {
	// If the second is this node, name it by an address that a person would know.
	own := h.own.Load().announced
	if id == h.id && len(own) > 0 {
		other = own[0].String()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, known := h.clones[id]
	if known || len(h.clones) < maxClones {
		h.clones[id] = Clone{ID: id, Addrs: [2]string{one, other}, seen: time.Now()}
	}
}

// noteOwnClone records that a link leads to another process with this node's key. One that called
// over TCP came from a passing port, so it must not replace an address that says more.
func (h *Host) noteOwnClone(l *Link) {
	at := l.RemoteMultiaddr().String()
	h.mu.Lock()
	known, isKnown := h.clones[h.id]
	h.mu.Unlock()
	if isKnown && !l.outbound && l.via.Transport == addr.TCP {
		at = known.Addrs[0]
	}
	h.noteClone(h.id, at, l.LocalMultiaddr().String())
}

// Clones returns the keys that are in use twice.
func (h *Host) Clones() []Clone {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.clones, func(_ peer.ID, c Clone) bool { return time.Since(c.seen) > cloneMemory })
	return slices.Collect(maps.Values(h.clones))
}

// challengeWait is how long an older process has to show that it is alive, on top
// of the time that the network takes.
const challengeWait = 500 * time.Millisecond

// challenge deals with links to two processes that have one ID.
//
// Mostly the peer has restarted, and the old link is dead. But someone may also have
// copied a key. If the old link were simply closed, its process would dial again and
// displace the other, and so on for ever. So the old link is closed only if it fails
// to answer. Otherwise both stay, and both processes are told.
func (h *Host) challenge(old, newer *Link) {
	// Two answers are needed. The first might be something that a dying process had
	// already sent.
	for range 2 {
		asked := h.uptime()
		old.requestBeat()
		h.mu.Lock()
		wait := min(challengeWait+2*old.rtt, deadAfter)
		h.mu.Unlock()
		if !old.sleep(wait) || newer.ctx.Err() != nil {
			return
		}
		lastHeard := time.Duration(old.heard.Load())
		if lastHeard < asked {
			old.close()
			return
		}
	}
	h.reportClones(old, newer)
}

// reportClones tells each of two processes where the other is. A report expires, so
// it is repeated for as long as both links are open.
func (h *Host) reportClones(old, newer *Link) {
	h.mu.Lock()
	oldAddr := old.displayAddr()
	newerAddr := newer.displayAddr()
	h.mu.Unlock()
	for {
		h.noteClone(old.id, oldAddr, newerAddr)
		old.post(func(o *outbox) { o.clone = newerAddr })
		newer.post(func(o *outbox) { o.clone = oldAddr })
		if !old.sleep(cloneMemory/3) || newer.ctx.Err() != nil {
			return
		}
	}
}

// displayAddr returns the address by which a person would know the peer. An inbound
// connection often comes from a passing port, which is no help. It needs host.mu.
func (l *Link) displayAddr() string {
	if l.info.Proven() {
		return l.info.Via.String()
	}
	if len(l.info.Addrs) > 0 {
		return l.info.Addrs[0].String()
	}
	return l.RemoteMultiaddr().String()
}
