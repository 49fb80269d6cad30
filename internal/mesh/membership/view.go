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
	// Failure is the last failed dial to it, or to QUIC if it is on TCP.
	Failure *AddrView
}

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
	sought, occupant := !ep.needed.Before(m.now), m.occupant(t.Addr)
	if sought && !ep.dialing {
		v.Next = ep.next
	}
	switch {
	case m.isLocal(t.Addr), ep.outcome.Cause == link.Self && occupant == nil:
		v.State, v.Outcome = AddrSelf, link.Outcome{Peer: m.cfg.Self}
	case t.ID == m.cfg.Self:
		v.State = AddrIdle // the seed names this node, so there is nobody to look for
	case occupant != nil && t.ID != "" && t.ID != occupant.id:
		reason := fmt.Sprintf("the seed names %s, but %s answered", t.ID, occupant.id)
		v.State, v.Outcome = AddrRejected, link.Outcome{Peer: occupant.id, Cause: link.UnexpectedID, Reason: reason}
	case occupant != nil && (ep.failures == 0 || !ep.backoff.last.After(occupant.since) && !ep.dialing || !sought):
		v.State, v.Outcome = AddrConnected, link.Outcome{Peer: occupant.id}
	case ep.outcome.Cause.Rejected():
		v.State = AddrRejected
	case ep.dialing:
		v.State = AddrDialing
	case sought && ep.attempts > 0:
		v.State = AddrWaiting
	default:
		v.State = AddrIdle
	}
	return v
}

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
	failure := func(a addr.Addr) {
		ep := m.endpoints[a]
		if v.Failure == nil && ep != nil && ep.failures > 0 && (p.link == nil || ep.ended.After(p.since) && ep.outcome.Cause != link.PortClosed) {
			v.Failure = &AddrView{Addr: a, Attempts: ep.attempts, Outcome: ep.outcome}
		}
	}
	if p.link == nil {
		for _, r := range entry.Records {
			failure(r.Addr)
		}
	} else if p.link.Via.Transport == addr.TCP {
		// The port of an inbound connection is not the one it listens on.
		for _, a := range append(slices.Clip(p.link.Addrs), p.link.Via.Twin()) {
			if a.Transport == addr.QUIC && a.IP == p.link.Via.IP {
				failure(a)
			}
		}
	}
	return v
}

// settleFor is the longest that a start waits for peers that may be absent.
const settleFor = 300 * time.Millisecond

// Summary sums the state up.
func (m *Machine) Summary() Summary {
	s := Summary{Connected: len(m.linked), Sparse: m.mesh.sparse}
	for _, p := range m.linked {
		if !p.link.Plain {
			s.Members++
		}
	}
	for _, p := range m.mesh.wanted {
		s.Absent = s.Absent || p.link == nil
	}
	for _, n := range m.seeds {
		s.Absent = s.Absent || !n.answered || slices.ContainsFunc(n.targets, func(t seed.Target) bool {
			ep := m.endpoints[t.Addr]
			return ep != nil && !ep.needed.Before(m.now) && ep.outcome.Peer == "" && m.occupant(t.Addr) == nil
		})
	}
	s.Settling = s.Absent && !m.due(m.started.Add(settleFor))
	return s
}
