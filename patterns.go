package muster

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/diagnose"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/pattern"
	"github.com/muster/muster/internal/topics/topic"
)

// patterns is the state of following topics by the patterns of [Config.Topics] and of named readers.
type patterns struct {
	mu sync.Mutex
	// unfollowed is the topics that match, and that the application has dropped all the same.
	// One is forgotten once no member follows it, so a later topic of that name is followed.
	unfollowed map[string]bool
}

// unfollow drops a topic so that no pattern takes it up again.
func (n *Node) unfollow(name string) error {
	if pattern.MatchesAny(n.wantedPatterns(), name) {
		n.patterns.mu.Lock()
		n.patterns.unfollowed[name] = true
		n.patterns.mu.Unlock()
	}
	return n.topics.Unfollow(name)
}

// wantedPatterns returns those of the settings, and then those of the named readers.
func (n *Node) wantedPatterns() []string {
	wanted := slices.Clone(n.live.Load().patterns)
	for _, each := range n.readers.Patterns() {
		if !slices.Contains(wanted, each) {
			wanted = append(wanted, each)
		}
	}
	return wanted
}

func (n *Node) followMatches(wanted []string, members []roster.Member) {
	rights := n.ownRights()
	if len(wanted) == 0 || n.ctx.Err() != nil {
		return
	}
	p := &n.patterns
	p.mu.Lock()
	defer p.mu.Unlock()
	seen := map[string]bool{}
	for _, m := range members {
		for _, name := range m.Topics {
			if seen[name] || m.ID == n.id {
				continue
			}
			seen[name] = true
			if !p.unfollowed[name] && pattern.MatchesAny(wanted, name) && rights.MayRead(name) && n.topics.Get(name) == nil {
				n.followMatch(name, m.ID)
			}
		}
	}
	for name := range p.unfollowed {
		if !seen[name] {
			delete(p.unfollowed, name)
		}
	}
}

// followMatch leaves other errors alone. They are for a name that no topic can have, which
// only a peer's modified code could list, and for a node that has just closed.
func (n *Node) followMatch(name string, follower peer.ID) {
	if _, err := n.topics.Follow(name); errors.Is(err, topic.ErrTooMany) {
		n.incidents.note(diagnose.TooManyTopics, fmt.Sprintf("topic %s of %s matches a pattern, but is not followed: %v", name, follower, err))
	}
}

// checkTopicRoom refuses a reload whose topics would not fit beside those that are followed.
func (n *Node) checkTopicRoom(s *settings) error {
	added := slices.DeleteFunc(slices.Clone(s.topics), func(name string) bool { return n.topics.Get(name) != nil })
	if len(added) > 0 && len(n.topics.Topics())+len(added) > topic.MaxTopics {
		return bad("Topics", added[0], "%w", topic.ErrTooMany)
	}
	return nil
}
