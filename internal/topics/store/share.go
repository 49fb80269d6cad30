package store

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Cost is what a batch takes of a log: its body, and its entry in the segment and in the
// index. It leaves the notes out, so that it is the same on every node.
func Cost(publisher peer.ID, bodyBytes int) int64 {
	return int64(bodyBytes + 2*(fixedHead+len(publisher)))
}

// Held returns the Cost of all that is retained of a publisher's.
func (s *Store) Held(publisher peer.ID) (total int64) {
	for _, g := range s.segments {
		total += g.held[publisher]
	}
	return total
}

// Overflow describes a log from which size has dropped messages before their time.
type Overflow struct {
	Age     time.Duration // of those messages
	Largest peer.ID       // the publisher that held the most
	Held    int64
}

func (s *Store) overflow(age time.Duration) Overflow {
	totals := map[peer.ID]int64{}
	for _, g := range s.segments {
		for publisher, held := range g.held {
			totals[publisher] += held
		}
	}
	o := Overflow{Age: age}
	for publisher, held := range totals {
		if held > o.Held || held == o.Held && publisher < o.Largest {
			o.Largest, o.Held = publisher, held
		}
	}
	return o
}
