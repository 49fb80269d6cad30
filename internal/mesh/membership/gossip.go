package membership

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
)

// Each peer tells of its neighbours: the members that it is connected to. That is
// how a node learns of members that it has not met, and that they are alive.

func (e Sees) apply(m *Machine) {
	if from := m.members[e.From]; from != nil && from.link != nil {
		m.setNeighbours(from, e.Members)
	}
}

// setNeighbours replaces a peer's list of neighbours. The old list and the new are
// both sorted by ID, so one pass finds the difference.
func (m *Machine) setNeighbours(from *member, neighbours []link.Member) {
	old := from.sees
	from.sees = neighbours
	for _, seen := range neighbours {
		for len(old) > 0 && old[0].ID < seen.ID {
			m.removeSighting(old[0].ID)
			old = old[1:]
		}
		listedBefore := len(old) > 0 && old[0].ID == seen.ID
		if !listedBefore {
			m.addSighting(seen)
			continue
		}
		if !slices.Equal(old[0].Addrs, seen.Addrs) {
			m.learnFromGossip(seen)
		}
		old = old[1:]
	}
	for _, gone := range old {
		m.removeSighting(gone.ID)
	}
}

// addSighting notes that one more of this node's peers is connected to a member.
func (m *Machine) addSighting(seen link.Member) {
	p := m.member(seen.ID)
	m.learnFromGossip(seen)
	p.seenBy++
	if p.seenBy > 1 {
		return
	}
	p.seenAt = m.now
	m.mesh.stale = true
	if p.link != nil {
		return
	}
	// This is the first sign that the member is alive, so a dial may work now.
	m.resetBackoff(seen.ID)
	// In a sparse mesh this node may never connect to it again, and it would stay
	// listed as failed or left although it is back.
	if m.mesh.sparse && p.state != Known {
		p.state = Known
		p.since = m.now
	}
}

// learnFromGossip puts what a peer says of a member in the book. A member that is
// connected speaks for itself, so what others say of it is ignored.
func (m *Machine) learnFromGossip(seen link.Member) {
	if m.linkTo(seen.ID) != nil || m.isExcluded(seen.ID) {
		return
	}
	m.book.Describe(seen.ID, seen.Name, seen.Version)
	m.book.Claim(seen.ID, addrbook.FromGossip, seen.Addrs)
}

// removeSighting notes that one of this node's peers has lost a member.
func (m *Machine) removeSighting(id peer.ID) {
	p := m.members[id]
	p.seenBy--
	if p.seenBy != 0 {
		return
	}
	m.mesh.stale = true
	if m.book.Get(id) == nil {
		// The book had dropped it, and only the sightings kept its state.
		m.drop(id)
	}
}
