package muster

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/membership"
)

// Peer is a node that this one knows of. Its JSON is that of GET /v1/peers.
type Peer struct {
	ID peer.ID `json:"id"`
	// Name and Version are the peer's own words. Escape them before display.
	Name    string `json:"name"`
	Version string `json:"version"`
	// State is "connected", "known", "left" or "failed".
	State string    `json:"state"`
	Since time.Time `json:"since"`
	// Plain marks a libp2p program that is not a Muster node.
	Plain bool `json:"plain,omitempty"`

	// The rest but Addresses describe the connection, if there is one.
	Via       string `json:"via"`
	Path      string `json:"path,omitempty"`      // the scope of Via
	Transport string `json:"transport,omitempty"` // "quic", "tcp", "relay" or "other"
	// ChosenTransport is "quic" or "tcp" if that suits the path, or a setting asks for it. The node keeps trying to move to it.
	ChosenTransport string        `json:"chosen_transport,omitempty"`
	RTT             time.Duration `json:"rtt_ns,omitempty"`
	Sees            []peer.ID     `json:"sees"` // the other members that it is connected to

	Addresses []PeerAddress `json:"addresses"`
}

// PeerAddress is one record of the address book.
type PeerAddress struct {
	Address string `json:"address"`
	// Scope is "hostname", "public", "private", "loopback" or "relay".
	Scope string `json:"scope"`
	// Source is "seed", "peer", "gossip" or "observed".
	Source      string    `json:"source"`
	LastSuccess time.Time `json:"last_success,omitzero"`
	LastFailure time.Time `json:"last_failure,omitzero"`
}

// Peers returns every node in the address book, by name.
func (n *Node) Peers() []Peer {
	peers, health := []Peer{}, n.net.Health()
	for _, v := range n.peerViews() {
		p := Peer{
			ID: v.ID, Name: v.Name, Version: v.Version, State: string(v.State), Since: v.Since,
			Sees: append([]peer.ID{}, v.Sees...), Addresses: []PeerAddress{},
		}
		if l := v.Link; l != nil {
			p.Plain, p.RTT, p.Via = l.Plain, health[v.ID].RTT, cmp.Or(l.Via.String(), health[v.ID].Remote)
			p.Transport = l.Via.Transport.String()
			if l.Chosen != addr.Auto {
				p.ChosenTransport = l.Chosen.String()
			}
			if !l.Via.IsZero() {
				p.Path = l.Via.Scope().String()
			}
		}
		for _, r := range v.Records {
			p.Addresses = append(p.Addresses, PeerAddress{r.Addr.String(), r.Addr.Scope().String(), string(r.Source), r.LastSuccess, r.LastFailure})
		}
		peers = append(peers, p)
	}
	slices.SortStableFunc(peers, func(a, b Peer) int { return cmp.Compare(a.Name, b.Name) })
	return peers
}

func (n *Node) peerViews() (views []membership.PeerView) {
	n.members.Ask(func(m *membership.Machine) { views = m.Peers() })
	return views
}

func (n *Node) knows(id peer.ID) (known bool) {
	n.members.Ask(func(m *membership.Machine) { _, known = m.Peer(id) })
	return known
}
