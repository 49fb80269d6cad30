package p2p

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// Health is what has been measured on the connection in use to a peer.
type Health struct {
	Remote string // its multiaddr, also on a transport that addr does not know
	RTT    time.Duration
	Skew   time.Duration // the peer's clock less ours
	MTU    int           // the smaller of the two interfaces', or 0
	// Reach is the peer's word on our advertised addresses: "" if one works.
	Reach map[addr.Addr]string
}

// Health returns the measurements for each connected peer.
func (h *Host) Health() map[peer.ID]Health {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make(map[peer.ID]Health, len(h.peers))
	for id, r := range h.peers {
		if l := r.primary; l != nil {
			mtu := min(l.mtu, l.peerMTU)
			if mtu == 0 {
				mtu = max(l.mtu, l.peerMTU)
			}
			all[id] = Health{l.RemoteMultiaddr().String(), l.rtt, l.skew, mtu, maps.Clone(l.reach)}
		}
	}
	return all
}

// cloneMemory is how long a clone is reported after it was last seen.
const cloneMemory = 15 * time.Second

// Clone is two live processes with one key.
type Clone struct {
	ID    peer.ID
	Addrs [2]string
	seen  time.Time
}

func (h *Host) noteClone(id peer.ID, one, other string) {
	if own := h.own.Load().announced; id == h.id && len(own) > 0 {
		other = own[0].String()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, known := h.clones[id]; known || len(h.clones) < maxClones {
		h.clones[id] = Clone{id, [2]string{one, other}, time.Now()}
	}
}

// Clones returns the keys that are in use twice.
func (h *Host) Clones() []Clone {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.clones, func(_ peer.ID, c Clone) bool { return time.Since(c.seen) > cloneMemory })
	return slices.Collect(maps.Values(h.clones))
}
