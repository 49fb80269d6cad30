package catchup

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
)

// CaughtUp reports whether the node has all that its sources had when they
// connected. It waits neither for what came later, nor for an absent node.
func (m *Machine) CaughtUp() bool {
	for _, p := range m.busy {
		if !p.patient && slices.ContainsFunc(p.claims, func(c *claim) bool { return c.target > m.ledger.Last(c.ID) && m.believes(c) }) {
			return false
		}
	}
	return true
}

func (m *Machine) believes(c *claim) bool {
	return !c.shunned.After(m.now) && !m.ledger.Closed(c.ID, c.Fresh)
}

// Ahead returns how far each stream goes at the peers, where that is further
// than here.
func (m *Machine) Ahead() map[stream.ID]uint64 {
	ahead := map[stream.ID]uint64{}
	for _, p := range m.busy {
		for _, c := range p.claims {
			if c.Last > max(m.ledger.Last(c.ID), ahead[c.ID]) && m.believes(c) {
				ahead[c.ID] = c.Last
			}
		}
	}
	return ahead
}

// Holders counts the peers that hold one message.
func (m *Machine) Holders(id stream.ID, seq uint64) int {
	return m.count(id, func(c *claim) bool { return c.Holds(seq) })
}

// Past counts the peers that have no more need of one message.
func (m *Machine) Past(id stream.ID, seq uint64) int {
	return m.count(id, func(c *claim) bool { return c.Last >= seq })
}

func (m *Machine) count(id stream.ID, match func(*claim) bool) int {
	var holders []peer.ID
	if p := m.publishers[id.Publisher]; p != nil {
		for _, c := range p.claims {
			if c.ID == id && match(c) && !slices.Contains(holders, c.source.Peer) {
				holders = append(holders, c.source.Peer)
			}
		}
	}
	return len(holders)
}

// Spoken reports whether any source announces a publisher.
func (m *Machine) Spoken(id peer.ID) bool { return m.publishers[id] != nil }
