package replicator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
)

const (
	// StallAfter is how long something may be missing, with nothing of its publisher
	// arriving, before that is a stall.
	StallAfter = 5 * time.Second
	// busyStallAfter is the same while the source is busy sending other streams.
	busyStallAfter = 30 * time.Second
)

// Followers returns the connected peers that follow the topic and may read it, by ID.
func (r *Replicator) Followers() []peer.ID {
	var ids []peer.ID
	for _, l := range r.links {
		if l.follows && !l.barred {
			ids = append(ids, l.Peer)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Spoken reports whether any peer announces a publisher.
func (r *Replicator) Spoken(id peer.ID) bool { return r.publishers[id] != nil }

// Ahead returns how far each stream is known to go, where that is further than here.
func (r *Replicator) Ahead() []stream.Position {
	ahead := map[stream.ID]uint64{}
	note := func(p *publisher) {
		for _, c := range p.claims {
			if reach := r.reach(p, c); reach > max(r.Ledger.Last(c.ID), ahead[c.ID]) {
				ahead[c.ID] = reach
			}
		}
	}
	for _, p := range r.behind {
		note(p)
	}
	// What a peer has announced counts at once, though it is not asked for until its
	// first list is whole.
	if !r.Answered(0) {
		for _, p := range r.publishers {
			note(p)
		}
	}
	var positions []stream.Position
	for _, id := range slices.SortedFunc(maps.Keys(ahead), stream.ID.Compare) {
		positions = append(positions, stream.Position{ID: id, Seq: ahead[id]})
	}
	return positions
}

// Lag counts the messages that are known to be missing here: those that peers are
// ahead by, and damaged ones that a peer holds.
func (r *Replicator) Lag() (lag uint64) {
	for _, at := range r.Ahead() {
		lag = min(lag+at.Seq-r.Ledger.Last(at.ID), stream.MaxSeq)
	}
	for _, x := range r.repairs {
		if !x.progressAt.IsZero() {
			lag = min(lag+x.wanted, stream.MaxSeq)
		}
	}
	return lag
}

// Waiting reports whether a message is missing that no connected peer holds, and that
// will become a gap unless one that does connects.
func (r *Replicator) Waiting() bool {
	for _, p := range r.behind {
		if !p.wait.since.IsZero() {
			return true
		}
	}
	for _, x := range r.repairs {
		if !x.wait.since.IsZero() && !x.givenUp {
			return true
		}
	}
	return false
}

// CaughtUp reports whether this node has all that its peers had when they connected.
// It does not wait for what came later. A peer that has not said what it holds is
// waited for as long as an absent one is.
func (r *Replicator) CaughtUp(now time.Time) bool {
	for _, l := range r.links {
		if !l.answered && !l.outsider && now.Sub(l.connected) < max(r.GapAfter, StallAfter) {
			return false
		}
	}
	for _, p := range r.behind {
		for _, c := range p.claims {
			if min(c.target, r.reach(p, c)) > r.Ledger.Last(c.ID) {
				return false
			}
		}
	}
	for _, x := range r.repairs {
		if !x.progressAt.IsZero() {
			return false
		}
	}
	return true
}

// Cause is why something that is missing does not come.
type Cause int

// The causes.
const (
	// Withheld means that a peer says that it holds the message, and does not send it.
	Withheld Cause = iota
	// Unanswered means that a peer does not say what it holds.
	Unanswered
	// Absent means that no connected peer holds it, and an absent member may.
	Absent
	// Local means that this node is not taking it, for its disk or its validator.
	Local
)

// Stall is a wait that has gone on for too long.
type Stall struct {
	Cause     Cause
	Peer      peer.ID // that is waited for, if one is
	Publisher peer.ID // of what is missing; empty if nothing is known to be
	For       time.Duration
}

// Stalls returns the waits that have gone on for too long.
func (r *Replicator) Stalls(now time.Time) (stalls []Stall) {
	add := func(s Stall, since time.Time, from *link) {
		s.For = now.Sub(since)
		busy := s.Cause == Withheld && from != nil && now.Sub(from.busyAt) < StallAfter
		if from != nil {
			s.Peer = from.Peer
		}
		if !since.IsZero() && s.For >= StallAfter && (!busy || s.For >= busyStallAfter) {
			stalls = append(stalls, s)
		}
	}
	for _, p := range r.behind {
		cause, from := r.causeOf(p, now)
		add(Stall{Cause: cause, Publisher: p.id}, p.progressAt, from)
	}
	for id, x := range r.repairs {
		if x.asked != nil && x.queued == 0 {
			add(Stall{Cause: Withheld, Publisher: id.Publisher}, x.progressAt, x.asked.link)
		} else {
			add(Stall{Cause: Local, Publisher: id.Publisher}, x.progressAt, nil)
		}
		if silent := r.silentTo(x.wait.ping); silent != nil && !x.givenUp {
			add(Stall{Cause: Unanswered, Publisher: id.Publisher}, x.wait.since, silent)
		}
	}
	for _, l := range r.links {
		if !l.answered && !l.outsider {
			add(Stall{Cause: Unanswered}, l.connected, l)
		}
	}
	slices.SortFunc(stalls, func(a, b Stall) int {
		return cmp.Or(cmp.Compare(b.Publisher, a.Publisher), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Peer, b.Peer))
	})
	return stalls
}

func (r *Replicator) causeOf(p *publisher, now time.Time) (Cause, *link) {
	id, offers, _ := r.oldestMissing(p)
	next := r.Ledger.Last(id) + 1
	holder := slices.IndexFunc(offers, func(c *claim) bool { return c.Holds(next) })
	switch {
	case p.queued > 0, now.Sub(p.pausedTill) < StallAfter, !r.hasRoom(id):
		return Local, nil
	case p.asked != nil:
		return Withheld, p.asked.link
	case holder >= 0:
		return Withheld, offers[holder].link
	case r.silentTo(p.wait.ping) != nil:
		return Unanswered, r.silentTo(p.wait.ping)
	case p.probe.at.ID == id && p.probe.first <= next:
		return Withheld, p.probe.from
	}
	return Absent, nil
}

// Abandon gives up the rest of a finished stream, up to a position, if no peer
// speaks of any of it. It is for messages that a reader had before a power cut and
// that nobody has given back.
func (r *Replicator) Abandon(at stream.Position) {
	finished := r.Ledger.Newest(at.Publisher) > at.Epoch && !r.Ledger.Closed(at.ID, false)
	first := r.Ledger.Last(at.ID) + 1
	if !finished || first > at.Seq || !r.Answered(0) || !r.hasRoom(at.ID) {
		return
	}
	p := r.publishers[at.Publisher]
	if p == nil {
		p = &publisher{id: at.Publisher}
		r.publishers[p.id] = p
	}
	if p.isBehind() || p.queued > 0 {
		return
	}
	r.ask(p, nil)
	r.enqueue(p, at.ID, at.Seq)
	r.actions.Gaps = append(r.actions.Gaps, Gap{Stream: at.ID, Range: stream.Range{First: first, Last: at.Seq}})
}
