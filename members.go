package muster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/membership"
)

// Member is a node of the cluster, whether or not this one is connected to it. Its JSON is
// that of GET /v1/members. Its texts are its own words: escape them before display.
type Member struct {
	ID      peer.ID `json:"id"`
	Name    string  `json:"name"`
	Version string  `json:"version"`
	// State is "alive" while a chain of connections leads to it, "left" if it has said that
	// it is stopping, and otherwise "failed". In an [Event] it can also be "removed".
	State string    `json:"state"`
	Since time.Time `json:"since"` // when this node saw it enter that state

	Tags     map[string]string `json:"tags"`
	Services []string          `json:"services"`
	Topics   []string          `json:"topics"` // that it follows
	// Old marks a node of a release that has no tags or values, and does not say what it
	// serves or follows.
	Old bool `json:"old,omitempty"`
	// Invite is the ID of the one with which it joined, if it did. Rights is set if that is restricted.
	Invite peer.ID `json:"invite,omitempty"`
	Rights *Rights `json:"rights,omitempty"`
}

// Filter picks some of the members. Of several, a member must pass all.
type Filter struct {
	isTag      bool
	key, value string
}

// WithTag picks the members that have a tag with this value.
func WithTag(key, value string) Filter { return Filter{isTag: true, key: key, value: value} }

// WithService picks the members that serve a service.
func WithService(service string) Filter { return Filter{value: service} }

func (f Filter) passes(m roster.Member) bool {
	if f.isTag {
		value, has := m.Tags[f.key]
		return has && value == f.value
	}
	_, serves := slices.BinarySearch(m.Services, f.value)
	return serves || f.value == pingService || f == Filter{}
}

func passAll(m roster.Member, filters []Filter) bool {
	return !slices.ContainsFunc(filters, func(f Filter) bool { return !f.passes(m) })
}

// Members returns the whole cluster by name, this node and those that have lately gone
// included. The list is complete once the node is ready, and [EventMember] tells of each change.
func (n *Node) Members(filters ...Filter) []Member {
	members := []Member{}
	for _, m := range n.roster() {
		if passAll(m, filters) {
			members = append(members, publicMember(m))
		}
	}
	slices.SortStableFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// roster returns the members by ID, with this node as it is at this very moment.
func (n *Node) roster() []roster.Member {
	n.announce()
	return n.directory.Members()
}

func publicMember(m roster.Member) Member {
	public := Member{
		ID: m.ID, Name: m.Name, Version: m.Version, State: string(m.State), Since: m.Since, Old: m.Old,
		Invite: m.Invite, Rights: publicRights(m.Rights),
		Tags: map[string]string{}, Services: append([]string{}, m.Services...), Topics: append([]string{}, m.Topics...),
	}
	maps.Copy(public.Tags, m.Tags)
	return public
}

func (n *Node) membersChanged(changed []roster.Member) {
	for _, m := range changed {
		// That this node itself has started is no news.
		isStart := m.ID == n.id && !n.profile.listed.Swap(true)
		if !isStart {
			n.events.addMember(m)
		}
	}
	n.routes.wake.poke()
	n.documentChanges.Cluster()
}

// SetTag gives this node a tag, or a tag a new value. A restart goes back to [Config.Tags].
func (n *Node) SetTag(key, value string) error {
	if err := record.CheckTag(key, value); err != nil {
		return fmt.Errorf("%w %w", ErrInvalid, err)
	}
	return n.changeTags(func(tags map[string]string) error {
		tags[key] = value
		if len(tags) > record.MaxTags {
			return fmt.Errorf("%w tag %s: a node has at most %d; remove one first", ErrInvalid, key, record.MaxTags)
		}
		return nil
	})
}

// DeleteTag takes a tag from this node. It is no error if there is no such tag.
func (n *Node) DeleteTag(key string) error {
	if err := record.CheckTag(key, ""); err != nil {
		return fmt.Errorf("%w %w", ErrInvalid, err)
	}
	return n.changeTags(func(tags map[string]string) error {
		delete(tags, key)
		return nil
	})
}

// RemoveMember takes a member off the list and out of the address book of every node. It
// returns [ErrMemberAlive] for one that runs. It is no ban: a member that starts again is back.
func (n *Node) RemoveMember(id peer.ID) error {
	_, listed := n.directory.Member(id)
	if !listed && !n.knows(id) {
		return fmt.Errorf("%w as %s in this cluster", ErrUnknownPeer, id)
	}
	if err := n.directory.Remove(id); err != nil {
		return fromDirectory(err)
	}
	n.members.Send(membership.Forget{ID: id})
	return nil
}

// Topic is a topic that some member follows. Its JSON is that of GET /v1/topics.
type Topic struct {
	Name string `json:"name"`
	// Followers are those that are alive, and may read it. It is empty if all that follow the topic are away.
	Followers []peer.ID `json:"followers"`
}

// Topics returns every topic that a member follows, by name. Plain topics are left out.
func (n *Node) Topics() []Topic {
	followers := map[string][]peer.ID{}
	old := map[peer.ID]bool{}
	for _, m := range n.roster() {
		old[m.ID] = m.Old
		for _, name := range m.Topics {
			list := followers[name]
			if m.State == roster.Alive && m.Rights.MayRead(name) {
				list = append(list, m.ID)
			}
			followers[name] = list
		}
	}
	// An old node tells only its neighbours what it follows, and only of the topics they share.
	for _, t := range n.topics.Topics() {
		for _, id := range t.Stats().Followers {
			if old[id] {
				followers[t.Name()] = append(followers[t.Name()], id)
			}
		}
	}
	topics := []Topic{}
	for _, name := range slices.Sorted(maps.Keys(followers)) {
		topics = append(topics, Topic{Name: name, Followers: append([]peer.ID{}, followers[name]...)})
	}
	return topics
}
