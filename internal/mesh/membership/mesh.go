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
	// FullMesh is up to how many live peers a node connects to all of them.
	FullMesh = 64
	// A sparse mesh turns full again only well below that, so it cannot flap.
	fullAgain = 48
	// Degree is how many live peers a node picks in a sparse mesh.
	Degree = 16
	// maxAbsent bounds the peers that are sought with no sign of life.
	maxAbsent = 64
)

// mesh is the set of peers that this node wants a connection to.
type mesh struct {
	sparse bool
	stale  bool
	wanted []*member
	set    map[peer.ID]bool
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
// absent peers too: they may be the other side of a split.
func (m *Machine) chooseMesh() {
	if !m.mesh.stale {
		return
	}
	all, alive := make([]*member, 0, len(m.members)), 0
	for _, entry := range m.book.Peers() {
		if p := m.members[entry.ID]; p.link == nil || !p.link.Plain {
			all = append(all, p)
			if p.alive() {
				alive++
			}
		}
	}
	sparse := alive > FullMesh || m.mesh.sparse && alive >= fullAgain
	slices.SortFunc(all, func(a, b *member) int { return cmp.Compare(a.score, b.score) })
	if !sparse && len(all)-alive > maxAbsent {
		// The likeliest first, or those that are long gone would crowd them out.
		slices.SortStableFunc(all, func(a, b *member) int {
			p, q := m.book.Get(a.id), m.book.Get(b.id)
			return cmp.Or(cmp.Compare(min(len(q.Records), 1), min(len(p.Records), 1)), cmp.Compare(p.Idle/time.Minute, q.Idle/time.Minute))
		})
	}

	m.mesh = mesh{sparse: sparse, set: map[peer.ID]bool{}}
	live, absent := 0, 0
	for _, p := range all {
		room := !sparse || live < Degree
		switch {
		case p.heldUntil.After(m.now) && p.state != Left:
		case room && p.alive():
			live++
		case room && (absent < maxAbsent || !sparse && p.state != Known && m.now.Sub(p.since) < patientCap):
			absent++
		default:
			continue
		}
		m.mesh.wanted = append(m.mesh.wanted, p)
		m.mesh.set[p.id] = true
	}
}
