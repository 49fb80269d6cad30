package membership

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

// AddrState is where one address of a seed stands.
type AddrState string

// The states of an address.
const (
	AddrConnected AddrState = "connected"
	AddrDialing   AddrState = "dialing"
	AddrWaiting   AddrState = "waiting"
	AddrSelf      AddrState = "self"
	AddrRejected  AddrState = "rejected"
	AddrIdle      AddrState = "idle"
)

// SeedView is a seed, and what it resolved to.
type SeedView struct {
	Seed  string
	Err   string
	Next  time.Time // of the next look-up
	Addrs []AddrView
}

// AddrView is what happened at one address.
type AddrView struct {
	Addr     addr.Addr
	State    AddrState
	Attempts int
	Next     time.Time // of the next dial
	link.Outcome
}

// PeerView is one peer.
type PeerView struct {
	addrbook.Peer
	State  State
	Since  time.Time
	Link   *link.Info
	Sees   []peer.ID
	SeenBy int
	// Unreached is for how long others have seen it while we could not.
	Unreached time.Duration
	// Failure is the last failed dial to it, or to the chosen transport if it is on the other.
	Failure *AddrView
}

// Seeds describes each seed.
func (m *Machine) Seeds() []SeedView {
	views := make([]SeedView, len(m.seeds))
	for i, n := range m.seeds {
		views[i] = SeedView{Seed: n.seed.Text, Err: n.err, Next: n.next}
		for _, t := range n.targets {
			views[i].Addrs = append(views[i].Addrs, m.viewTarget(t))
		}
	}
	return views
}

func (m *Machine) viewTarget(t seed.Target) AddrView {
	ep := m.endpoints[t.Addr]
	if ep == nil {
		ep = new(endpoint)
	}
	v := AddrView{Addr: t.Addr, Attempts: ep.attempts, Outcome: ep.outcome}
	planned := m.inPlan(ep)
	if planned && !ep.dialing {
		v.Next = ep.next
	}
	occupant := m.occupant(t.Addr)
	occupied := occupant != nil
	answeredBySelf := ep.outcome.Cause == link.Self && !occupied
	wrongOccupant := occupied && t.ID != "" && t.ID != occupant.id
	// A peer may claim an address that does not work from here. If dials to it are
	// still failing since the peer connected, the address is not shown as connected.
	triedSinceLinked := occupied && (ep.dialing || ep.backoff.last.After(occupant.since))
	stillFailing := planned && ep.failures > 0 && triedSinceLinked

	switch {
	case m.isLocal(t.Addr), answeredBySelf:
		v.State = AddrSelf
		v.Outcome = link.Outcome{Peer: m.cfg.Self}
	case t.ID == m.cfg.Self:
		// The seed names this node, so there is nobody to look for.
		v.State = AddrIdle
	case wrongOccupant:
		reason := fmt.Sprintf("the seed names %s, but %s answered", t.ID, occupant.id)
		v.State = AddrRejected
		v.Outcome = link.Outcome{Peer: occupant.id, Cause: link.UnexpectedID, Reason: reason}
	case occupied && !stillFailing:
		v.State = AddrConnected
		v.Outcome = link.Outcome{Peer: occupant.id}
	case ep.outcome.Cause.Rejected():
		v.State = AddrRejected
	case ep.dialing:
		v.State = AddrDialing
	case planned && ep.attempts > 0:
		v.State = AddrWaiting
	default:
		v.State = AddrIdle
	}
	return v
}

// inPlan reports whether the latest plan asked for a dial to the endpoint.
func (m *Machine) inPlan(ep *endpoint) bool { return !ep.needed.Before(m.now) }

// Peers describes each peer, by ID.
func (m *Machine) Peers() []PeerView {
	views := make([]PeerView, 0, len(m.book.Peers()))
	for _, entry := range m.book.Peers() {
		views = append(views, m.viewPeer(entry))
	}
	return views
}

// Peer describes one peer.
func (m *Machine) Peer(id peer.ID) (PeerView, bool) {
	if entry := m.book.Get(id); entry != nil {
		return m.viewPeer(entry), true
	}
	return PeerView{}, false
}

func (m *Machine) viewPeer(entry *addrbook.Peer) PeerView {
	p := m.members[entry.ID]
	v := PeerView{Peer: *entry, State: p.state, Since: p.since, Link: p.link, SeenBy: p.seenBy}
	v.Records = slices.Clone(entry.Records)
	for _, seen := range p.sees {
		v.Sees = append(v.Sees, seen.ID)
	}
	if p.link == nil && p.seenBy > 0 && m.mesh.set[p.id] {
		v.Unreached = m.now.Sub(latest(p.sought, p.seenAt))
	}
	if p.link == nil {
		v.Failure = m.dialFailure(entry)
	} else if p.link.IsOnFallback() {
		v.Failure = m.chosenFailure(p)
	}
	return v
}

// dialFailure returns the first of a peer's addresses whose last dial failed, or nil.
func (m *Machine) dialFailure(entry *addrbook.Peer) *AddrView {
	for _, r := range entry.Records {
		if ep := m.endpoints[r.Addr]; ep != nil && ep.failures > 0 {
			return &AddrView{Addr: r.Addr, Attempts: ep.attempts, Outcome: ep.outcome}
		}
	}
	return nil
}

// chosenFailure returns the failed dial that explains why a peer is not connected
// over the chosen transport, or nil.
func (m *Machine) chosenFailure(p *member) *AddrView {
	// An inbound connection does not come from the port that the peer listens on.
	// So the peer's own addresses on that host are checked, as well as the twin.
	candidates := append(slices.Clip(p.link.Addrs), p.link.Via.Twin())
	for _, a := range candidates {
		if a.Transport != p.link.Chosen || a.IP != p.link.Via.IP {
			continue
		}
		ep := m.endpoints[a]
		failedSinceLinked := ep != nil && ep.failures > 0 && ep.ended.After(p.since)
		// A closed port shows that packets get through, and that nothing listens there.
		if failedSinceLinked && ep.outcome.Cause != link.PortClosed {
			return &AddrView{Addr: a, Attempts: ep.attempts, Outcome: ep.outcome}
		}
	}
	return nil
}
