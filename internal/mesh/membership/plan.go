package membership

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
)

const (
	// How long the likeliest addresses of a peer have before others are tried,
	// and before a relay is.
	stagger      = 100 * time.Millisecond
	relayStagger = 500 * time.Millisecond
	// maxRelays is through how many relays one peer is sought.
	maxRelays = 2
	// How long a connection that the mesh does not need is left open.
	spareFor = 10 * time.Second
)

// plan asks for every dial, look-up and hang-up that is due.
func (m *Machine) plan() {
	m.chooseMesh()
	missing := false
	for _, p := range m.mesh.wanted {
		if p.link == nil {
			missing = missing || p.state == Failed
			m.seek(p)
		}
	}
	for _, n := range m.seeds {
		m.planSeed(n, missing)
	}
	m.leads = slices.DeleteFunc(m.leads, func(l lead) bool { return l.until.Before(m.now) })
	for _, l := range m.leads {
		if m.occupant(l.addr) == nil {
			m.dial(l.addr, time.Time{}, urgentCap)
		}
	}
	for _, p := range m.linked {
		switch {
		case p.link.Plain, m.book.Get(p.id) == nil:
		case !m.mesh.sparse || m.mesh.set[p.id]:
			m.improve(p)
		// Only the side that dialled hangs up: the other may want this link.
		case p.link.Outbound && m.due(latest(p.since, p.hungUp).Add(spareFor)):
			p.hungUp = m.now
			m.emit(HangUp{ID: p.id})
		}
	}
	m.startDials()
}

func (m *Machine) planSeed(n *name, missing bool) {
	urgent := missing || m.lonely() || n.err != ""
	var elsewhere map[addr.Addr]bool
	if m.mesh.sparse {
		elsewhere = m.liveAddrs(n)
	}
	// Each node starts at a place of its own in a long answer.
	first := 0
	if len(n.targets) > window {
		first = 2 * int(affinity(m.cfg.Self, "")%uint64(len(n.targets)/2))
	}
	for i := range n.targets {
		t := n.targets[(first+i)%len(n.targets)]
		occupant, ep := m.occupant(t.Addr), m.endpoints[t.Addr]
		switch {
		case t.ID != "" && (t.ID == m.cfg.Self || m.linkTo(t.ID) != nil):
		case occupant != nil && t.ID != "":
			// Another member is here, and the node that the seed names is not.
			urgent = true
		case occupant != nil:
			if ep != nil && m.fronts(t.Addr, ep) {
				m.dial(t.Addr, m.frontPause(ep), frontCap)
			}
		case elsewhere[t.Addr]:
		case len(n.targets) > 2*FullMesh && len(m.linked)+len(m.pacer.dialing) >= FullMesh && (ep == nil || ep.attempts == 0):
			// The peers to come will tell of the rest.
		default:
			urgent = urgent || !m.isLocal(t.Addr) && (ep == nil || ep.outcome.Cause != link.Self)
			m.dial(t.Addr, time.Time{}, urgentCap)
		}
	}
	if urgent {
		m.lookUp(n, urgentCap)
	} else {
		m.lookUp(n, refreshCap)
	}
}

// frontPause spares a plain port forward the quick probes of a virtual IP.
func (m *Machine) frontPause(ep *endpoint) time.Time {
	if ep.shared {
		return time.Time{}
	}
	return ep.backoff.last.Add(time.Second)
}

// liveAddrs returns the addresses of n at which a live member is said to be.
// That takes a walk over the whole book, so an answer serves for a second.
func (m *Machine) liveAddrs(n *name) map[addr.Addr]bool {
	if n.live != nil && m.now.Sub(n.liveAt) < time.Second {
		return n.live
	}
	live := make(map[addr.Addr]bool, len(n.targets))
	n.live, n.liveAt = live, m.now
	for _, t := range n.targets {
		live[t.Addr] = false
	}
	for _, entry := range m.book.Peers() {
		// Live members drift in and out of view as the mesh settles.
		if p := m.members[entry.ID]; p.alive() || p.state == Known && !p.seenAt.IsZero() && entry.Idle < patientCap {
			for _, r := range entry.Records {
				if _, ok := live[r.Addr]; ok {
					live[r.Addr] = true
				}
			}
		}
	}
	return live
}

// seek dials a wanted peer at each address that it has, the likeliest first.
func (m *Machine) seek(p *member) {
	entry := m.book.Get(p.id)
	if p.sought.IsZero() {
		p.sought = m.now
	}
	limit := capAfter(entry.Idle)
	if p.alive() {
		limit = urgentCap
	}
	best := addr.Hostname
	for _, r := range entry.Records {
		best = min(best, r.Addr.Scope())
	}
	// QUIC goes first, so that TCP finds it under way.
	for _, transport := range [...]addr.Transport{addr.QUIC, addr.TCP} {
		for i, r := range entry.Records {
			if r.Addr.Transport != transport {
				continue
			}
			at := p.sought
			if likely := i == 0 && r.Worked() || !entry.Records[0].Worked() && r.Addr.Scope() == best; !likely {
				at = at.Add(stagger)
			}
			if transport == addr.TCP && entry.Records[0].Addr != r.Addr && hasRecord(entry, r.Addr.Twin()) {
				at = at.Add(m.pacer.headStart())
			}
			for _, a := range m.expand(r.Addr, at, limit) {
				if m.occupant(a) == nil {
					m.dial(a, at, limit)
				}
			}
		}
	}
	relays := 0
	for _, relay := range m.linked {
		if relay.link.Relay && relay.link.Via.Transport != addr.Circuit && relays < maxRelays && relay.linkedTo(p.id) {
			relays++
			m.dial(addr.Addr{Transport: addr.Circuit, Via: relay.id, To: p.id}, p.sought.Add(relayStagger), limit)
		}
	}
}

func hasRecord(p *addrbook.Peer, a addr.Addr) bool {
	return slices.ContainsFunc(p.Records, func(r addrbook.Record) bool { return r.Addr == a })
}

// expand returns what to dial for a, and keeps a host name resolved.
func (m *Machine) expand(a addr.Addr, notBefore time.Time, limit time.Duration) []addr.Addr {
	if a.Host == "" {
		return []addr.Addr{a}
	}
	n := m.hostname(a)
	if m.due(notBefore) {
		m.lookUp(n, limit)
	}
	var addrs []addr.Addr
	// A name that fronts a large cluster is no way to find one node.
	for _, t := range n.targets[:min(len(n.targets), FullMesh)] {
		addrs = append(addrs, t.Addr)
	}
	return addrs
}
