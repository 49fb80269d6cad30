package membership

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
)

// The directory lists members that no neighbour tells of. These are the events by which
// the node has the mesh connect to some of those.

func (e Learn) apply(m *Machine) {
	if e.ID == m.cfg.Self {
		return
	}
	listed := e.Member
	// A record goes to every host, so a loopback address in it leads to that member only if
	// the whole cluster is on this one.
	onOneHost := !slices.ContainsFunc(m.local, addr.Addr.Portable)
	listed.Addrs = slices.DeleteFunc(slices.Clone(e.Addrs), func(a addr.Addr) bool {
		return !a.Portable() && (!onOneHost || a.Scope() != addr.Loopback)
	})
	m.member(e.ID)
	m.learnFromGossip(listed)
	m.mesh.stale = true
}

func (e Want) apply(m *Machine) {
	before := m.routed
	m.routed = make(map[peer.ID]bool, len(e.Members))
	for _, each := range e.Members {
		Learn{each}.apply(m)
		m.routed[each.ID] = true
		if !before[each.ID] && m.linkTo(each.ID) == nil {
			m.resetBackoff(each.ID)
		}
	}
	m.mesh.stale = true
}

// Neighbours returns the connected members, by ID.
func (m *Machine) Neighbours() []link.Neighbour {
	neighbours := make([]link.Neighbour, 0, len(m.linked))
	for _, p := range m.linked {
		if p.link.Plain {
			continue
		}
		picked := m.mesh.set[p.id] && !p.heldUntil.After(m.now)
		neighbours = append(neighbours, link.Neighbour{
			ID: p.id, Name: p.link.Name, Version: p.link.Version, Old: !p.link.Directory,
			Wanted: !m.mesh.sparse || picked || m.routed[p.id], Routed: m.routed[p.id],
		})
	}
	return neighbours
}
