package membership

import (
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
)

// unusedFor is how long the state of an address or a name is kept after a plan
// last asked for it.
const unusedFor = time.Minute

func (m *Machine) sweepEvery() time.Duration {
	return min(max(m.cfg.ForgetAfter/8, 100*time.Millisecond), 10*time.Second)
}

// sweep ages the book, and frees the state that nothing needs any more.
func (m *Machine) sweep() {
	// A wait much longer than planned was a freeze or a suspend. This node was not
	// looking for its peers then, so that time does not count against them.
	elapsed := min(m.now.Sub(m.swept), 2*m.sweepEvery())
	m.swept = m.now
	for _, p := range m.book.Age(elapsed, m.cfg.ForgetAfter, m.standing) {
		m.log(slog.LevelInfo, "forgot a peer that has been away too long", "peer", p.ID.String(), "name", p.Name)
		m.drop(p.ID)
	}
	m.freeUnused()
	m.mesh.stale = true
}

// freeUnused deletes the host names and endpoints that no plan has asked for
// lately, and that no connected peer, name or seed leads to.
func (m *Machine) freeUnused() {
	keep := map[addr.Addr]bool{}
	for _, p := range m.linked {
		for _, a := range m.standing(p.id).InUse {
			keep[a] = true
		}
	}
	for a, n := range m.hostnames {
		unused := !n.resolving && m.now.Sub(n.needed) > unusedFor
		if unused && !keep[a] {
			delete(m.hostnames, a)
		}
		for _, t := range n.targets {
			keep[t.Addr] = true
		}
	}
	for _, n := range m.seeds {
		for _, t := range n.targets {
			keep[t.Addr] = true
		}
	}
	for a, ep := range m.endpoints {
		unused := !ep.dialing && m.now.Sub(ep.needed) > unusedFor
		if unused && !keep[a] {
			delete(m.endpoints, a)
		}
	}
}

// standing tells the book what it needs to know to age a peer.
func (m *Machine) standing(id peer.ID) addrbook.Standing {
	p := m.members[id]
	s := addrbook.Standing{Alive: p != nil && p.alive(), Pinned: m.pinned(id)}
	if p != nil && p.link != nil {
		s.InUse = append(slices.Clip(p.link.Addrs), p.link.Via)
	}
	return s
}

// pinned reports whether the configuration names a peer.
func (m *Machine) pinned(id peer.ID) bool {
	return slices.Contains(m.cfg.Trust, id) || slices.ContainsFunc(m.seeds, func(n *name) bool { return n.seed.ID == id })
}

// protected reports whether a peer must stay in the book even when that is full.
func (m *Machine) protected(id peer.ID) bool { return m.linkTo(id) != nil || m.pinned(id) }
