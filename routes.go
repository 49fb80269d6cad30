package muster

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/routing"
)

const (
	// routeEvery is for what changes with no event, such as the node's addresses.
	routeEvery = 5 * time.Second
	// acksFor is how long the connections that a publish with acks needed are kept.
	acksFor = 10 * time.Minute
	// findFollowersFor is how long a drain waits for a follower that is on its way.
	findFollowersFor = 1500 * time.Millisecond
	// findSourceFor is how long a reader that needs all of a topic waits for one. It outlasts
	// the time in which a follower that has died is taken off the list.
	findSourceFor = 10 * time.Second
)

// routes is the state of acting on the member list: connecting to followers, and following
// by pattern. One goroutine does that, whenever the list or the node's topics change.
type routes struct {
	wake signal
	// joined is set once the node has, for the first time, reached a follower of each topic.
	joined atomic.Bool
	// anyOld is set while a member of a release with no directory is alive.
	anyOld atomic.Bool

	mu         sync.Mutex
	neighbours []peer.ID
	acks       map[string]ackNeed // by topic
	cutOff     []routing.CutOff
}

type ackNeed struct {
	count int
	until time.Time
}

func (r *routes) setNeighbours(neighbours []link.Neighbour) {
	ids := make([]peer.ID, len(neighbours))
	for i, each := range neighbours {
		ids[i] = each.ID
	}
	r.mu.Lock()
	r.neighbours = ids
	r.mu.Unlock()
	r.wake.poke()
}

// needAcks has the node connect to enough followers of a topic to confirm a publish.
func (r *routes) needAcks(topic string, count int) {
	if count == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.acks[topic].count
	if count >= before {
		r.acks[topic] = ackNeed{count: count, until: time.Now().Add(acksFor)}
	}
	if count > before {
		r.wake.poke()
	}
}

func (r *routes) cutOffs() []routing.CutOff {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cutOff
}

// route runs until ctx ends, which is after the drain: a node that is handing its last
// messages over may still need a connection.
func (n *Node) route(ctx context.Context) {
	router := routing.New(n.id)
	var wanted []link.Member
	for ctx.Err() == nil {
		began := time.Now()
		plan := n.planRoutes(router)
		var links []link.Member
		for _, m := range plan.Links {
			links = append(links, dialable(m))
		}
		if !reflect.DeepEqual(links, wanted) {
			wanted = links
			n.members.Send(membership.Want{Members: links})
		}
		for _, id := range n.directory.TakeForgotten() {
			n.members.Send(membership.Forget{ID: id})
		}

		wait := routeEvery
		if !plan.Wake.IsZero() {
			wait = min(wait, time.Until(plan.Wake))
		}
		// In a large cluster a plan takes a while. This keeps planning to a fifth of a core.
		pause(ctx, min(4*time.Since(began), time.Second))
		select {
		case <-n.routes.wake:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

func (n *Node) planRoutes(router *routing.Router) routing.Plan {
	r := &n.routes
	// This comes first, or the list could be one from before the node had caught up.
	loaded := n.directory.Loaded()
	members := n.roster()
	n.followMatches(n.wantedPatterns(), members)
	r.anyOld.Store(slices.ContainsFunc(members, func(m roster.Member) bool { return m.Old && m.State == roster.Alive }))

	now := time.Now()
	r.mu.Lock()
	maps.DeleteFunc(r.acks, func(_ string, need ackNeed) bool { return need.until.Before(now) })
	acks := maps.Clone(r.acks)
	view := routing.View{Members: members, Neighbours: r.neighbours}
	r.mu.Unlock()
	for _, t := range n.topics.Topics() {
		if s := t.Stats(); !s.Plain {
			view.Topics = append(view.Topics, routing.Topic{Name: s.Name, Followers: s.Followers, Acks: acks[s.Name].count, Waiting: s.Waiting, Behind: s.Lag > 0})
		}
	}
	plan := router.Plan(now, view)

	r.mu.Lock()
	r.cutOff = plan.CutOff
	r.mu.Unlock()
	if loaded {
		n.topics.SetComplete(plan.Complete)
	}
	if loaded && !plan.Joining && !r.joined.Swap(true) {
		n.readiness.wake.poke()
	}
	return plan
}

// dialable returns a member as the mesh knows one.
func dialable(m roster.Member) link.Member {
	member := link.Member{ID: m.ID, Name: m.Name, Version: m.Version}
	for _, each := range m.Addrs {
		// A later release may list a kind of address that this one cannot dial.
		if a, err := addr.Parse(each); err == nil {
			member.Addrs = append(member.Addrs, a)
		}
	}
	return member
}

// follows reports whether a member follows a topic, or will once it hears of it.
func follows(m roster.Member, topic string) bool {
	return (slices.Contains(m.Topics, topic) || pattern.MatchesAny(m.Patterns, topic)) && m.Rights.MayRead(topic)
}

// awaitFollowers gives a follower the time to connect, or to take up a new topic by its
// pattern. Without that, a node that starts, publishes and stops would hand nothing over.
func (n *Node) awaitFollowers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, findFollowersFor)
	defer cancel()
	members := n.directory.Members()
	for _, t := range n.topics.Topics() {
		isExpected := func(m roster.Member) bool {
			return follows(m, t.Name()) && m.State == roster.Alive && m.ID != n.id
		}
		if t.Plain() || t.Stats().Published == 0 || !slices.ContainsFunc(members, isExpected) {
			continue
		}
		for len(t.Stats().Followers) == 0 && ctx.Err() == nil {
			pause(ctx, 5*time.Millisecond)
		}
	}
}
