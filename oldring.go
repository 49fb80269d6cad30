package muster

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A node of a release with no directory finds the followers of a topic among Kademlia's
// providers, and is found only there. So while such a member is alive in a sparse mesh, every
// node takes part in that. This file can go when no release that lacks the directory has to
// run beside this one.

const (
	// With this many connected followers each, they are all joined up.
	enoughFollowers = 4
	// Otherwise each keeps the next few by ID, which makes a ring.
	ringFollowers = 2
	announceEvery = 12 * time.Hour
	// directoryRing joins the nodes that have the directory, since old ones pass no records on.
	directoryRing = "_directory"
)

// ringSearch is the state of one ring.
type ringSearch struct {
	announced, next time.Time
	pause           time.Duration
	followers       int
}

func (n *Node) joinOldRings() {
	var searches map[string]ringSearch
	for n.sleep(time.Second) {
		if !n.summary().Sparse || !n.routes.anyOld.Load() {
			continue
		}
		current := map[string]ringSearch{}
		current[directoryRing] = n.searchRing(directoryRing, n.directory.Stats().Sessions, searches[directoryRing])
		for _, t := range n.topics.Topics() {
			if !t.Plain() {
				current[t.Name()] = n.searchRing(t.Name(), len(t.Stats().Followers), searches[t.Name()])
			}
		}
		searches = current
	}
}

// searchRing does what is due for one ring, of which so many followers are connected.
func (n *Node) searchRing(name string, followers int, s ringSearch) ringSearch {
	now := time.Now()
	if followers < s.followers {
		s.next, s.pause = now, 0
	}
	s.followers = followers
	if now.Sub(s.announced) > announceEvery && n.net.Announce(n.ctx, name) {
		s.announced = now
	}
	if followers < enoughFollowers && !now.Before(s.next) {
		n.joinRing(n.net.Followers(n.ctx, name))
		s.pause = min(max(2*s.pause, time.Second), 5*time.Minute)
		s.next = time.Now().Add(s.pause)
	}
	return s
}

func (n *Node) joinRing(followers []peer.ID) {
	slices.Sort(followers)
	next, _ := slices.BinarySearch(followers, n.id)
	joined := 0
	for i := 0; i < min(len(followers), 8*ringFollowers) && joined < ringFollowers; i++ {
		ctx, cancel := context.WithTimeout(n.ctx, 3*time.Second)
		if _, err := n.Connect(ctx, Target{IDs: []peer.ID{followers[(next+i)%len(followers)]}}); err == nil {
			joined++
		}
		cancel()
	}
}
