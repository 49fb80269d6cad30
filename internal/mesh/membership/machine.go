// Package membership decides whom a node dials, and when.
//
// Machine is the decision: it has no clock, goroutine or socket, so a test or a
// simulator can drive it. Events change what it knows; after each, it compares
// that with what it wants, and returns the dials and look-ups that are due.
// Actor is the one goroutine that runs a Machine against a real network.
//
// Of Muster's packages it imports addr, addrbook, atomicfile, link and seed.
package membership

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

// Config is what a Machine is told once.
type Config struct {
	Self        peer.ID
	Seeds       []seed.Seed
	Trust       []peer.ID
	MinPeers    int
	ForgetAfter time.Duration
}

// Machine is a node's membership. It is not safe for concurrent use.
type Machine struct {
	cfg  Config
	rand *rand.Rand
	book *addrbook.Book

	local     []addr.Addr
	seeds     []*name
	hostnames map[addr.Addr]*name // those in the book
	endpoints map[addr.Addr]*endpoint
	leads     []lead
	members   map[peer.ID]*member
	linked    []*member // by ID
	mesh      mesh

	started, swept time.Time
	pacer          pacer

	// Of the Step under way.
	now     time.Time
	wake    time.Time
	actions []Action
}

// member is what is known of a peer in this run, beside its entry in the book.
type member struct {
	id    peer.ID
	score uint64
	state State
	link  *link.Info
	since time.Time // of the state
	sees  []link.Member
	// seenBy counts the connected peers that are connected to it.
	seenBy    int
	seenAt    time.Time // when that last became more than none
	sought    time.Time // since when it has been wanted and not connected
	heldUntil time.Time
	hungUp    time.Time
	reported  map[addr.Addr]string
}

func (p *member) alive() bool { return p.link != nil || p.seenBy > 0 }

func (p *member) linkedTo(id peer.ID) bool {
	_, ok := slices.BinarySearchFunc(p.sees, id, func(m link.Member, id peer.ID) int { return cmp.Compare(m.ID, id) })
	return ok
}

// New returns a machine that starts from the given address book.
func New(cfg Config, book *addrbook.Book, now time.Time, random *rand.Rand) *Machine {
	m := &Machine{
		cfg: cfg, rand: random, book: book, now: now, started: now, swept: now,
		hostnames: map[addr.Addr]*name{},
		endpoints: map[addr.Addr]*endpoint{},
		members:   map[peer.ID]*member{},
	}
	book.Forget(cfg.Self)
	for _, s := range cfg.Seeds {
		m.seeds = append(m.seeds, newName(s))
	}
	for _, p := range book.Peers() {
		m.member(p.ID)
	}
	return m
}

// Step applies events, and returns what the caller must do about them. With no
// events, it only lets time pass.
func (m *Machine) Step(now time.Time, events ...Event) []Action {
	m.now, m.actions = now, nil
	m.pacer.woke(now, now.Sub(m.wake))
	for _, e := range events {
		e.apply(m)
	}
	if now.Sub(m.swept) >= m.sweepEvery() {
		m.sweep()
	}
	for _, p := range m.book.Shrink(m.protected) {
		m.drop(p.ID)
	}
	m.wake = m.swept.Add(m.sweepEvery())
	m.plan()
	return m.actions
}

// Wake returns when Step is next due if nothing happens.
func (m *Machine) Wake() time.Time { return m.wake }

func (m *Machine) emit(a Action) { m.actions = append(m.actions, a) }

func (m *Machine) log(level slog.Level, message string, pairs ...string) {
	entry := Log{Level: level, Message: message}
	for pair := range slices.Chunk(pairs, 2) {
		entry.Attrs = append(entry.Attrs, slog.String(pair[0], pair[1]))
	}
	m.emit(entry)
}

// due reports whether t has come, and otherwise asks to be woken then.
func (m *Machine) due(t time.Time) bool {
	if t.After(m.now) && t.Before(m.wake) {
		m.wake = t
	}
	return !t.After(m.now)
}

func (m *Machine) member(id peer.ID) *member {
	p := m.members[id]
	if p == nil {
		p = &member{id: id, score: affinity(m.cfg.Self, id), state: Known, since: m.now}
		m.members[id] = p
		m.mesh.stale = true
	}
	return p
}

func (m *Machine) linkTo(id peer.ID) *link.Info {
	if p := m.members[id]; p != nil {
		return p.link
	}
	return nil
}

// lonely reports whether the node has too few peers.
func (m *Machine) lonely() bool { return len(m.linked) < max(m.cfg.MinPeers, 1) }
