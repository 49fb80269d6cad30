// Package routing decides, from the member list, which followers of its topics a node
// must be connected to. A message passes only between connected followers, and in a large
// cluster none of them need be neighbours by chance.
//
// A Router is pure: it is given the time and what is known, and returns a plan. Of Muster's
// packages it imports record and roster.
package routing

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
)

// MaxLinks bounds the connections that a plan asks for.
const MaxLinks = 256

// View is what a node knows at one moment.
type View struct {
	Members    []roster.Member // by ID
	Neighbours []peer.ID       // sorted
	Topics     []Topic
}

// Topic is one that the node follows.
type Topic struct {
	Name string
	// Followers is the connected peers that follow it. Only so is a member of an old
	// release known to.
	Followers []peer.ID
	// Acks is the most confirmations that a publish has lately asked for.
	Acks int
	// Waiting is set while no connected peer holds a missing message, and Behind while any is missing.
	Waiting, Behind bool
}

// Plan is what follows from a view.
type Plan struct {
	Links []roster.Member
	// Complete has the topics for which no follower that is out of reach may hold more than
	// those in reach. The others wait longer before they give a message up.
	Complete map[string]bool
	CutOff   []CutOff
	// Joining is set while a topic has live followers, and the first connection to one is on its way.
	Joining bool
	// Wake is when to plan again if nothing changes, or zero.
	Wake time.Time
}

// CutOff is a live follower with which a node has no way to exchange a topic's messages.
type CutOff struct {
	Topic    string
	Follower roster.Member
	Others   int // how many more there are
}

// Router is not safe for concurrent use.
type Router struct {
	self   peer.ID
	short  record.ShortID
	topics map[string]*topicState
}

// topicState is what is remembered of a topic from one plan to the next.
type topicState struct {
	unreachedSince map[record.ShortID]time.Time
	// bridges and keepers are the followers that the last plan asked for as such.
	bridges, keepers []record.ShortID
}

// New returns a router for one node.
func New(self peer.ID) *Router {
	return &Router{self: self, short: record.Shorten(self)}
}

// follower is another member that follows a topic.
type follower struct {
	*roster.Member
	connected bool
	// affinity is the same from both ends, so two followers mostly pick each other.
	affinity uint64
}

// Plan works out what a node should do now.
func (r *Router) Plan(now time.Time, v View) Plan {
	plan := Plan{Complete: map[string]bool{}}
	followers := r.followersByTopic(v)
	states := map[string]*topicState{}
	var needed, useful []*follower
	for _, t := range v.Topics {
		states[t.Name] = cmp.Or(r.topics[t.Name], new(topicState))
		p := topicPlanner{Topic: t, topicState: states[t.Name], self: r.self, now: now, members: v.Members, plan: &plan}
		p.run(followers[t.Name])
		needed = append(needed, p.needed...)
		useful = append(useful, p.useful...)
	}
	r.topics = states

	chosen := map[*follower]bool{}
	for _, f := range slices.Concat(needed, useful) {
		if !chosen[f] && len(plan.Links) < MaxLinks {
			chosen[f] = true
			plan.Links = append(plan.Links, *f.Member)
		}
	}
	return plan
}

// followersByTopic returns the other followers of each of this node's topics, by ID.
func (r *Router) followersByTopic(v View) map[string][]*follower {
	byTopic := make(map[string][]*follower, len(v.Topics))
	for _, t := range v.Topics {
		byTopic[t.Name] = nil
	}
	for i := range v.Members {
		m := &v.Members[i]
		var f *follower
		for _, name := range m.Topics {
			list, followed := byTopic[name]
			// A member that may only publish to a topic passes nothing on. It finds its own way to those that read.
			if !followed || m.ID == r.self || !m.Rights.MayRead(name) {
				continue
			}
			if f == nil {
				_, connected := slices.BinarySearch(v.Neighbours, m.ID)
				f = &follower{Member: m, connected: connected, affinity: uint64(m.Short^r.short) * 0x9e3779b97f4a7c15}
			}
			byTopic[name] = append(list, f)
		}
	}
	return byTopic
}

func (p *Plan) wakeBy(t time.Time) {
	if p.Wake.IsZero() || t.Before(p.Wake) {
		p.Wake = t
	}
}
