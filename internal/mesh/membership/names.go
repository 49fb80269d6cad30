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
	err       string
	resolving bool
	answered  bool
	backoff   backoff
	next      time.Time
	needed    time.Time
	live      map[addr.Addr]bool // of liveAddrs
	liveAt    time.Time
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

// lookUp starts a look-up if one is due.
func (m *Machine) lookUp(n *name, limit time.Duration) {
	n.needed = m.now
	if n.seed.Literal() || n.resolving {
		return
	}
	if n.next = n.backoff.next(limit); m.due(n.next) {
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
			m.log(slog.LevelWarn, "a seed does not resolve; still trying", "seed", e.Seed, "reason", e.Err)
		} else if e.Err == "" && n.err != "" {
			m.log(slog.LevelInfo, "a seed resolves again", "seed", e.Seed)
		}
		m.update(n, e)
		for _, p := range m.linked {
			if p.link.Proven() && n.has(p.link.Via) {
				m.credit(p.id, p.link.Via, false)
			}
		}
	}
	if a, err := addr.Parse(e.Seed); err == nil && m.hostnames[a] != nil {
		m.update(m.hostnames[a], m.withoutLoopback(e))
	}
}

// withoutLoopback cleans the answer for a peer's name: here, loopback is not that
// peer, unless the whole cluster lives on it.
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
	targets := slices.Clone(e.Targets)
	changed := false
	for _, t := range e.Targets {
		changed = changed || n.answered && m.endpoints[t.Addr] == nil && !n.has(t.Addr)
	}
	for _, t := range n.targets {
		keep := len(e.Targets) == 0 || m.occupant(t.Addr) != nil
		if keep && !slices.Contains(targets, t) && len(targets) < seed.MaxAddresses {
			targets = append(targets, t)
		}
	}
	n.targets, n.err, n.resolving, n.answered, n.live = targets, e.Err, false, true, nil
	if !changed {
		return
	}
	// More may follow, and a virtual IP under this name may have more behind it.
	n.backoff.tries = min(n.backoff.tries, 4)
	for _, t := range targets {
		if ep := m.endpoints[t.Addr]; ep != nil && ep.outcome.Peer == m.cfg.Self {
			ep.recheck = true
		}
	}
}

// credit records that a, and each name that led to it, reached a node. Unless
// again is set, it leaves alone what the book already knows to work.
func (m *Machine) credit(id peer.ID, a addr.Addr, again bool) {
	succeed := func(a addr.Addr, source addrbook.Source) {
		known := func(r addrbook.Record) bool { return r.Addr == a && r.Worked() }
		if p := m.book.Get(id); again || p == nil || !slices.ContainsFunc(p.Records, known) {
			m.displaced(m.book.Succeed(id, a, source, m.now), a, id)
		}
	}
	source := addrbook.FromObserved
	for _, n := range m.seeds {
		for _, t := range n.targets {
			if t.Addr != a {
				continue
			}
			if source = addrbook.FromSeed; !t.Name.IsZero() {
				succeed(t.Name, source)
			}
		}
	}
	if p := m.book.Get(id); p != nil {
		for _, r := range slices.Clone(p.Records) {
			if n := m.hostnames[r.Addr]; n != nil && n.has(a) {
				succeed(r.Addr, r.Source)
			}
		}
	}
	succeed(a, source)
}

// displaced logs the peers that have just lost their last working address to
// the node that now answers there.
func (m *Machine) displaced(peers []*addrbook.Peer, a addr.Addr, by peer.ID) {
	for _, p := range peers {
		direct := func(r addrbook.Record) bool { return r.Worked() && r.Addr.IP.IsValid() }
		if m.linkTo(p.ID) == nil && !slices.ContainsFunc(p.Records, direct) {
			m.log(slog.LevelInfo, "another node now has a peer's address; no longer dialling the peer there",
				"peer", p.ID.String(), "name", p.Name, "address", a.String(), "now", by.String())
		}
	}
}
