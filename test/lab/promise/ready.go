package promise

import "time"

// claim is a node's report that it is ready with lag 0. Its reader may be behind its log,
// so the claim waits until the reader comes to a message that is newer than the report.
type claim struct {
	offered  time.Time // what the peers held by then is due
	answered time.Time
	peers    []*node
}

type progress struct {
	of    *holdings
	count int
}

// Reported notes a node's answer to a request for its status that was sent at asked.
func (b *Book) Reported(i int, asked time.Time, ready bool, lag uint64) {
	n := b.nodes[i]
	offered := asked.Add(-NewsTakes)
	peers := n.peersSince(offered)
	switch {
	case len(peers) == 0:
	case ready && lag == 0:
		n.reader.claims = append(n.reader.claims, claim{offered: offered, answered: b.now(), peers: peers})
	case !ready && lag > 0:
		b.Figures.Stalls++
	}
}

// judgeClaimsBefore holds the claims that were made before a moment to the third promise.
// The reader must have passed all that the log had at that moment.
func (r *Reader) judgeClaimsBefore(moment time.Time) {
	for len(r.claims) > 0 && r.claims[0].answered.Before(moment) {
		c := r.claims[0]
		r.claims = r.claims[1:]
		r.book.Figures.ClaimsJudged++
		for _, peer := range c.peers {
			r.compare(c, peer)
		}
	}
}

func (r *Reader) compare(c claim, peer *node) {
	p := r.compared[peer]
	if p.of != peer.holds {
		p = progress{of: peer.holds}
	}
	for _, m := range peer.holds.order[p.count:] {
		if !peer.holds.heldBefore(m, c.offered) {
			break
		}
		p.count++
		r.book.Figures.OffersJudged++
		if !r.accountsFor(m) {
			r.book.breach(3, "n%d was ready with lag 0 at %s, and lacked %v, which n%d held",
				r.node.index, c.answered.Format("15:04:05.000"), m, peer.index)
		}
	}
	r.compared[peer] = p
}
