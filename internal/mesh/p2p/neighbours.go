package p2p

import (
	"cmp"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

func changesNeighbours(frame *wire.Control) bool {
	return len(frame.GetLinked()) > 0 || len(frame.GetUnlinked()) > 0
}

// diffNeighbours adds to frame how this node's neighbours differ from told, and
// brings told up to date.
func (l *Link) diffNeighbours(frame *wire.Control, told map[peer.ID]*link.Member) {
	h := l.host
	h.mu.Lock()
	defer h.mu.Unlock()
	for id := range told {
		if r := h.peers[id]; r == nil || r.member == nil {
			delete(told, id)
			frame.Unlinked = append(frame.Unlinked, []byte(id))
		}
	}
	for id, r := range h.peers {
		m := r.member
		// A member is replaced whenever it changes, so the pointers can be compared.
		// For a peer that is no member, both are nil.
		unchanged := m == told[id]
		noRoom := told[id] == nil && len(told) == maxNeighbours
		if unchanged || noRoom || id == l.id {
			continue
		}
		told[id] = m
		frame.Linked = append(frame.Linked, &wire.Neighbour{
			Id:        []byte(id),
			Name:      m.Name,
			Version:   m.Version,
			Addresses: l.encodeAddrs(m.Addrs),
		})
	}
}

// applyNeighbours takes in the changes among the peer's neighbours. It needs host.mu.
func (l *Link) applyNeighbours(frame *wire.Control) {
	for _, id := range frame.GetUnlinked() {
		delete(l.sees, peer.ID(id))
	}
	for _, n := range frame.GetLinked() {
		id, err := peer.IDFromBytes(n.GetId())
		if err != nil || len(id) > wire.MaxID {
			continue
		}
		_, known := l.sees[id]
		noRoom := !known && len(l.sees) == maxNeighbours
		endOfThisLink := id == l.host.id || id == l.id
		if noRoom || endOfThisLink {
			continue
		}
		l.sees[id] = link.Member{
			ID:      id,
			Name:    text.Clip(n.GetName(), maxLabel),
			Version: text.Clip(n.GetVersion(), maxLabel),
			Addrs:   l.decodeAddrs(n.GetAddresses()),
		}
	}
	if l.host.peers[l.id].primary == l {
		l.host.observer.Sees(l.id, l.neighbours())
	}
}

// neighbours returns the peer's neighbours, sorted by ID. It needs host.mu.
func (l *Link) neighbours() []link.Member {
	return slices.SortedFunc(maps.Values(l.sees), func(a, b link.Member) int { return cmp.Compare(a.ID, b.ID) })
}

// member returns the peer as others are told of it. It needs host.mu.
//
// The address that the connection runs to goes first, if others may be able to
// dial it. That is so if this node dialled it. It may also be so if the peer called
// from the port that it listens on, since its NAT then keeps ports as they are.
func (l *Link) member() link.Member {
	m := l.info.Member
	via := l.info.Via
	samePort := func(a addr.Addr) bool { return a.Port == via.Port && a.Transport == via.Transport }
	mayBeDialable := l.outbound || slices.ContainsFunc(m.Addrs, samePort)
	if mayBeDialable && !slices.Contains(m.Addrs, via) {
		m.Addrs = append([]addr.Addr{via}, m.Addrs...)
	}
	return m
}
