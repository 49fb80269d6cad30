package addrbook

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// The bounds of the table.
const (
	MaxRecords = 12
	// MaxWorked leaves room for claims, or a node that has moved often could
	// never tell us where it is now.
	MaxWorked = 8
	MaxPeers  = 2048
)

// Standing is what the caller knows of a peer at clean-up.
type Standing struct {
	Alive  bool        // connected, or connected to a neighbour
	Pinned bool        // named by a seed or the trust list
	InUse  []addr.Addr // addresses that it answers at or claims right now
}

// Age counts elapsed against everything that is not alive or in use, drops
// what has been idle for forgetAfter, and returns the peers that it dropped.
//
// Only time that this node spent running counts. So a node that was off for a
// week, or whose clock jumped, forgets nobody on waking.
func (b *Book) Age(elapsed, forgetAfter time.Duration, standing func(peer.ID) Standing) (dropped []*Peer) {
	for _, p := range b.peers {
		s := standing(p.ID)
		if s.Alive {
			p.Idle = 0
		} else if b.idle(&p.Idle, elapsed) >= forgetAfter && !s.Pinned {
			dropped = append(dropped, p)
		}
		for i := len(p.Records) - 1; i >= 0; i-- {
			r := &p.Records[i]
			if slices.Contains(s.InUse, r.Addr) {
				r.Idle = 0
			} else if r.Idle += elapsed; r.Idle >= forgetAfter && !p.keeps(i) {
				p.Records = slices.Delete(p.Records, i, i+1)
				b.revision++
			}
		}
	}
	for _, p := range dropped {
		b.Forget(p.ID)
	}
	return dropped
}

// idle advances a count, and asks for a save each time it passes ten minutes.
func (b *Book) idle(count *time.Duration, elapsed time.Duration) time.Duration {
	const step = 10 * time.Minute
	if *count/step != (*count+elapsed)/step {
		b.revision++
	}
	*count += elapsed
	return *count
}

// Shrink drops peers down to MaxPeers, and returns them: first those that were
// only heard of, and then those that are idle longest.
func (b *Book) Shrink(protected func(peer.ID) bool) (dropped []*Peer) {
	excess := len(b.peers) - MaxPeers
	if excess <= 0 {
		return nil
	}
	dropped = slices.DeleteFunc(slices.Clone(b.peers), func(p *Peer) bool { return protected(p.ID) })
	slices.SortStableFunc(dropped, func(p, q *Peer) int {
		return cmp.Or(cmp.Compare(min(p.worked(), 1), min(q.worked(), 1)), cmp.Compare(q.Idle, p.Idle))
	})
	dropped = dropped[:min(excess, len(dropped))]
	for _, p := range dropped {
		b.Forget(p.ID)
	}
	return dropped
}

// keeps reports whether record i is the last that worked in its scope. Those
// stay for as long as the peer does.
func (p *Peer) keeps(i int) bool {
	scope := p.Records[i].Addr.Scope()
	return p.Records[i].Worked() && scope != addr.Relay &&
		!slices.ContainsFunc(p.Records[:i], func(r Record) bool { return r.Addr.Scope() == scope })
}

// bound enforces MaxWorked and MaxRecords. Claims come last, so a claim only
// ever pushes out another claim.
func (p *Peer) bound() {
	for i := p.worked() - 1; p.worked() > MaxWorked; i-- {
		if !p.keeps(i) {
			p.Records = slices.Delete(p.Records, i, i+1)
		}
	}
	p.Records = p.Records[:min(len(p.Records), MaxRecords)]
}
