package membership

import (
	"cmp"
	"hash/fnv"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The size of the mesh.
const (
	// FullMesh is the largest number of live peers at which a node connects to them all.
	FullMesh = 64
	// A sparse mesh turns full again only well below that, so it cannot flap.
	fullAgain = 48
	// Degree is how many live peers a node picks in a sparse mesh.
	Degree = 16
	// maxAbsent bounds the peers that are sought with no sign of life.
	maxAbsent = 64
	// If many are absent, only maxLikely are dialled at the usual pace. The rest share one try for
	// each unlikelyEvery. To mend a split, it is enough to reach any one peer on the other side.
	// One that said goodbye waits leftFactor times as long.
	maxLikely     = 4
	unlikelyEvery = 2 * time.Second
	leftFactor    = 6
)

// mesh is the set of peers that this node wants a connection to.
type mesh struct {
	sparse bool
	stale  bool // something has changed, so chooseMesh must choose again
	wanted []*member
	set    map[peer.ID]bool // the IDs in wanted
	// unlikelyPause is the time between the dials to each peer that is unlikely to answer.
	unlikelyPause time.Duration
}

// affinity ranks a pair of nodes; lower is closer. Both get the same number, so
// they mostly pick each other. The picks form a random graph, which is well
// connected, and a node that comes or goes changes only the picks it is in.
func affinity(a, b peer.ID) uint64 {
	h := fnv.New64a()
	h.Write([]byte(min(a, b)))
	h.Write([]byte(max(a, b)))
	x := h.Sum64()
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15 // FNV mixes its last bytes poorly
	return x ^ x>>29
}

// chooseMesh works the wanted set out again if anything has changed. It takes in
// absent peers too, because they may be on the other side of a network split.
func (m *Machine) chooseMesh() {
	if !m.mesh.stale {
		return
	}
	candidates, alive := m.meshCandidates()
	staysSparse := m.mesh.sparse && alive >= fullAgain
	sparse := alive > FullMesh || staysSparse

	slices.SortFunc(candidates, func(a, b *member) int { return cmp.Compare(a.score, b.score) })
	if !sparse && len(candidates)-alive > maxAbsent {
		// Not every absent peer can be sought. After a restart all peers are absent,
		// and those that are long gone must not take the places of those that run.
		slices.SortStableFunc(candidates, m.likeliestFirst)
	}

	m.mesh = mesh{sparse: sparse, set: map[peer.ID]bool{}}
	var live, absent int
	for _, p := range candidates {
		held := p.heldUntil.After(m.now) && p.state != Left
		hasRoom := !sparse || live < Degree
		// A full mesh seeks a peer that it has just lost, however many are absent.
		justLost := !sparse && p.state != Known && m.now.Sub(p.since) < slowLimit
		switch {
		case held, m.routed[p.id]:
			// The application or a topic asked for this peer, so it counts against no limit.
		case hasRoom && p.alive():
			live++
		case hasRoom && (absent < maxAbsent || justLost):
			absent++
		default:
			continue
		}
		m.mesh.wanted = append(m.mesh.wanted, p)
		m.mesh.set[p.id] = true
	}
	m.markUnlikely()
}

// markUnlikely slows the dials to most absent peers if there are many, as there are after
// short-lived nodes have come and gone. One of those that returns dials in by itself.
func (m *Machine) markUnlikely() {
	var absent []*member
	for _, p := range m.mesh.wanted {
		p.unlikely = false
		if !p.alive() && !m.routed[p.id] && !m.pinned(p.id) {
			absent = append(absent, p)
		}
	}
	if len(absent) <= 2*maxLikely {
		return
	}
	slices.SortStableFunc(absent, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.doubt(), b.doubt()), m.likeliestFirst(a, b), b.since.Compare(a.since))
	})
	for i, p := range absent {
		p.unlikely = i >= maxLikely || p.state == Left && !m.needsPeers()
	}
	m.mesh.unlikelyPause = min(time.Duration(len(absent)-maxLikely)*unlikelyEvery, slowLimit)
}

// doubt ranks an absent peer by how it went. A peer that was lost after a long time is the
// one most likely to be running still, and one that said goodbye is the least.
func (p *member) doubt() int {
	switch {
	case p.state == Left:
		return 2
	case p.state == Failed && p.lasted > time.Minute:
		return 0
	}
	return 1
}

// meshCandidates returns the peers in the book that are not plain peers, and how
// many of them are alive.
func (m *Machine) meshCandidates() (candidates []*member, alive int) {
	candidates = make([]*member, 0, len(m.members))
	for _, entry := range m.book.Peers() {
		p := m.members[entry.ID]
		if p.link != nil && p.link.Plain {
			continue
		}
		candidates = append(candidates, p)
		if p.alive() {
			alive++
		}
	}
	return candidates, alive
}

// likeliestFirst orders peers by the chance of reaching them. Those that have an
// address come first, and among them those that were heard of most recently.
func (m *Machine) likeliestFirst(a, b *member) int {
	entryA := m.book.Get(a.id)
	entryB := m.book.Get(b.id)
	aHasAddr := len(entryA.Records) > 0
	bHasAddr := len(entryB.Records) > 0
	switch {
	case aHasAddr && !bHasAddr:
		return -1
	case bHasAddr && !aHasAddr:
		return 1
	}
	return cmp.Compare(entryA.Idle/time.Minute, entryB.Idle/time.Minute)
}
