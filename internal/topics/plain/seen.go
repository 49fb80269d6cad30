package plain

import (
	"hash/maphash"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
)

const maxSeen = 1 << 14

// seen knows a topic's latest messages again, after GossipSub has forgotten them.
// A floor for each author would not do: some number their messages at random.
type seen struct {
	seed   maphash.Seed
	hashes *simplelru.LRU[uint64, struct{}]
}

func newSeen() seen {
	hashes, _ := simplelru.NewLRU[uint64, struct{}](maxSeen, nil) // fails only for a size of 0
	return seen{maphash.MakeSeed(), hashes}
}

// first reports whether a message is new. Only a signature tells a repeat from
// the same bytes sent twice.
func (s seen) first(m *pubsub.Message) bool {
	if len(m.GetSignature()) == 0 {
		return true
	}
	hash := maphash.Bytes(s.seed, m.GetSignature())
	known := s.hashes.Contains(hash)
	s.hashes.Add(hash, struct{}{})
	return !known
}
