package membership

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/mesh/seed"
)

// Summary is the little that readiness and messaging need to know.
type Summary struct {
	Connected int
	Members   int // those of them that are not plain peers
	Sparse    bool
	// Settling is set while a start may be about to bring more peers.
	Settling bool
	// Absent is set while a known member or a seed is out of reach.
	Absent bool
}

// settleFor is the longest that a start waits for peers that may be absent.
const settleFor = 300 * time.Millisecond

// Summary sums the state up. While the node is settling, it also brings Wake
// forward to when that ends, so that the caller learns of the change.
func (m *Machine) Summary() Summary {
	s := Summary{Connected: len(m.linked), Sparse: m.mesh.sparse}
	for _, p := range m.linked {
		if !p.link.Plain {
			s.Members++
		}
	}
	peerAbsent := slices.ContainsFunc(m.mesh.wanted, func(p *member) bool { return p.link == nil })
	s.Absent = peerAbsent || slices.ContainsFunc(m.seeds, m.seedAbsent)
	if s.Absent {
		s.Settling = !m.dueOrWake(m.started.Add(settleFor))
	}
	return s
}

// seedAbsent reports whether a seed awaits its first look-up, or has an address
// that is being tried and at which no node has answered.
func (m *Machine) seedAbsent(n *name) bool {
	if !n.answered {
		return true
	}
	return slices.ContainsFunc(n.targets, func(t seed.Target) bool {
		ep := m.endpoints[t.Addr]
		if ep == nil || !m.inPlan(ep) {
			return false
		}
		return ep.outcome.Peer == "" && m.occupant(t.Addr) == nil
	})
}
