package membership

import (
	"time"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
)

// improve tries the paths to a connected peer that are better than the one in
// use, and checks the addresses that the peer advertises.
func (m *Machine) improve(p *member) {
	// The peer may not know the address at which it was dialled, so its twin is tried too.
	if p.link.IsOnFallback() && p.link.Outbound {
		twin := p.link.Via.Twin()
		if hasRecord(m.book.Get(p.id), twin) || m.seedWith(twin) != nil {
			m.tryPath(p, twin)
		}
	}
	if p.link.Cost() > addr.BestCost {
		for _, a := range p.link.Addrs {
			if a.Host == "" && p.link.IsBeatenBy(a) {
				m.tryPath(p, a)
			}
		}
	}
	for _, advertised := range p.link.Advertised {
		m.checkAdvertised(p, advertised)
	}
}

// improveFrom returns when other paths to a newly connected peer may be tried.
// The wait lets the dials that are already under way finish.
func (m *Machine) improveFrom(p *member) time.Time { return p.since.Add(m.pacer.headStart()) }

// tryPath dials a connected peer at a, unless there is nothing to learn from that.
func (m *Machine) tryPath(p *member, a addr.Addr) {
	// An answer during this connection settles the matter, with one exception. If
	// the dial worked and the path in use is still the worse one, the better
	// connection has been lost, and is worth making again.
	ep := m.endpoints[a]
	answered := ep != nil && ep.outcome.Peer != "" && ep.ended.After(p.since)
	if answered {
		worked := ep.outcome.Cause == link.None
		if !worked || !p.link.IsBeatenBy(a) {
			return
		}
	}
	if other := m.occupant(a); other != nil && other != p {
		return
	}
	// The peer is reachable anyway, so these tries slow down 20 times as fast as
	// those for an absent peer.
	connectedFor := m.now.Sub(p.since)
	m.dial(a, m.improveFrom(p), retryLimit(20*connectedFor))
}

// checkAdvertised dials an address that a peer's operator gave, and tells the peer
// what came of it. A node cannot find out by itself whether others can reach it there.
func (m *Machine) checkAdvertised(p *member, advertised addr.Addr) {
	lastProblem, reported := p.reported[advertised]
	if reported && lastProblem == "" {
		return
	}
	targets := m.expand(advertised, m.improveFrom(p), proxyLimit)
	for _, a := range targets {
		if !p.dialedAt(a) {
			m.tryPath(p, a)
		}
	}

	problem, known := m.reachOf(p, advertised, targets)
	unchanged := reported && problem == lastProblem
	if !known || unchanged {
		return
	}
	// A peer that keeps changing its addresses must not make the map grow for ever.
	if p.reported == nil || len(p.reported) > addrbook.MaxRecords {
		p.reported = map[addr.Addr]string{}
	}
	p.reported[advertised] = problem
	m.emit(Report{ID: p.id, Addr: advertised, Problem: problem})
}

// dialedAt reports whether the connection in use was made by dialling a.
func (p *member) dialedAt(a addr.Addr) bool { return p.link.Outbound && p.link.Via == a }

// reachOf says whether an advertised address, which resolves to targets, leads to
// p. The problem is empty if any target does. Until then, the answer is not known
// while a target is still to be tried.
func (m *Machine) reachOf(p *member, advertised addr.Addr, targets []addr.Addr) (problem string, known bool) {
	if n := m.hostnames[advertised]; n != nil && len(targets) == 0 {
		return n.err, n.err != ""
	}
	known = true
	for _, a := range targets {
		ep := m.endpoints[a]
		dialReachedPeer := ep != nil && ep.outcome.Cause == link.None && ep.outcome.Peer == p.id
		occupant := m.occupant(a)
		heldByOther := occupant != nil && occupant != p
		untried := ep == nil || !ep.ended.After(p.since)
		switch {
		case p.dialedAt(a), dialReachedPeer:
			return "", true
		case m.isLocal(a), heldByOther:
			problem = "another node answers there"
		case untried:
			known = false
		case ep.outcome.Reason == "":
			// The dial did not fail, and yet it did not reach p.
			problem = "another node answers there"
		default:
			problem = ep.outcome.Reason
		}
	}
	return problem, known
}
