package muster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/seed"
	"github.com/muster/muster/internal/text"
)

// Target is what [Node.Connect] must reach: Need of IDs, at any of Addresses.
type Target struct {
	// IDs are the nodes that count. With none, any member does.
	IDs []peer.ID
	// Addresses takes any spelling of a seed. With none, the address book is
	// used, and then Kademlia.
	Addresses []string
	// Need defaults to 1.
	Need int
}

// Outcome is what [Node.Connect] reached, and what it tried.
type Outcome struct {
	Connected []Connection `json:"connected"`
	Attempts  []Attempt    `json:"attempts"`
}

// Connection is a node that was reached.
type Connection struct {
	ID      peer.ID `json:"id"`
	Address string  `json:"address"`
}

// Attempt is what happened at one address. With no Error, it succeeded.
type Attempt struct {
	Address string  `json:"address"`
	Peer    peer.ID `json:"peer,omitempty"` // who answered
	Error   string  `json:"error"`
}

const maxTargets = 1024

// Connect reaches some of a set of nodes, with no knowledge of which is at which
// address. It probes each address once, side by side, and returns as soon as it
// has enough. Otherwise it returns [ErrUnreachable], and the outcome all the same.
func (n *Node) Connect(ctx context.Context, target Target) (Outcome, error) {
	outcome := Outcome{Connected: []Connection{}, Attempts: []Attempt{}}
	goal, err := n.goal(target)
	if err != nil {
		return outcome, err
	}
	reached, attempts := n.members.Connect(ctx, goal)
	for _, r := range reached {
		outcome.Connected = append(outcome.Connected, Connection{r.Peer, r.Address})
	}
	var failures []string
	for _, a := range attempts {
		outcome.Attempts = append(outcome.Attempts, Attempt{a.Address, a.Peer, a.Err})
		if a.Err != "" && len(failures) < 8 {
			failures = append(failures, a.Address+": "+a.Err)
		}
	}
	if len(reached) >= goal.Need {
		return outcome, nil
	}
	err = fmt.Errorf("%w: reached %d of the %d nodes needed (%s)", ErrUnreachable, len(reached), goal.Need,
		cmp.Or(strings.Join(failures, "; "), "there was no other address to try"))
	if ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", err, ctx.Err())
	}
	return outcome, err
}

func (n *Node) goal(target Target) (membership.Goal, error) {
	goal := membership.Goal{IDs: slices.Compact(slices.Sorted(slices.Values(target.IDs))), Need: cmp.Or(target.Need, 1)}
	switch {
	case n.ctx.Err() != nil:
		return goal, ErrClosed
	case len(goal.IDs) > maxTargets || len(target.Addresses) > maxTargets:
		return goal, fmt.Errorf("%w target: give at most %d IDs and as many addresses", ErrInvalid, maxTargets)
	case goal.Need < 0 || len(goal.IDs) > 0 && goal.Need > len(goal.IDs):
		return goal, fmt.Errorf("%w target: it needs %d of %d IDs; lower the need, or give more IDs", ErrInvalid, goal.Need, len(goal.IDs))
	}
	for _, address := range target.Addresses {
		s, err := seed.Parse(address)
		if err != nil && text.HasCredentials(address) {
			err = text.ErrCredentials
		}
		if err != nil {
			return goal, fmt.Errorf("%w address %.300q: %w", ErrInvalid, text.Redact(address), err)
		}
		goal.Seeds = append(goal.Seeds, s)
	}
	return goal, nil
}

// Forget removes a peer from the address book. One that is still running, or
// that answers at a seed, comes back.
func (n *Node) Forget(id peer.ID) error {
	if !n.knows(id) {
		return fmt.Errorf("%w as %s in the address book", ErrUnknownPeer, id)
	}
	n.members.Send(membership.Forget{ID: id})
	return nil
}

// minIDText is below the length of any real ID. Short names such as "11" happen to
// be valid encodings of one, too.
const minIDText = 32

// Lookup returns the ID of the node that has a name, or reads an ID's text. If
// several nodes have the name, it returns [ErrAmbiguousName], unless all but one
// are known to have gone, as when a node has been replaced.
func (n *Node) Lookup(nameOrID string) (peer.ID, error) {
	id, err := peer.Decode(nameOrID)
	if err == nil && len(nameOrID) >= minIDText {
		return id, nil
	}
	var live, gone []peer.ID
	namesakes := n.namesakes(nameOrID)
	for _, id := range slices.Sorted(maps.Keys(namesakes)) {
		if namesakes[id] {
			live = append(live, id)
		} else {
			gone = append(gone, id)
		}
	}
	if len(live) == 0 {
		live = gone
	}
	switch len(live) {
	case 0:
		return "", fmt.Errorf("%w as %.140q; give the name or the ID of a peer", ErrUnknownPeer, text.Redact(nameOrID))
	case 1:
		return live[0], nil
	}
	return "", fmt.Errorf("%w: %q is %s; give an ID", ErrAmbiguousName, nameOrID, live)
}

// namesakes returns the nodes that have a name, and whether each may be running.
func (n *Node) namesakes(name string) map[peer.ID]bool {
	running := map[peer.ID]bool{}
	if name == "" {
		return running
	}
	for _, m := range n.directory.Members() {
		if m.Name == name {
			running[m.ID] = m.State == roster.Alive
		}
	}
	// A node's own connections are the fresher news. But in a large cluster it has few,
	// and the lack of one says nothing.
	partialMesh := n.summary().Sparse
	for _, p := range n.peerViews() {
		_, listed := running[p.ID]
		if p.Name == name && (!listed || !partialMesh || p.Link != nil) {
			running[p.ID] = mayBeRunning(p, partialMesh)
		}
	}
	if name == n.cfg.Name {
		running[n.id] = true
	}
	return running
}

// mayBeRunning is false only for a peer that there is some reason to think gone.
// That this node has no connection to it is no such reason: just after a start, or
// in a large cluster, it may not have tried.
func mayBeRunning(p membership.PeerView, partialMesh bool) bool {
	if p.Link != nil || p.SeenBy > 0 {
		return true
	}
	if p.State != membership.Known || p.Failure != nil {
		return false
	}
	// A peer whose every address has passed to another node is not dialled again,
	// so no dial to it will ever fail.
	hasAddress := slices.ContainsFunc(p.Records, func(r addrbook.Record) bool { return r.Worked() && r.Addr.IP.IsValid() })
	return hasAddress || partialMesh
}
