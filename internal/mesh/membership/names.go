package membership

import (
	"log/slog"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/seed"
)

// name is a seed, or a host name in the book, and what it last resolved to.
type name struct {
	seed      seed.Seed
	targets   []seed.Target
	err       string // why the last look-up failed, if it did
	resolving bool
	answered  bool // a look-up has ended, or none is needed
	backoff   backoff
	next      time.Time // when the next look-up is due
	needed    time.Time // when a plan last asked for one

	// These cache the result of liveAddrs.
	live   map[addr.Addr]bool
	liveAt time.Time
}

func newName(s seed.Seed) *name {
	n := &name{seed: s}
	if s.Literal() {
		n.answered = true
		for _, a := range s.Addrs {
			n.targets = append(n.targets, seed.Target{Addr: a, ID: s.ID})
		}
	}
	return n
}

func (n *name) has(a addr.Addr) bool {
	return slices.ContainsFunc(n.targets, func(t seed.Target) bool { return t.Addr == a })
}

// seedWith returns the first seed that leads to a, or nil.
func (m *Machine) seedWith(a addr.Addr) *name {
	for _, n := range m.seeds {
		if n.has(a) {
			return n
		}
	}
	return nil
}

// resetNames makes the next look-up of every name prompt.
func (m *Machine) resetNames() {
	for _, n := range m.seeds {
		n.backoff.reset()
	}
	for _, n := range m.hostnames {
		n.backoff.reset()
	}
}

// lookUp starts a look-up if one is due.
func (m *Machine) lookUp(n *name, limit time.Duration) {
	n.needed = m.now
	if n.seed.Literal() || n.resolving {
		return
	}
	n.next = n.backoff.next(limit)
	if m.dueOrWake(n.next) {
		n.resolving = true
		n.backoff.start(m.now, m.rand)
		m.emit(Resolve{n.seed})
	}
}

// hostname returns the state of a host name in the book.
func (m *Machine) hostname(a addr.Addr) *name {
	n := m.hostnames[a]
	if n == nil {
		n = newName(seed.Of(a))
		m.hostnames[a] = n
	}
	return n
}

func (e Resolved) apply(m *Machine) {
	for _, n := range m.seeds {
		if n.seed.Text != e.Seed || !n.resolving {
			continue
		}
		if e.Err != "" && n.err == "" {
			m.logUnresolved(e.Seed, e.Err)
		} else if e.Err == "" && n.err != "" {
			m.log(slog.LevelInfo, "a seed resolves again", "seed", e.Seed)
		}
		m.update(n, e)
		// A peer may have connected before the answer came. The book should still
		// learn that this name leads to it.
		for _, p := range m.linked {
			if p.link.Proven() && n.has(p.link.Via) {
				m.recordSuccess(p.id, p.link.Via, false)
			}
		}
	}
	if a, err := addr.Parse(e.Seed); err == nil && m.hostnames[a] != nil {
		m.update(m.hostnames[a], m.withoutLoopback(e))
	}
}

func (e Resolving) apply(m *Machine) {
	for _, n := range m.seeds {
		if n.seed.Text != e.Seed || !n.resolving {
			continue
		}
		// Behind a dead name server, every look-up is slow and then succeeds. So only
		// the first counts as failing meanwhile, when nothing else is known of the seed.
		if !n.answered && n.err == "" {
			n.err = e.Err
			m.logUnresolved(e.Seed, e.Err)
		}
		for _, t := range e.Targets {
			if !slices.Contains(n.targets, t) && len(n.targets) < seed.MaxAddresses {
				n.targets = append(n.targets, t)
				n.live = nil
			}
		}
	}
}

func (m *Machine) logUnresolved(seedText, reason string) {
	m.log(slog.LevelWarn, "a seed does not resolve; still trying", "seed", seedText, "reason", reason)
}

// withoutLoopback removes loopback addresses from the answer for a name that a peer
// gave. On this host they do not lead to that peer. The exception is a node that
// listens only on loopback, because then the whole cluster is on one host.
func (m *Machine) withoutLoopback(e Resolved) Resolved {
	if len(e.Targets) == 0 || !slices.ContainsFunc(m.local, addr.Addr.Portable) {
		return e
	}
	e.Targets = slices.DeleteFunc(slices.Clone(e.Targets), func(t seed.Target) bool { return t.Addr.Scope() == addr.Loopback })
	if len(e.Targets) == 0 {
		e.Err = "the name resolves to loopback"
	}
	return e
}

// update takes in an answer. An address that has gone from it stays for as long
// as it is connected, and a failed look-up takes nothing away.
func (m *Machine) update(n *name, e Resolved) {
	isNew := func(t seed.Target) bool { return m.endpoints[t.Addr] == nil && !n.has(t.Addr) }
	grew := n.answered && slices.ContainsFunc(e.Targets, isNew)

	targets := slices.Clone(e.Targets)
	for _, t := range n.targets {
		keep := len(e.Targets) == 0 || m.occupant(t.Addr) != nil
		if keep && !slices.Contains(targets, t) && len(targets) < seed.MaxAddresses {
			targets = append(targets, t)
		}
	}
	n.targets = targets
	n.err = e.Err
	n.resolving = false
	n.answered = true
	n.live = nil
	if !grew {
		return
	}

	// A new address suggests that nodes are starting, so look again within a
	// second. An address that led back to this node may be a virtual IP, which
	// could have another node behind it by now.
	n.backoff.tries = min(n.backoff.tries, 4)
	for _, t := range targets {
		if ep := m.endpoints[t.Addr]; ep != nil && ep.outcome.Peer == m.cfg.Self {
			ep.recheck = true
		}
	}
}

// recordSuccess notes in the book that a, and each name that led to it, reached a
// node. Unless refresh is set, it leaves alone what the book already knows to work.
func (m *Machine) recordSuccess(id peer.ID, a addr.Addr, refresh bool) {
	record := func(at addr.Addr, source addrbook.Source) {
		if refresh || !m.hasWorked(id, at) {
			displaced := m.book.Succeed(id, at, source, m.now)
			m.logDisplaced(displaced, at, id)
		}
	}
	source := addrbook.FromObserved
	for _, n := range m.seeds {
		for _, t := range n.targets {
			if t.Addr != a {
				continue
			}
			source = addrbook.FromSeed
			if !t.Name.IsZero() {
				record(t.Name, source)
			}
		}
	}
	if entry := m.book.Get(id); entry != nil {
		// A success reorders the records, so the loop needs a copy.
		for _, r := range slices.Clone(entry.Records) {
			if n := m.hostnames[r.Addr]; n != nil && n.has(a) {
				record(r.Addr, r.Source)
			}
		}
	}
	record(a, source)
}

// hasWorked reports whether the book knows that a has reached the peer.
func (m *Machine) hasWorked(id peer.ID, a addr.Addr) bool {
	entry := m.book.Get(id)
	if entry == nil {
		return false
	}
	return slices.ContainsFunc(entry.Records, func(r addrbook.Record) bool { return r.Addr == a && r.Worked() })
}

// logDisplaced logs the peers that have just lost their last working address to
// the node that now answers there.
func (m *Machine) logDisplaced(peers []*addrbook.Peer, a addr.Addr, by peer.ID) {
	for _, p := range peers {
		direct := func(r addrbook.Record) bool { return r.Worked() && r.Addr.IP.IsValid() }
		if m.linkTo(p.ID) == nil && !slices.ContainsFunc(p.Records, direct) {
			m.log(slog.LevelInfo, "another node now has a peer's address; no longer dialling the peer there",
				"peer", p.ID.String(), "name", p.Name, "address", a.String(), "now", by.String())
		}
	}
}
