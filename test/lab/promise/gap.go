package promise

import "time"

// Gap is messages that a node has given up. First is 0 if it does not know which.
type Gap struct {
	Stream
	First, Last uint64
}

func (g Gap) covers(p Place) bool { return p.Stream == g.Stream && g.First <= p.Seq && p.Seq <= g.Last }

// Gap holds a gap to the second promise.
func (r *Reader) Gap(g Gap) {
	b, n := r.book, r.node
	b.Figures.Gaps++
	if g.First == 0 {
		r.vagueAt = b.now()
		if n.firstFlip.IsZero() {
			b.breach(2, "n%d delivered a gap with no numbers, and its files were not damaged", n.index)
		}
		return
	}
	r.advance(g.Stream, g.First, g.Last)
	r.gaps = append(r.gaps, g)

	// A gap is final, so one that was honest when it was entered is honest when it is read again.
	start := Place{g.Stream, g.First}
	if n.gapped[start] {
		return
	}
	n.gapped[start] = true
	b.Figures.GapsJudged++
	first := b.byPlace[start]
	decided := r.earliestDecision(first)
	if first != nil && first.submitted.After(decided) {
		decided = first.submitted
	}
	asked := decided.Add(-NewsTakes)
	peers := n.peersSince(asked)
	if len(peers) > 0 {
		b.Figures.GapsWithAPeer++
	}
	for _, m := range b.messages {
		if !g.covers(m.place) {
			continue
		}
		for _, peer := range peers {
			// A publisher has held its message since before anyone could miss it.
			if peer.holds.heldBefore(m, asked) || peer.keptItsOwn(m) {
				b.breach(2, "n%d gave up seq %d to %d, and n%d holds %v", n.index, g.First, g.Last, peer.index, m)
				return
			}
		}
	}
}

// earliestDecision returns a time before which the node had not decided on the gap that
// the reader has just got. The gap's first message may be unknown.
func (r *Reader) earliestDecision(first *message) time.Time {
	n := r.node
	// A message that the node once delivered became a gap after that, in its old place.
	// If the node's files were damaged later, it was only then.
	heldSince, held := n.holds.since[first]
	if held && n.flipped && n.firstFlip.After(heldSince) {
		return n.firstFlip
	}
	if held {
		return heldSince
	}
	// Any other gap was entered after the messages before it. But the node may have
	// decided before its disk stopped taking writes.
	if n.hinderedAfter(r.newest.Add(-NewsTakes)) && n.hinderedFrom.Before(r.newest) {
		return n.hinderedFrom
	}
	return r.newest
}
