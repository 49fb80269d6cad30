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
	backoff      backoff
	dialing      bool
	attempts     int
	failures     int       // in a row
	failingSince time.Time // when the first of those ended

	outcome link.Outcome // of the last dial
	ended   time.Time    // when that dial ended
	logged  link.Cause   // the failure that the log last told of

	// claimant is the member that was last said to be here.
	claimant peer.ID
	// shared is set once the address has had different nodes behind it at once,
	// as a virtual IP has.
	shared bool
	// recheck asks for another dial although this node itself answered the last.
	recheck bool

	needed time.Time // when a plan last asked for a dial
	next   time.Time // when that dial is due
}

// endpoint returns the state of an address, which it creates if there is none.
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
	return slices.ContainsFunc(m.local, func(own addr.Addr) bool {
		samePort := own.Port == a.Port && own.Transport == a.Transport
		// A socket on 0.0.0.0 or :: answers at every loopback address of its family.
		viaWildcard := own.IP.IsUnspecified() && a.IP.IsLoopback() && own.IP.Is4() == a.IP.Is4()
		return samePort && (own.IP == a.IP || viaWildcard)
	})
}

// occupant returns the connected peer that answers at a, or nil. What a dial
// proved counts for more than what a peer claims.
func (m *Machine) occupant(a addr.Addr) *member {
	for _, at := range [...]addr.Addr{a, a.Twin()} {
		ep := m.endpoints[at]
		if ep == nil || ep.outcome.Peer == "" || ep.outcome.Cause != link.None {
			continue
		}
		// A peer that has restarted since the dial may be somewhere else now.
		if l := m.linkTo(ep.outcome.Peer); l != nil && l.Nonce == ep.outcome.Nonce {
			return m.members[l.ID]
		}
	}

	ep := m.endpoints[a]
	if ep == nil {
		return nil
	}
	l := m.linkTo(ep.claimant)
	stillClaims := l != nil && (slices.Contains(l.Addrs, a) || l.Via == a)
	if stillClaims {
		return m.members[l.ID]
	}
	return nil
}

// dial asks for a to be dialled, no sooner than notBefore, and with a backoff of
// at most limit. It only queues the address: startDials starts the dial.
func (m *Machine) dial(a addr.Addr, notBefore time.Time, limit time.Duration) {
	if m.isLocal(a) {
		return
	}
	ep := m.endpoint(a)
	at := ep.backoff.next(limit)

	// The last dial came back to this node. The address is probably its own, seen
	// through a NAT, but it could be a virtual IP with other nodes behind it too.
	// Only a node that is short of peers has cause to find out, and it does so slowly.
	leadsOnlyToSelf := ep.outcome.Cause == link.Self && !ep.recheck && !ep.shared
	if leadsOnlyToSelf {
		if !m.needsPeers() {
			return
		}
		at = ep.backoff.last.Add(proxyLimit)
	}
	at = latest(at, notBefore)
	at = latest(at, m.headStartEnd(a))

	// One plan may ask for an address several times. The earliest time counts.
	firstInPlan := ep.needed.Before(m.now)
	if firstInPlan || at.Before(ep.next) {
		ep.needed = m.now
		ep.next = at
	}
	if !ep.dialing && m.dueOrWake(at) {
		m.pacer.queue = append(m.pacer.queue, a)
	}
}

func (m *Machine) startDial(a addr.Addr, ep *endpoint) {
	newPort := m.needsNewPort(a, ep)
	ep.dialing = true
	ep.recheck = false
	ep.attempts++
	ep.backoff.start(m.now, m.rand)
	m.emit(Dial{Addr: a, NewPort: newPort})
}

// needsNewPort reports whether a dial should leave from a port of its own.
//
// QUIC normally dials from the listening port, which hole punching needs. But a
// NAT or a load balancer sends everything from one port down the same path. So a
// new port is used for every third try at an address that fails, and to look for
// other nodes behind an address that has answered.
func (m *Machine) needsNewPort(a addr.Addr, ep *endpoint) bool {
	if a.Transport != addr.QUIC {
		return false
	}
	if ep.failures > 0 {
		return ep.failures%3 == 2
	}
	return ep.attempts > 0 && m.isProxy(a, ep)
}

// isProxy reports whether the node that answered at a does not call that address
// its own. Then a is a port forward, a load balancer or a virtual IP, and other
// nodes may be behind it too.
func (m *Machine) isProxy(a addr.Addr, ep *endpoint) bool {
	if ep.outcome.Cause == link.Self {
		// This node never dials an address that it knows to be its own.
		return true
	}
	l := m.linkTo(ep.outcome.Peer)
	if l == nil || l.Plain || l.Nonce != ep.outcome.Nonce {
		return false
	}
	return !slices.ContainsFunc(l.Addrs, func(own addr.Addr) bool {
		bothLoopback := own.IP.IsLoopback() && a.IP.IsLoopback()
		return own.Port == a.Port && (own.IP == a.IP || bothLoopback)
	})
}

func (e Dialed) apply(m *Machine) {
	ep := m.endpoint(e.Addr)
	answered := e.Peer != ""
	if ep.dialing {
		ep.dialing = false
		m.pacer.dialEnded(ep, m.now, answered)
	}
	if answered {
		m.detectShared(e.Addr, ep, e.Peer)
	}
	ep.outcome = e.Outcome
	ep.ended = m.now
	if ep.failures == 0 {
		ep.failingSince = m.now
	}
	if e.Cause == link.None || e.Cause == link.Self {
		ep.failures = 0
	} else {
		ep.failures++
	}

	if e.Cause == link.None {
		l := m.linkTo(e.Peer)
		isMember := l != nil && !l.Plain
		if isMember && e.Addr.Transport != addr.Circuit {
			m.recordSuccess(e.Peer, e.Addr, true)
		}
		ep.logged = link.None
		return
	}
	if e.Cause == link.Self || e.Cause.Rejected() {
		// Some node did answer, so any other peer that the book has here has moved.
		displaced := m.book.Vacate(e.Addr, e.Peer)
		m.logDisplaced(displaced, e.Addr, e.Peer)
	}
	m.book.Fail(e.Addr, m.now)
	m.logFailure(e.Addr, ep)
}

// detectShared marks an address as shared if a second node has answered there
// while the first still runs. If the first has gone, the address may simply have
// changed hands. It must run before the endpoint's outcome is replaced.
func (m *Machine) detectShared(a addr.Addr, ep *endpoint, answered peer.ID) {
	for _, at := range [...]addr.Addr{a, a.Twin()} {
		earlier := m.endpoints[at]
		if earlier == nil || earlier.outcome.Peer == answered {
			continue
		}
		stillRuns := earlier.outcome.Cause == link.Self || m.linkTo(earlier.outcome.Peer) != nil
		if stillRuns && m.isProxy(at, earlier) {
			ep.shared = true
			earlier.shared = true
		}
	}
}

// logFailure tells of a change at a seed's address, and not of each attempt.
func (m *Machine) logFailure(a addr.Addr, ep *endpoint) {
	cause := ep.outcome.Cause
	if cause == link.PortClosed {
		// A change between a closed port and silence is not worth a line.
		cause = link.Unreachable
	}
	from := m.seedWith(a)
	if from == nil || cause == link.Self || m.occupant(a) != nil {
		return
	}
	twin := m.endpoints[a.Twin()]
	loggedForTwin := twin != nil && twin.logged == cause
	if cause == ep.logged || loggedForTwin {
		return
	}
	// Nodes start in any order, so a seed may just be a little late. A few quick
	// failures are therefore not logged, but a slow one, such as a timeout, is.
	failedQuickly := m.now.Sub(ep.backoff.last) < time.Second
	if !cause.Rejected() && ep.failures < 5 && failedQuickly {
		return
	}

	ep.logged = cause
	attrs := []string{"seed", from.seed.Text, "address", a.String(), "reason", ep.outcome.Reason}
	if cause.Rejected() {
		attrs = append(attrs, "peer", ep.outcome.Peer.String())
		m.log(slog.LevelWarn, "a node answered at a seed, and was rejected", attrs...)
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
