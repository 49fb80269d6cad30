package muster

import (
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/mesh/p2p"
	"github.com/muster/muster/internal/text"
)

// Rights is the topics, or patterns, that a restricted member's invite names.
type Rights struct {
	Publish []string `json:"publish"`
	Read    []string `json:"read"`
}

func publicRights(r access.Rights) *Rights {
	if !r.Restricted() {
		return nil
	}
	return &Rights{Publish: append([]string{}, r.Publish...), Read: append([]string{}, r.Read...)}
}

// ownRights are those of the node's newest invite, even before the cluster has heard of that.
func (n *Node) ownRights() access.Rights {
	newest, invited := n.directory.Policy().JoinOf(n.id)
	pass := n.live.Load().pass
	switch {
	case invited && (pass == nil || newest.Replaces(pass.Grant)):
		return newest.Rights
	case pass != nil:
		return pass.Rights
	}
	return access.Rights{}
}

func (n *Node) checkMayPublish(topic string) error {
	rights := n.ownRights()
	return n.checkRight(rights.MayPublish(topic), "publish to", topic, rights.Publish)
}

func (n *Node) checkMayRead(topic string) error {
	rights := n.ownRights()
	return n.checkRight(rights.MayRead(topic), "read", topic, rights.Read)
}

func (n *Node) checkRight(has bool, verb, topic string, patterns []string) error {
	switch {
	case slices.Contains(n.cfg.PlainTopics, topic) && n.ownRights().Restricted():
		return fmt.Errorf("%w: %q is a plain topic, and this node's invite names topics, so it has none of those", ErrForbidden, topic)
	case has:
		return nil
	case len(patterns) == 0:
		return fmt.Errorf("%w: this node's invite does not let it %s any topic; ask the authority for another", ErrForbidden, verb)
	}
	return fmt.Errorf("%w: this node's invite lets it %s %q, and not %.140q; ask the authority for another", ErrForbidden, verb, patterns, text.Redact(topic))
}

// enforcePolicy passes each change of the policy on to the network and the topics.
func (n *Node) enforcePolicy(ctx context.Context) {
	before := n.directory.Policy()
	var excluded []peer.ID
	for {
		select {
		case <-n.policyChanged:
		case <-ctx.Done():
			return
		}
		policy := n.directory.Policy()
		if !slices.Equal(policy.BannedIDs(), excluded) {
			excluded = policy.BannedIDs()
			n.members.Send(membership.Exclude{IDs: excluded})
		}
		n.net.Readmit()
		n.topics.Refresh()
		n.routes.wake.poke()
		n.documentChanges.Cluster()
		n.logOrders(before, policy)
		before = policy
	}
}

func (n *Node) logOrders(before, now *access.Policy) {
	for _, o := range now.Bans() {
		if last := before.LastOrder(o.Peer); last == nil || last.Compare(o) != 0 {
			n.log.Info("banned", "peer", o.Peer.String(), "name", now.NameIn(o), "signer", o.Signer.String(), "purge", o.Purge)
		}
	}
	for _, old := range before.Bans() {
		if o := now.LastOrder(old.Peer); o != nil && o.Unban {
			n.log.Info("unbanned", "peer", o.Peer.String(), "name", now.NameIn(old), "signer", o.Signer.String())
		}
	}
}

// whyShutOut says why a node with no peers is refused for its invite or a ban, or returns "".
func (n *Node) whyShutOut() string {
	refusals := n.net.Refusals()
	i := slices.IndexFunc(refusals, func(r p2p.Refusal) bool { return !r.Ours })
	if i < 0 || n.summary().Connected > 0 {
		return ""
	}
	return "its peers refuse it: " + refusals[i].Reason
}

// oldMembers returns the live members whose release enforces no invite, ban or rule, if any of those is in use.
func (n *Node) oldMembers() (ids []peer.ID) {
	policy := n.directory.Policy()
	inUse := policy.HasAuthority() || len(policy.BannedIDs()) > 0 || len(n.live.Load().TopicRules) > 0
	if !inUse || !n.routes.anyOld.Load() {
		return nil
	}
	for _, m := range n.directory.Members() {
		if m.Old && m.State == roster.Alive {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// unusable returns the services and the topics that the node is set up with, and has no right to.
func (n *Node) unusable() (names []string) {
	rights := n.ownRights()
	if !rights.Restricted() {
		return nil
	}
	for _, service := range n.listedServices() {
		names = append(names, "the service "+service)
	}
	live := n.live.Load()
	for _, name := range live.topics {
		if !rights.MayRead(name) && !rights.MayPublish(name) {
			names = append(names, "the topic "+name)
		}
	}
	for _, name := range live.PlainTopics {
		names = append(names, "the plain topic "+name)
	}
	return names
}
