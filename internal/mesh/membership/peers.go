package membership

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
)

// stableAfter is how long a connection must last for its loss to reset the backoff.
// Without it, a peer that drops each connection would be dialled in a loop.
const stableAfter = 2 * time.Second

func (e Linked) apply(m *Machine) {
	p := m.member(e.ID)
	// Linked also comes when a connected peer's path or profile changes.
	wasLinked := p.link != nil
	restarted := wasLinked && p.link.Nonce != e.Nonce
	newProcess := !wasLinked || restarted

	if !wasLinked {
		i, _ := m.searchLinked(e.ID)
		m.linked = slices.Insert(m.linked, i, p)
		m.mesh.stale = true
	}
	if restarted {
		// The list of neighbours came from the process that has gone.
		m.setNeighbours(p, nil)
	}
	if newProcess {
		// In a sparse mesh, connections to peers that are known to be alive come and
		// go all the time. That is no change in who is a member.
		routine := m.mesh.sparse && p.state == Known && p.seenBy != 0
		if !routine {
			m.emit(Change{ID: e.ID, Name: e.Name, State: Connected, Via: e.Via})
		}
		p.state = Connected
		p.since = m.now
		p.reported = nil
	}
	p.link = &e.Info
	p.sought = time.Time{}

	m.book.Describe(e.ID, e.Name, e.Version)
	if e.Plain {
		return
	}
	m.learnAddrs(e.Info, newProcess)
	if newProcess {
		m.resetSharedSeeds()
	}
}

// learnAddrs records the addresses that a connected member claims, and the one that
// its connection proves.
func (m *Machine) learnAddrs(l link.Info, newProcess bool) {
	m.book.Claim(l.ID, addrbook.FromPeer, l.Addrs)
	for _, a := range l.Addrs {
		ep := m.endpoint(a)
		ep.claimant = l.ID
		if newProcess {
			ep.backoff.reset()
		}
	}
	if l.Proven() {
		m.endpoint(l.Via).claimant = l.ID
		m.recordSuccess(l.ID, l.Via, true)
	}
}

// resetSharedSeeds makes the next dial to each virtual IP among the seeds prompt.
// When one new node has appeared, there may be more behind it.
func (m *Machine) resetSharedSeeds() {
	for _, n := range m.seeds {
		for _, t := range n.targets {
			if ep := m.endpoints[t.Addr]; ep != nil && ep.shared {
				ep.backoff.reset()
			}
		}
	}
}

// stateAfter is the state of a peer whose last connection has ended in each way.
var stateAfter = [...]State{link.Failed: Failed, link.Left: Left, link.Parted: Known}

func (e Unlinked) apply(m *Machine) {
	i, ok := m.searchLinked(e.ID)
	if !ok {
		return
	}
	p := m.linked[i]
	m.setNeighbours(p, nil)
	m.linked = slices.Delete(m.linked, i, i+1)
	m.mesh.stale = true

	old := p.link
	p.lasted = m.now.Sub(p.since)
	p.link = nil
	p.state = stateAfter[e.End]
	p.since = m.now

	forgotten := m.book.Get(e.ID) == nil
	if forgotten || old.Plain || m.isExcluded(e.ID) {
		m.drop(e.ID)
	}
	if p.state == Known {
		// One side did not need the connection. The peer has not gone.
		return
	}
	m.emit(Change{ID: e.ID, Name: old.Name, State: p.state, Via: old.Via})
	if p.lasted >= stableAfter {
		m.resetBackoff(e.ID)
		m.endpoint(old.Via).backoff.reset()
	}
	// The peer may come back at another address, which only DNS can tell of.
	m.resetNames()
}

// resetBackoff makes the next dial to each of a peer's addresses prompt.
func (m *Machine) resetBackoff(id peer.ID) {
	entry := m.book.Get(id)
	if entry == nil {
		return
	}
	for _, r := range entry.Records {
		if ep := m.endpoints[r.Addr]; ep != nil {
			ep.backoff.reset()
		}
		if n := m.hostnames[r.Addr]; n != nil {
			n.backoff.reset()
		}
	}
}

func (e Hold) apply(m *Machine) {
	if p := m.members[e.ID]; p != nil {
		p.heldUntil = latest(p.heldUntil, m.now.Add(e.For))
		m.mesh.stale = true
	}
}

func (e Forget) apply(m *Machine) {
	m.book.Forget(e.ID)
	if m.linkTo(e.ID) != nil {
		m.emit(HangUp{ID: e.ID, Force: true})
	}
	m.drop(e.ID)
}

func (e Exclude) apply(m *Machine) {
	lifted := slices.ContainsFunc(m.excluded, func(id peer.ID) bool { return !slices.Contains(e.IDs, id) })
	m.excluded = slices.Sorted(slices.Values(e.IDs))
	for _, id := range e.IDs {
		m.drop(id)
	}
	if lifted {
		m.retryRefusals()
	}
}

func (m *Machine) isExcluded(id peer.ID) bool {
	_, found := slices.BinarySearch(m.excluded, id)
	return found
}

// drop removes a peer from the book. Its state in this run stays for as long as it
// is alive, because a link or a neighbour's list still refers to it.
func (m *Machine) drop(id peer.ID) {
	m.book.Forget(id)
	if p := m.members[id]; p != nil && !p.alive() {
		delete(m.members, id)
	}
	m.mesh.stale = true
}

func (m *Machine) searchLinked(id peer.ID) (int, bool) {
	return slices.BinarySearchFunc(m.linked, id, func(p *member, id peer.ID) int { return cmp.Compare(p.id, id) })
}
