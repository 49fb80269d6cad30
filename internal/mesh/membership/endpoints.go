package membership

import (
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
)

// endpoint is one dialable address. Backoff belongs here and not to a peer or a
// seed, so an address costs one dial however many of those lead to it.
type endpoint struct {
	backoff  backoff
	dialing  bool
	attempts int
	failures int // in a row
	outcome  link.Outcome
	ended    time.Time
	// claimant is the member that was last said to be here.
	claimant peer.ID
	// shared is set once the address has had different nodes behind it at once,
	// as a virtual IP has.
	shared  bool
	recheck bool
	logged  link.Cause
	needed  time.Time // when a plan last asked for it
	next    time.Time
}

func (m *Machine) endpoint(a addr.Addr) *endpoint {
	ep := m.endpoints[a]
	if ep == nil {
		ep = &endpoint{}
		m.endpoints[a] = ep
	}
	return ep
}

// isLocal reports whether one of this node's own sockets answers at a.
func (m *Machine) isLocal(a addr.Addr) bool {
	return slices.ContainsFunc(m.local, func(l addr.Addr) bool {
		wildcard := l.IP.IsUnspecified() && a.IP.IsLoopback() && l.IP.Is4() == a.IP.Is4()
		return l.Port == a.Port && l.Transport == a.Transport && (l.IP == a.IP || wildcard)
	})
}

// occupant returns the connected peer that answers at a, or nil. What a dial
// proved counts for more than what a peer claims.
func (m *Machine) occupant(a addr.Addr) *member {
	for _, at := range [...]addr.Addr{a, a.Twin()} {
		if ep := m.endpoints[at]; ep != nil && ep.outcome.Peer != "" && ep.outcome.Cause == link.None {
			if l := m.linkTo(ep.outcome.Peer); l != nil && l.Nonce == ep.outcome.Nonce {
				return m.members[l.ID]
			}
		}
	}
	if ep := m.endpoints[a]; ep != nil {
		if l := m.linkTo(ep.claimant); l != nil && (slices.Contains(l.Addrs, a) || l.Via == a) {
			return m.members[l.ID]
		}
	}
	return nil
}

// dial asks for a to be dialled, no sooner than notBefore, and at least once in
// each limit from then on.
func (m *Machine) dial(a addr.Addr, notBefore time.Time, limit time.Duration) {
	if m.isLocal(a) {
		return
	}
	ep := m.endpoint(a)
	at := ep.backoff.next(limit)
	if ep.outcome.Cause == link.Self && !ep.recheck && !ep.shared {
		// It may be a virtual IP, but only a lonely node has cause to find out.
		if !m.lonely() {
			return
		}
		at = ep.backoff.last.Add(frontCap)
	}
	at = latest(latest(at, notBefore), m.afterTwin(a))
	if ep.needed.Before(m.now) || at.Before(ep.next) {
		ep.needed, ep.next = m.now, at
	}
	if !ep.dialing && m.due(at) {
		m.pacer.due = append(m.pacer.due, a)
	}
}

func (m *Machine) start(a addr.Addr, ep *endpoint) {
	// The listening port keeps one path through a NAT or a load balancer. That
	// is what hole punching needs, but some retries must try another.
	newPort := a.Transport == addr.QUIC && (ep.failures%3 == 2 || ep.failures == 0 && ep.attempts > 0 && m.fronts(a, ep))
	ep.dialing, ep.recheck = true, false
	ep.attempts++
	ep.backoff.start(m.now, m.rand)
	m.emit(Dial{Addr: a, NewPort: newPort})
}

// fronts reports whether the node that answered at a does not call that address
// its own. Then others may be behind it too.
func (m *Machine) fronts(a addr.Addr, ep *endpoint) bool {
	if ep.outcome.Cause == link.Self {
		return true
	}
	l := m.linkTo(ep.outcome.Peer)
	return l != nil && !l.Plain && l.Nonce == ep.outcome.Nonce && !slices.ContainsFunc(l.Addrs, func(own addr.Addr) bool {
		return own.Port == a.Port && (own.IP == a.IP || own.IP.IsLoopback() && a.IP.IsLoopback())
	})
}

func (e Dialed) apply(m *Machine) {
	ep := m.endpoint(e.Addr)
	if ep.dialing {
		ep.dialing = false
		m.pacer.ended(ep, m.now, e.Peer != "")
	}
	// An answer from a second node while the first still runs.
	for _, at := range [...]addr.Addr{e.Addr, e.Addr.Twin()} {
		other := m.endpoints[at]
		if other == nil || e.Peer == "" || other.outcome.Peer == e.Peer {
			continue
		}
		if other.outcome.Cause == link.Self || m.linkTo(other.outcome.Peer) != nil && m.fronts(at, other) {
			ep.shared, other.shared = true, true
		}
	}
	ep.outcome, ep.ended = e.Outcome, m.now
	if ep.failures++; e.Cause == link.None || e.Cause == link.Self {
		ep.failures = 0
	}

	switch {
	case e.Cause == link.None:
		if l := m.linkTo(e.Peer); l != nil && !l.Plain && e.Addr.Transport != addr.Circuit {
			m.credit(e.Peer, e.Addr, true)
		}
		ep.logged = link.None
	case e.Cause == link.Self || e.Cause.Rejected():
		m.displaced(m.book.Vacate(e.Addr, e.Peer), e.Addr, e.Peer)
		fallthrough
	default:
		m.book.Fail(e.Addr, m.now)
		m.logFailure(e.Addr, ep)
	}
}

// logFailure tells of a change at a seed's address, and not of each attempt.
func (m *Machine) logFailure(a addr.Addr, ep *endpoint) {
	cause := ep.outcome.Cause
	if cause == link.PortClosed {
		cause = link.Unreachable
	}
	i := slices.IndexFunc(m.seeds, func(n *name) bool { return n.has(a) })
	twin := m.endpoints[a.Twin()]
	if i < 0 || cause == link.Self || cause == ep.logged || twin != nil && twin.logged == cause || m.occupant(a) != nil {
		return
	}
	// Nodes start in any order, so a seed that is a little late is no news.
	if !cause.Rejected() && ep.failures < 5 && m.now.Sub(ep.backoff.last) < time.Second {
		return
	}
	ep.logged = cause
	attrs := []string{"seed", m.seeds[i].seed.Text, "address", a.String(), "reason", ep.outcome.Reason}
	if cause.Rejected() {
		m.log(slog.LevelWarn, "a node answered at a seed, and was rejected", append(attrs, "peer", ep.outcome.Peer.String())...)
	} else {
		m.log(slog.LevelInfo, "a seed does not answer; still trying", attrs...)
	}
}

func (e Listening) apply(m *Machine) {
	m.local = e.Addrs
	// On another network, what failed before may work now.
	for _, ep := range m.endpoints {
		ep.backoff.reset()
	}
	m.resetNames()
}

func (m *Machine) resetNames() {
	for _, n := range m.seeds {
		n.backoff.reset()
	}
	for _, n := range m.hostnames {
		n.backoff.reset()
	}
}

// lead is an address that mDNS gave.
type lead struct {
	addr  addr.Addr
	until time.Time
}

const (
	maxLeads = 256
	leadLife = time.Minute
)

func (e Discovered) apply(m *Machine) {
	for _, a := range e.Addrs {
		if len(m.leads) < maxLeads && !slices.ContainsFunc(m.leads, func(l lead) bool { return l.addr == a }) {
			m.leads = append(m.leads, lead{a, m.now.Add(leadLife)})
		}
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
