package p2p

import (
	"maps"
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
	// Reach is what the peer found when it dialled each of our advertised
	// addresses: the problem, or "" if the address works.
	Reach map[addr.Addr]string
}

// Health returns the measurements for each connected peer.
func (h *Host) Health() map[peer.ID]Health {
	h.mu.Lock()
	defer h.mu.Unlock()
	all := make(map[peer.ID]Health, len(h.peers))
	for id, r := range h.peers {
		l := r.primary
		if l == nil {
			continue
		}
		mtu := min(l.mtu, l.peerMTU)
		if mtu == 0 {
			// One side does not know its MTU, so take the other's.
			mtu = max(l.mtu, l.peerMTU)
		}
		all[id] = Health{
			Remote: l.RemoteMultiaddr().String(),
			RTT:    l.rtt,
			Skew:   l.skew,
			MTU:    mtu,
			Reach:  maps.Clone(l.reach),
		}
	}
	return all
}
