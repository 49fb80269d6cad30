package membership

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
)

const (
	// The likeliest addresses of a peer are dialled first. Its other addresses
	// follow after stagger, and relays after relayStagger.
	stagger      = 100 * time.Millisecond
	relayStagger = 500 * time.Millisecond
	// maxRelays bounds the relays through which one peer is sought.
	maxRelays = 2
	// hangUpAfter is how long a connection that the mesh does not need is left open.
	hangUpAfter = 10 * time.Second
)

// plan asks for every dial, look-up and hang-up that is due.
func (m *Machine) plan() {
	m.chooseMesh()
	peerFailed := false
	for _, p := range m.mesh.wanted {
		if p.link != nil {
			continue
		}
		if p.state == Failed {
			peerFailed = true
		}
		m.seek(p)
	}
	for _, n := range m.seeds {
		m.planSeed(n, peerFailed)
	}
	m.planDiscovered()
	for _, p := range m.linked {
		m.planLinked(p)
	}
	m.startDials()
}

// planLinked improves a connection that the mesh wants, and ends one that it does not.
func (m *Machine) planLinked(p *member) {
	forgotten := m.book.Get(p.id) == nil
	if p.link.Plain || forgotten {
		return
	}
	wanted := !m.mesh.sparse || m.mesh.set[p.id]
	if wanted {
		m.improve(p)
		return
	}
	// Only the side that dialled hangs up. If the peer dialled, it wants this link.
	if !p.link.Outbound {
		return
	}
	// The network spares a connection that is busy, so the request is repeated.
	hangUpAt := latest(p.since, p.hungUp).Add(hangUpAfter)
	if m.dueOrWake(hangUpAt) {
		p.hungUp = m.now
		m.emit(HangUp{ID: p.id})
	}
}

// seek dials a wanted peer at each address that it has, the likeliest first.
func (m *Machine) seek(p *member) {
	entry := m.book.Get(p.id)
	if p.sought.IsZero() {
		p.sought = m.now
	}
	limit := retryLimit(entry.Idle)
	if p.unlikely {
		limit = max(limit, m.mesh.unlikelyPause)
	}
	if p.alive() || m.routed[p.id] {
		limit = urgentLimit
	}
	nearest := addr.Hostname
	for _, r := range entry.Records {
		nearest = min(nearest, r.Addr.Scope())
	}
	for i, r := range entry.Records {
		from := p.sought.Add(dialDelay(entry, i, nearest))
		for _, a := range m.expand(r.Addr, from, limit) {
			if m.occupant(a) != nil {
				continue
			}
			at := from
			// A fallback waits for its twin, unless the book lists it first.
			if i > 0 && a.IsFallback(m.cfg.Transport) && hasRecord(entry, r.Addr.Twin()) {
				at = at.Add(m.pacer.headStart())
			}
			m.dial(a, latest(at, m.turnOf(p, a)), limit)
		}
	}
	m.seekThroughRelays(p, limit)
}

// turnOf returns when an unlikely peer may be dialled again at an address that has failed.
// For any other, it is zero.
func (m *Machine) turnOf(p *member, a addr.Addr) time.Time {
	ep := m.endpoints[a]
	if !p.unlikely || ep == nil || ep.failures == 0 {
		return time.Time{}
	}
	pause := m.mesh.unlikelyPause
	if p.state == Left {
		pause *= leftFactor
	}
	return ep.backoff.last.Add(time.Duration(float64(pause) * ep.backoff.jitter))
}

// dialDelay returns how long a peer's i-th address waits for likelier ones.
//
// The book lists first the address that worked last, and that is the likeliest. If
// none has ever worked, the likeliest are those in the nearest scope: a private
// address before a public one, for example.
func dialDelay(entry *addrbook.Peer, i int, nearest addr.Scope) time.Duration {
	first := entry.Records[0]
	likeliest := entry.Records[i].Addr.Scope() == nearest
	if first.Worked() {
		likeliest = i == 0
	}
	if likeliest {
		return 0
	}
	return stagger
}

// seekThroughRelays dials a peer through the first relays that are connected to it.
func (m *Machine) seekThroughRelays(p *member, limit time.Duration) {
	used := 0
	for _, relay := range m.linked {
		if used == maxRelays {
			return
		}
		// A relay that is itself reached through a relay cannot be used.
		usable := relay.link.Relay && relay.link.Via.Transport != addr.Circuit
		if usable && relay.linkedTo(p.id) {
			used++
			circuit := addr.Addr{Transport: addr.Circuit, Via: relay.id, To: p.id}
			m.dial(circuit, p.sought.Add(relayStagger), limit)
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
	if m.dueOrWake(notBefore) {
		m.lookUp(n, limit)
	}
	var addrs []addr.Addr
	// A name may list a whole large cluster. Dialling all of that to find one node
	// would cost too much.
	for _, t := range n.targets[:min(len(n.targets), FullMesh)] {
		addrs = append(addrs, t.Addr)
	}
	return addrs
}
