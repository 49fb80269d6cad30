package membership

import (
	"slices"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
)

// improve tries a connected peer's better paths, and the addresses that its
// operator advertised, which nobody else is in a position to check.
func (m *Machine) improve(p *member) {
	l, at := p.link, p.since.Add(m.pacer.headStart())
	try := func(a addr.Addr) {
		ep := m.endpoints[a]
		settled := ep != nil && ep.outcome.Peer != "" && ep.ended.After(p.since) && (ep.outcome.Cause != link.None || l.Via.Cost() <= a.Cost())
		if other := m.occupant(a); !settled && (other == nil || other == p) {
			m.dial(a, at, capAfter(20*m.now.Sub(p.since)))
		}
	}
	if l.Via.Transport == addr.TCP && l.Outbound && (hasRecord(m.book.Get(p.id), l.Via.Twin()) || m.seeded(l.Via.Twin())) {
		try(l.Via.Twin())
	}
	if l.Via.Cost() > bestCost {
		for _, a := range l.Addrs {
			if a.Host == "" && a.Cost() < l.Via.Cost() {
				try(a)
			}
		}
	}
	for _, advertised := range l.Advertised {
		if problem, done := p.reported[advertised]; done && problem == "" {
			continue
		}
		targets := m.expand(advertised, at, frontCap)
		for _, a := range targets {
			if a != l.Via || !l.Outbound {
				try(a)
			}
		}
		if problem, known := m.reachOf(p, advertised, targets); known {
			if old, done := p.reported[advertised]; !done || old != problem {
				if p.reported == nil || len(p.reported) > addrbook.MaxRecords {
					p.reported = map[addr.Addr]string{}
				}
				p.reported[advertised] = problem
				m.emit(Report{ID: p.id, Addr: advertised, Problem: problem})
			}
		}
	}
}

// bestCost is the cost of QUIC on a private network, which nothing beats.
const bestCost = 4*int(addr.Private) + int(addr.QUIC)

func (m *Machine) seeded(a addr.Addr) bool {
	return slices.ContainsFunc(m.seeds, func(n *name) bool { return n.has(a) })
}

// reachOf says whether an advertised address leads to p, once that is known.
func (m *Machine) reachOf(p *member, advertised addr.Addr, targets []addr.Addr) (problem string, known bool) {
	if n := m.hostnames[advertised]; n != nil && len(targets) == 0 {
		return n.err, n.err != ""
	}
	known = true
	for _, a := range targets {
		ep := m.endpoints[a]
		switch other := m.occupant(a); {
		case a == p.link.Via && p.link.Outbound, ep != nil && ep.outcome.Cause == link.None && ep.outcome.Peer == p.id:
			return "", true
		case m.isLocal(a), other != nil && other != p:
			problem = "another node answers there"
		case ep == nil || !ep.ended.After(p.since):
			known = false
		case ep.outcome.Reason == "":
			problem = "another node answers there"
		default:
			problem = ep.outcome.Reason
		}
	}
	return problem, known
}
