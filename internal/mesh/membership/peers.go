package membership

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
)

// steady is how long a connection must last for its loss to reset the backoff.
// Without it, a peer that drops each connection would be dialled in a loop.
const steady = 2 * time.Second

func (e Linked) apply(m *Machine) {
	p := m.member(e.ID)
	news := p.link == nil || p.link.Nonce != e.Nonce
	if p.link == nil {
		i, _ := m.searchLinked(e.ID)
		m.linked = slices.Insert(m.linked, i, p)
		m.mesh.stale = true
	} else if news {
		Sees{From: e.ID}.apply(m) // that was the word of the process before
	}
	if news {
		// Connections come and go in a large mesh, and that is nobody's news.
		if !m.mesh.sparse || p.state != Known || p.seenBy == 0 {
			m.emit(Change{ID: e.ID, Name: e.Name, State: Connected, Via: e.Via})
		}
		p.state, p.since, p.reported = Connected, m.now, nil
	}
	p.link, p.sought = &e.Info, time.Time{}

	m.book.Describe(e.ID, e.Name, e.Version)
	if e.Plain {
		return
	}
	m.book.Claim(e.ID, addrbook.FromPeer, e.Addrs)
	for _, a := range e.Addrs {
		ep := m.endpoint(a)
		if ep.claimant = e.ID; news {
			ep.backoff.reset()
		}
	}
	if e.Proven() {
		m.endpoint(e.Via).claimant = e.ID
		m.credit(e.ID, e.Via, true)
	}
	for _, n := range m.seeds {
		for _, t := range n.targets {
			// A virtual IP that has just given a new node may have more.
			if ep := m.endpoints[t.Addr]; news && ep != nil && ep.shared {
				ep.backoff.reset()
			}
		}
	}
}

func (e Unlinked) apply(m *Machine) {
	i, ok := m.searchLinked(e.ID)
	if !ok {
		return
	}
	p := m.linked[i]
	Sees{From: e.ID}.apply(m)
	m.linked = slices.Delete(m.linked, i, i+1)
	m.mesh.stale = true
	old, lasted := p.link, m.now.Sub(p.since)
	p.link, p.since = nil, m.now
	p.state = [...]State{link.Failed: Failed, link.Left: Left, link.Parted: Known}[e.End]
	if m.book.Get(e.ID) == nil || old.Plain {
		m.drop(e.ID)
	}
	if p.state == Known {
		return
	}
	m.emit(Change{ID: e.ID, Name: old.Name, State: p.state, Via: old.Via})
	if lasted >= steady {
		m.hurry(e.ID)
		m.endpoint(old.Via).backoff.reset()
	}
	m.resetNames()
}

// hurry makes the next dial to each of a peer's addresses prompt.
func (m *Machine) hurry(id peer.ID) {
	if p := m.book.Get(id); p != nil {
		for _, r := range p.Records {
			if ep := m.endpoints[r.Addr]; ep != nil {
				ep.backoff.reset()
			}
			if n := m.hostnames[r.Addr]; n != nil {
				n.backoff.reset()
			}
		}
	}
}

func (e Sees) apply(m *Machine) {
	from := m.members[e.From]
	if from == nil || from.link == nil {
		return
	}
	before := from.sees
	from.sees = e.Members
	// Both lists are sorted, so one pass finds the difference.
	for _, seen := range e.Members {
		for ; len(before) > 0 && before[0].ID < seen.ID; before = before[1:] {
			m.unsee(before[0].ID)
		}
		if len(before) == 0 || before[0].ID != seen.ID {
			m.see(seen, 1)
			continue
		}
		if !slices.Equal(before[0].Addrs, seen.Addrs) {
			m.see(seen, 0)
		}
		before = before[1:]
	}
	for _, gone := range before {
		m.unsee(gone.ID)
	}
}

func (m *Machine) see(seen link.Member, witnesses int) {
	p := m.member(seen.ID)
	first := p.seenBy == 0
	if p.seenBy += witnesses; first {
		p.seenAt, m.mesh.stale = m.now, true
	}
	if p.link != nil {
		return
	}
	m.book.Describe(seen.ID, seen.Name, seen.Version)
	m.book.Claim(seen.ID, addrbook.FromGossip, seen.Addrs)
	if first {
		m.hurry(seen.ID)
		if m.mesh.sparse && p.state != Known {
			p.state, p.since = Known, m.now
		}
	}
}

func (m *Machine) unsee(id peer.ID) {
	p := m.members[id]
	if p.seenBy--; p.seenBy == 0 {
		m.mesh.stale = true
		if m.book.Get(id) == nil {
			m.drop(id)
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

// drop ends all memory of a peer, unless something still points at it.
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

// Vet says why a node must be refused before admission, or returns nil. dialed
// is where it answered, and is zero if it called us.
func (m *Machine) Vet(id peer.ID, dialed addr.Addr) error {
	// Whoever is in the book was admitted before, or vouched for by one who was.
	if id == m.cfg.Self || m.book.Get(id) != nil {
		return nil
	}
	var pinned peer.ID
	for _, n := range m.seeds {
		for _, t := range n.targets {
			if t.Addr == dialed && (pinned == "" || t.ID == "" || t.ID == id) && pinned != id {
				pinned = cmp.Or(t.ID, id)
			}
		}
	}
	if pinned != "" && pinned != id {
		return fmt.Errorf("the seed names %s, but %s answered", pinned, id)
	}
	if len(m.cfg.Trust) == 0 || slices.Contains(m.cfg.Trust, id) {
		return nil
	}
	if !dialed.IsZero() {
		return fmt.Errorf("%s is not on the trust list", id)
	}
	for _, ep := range m.endpoints {
		if ep.outcome.Peer == id && ep.outcome.Cause == link.UnexpectedID {
			return fmt.Errorf("%s posed as a seed, and no member vouches for it", id)
		}
	}
	// A trusted seed is how others enter, so it takes calls from the start.
	if slices.Contains(m.cfg.Trust, m.cfg.Self) {
		return nil
	}
	if len(m.linked) == 0 {
		return errors.New("this node has not yet entered through a trusted seed")
	}
	return nil
}

func (m *Machine) pinned(id peer.ID) bool {
	return slices.Contains(m.cfg.Trust, id) || slices.ContainsFunc(m.seeds, func(n *name) bool { return n.seed.ID == id })
}

func (m *Machine) protected(id peer.ID) bool { return m.linkTo(id) != nil || m.pinned(id) }

func (m *Machine) sweepEvery() time.Duration {
	return min(max(m.cfg.ForgetAfter/8, 100*time.Millisecond), 10*time.Second)
}

// sweep ages the book, and frees the state of what nothing leads to any more.
func (m *Machine) sweep() {
	// A longer wait than planned was a freeze or a suspend, and does not count.
	elapsed := min(m.now.Sub(m.swept), 2*m.sweepEvery())
	m.swept = m.now
	for _, p := range m.book.Age(elapsed, m.cfg.ForgetAfter, m.standing) {
		m.log(slog.LevelInfo, "forgot a peer that has been away too long", "peer", p.ID.String(), "name", p.Name)
		m.drop(p.ID)
	}
	keep := map[addr.Addr]bool{}
	for _, p := range m.linked {
		for _, a := range m.standing(p.id).InUse {
			keep[a] = true
		}
	}
	for a, n := range m.hostnames {
		if !n.resolving && !keep[a] && m.now.Sub(n.needed) > time.Minute {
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
		if !ep.dialing && !keep[a] && m.now.Sub(ep.needed) > time.Minute {
			delete(m.endpoints, a)
		}
	}
	m.mesh.stale = true
}

func (m *Machine) standing(id peer.ID) addrbook.Standing {
	p := m.members[id]
	s := addrbook.Standing{Alive: p != nil && p.alive(), Pinned: m.pinned(id)}
	if p != nil && p.link != nil {
		s.InUse = append(slices.Clip(p.link.Addrs), p.link.Via)
	}
	return s
}
