package muster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/internal/wire"
)

// Ban is a ban that is in force. Its JSON is that of GET /v1/bans.
type Ban struct {
	// ID is that of a node, or of an invite.
	ID peer.ID `json:"id"`
	// Name is the node's own word. Escape it before display.
	Name string `json:"name"`
	// Invite is the one that the node had used. It is banned too.
	Invite peer.ID   `json:"invite,omitempty"`
	Purge  bool      `json:"purge"`
	Signer peer.ID   `json:"signer"`
	Time   time.Time `json:"time"`
}

// Bans returns the bans that are in force, the oldest first.
func (n *Node) Bans() []Ban {
	bans := []Ban{}
	policy := n.directory.Policy()
	for _, o := range policy.Bans() {
		bans = append(bans, Ban{ID: o.Peer, Name: policy.NameIn(o), Invite: o.Invite, Purge: o.Purge, Signer: o.Signer, Time: o.Time})
	}
	return bans
}

// Order is a ban or an unban for an authority to sign. [Member] has the Name and the Invite.
type Order struct {
	// Cluster defaults to "muster".
	Cluster string
	// Peer is the ID of a node, or of an invite.
	Peer peer.ID
	// Name and Invite are that node's. They may be left empty.
	Name   string
	Invite peer.ID
	Unban  bool
	// Purge is as the option of that name.
	Purge bool
}

// Sign returns the order as one line, for [Signed]. It needs no running node, so the
// authority's key can stay offline. The line is no secret. Of two about one peer, the one that
// was signed later stands.
func (o Order) Sign(authority crypto.PrivKey) (string, error) {
	if authority == nil {
		return "", fmt.Errorf("%w key: give the authority's", ErrInvalid)
	}
	decision := access.Decision{Peer: o.Peer, Name: text.Clip(o.Name, maxLabel), Invite: o.Invite, Unban: o.Unban, Purge: o.Purge, Time: time.Now()}
	order, err := decision.Sign(authority, cmp.Or(o.Cluster, defaultCluster))
	if err != nil {
		return "", fmt.Errorf("%w order: %w", ErrInvalid, err)
	}
	return order.Text()
}

// BanOption changes how a ban or an unban is done.
type BanOption struct {
	purge bool
	order string
}

// Purge also hides the messages of a banned node that readers have yet to get. They stay in the
// logs until retention drops them, and an unban shows them again.
func Purge() BanOption { return BanOption{purge: true} }

// Signed gives the line from [Order.Sign], which a cluster with an authority requires.
func Signed(order string) BanOption { return BanOption{order: order} }

// Ban puts a node out of the cluster, everywhere. Each node closes its connections to it, and
// takes no more of its messages from anyone. id may also be that of an invite.
//
// It returns once the ban is on this node's disk. The connected nodes have it a moment later,
// and the others when they return. Where there is an authority it needs [Signed], and otherwise
// returns [ErrForbidden]. Where there is none, rotate the secret too: the node still has it.
func (n *Node) Ban(ctx context.Context, id peer.ID, options ...BanOption) error {
	return n.decide(ctx, access.Decision{Peer: id}, options)
}

// Unban lifts a ban, and takes the same authority. What the node has published meanwhile then arrives.
func (n *Node) Unban(ctx context.Context, id peer.ID, options ...BanOption) error {
	return n.decide(ctx, access.Decision{Peer: id, Unban: true}, options)
}

func (n *Node) decide(ctx context.Context, decision access.Decision, options []BanOption) error {
	var signed string
	for _, o := range options {
		decision.Purge = decision.Purge || o.purge
		signed = cmp.Or(o.order, signed)
	}
	if _, err := wire.ParseID([]byte(decision.Peer)); err != nil {
		return fmt.Errorf("%w ID; read text with peer.Decode", ErrInvalid)
	}
	if signed != "" {
		return n.issue(ctx, decision, signed)
	}
	if decision.Peer == n.id && !n.directory.Policy().HasAuthority() {
		return fmt.Errorf("%w peer: it is this node, which cannot ban or unban itself; ask another", ErrInvalid)
	}

	member, listed := n.directory.Member(decision.Peer)
	if last := n.directory.Policy().LastOrder(decision.Peer); listed {
		decision.Name = member.Name
	} else if last != nil {
		decision.Name = last.Name
	}
	return fromDirectory(n.directory.Decide(ctx, decision))
}

// issue passes on an authority's order, if that says what the caller has asked for.
func (n *Node) issue(ctx context.Context, asked access.Decision, signed string) error {
	order, err := access.ParseOrderText(signed, n.cfg.Cluster)
	switch {
	case err != nil:
		return fmt.Errorf("%w order: %w; sign one for the cluster %q", ErrInvalid, err, n.cfg.Cluster)
	case order.Peer != asked.Peer:
		return fmt.Errorf("%w order: it is about %s, and not %s", ErrInvalid, order.Peer, asked.Peer)
	case order.Unban != asked.Unban:
		return fmt.Errorf("%w order: a ban and an unban each take their own; this one is the other kind", ErrInvalid)
	case asked.Purge && !order.Purge:
		return fmt.Errorf("%w order: it was signed without the purge; sign it again, with that", ErrInvalid)
	}
	return fromDirectory(n.directory.Issue(ctx, order))
}

// AuditEntry is one thing that was done to who is a member. Its JSON is that of GET /v1/audit.
type AuditEntry struct {
	// Type is "join", "ban" or "unban". Later releases may add more.
	Type string    `json:"type"`
	Time time.Time `json:"time"`
	Peer peer.ID   `json:"peer"`
	// Name is the peer's own word. Escape it before display.
	Name   string  `json:"name"`
	Invite peer.ID `json:"invite,omitempty"`
	// Signer signed the invite or the order.
	Signer peer.ID `json:"signer"`
	// Witness is the member that admitted a node which joined, if one had to.
	Witness peer.ID `json:"witness,omitempty"`
	// Rights are those of a join's invite, if it is restricted.
	Rights *Rights `json:"rights,omitempty"`
	Purge  bool    `json:"purge,omitempty"`
}

// Audit returns every join by invite, ban and unban, the oldest first. Each is signed, and every
// member keeps those of its authorities on its disk.
func (n *Node) Audit() []AuditEntry {
	entries := []AuditEntry{}
	joins, orders := n.directory.History()
	for _, j := range joins {
		entry := AuditEntry{Type: "join", Time: j.Time, Peer: j.Node, Name: j.Name, Invite: j.Invite, Signer: j.Authority, Rights: publicRights(j.Rights)}
		if j.Witness != nil {
			entry.Witness = j.Witness.Node
		}
		entries = append(entries, entry)
	}
	for _, o := range orders {
		entry := AuditEntry{Type: "ban", Time: o.Time, Peer: o.Peer, Name: n.directory.Policy().NameIn(o), Invite: o.Invite, Signer: o.Signer, Purge: o.Purge}
		if o.Unban {
			entry.Type = "unban"
		}
		entries = append(entries, entry)
	}
	slices.SortStableFunc(entries, func(a, b AuditEntry) int { return a.Time.Compare(b.Time) })
	return entries
}
