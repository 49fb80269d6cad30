package muster

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Finding the followers of a topic in a sparse mesh.
const (
	// With this many connected followers each, they are all joined up.
	enoughFollowers = 4
	// Otherwise each keeps the next few by ID, which makes a ring.
	ringFollowers = 2
	announceEvery = 12 * time.Hour
)

// joinFollowers keeps the followers of each topic connected to one another in a
// cluster too large for a full mesh, where none of them need be neighbours.
func (n *Node) joinFollowers() {
	type search struct {
		announced, next time.Time
		pause           time.Duration
		followers       int
	}
	searches := map[string]search{}
	for n.sleep(time.Second) {
		if !n.summary().Sparse {
			continue
		}
		current := map[string]search{}
		for _, t := range n.topics.Topics() {
			stats, s, now := t.Stats(), searches[t.Name()], time.Now()
			if len(stats.Followers) < s.followers {
				s.next, s.pause = now, 0
			}
			s.followers = len(stats.Followers)
			if !stats.Plain && now.Sub(s.announced) > announceEvery && n.net.Announce(n.ctx, t.Name()) {
				s.announced = now
			}
			if !stats.Plain && s.followers < enoughFollowers && !now.Before(s.next) {
				n.joinRing(n.net.Followers(n.ctx, t.Name()))
				s.pause = min(max(2*s.pause, time.Second), 5*time.Minute)
				s.next = time.Now().Add(s.pause)
			}
			current[t.Name()] = s
		}
		searches = current
	}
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
