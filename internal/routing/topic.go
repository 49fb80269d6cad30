package routing

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
)

const (
	// shortcuts is how many followers a node picks beside the two next to it in the ring.
	shortcuts = 2
	// After bridgeAfter, a node tries maxBridges of the followers that no chain of
	// connections leads to. It moves on to others after each bridgeTurn.
	bridgeAfter = time.Second
	bridgeTurn  = 5 * time.Second
	maxBridges  = 4
	// cutOffAfter is longer than it takes for a member that has died to be listed as failed.
	// That takes more time in a cluster of over largeCluster.
	cutOffAfter      = 5 * time.Second
	largeCutOffAfter = 20 * time.Second
	largeCluster     = 32
	// checkEvery is how often a topic is looked at that may need a keeper.
	checkEvery = time.Second
)

// topicPlanner plans for one topic.
type topicPlanner struct {
	Topic
	*topicState
	self    peer.ID
	now     time.Time
	members []roster.Member
	plan    *Plan

	live []*follower // by ID
	// The topic works only with the needed links. If there is no room for all links of all
	// topics, the useful ones go first.
	needed, useful []*follower
}

func (p *topicPlanner) run(followers []*follower) {
	complete := true
	for _, f := range followers {
		switch {
		case f.State == roster.Alive:
			p.live = append(p.live, f)
		case f.connected:
			// It is stopping, and may be handing over its last messages on this connection.
			p.needed = append(p.needed, f)
		case p.now.Sub(f.Since) < f.RetainFor:
			complete = false
		}
	}
	if len(p.live) > 0 {
		p.planRing()
		p.planAcks()
		complete = p.planKeepers() && complete
	}
	p.plan.Complete[p.Name] = p.planBridges() && complete
}

// planRing joins all the followers up, since each links to the next by ID on both sides.
// A few links at random then make the way between any two of them short.
func (p *topicPlanner) planRing() {
	count := len(p.live)
	next, _ := slices.BinarySearchFunc(p.live, p.self, func(f *follower, id peer.ID) int { return cmp.Compare(f.ID, id) })
	after, before := p.live[next%count], p.live[(next+count-1)%count]
	p.needed = append(p.needed, after, before)

	others := slices.DeleteFunc(slices.Clone(p.live), func(f *follower) bool { return f == after || f == before })
	slices.SortFunc(others, byAffinity)
	p.useful = append(p.useful, others[:min(len(others), shortcuts)]...)
}

func byAffinity(a, b *follower) int { return cmp.Compare(a.affinity, b.affinity) }

func connectedFirst(a, b *follower) int {
	switch {
	case a.connected == b.connected:
		return byAffinity(a, b)
	case a.connected:
		return -1
	}
	return 1
}

// planAcks links to as many followers as must confirm a message, since only a connected
// one can. A margin makes up for some that cannot be reached.
func (p *topicPlanner) planAcks() {
	if p.Acks == 0 {
		return
	}
	ranked := slices.SortedFunc(slices.Values(p.live), connectedFirst)
	acks := min(p.Acks, len(ranked))
	p.needed = append(p.needed, ranked[:min(len(ranked), acks+acks/4+2)]...)
}

// planKeepers links to the followers that retain the most, while a message is missing that
// no neighbour has. It reports whether they are all connected.
func (p *topicPlanner) planKeepers() (allConnected bool) {
	byTime := func(a, b *follower) int { return cmp.Compare(b.RetainFor, a.RetainFor) }
	bySize := func(a, b *follower) int { return cmp.Compare(b.RetainBytes, a.RetainBytes) }
	before := p.keepers
	p.keepers = nil
	allConnected = true
	for _, mostFirst := range []func(a, b *follower) int{byTime, bySize} {
		keeper := slices.MinFunc(p.live, func(a, b *follower) int { return cmp.Or(mostFirst(a, b), connectedFirst(a, b)) })
		if allAlike := mostFirst(keeper, slices.MaxFunc(p.live, mostFirst)) == 0; allAlike {
			continue
		}
		stillFetching := p.Behind && slices.Contains(before, keeper.Short)
		if p.Waiting || stillFetching {
			p.keepers = append(p.keepers, keeper.Short)
			p.needed = append(p.needed, keeper)
		}
		if !keeper.connected || len(p.keepers) > 0 {
			p.plan.wakeBy(p.now.Add(checkEvery))
		}
		allConnected = allConnected && keeper.connected
	}
	return allConnected
}

// planBridges deals with the followers that the ring has failed to join to this node,
// as when a firewall is in the way. It reports whether there are none.
func (p *topicPlanner) planBridges() (allReached bool) {
	// A bridge that works stays. Without it, its part of the followers would be cut off again.
	before := p.bridges
	p.bridges = nil
	for _, f := range p.live {
		if f.connected && slices.Contains(before, f.Short) {
			p.bridge(f)
		}
	}

	unreached := p.unreached()
	since := map[record.ShortID]time.Time{}
	for _, f := range unreached {
		since[f.Short] = cmp.Or(p.unreachedSince[f.Short], p.now)
	}
	p.unreachedSince = since
	if len(unreached) == 0 {
		return true
	}
	p.plan.wakeBy(p.now.Add(bridgeAfter))

	longerThan := func(d time.Duration) []*follower {
		return slices.DeleteFunc(slices.Clone(unreached), func(f *follower) bool { return p.now.Sub(since[f.Short]) < d })
	}
	candidates := longerThan(bridgeAfter)
	slices.SortFunc(candidates, byAffinity)
	turn := int(uint32(p.now.Unix()/int64(bridgeTurn/time.Second)) % (1 << 20))
	for i := range min(len(candidates), maxBridges) {
		p.bridge(candidates[(turn*maxBridges+i)%len(candidates)])
	}

	patience := cutOffAfter
	if len(p.members) > largeCluster {
		patience = largeCutOffAfter
	}
	if cutOff := longerThan(patience); len(cutOff) > 0 {
		p.plan.CutOff = append(p.plan.CutOff, CutOff{Topic: p.Name, Follower: *cutOff[0].Member, Others: len(cutOff) - 1})
	} else if len(unreached) == len(p.live) {
		p.plan.Joining = true
	}
	return false
}

func (p *topicPlanner) bridge(f *follower) {
	p.bridges = append(p.bridges, f.Short)
	p.needed = append(p.needed, f)
}

// unreached returns the live followers that no chain of connected followers leads to.
func (p *topicPlanner) unreached() []*follower {
	left := map[record.ShortID]*follower{}
	var queue []*follower
	oldFollowers := p.oldFollowers()
	for _, f := range p.live {
		// An old follower publishes no links, but those who are connected to it do.
		if f.connected || slices.ContainsFunc(oldFollowers, f.Links.Has) {
			queue = append(queue, f)
		} else {
			left[f.Short] = f
		}
	}
	for i := 0; i < len(queue) && len(left) > 0; i++ {
		for _, id := range queue[i].Links {
			if f := left[id]; f != nil {
				delete(left, id)
				queue = append(queue, f)
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(p.live), func(f *follower) bool { return left[f.Short] == nil })
}

// oldFollowers returns the connected followers that run a release with no directory.
func (p *topicPlanner) oldFollowers() (ids []record.ShortID) {
	for _, id := range p.Followers {
		i, found := slices.BinarySearchFunc(p.members, id, func(m roster.Member, id peer.ID) int { return cmp.Compare(m.ID, id) })
		if found && p.members[i].Old {
			ids = append(ids, p.members[i].Short)
		}
	}
	return ids
}
