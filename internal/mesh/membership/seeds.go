package membership

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

// A seed that stays keeps what it has resolved to. The peers of one that goes stay connected.
func (e Reconfigure) apply(m *Machine) {
	before := m.seeds
	m.seeds = nil
	for _, s := range e.Seeds {
		if i := slices.IndexFunc(before, func(n *name) bool { return n.seed.Text == s.Text }); i >= 0 {
			m.seeds = append(m.seeds, before[i])
		} else {
			m.seeds = append(m.seeds, newName(s))
		}
	}
	m.cfg.Seeds, m.cfg.Trust = e.Seeds, e.Trust
	m.retryRefusals()
}

// retryRefusals makes the next dial prompt wherever a node has answered and one side has refused.
func (m *Machine) retryRefusals() {
	for _, ep := range m.endpoints {
		if ep.outcome.Cause.Rejected() {
			ep.backoff.reset()
		}
	}
}

// planSeed dials the addresses of a seed that need it, and keeps its name resolved.
// peerFailed says that a wanted peer has failed, and may be back at a new address.
func (m *Machine) planSeed(n *name, peerFailed bool) {
	urgent := peerFailed || m.needsPeers() || n.err != ""
	// A sparse mesh has no need to connect to a member that is known to be alive.
	var live map[addr.Addr]bool
	if m.mesh.sparse {
		live = m.liveAddrs(n)
	}
	first := m.firstTarget(n)
	for i := range n.targets {
		t := n.targets[(first+i)%len(n.targets)]
		missing := m.planTarget(n, t, live[t.Addr])
		if missing {
			urgent = true
		}
	}
	if urgent {
		m.lookUp(n, urgentLimit)
	} else {
		m.lookUp(n, refreshLimit)
	}
}

// firstTarget returns where this node starts in a seed's addresses. In a long list
// each node has a place of its own, so that they do not all dial the same few. The
// index is even because the addresses come in pairs of QUIC and TCP.
func (m *Machine) firstTarget(n *name) int {
	if len(n.targets) <= window {
		return 0
	}
	pairs := uint64(len(n.targets) / 2)
	return 2 * int(affinity(m.cfg.Self, "")%pairs)
}

// planTarget dials one address of a seed if that is of use. It reports whether the
// node that should be there is missing, in which case the name may be out of date.
func (m *Machine) planTarget(n *name, t seed.Target, knownAlive bool) (missing bool) {
	namesNode := t.ID != ""
	if namesNode && (t.ID == m.cfg.Self || m.linkTo(t.ID) != nil) {
		return false
	}
	ep := m.endpoints[t.Addr]
	if m.occupant(t.Addr) != nil {
		if namesNode {
			// Another member is here, and the node that the seed names is not.
			return true
		}
		if ep != nil && m.isProxy(t.Addr, ep) {
			m.dial(t.Addr, nextProxyProbe(ep), proxyLimit)
		}
		return false
	}
	if knownAlive {
		return false
	}

	// A name may list more nodes than a full mesh holds. Once enough of them are
	// connected or being dialled, those will tell of the rest.
	largeCluster := len(n.targets) > 2*FullMesh
	enoughPeers := len(m.linked)+len(m.pacer.dialing) >= FullMesh
	untried := ep == nil || ep.attempts == 0
	if largeCluster && enoughPeers && untried {
		return false
	}

	answeredBySelf := ep != nil && ep.outcome.Cause == link.Self
	m.dial(t.Addr, time.Time{}, urgentLimit)
	return !answeredBySelf && !m.isLocal(t.Addr)
}

// nextProxyProbe returns the earliest time to look for another node behind a proxy.
// Until a second node has answered there, it may be a mere port forward, which
// quick probes would load for nothing.
func nextProxyProbe(ep *endpoint) time.Time {
	if ep.shared {
		return time.Time{}
	}
	return ep.backoff.last.Add(time.Second)
}

// liveAddrs says, for each address of n, whether a live member is said to be there.
// That takes a walk over the whole book, so an answer serves for a second.
func (m *Machine) liveAddrs(n *name) map[addr.Addr]bool {
	if n.live != nil && m.now.Sub(n.liveAt) < time.Second {
		return n.live
	}
	live := make(map[addr.Addr]bool, len(n.targets))
	for _, t := range n.targets {
		live[t.Addr] = false
	}
	for _, entry := range m.book.Peers() {
		p := m.members[entry.ID]
		// As the mesh settles, a live member may for a while be no neighbour's
		// neighbour. So one that was seen in the last minutes counts as alive.
		seenLately := p.state == Known && !p.seenAt.IsZero() && entry.Idle < slowLimit
		if !p.alive() && !seenLately {
			continue
		}
		for _, r := range entry.Records {
			if _, ok := live[r.Addr]; ok {
				live[r.Addr] = true
			}
		}
	}
	n.live = live
	n.liveAt = m.now
	return live
}
