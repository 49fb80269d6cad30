// Package membership decides whom a node dials, and when.
//
// Machine makes the decisions. It has no clock, goroutine or socket, so a test
// or a simulator can drive it. Events change what it knows. It then compares that
// with what it wants, and returns the dials and look-ups that are due.
// Actor is the one goroutine that runs a Machine against a real network.
//
// These terms are used throughout:
//
//   - The book is the address book, which outlasts a restart.
//   - A peer is linked if this node is connected to it. It is alive if it is
//     linked, or if a linked peer reports a connection to it.
//   - The mesh is the set of peers that this node wants to be linked to. It is full
//     in a small cluster, and sparse (a subset of the peers) in a large one.
//   - A plain peer is a stock libp2p program. It may connect, but is no member.
//   - The twin of an address is the same host and port on the other transport:
//     TCP for QUIC, and QUIC for TCP. One of the two is dialled first, and the
//     other is its fallback.
//   - A nonce tells one process of a peer from another, as after a restart.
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

// Config is what a Machine starts with.
type Config struct {
	Self        peer.ID
	Seeds       []seed.Seed
	Trust       []peer.ID
	Transport   addr.Transport // the preferred one, or addr.Auto
	MinPeers    int
	ForgetAfter time.Duration
}

// Machine is a node's membership. It is not safe for concurrent use.
type Machine struct {
	cfg  Config
	rand *rand.Rand
	book *addrbook.Book

	local      []addr.Addr // where this node listens
	seeds      []*name
	hostnames  map[addr.Addr]*name // the host names in the book
	endpoints  map[addr.Addr]*endpoint
	discovered []discovery
	members    map[peer.ID]*member
	linked     []*member        // sorted by ID
	routed     map[peer.ID]bool // those of the last Want
	excluded   []peer.ID        // sorted
	mesh       mesh
	pacer      pacer

	started time.Time
	swept   time.Time // when sweep last ran

	// These belong to the Step under way.
	now     time.Time
	wake    time.Time
	actions []Action
}

// member is what is known of a peer in this run, beside its entry in the book.
type member struct {
	id    peer.ID
	score uint64 // its affinity with this node
	state State
	since time.Time  // when it entered that state
	link  *link.Info // nil unless it is connected

	sees   []link.Member // the members that it is connected to, sorted by ID
	seenBy int           // how many linked peers are connected to it
	seenAt time.Time     // when seenBy last rose from zero

	sought    time.Time // since when it has been wanted and not connected
	heldUntil time.Time // until when the application wants it, whatever the mesh needs
	hungUp    time.Time // when a HangUp was last asked for
	// lasted is how long its last connection did. unlikely is set while it is absent,
	// and others are more likely to answer.
	lasted   time.Duration
	unlikely bool

	// reported is what the peer was last told about each address that it
	// advertises: the problem, or "" if the address works.
	reported map[addr.Addr]string
}

func (p *member) alive() bool { return p.link != nil || p.seenBy > 0 }

func (p *member) linkedTo(id peer.ID) bool {
	_, ok := slices.BinarySearchFunc(p.sees, id, func(m link.Member, id peer.ID) int { return cmp.Compare(m.ID, id) })
	return ok
}

// New returns a machine that starts from the given address book.
func New(cfg Config, book *addrbook.Book, now time.Time, random *rand.Rand) *Machine {
	m := &Machine{
		cfg:       cfg,
		rand:      random,
		book:      book,
		now:       now,
		started:   now,
		swept:     now,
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
	m.now = now
	m.actions = nil
	m.pacer.noteLateness(now, now.Sub(m.wake))
	for _, e := range events {
		e.apply(m)
	}
	if now.Sub(m.swept) >= m.sweepEvery() {
		m.sweep()
	}
	for _, p := range m.book.Shrink(m.protected) {
		m.drop(p.ID)
	}
	// The next sweep is the latest time to wake. The plan may bring that forward.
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

// dueOrWake reports whether t has come. If it has not, it sees to it that the
// machine is woken by then.
func (m *Machine) dueOrWake(t time.Time) bool {
	if !t.After(m.now) {
		return true
	}
	if t.Before(m.wake) {
		m.wake = t
	}
	return false
}

// member returns a peer's state, which it creates if there is none.
func (m *Machine) member(id peer.ID) *member {
	p := m.members[id]
	if p == nil {
		p = &member{id: id, score: affinity(m.cfg.Self, id), state: Known, since: m.now}
		m.members[id] = p
		m.mesh.stale = true
	}
	return p
}

// linkTo returns the connection to a peer, or nil.
func (m *Machine) linkTo(id peer.ID) *link.Info {
	if p := m.members[id]; p != nil {
		return p.link
	}
	return nil
}

// needsPeers reports whether the node has too few peers.
func (m *Machine) needsPeers() bool { return len(m.linked) < max(m.cfg.MinPeers, 1) }

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
