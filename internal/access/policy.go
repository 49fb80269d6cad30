package access

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Trust is what a node's own settings say about whom it believes.
type Trust struct {
	Self        peer.ID
	Authorities []peer.ID
	Allow       []peer.ID
	// Strangers is set if the node also admits by a secret, or admits anyone. A key that it
	// has never heard of may then be a member's.
	Strangers bool
}

// Obeys reports whether an order's signer may ban.
func (t Trust) Obeys(o *Order) bool {
	if len(t.Authorities) == 0 {
		return o.ByMember
	}
	return !o.ByMember && slices.Contains(t.Authorities, o.Signer)
}

// Honours reports whether a grant is from one of the node's authorities.
func (t Trust) Honours(g Grant) bool { return slices.Contains(t.Authorities, g.Authority) }

// Policy is who may do what, at one moment. It is never changed, so it can be shared.
// The zero Policy allows everything.
//
// A node never counts itself as banned. It must go on listening, to learn of an unban.
type Policy struct {
	Trust
	joins   map[peer.ID]Join // by invite
	members map[peer.ID]Join // by node: that of its newest invite
	// earlier has, by node, the rights of the invites that it used before its newest.
	earlier map[peer.ID][]Rights
	orders  map[peer.ID]*Order // by peer: the one that stands
	banned  map[peer.ID]*Order // every node and invite that those orders ban
	// bannedIDs is the keys of banned, sorted.
	bannedIDs []peer.ID
}

// NewPolicy works a policy out. It has one join at most for each invite.
func NewPolicy(trust Trust, joins []Join, orders []*Order) *Policy {
	p := &Policy{
		Trust: trust, joins: map[peer.ID]Join{}, members: map[peer.ID]Join{}, earlier: map[peer.ID][]Rights{},
		orders: map[peer.ID]*Order{}, banned: map[peer.ID]*Order{},
	}
	for _, j := range joins {
		p.takeJoin(j)
	}
	for _, o := range slices.SortedFunc(slices.Values(orders), (*Order).Compare) {
		p.takeOrder(o)
	}
	for _, o := range p.Bans() {
		p.banned[o.Peer] = o
		if o.Invite != "" && p.orders[o.Invite] == nil {
			p.banned[o.Invite] = o
		}
	}
	for node, j := range p.members {
		if o := p.banned[j.Invite]; o != nil && p.banned[node] == nil {
			p.banned[node] = o
		}
	}
	delete(p.banned, trust.Self)
	p.bannedIDs = slices.Sorted(maps.Keys(p.banned))
	return p
}

func (p *Policy) takeJoin(j Join) {
	if !p.Honours(j.Grant) {
		p.earlier[j.Node] = append(p.earlier[j.Node], j.Rights)
		return
	}
	p.joins[j.Invite] = j
	other, rejoined := p.members[j.Node]
	if rejoined && other.Replaces(j.Grant) {
		j, other = other, j
	}
	p.members[j.Node] = j
	if rejoined {
		p.earlier[j.Node] = append(p.earlier[j.Node], other.Rights)
	}
}

// takeOrder takes the orders in the order of their times.
//
// An order whose signer may no longer ban was taken while it could. It stays in force, or to
// set up or replace an authority would let every banned node back in. But it gives way to
// any order that the node obeys now.
func (p *Policy) takeOrder(o *Order) {
	onSigner := p.orders[o.Signer]
	signerIsOut := o.ByMember && onSigner != nil && !onSigner.Unban
	standing := p.orders[o.Peer]
	outranked := standing != nil && p.Obeys(standing) && !p.Obeys(o)
	if !signerIsOut && !outranked {
		p.orders[o.Peer] = o
	}
}

// Bans returns the orders that stand and that ban, the oldest first.
func (p *Policy) Bans() []*Order {
	all := slices.SortedFunc(maps.Values(p.orders), (*Order).Compare)
	return slices.DeleteFunc(all, func(o *Order) bool { return o.Unban })
}

// LastOrder returns the order that stands about a peer, or nil.
func (p *Policy) LastOrder(id peer.ID) *Order { return p.orders[id] }

// NameIn returns the name of the node that an order is about. One that was signed offline has
// none, and then the node's join has it.
func (p *Policy) NameIn(o *Order) string {
	for _, j := range []Join{p.members[o.Peer], p.joins[o.Peer]} {
		if o.Name == "" && j.Pass != nil {
			return j.Name
		}
	}
	return o.Name
}

// BanOf returns the order that bans a node or an invite, or nil.
func (p *Policy) BanOf(id peer.ID) *Order { return p.banned[id] }

// Banned reports whether a node or an invite is banned.
func (p *Policy) Banned(id peer.ID) bool { return p.banned[id] != nil }

// BannedIDs returns every ID for which Banned is true, in order. It must not be changed.
func (p *Policy) BannedIDs() []peer.ID { return p.bannedIDs }

// Purged reports whether a node's messages are hidden from readers.
func (p *Policy) Purged(id peer.ID) bool { return p.Banned(id) && p.banned[id].Purge }

// HasAuthority reports whether the members are not taken to trust each other.
func (p *Policy) HasAuthority() bool { return len(p.Authorities) > 0 }

// JoinOf returns how a node joined, if that was by invite.
func (p *Policy) JoinOf(id peer.ID) (Join, bool) {
	j, invited := p.members[id]
	return j, invited
}

// RightsOf returns a member's rights.
func (p *Policy) RightsOf(id peer.ID) Rights {
	if j, invited := p.members[id]; invited {
		return j.Rights
	}
	return Rights{}
}

// isNamed reports whether an invite or the settings name a node as a member.
func (p *Policy) isNamed(id peer.ID) bool {
	_, invited := p.members[id]
	return invited || id == p.Self || slices.Contains(p.Allow, id)
}

// MayBeMember is false for a node that is banned, or that this node knows to be no member.
func (p *Policy) MayBeMember(id peer.ID) bool {
	return !p.Banned(id) && (!p.HasAuthority() || p.Strangers || p.isNamed(id))
}

// Unrestricted reports whether a node may do everything.
func (p *Policy) Unrestricted(id peer.ID) bool {
	return p.MayBeMember(id) && !p.RightsOf(id).Restricted()
}

// MayRead reports whether a node may be sent what others have published to a topic.
func (p *Policy) MayRead(id peer.ID, topic string) bool {
	return p.MayBeMember(id) && p.RightsOf(id).MayRead(topic)
}

// MayPublish reports whether a node may publish to a topic.
func (p *Policy) MayPublish(id peer.ID, topic string) bool {
	return p.MayBeMember(id) && p.RightsOf(id).MayPublish(topic)
}

// UsedToPublish reports whether an earlier invite of a member's let it publish to a topic.
func (p *Policy) UsedToPublish(id peer.ID, topic string) bool {
	hasRight := func(r Rights) bool { return r.MayPublish(topic) }
	return p.MayBeMember(id) && slices.ContainsFunc(p.earlier[id], hasRight)
}

// TakesMessages reports whether a publisher's messages may be taken from the peer via.
//
// Beside a secret, a key that no invite names may be a member's, or one that a restricted
// member has made up. So its messages count only from a peer that could have published them.
// So do those of a member that has lost the right, since only the peer can tell how old they are.
func (p *Policy) TakesMessages(publisher, via peer.ID, topic string) bool {
	if !p.MayPublish(publisher, topic) {
		return p.UsedToPublish(publisher, topic) && p.MayPublish(via, topic)
	}
	return !p.HasAuthority() || p.isNamed(publisher) || p.MayPublish(via, topic)
}

// TakesWrites reports whether a write to what all members share may be taken from the peer via.
//
// A value outlives its writer's rights, and new nodes must still get it. So it also counts
// from any peer that could have written it.
func (p *Policy) TakesWrites(writer, via peer.ID) bool {
	hasRight := p.isNamed(writer) && !p.RightsOf(writer).Restricted()
	return hasRight || p.Unrestricted(via)
}
