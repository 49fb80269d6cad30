// Package link is the vocabulary that the network and the membership machine
// share: what is known of a connection, and how a dial can end. Of Muster's
// packages it imports only addr.
package link

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// Member is a node as one of its neighbours describes it.
type Member struct {
	ID      peer.ID
	Name    string
	Version string
	Addrs   []addr.Addr
}

// Info describes the admitted connection in use to one peer.
type Info struct {
	Member
	Nonce      uint64 // differs for each process
	Via        addr.Addr
	Advertised []addr.Addr // those of Addrs that its operator gave
	Outbound   bool
	Relay      bool // it relays for others
	Plain      bool // a stock libp2p program, and no member
	Directory  bool // its release has the directory
	// Chosen is the transport that the two nodes should use on this path, or addr.Auto if either will do.
	Chosen addr.Transport
}

// Cost ranks the connection among the paths to its peer.
func (i Info) Cost() int { return i.Via.Cost(i.Chosen) }

// IsBeatenBy reports whether a connection at a would be a better one.
func (i Info) IsBeatenBy(a addr.Addr) bool { return a.Cost(i.Chosen) < i.Cost() }

// IsOnFallback reports whether the connection has another transport than the chosen one.
func (i Info) IsOnFallback() bool { return i.Chosen != addr.Auto && i.Via.IsFallback(i.Chosen) }

// Neighbour is a connected member, as the directory needs to know it.
type Neighbour struct {
	ID            peer.ID
	Name, Version string
	// Old is set if it runs a release that has no directory.
	Old bool
	// Wanted is set if this node means to keep the connection, and Routed if a topic is why.
	Wanted, Routed bool
}

// Proven reports whether the connection shows that the peer can be dialled at
// Via. An inbound one comes from a passing port, unless the peer listens there.
func (i Info) Proven() bool {
	return !i.Via.IsZero() && (i.Outbound || i.Via.Transport == addr.Circuit || slices.Contains(i.Addrs, i.Via))
}

// End is why the last connection to a peer closed.
type End uint8

// The ends.
const (
	Failed End = iota // it went silent, or the connection broke
	Left              // it said that it is stopping
	Parted            // one side did not need the connection
)

// Cause classifies a dial that gave no connection.
type Cause uint8

// The causes. From WrongSecret on, a node answered and one side refused.
const (
	None Cause = iota
	Unreachable
	PortClosed
	ClockSkew
	Self
	WrongSecret
	WrongCluster
	NotAllowed
	UnexpectedID
	Clone
	BadInvite
	Banned

	// Causes counts them.
	Causes
)

// Rejected reports whether a node answered and one side refused the other.
func (c Cause) Rejected() bool { return c >= WrongSecret }

func (c Cause) String() string {
	return [...]string{
		"connected", "unreachable", "port-closed", "clock-skew", "self",
		"wrong-secret", "wrong-cluster", "not-allowed", "unexpected-id", "duplicate-key", "bad-invite", "banned",
	}[c]
}

// Outcome is how a dial ended.
type Outcome struct {
	Peer   peer.ID // proven by the handshake, if it got that far
	Nonce  uint64
	Cause  Cause
	Reason string
}
