package replicator

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/topics/stream"
)

// Followers pull, so a right, a ban and a quota are all enforced in one way: a node does not
// ask. What it declines is not missing. It counts as no lag and becomes no gap, so a member
// that floods makes nobody unready. Declined says what is being left out.

const (
	// maxEpochs bounds one publisher's part of the ledger, where members do not trust each other.
	maxEpochs = stream.MaxStreams / 4
	// maxDeclines bounds what Declined returns.
	maxDeclines = 16
)

// SetPolicy says who may publish and read.
func (r *Replicator) SetPolicy(policy *access.Policy) {
	bansChanged := !slices.Equal(r.policy.BannedIDs(), policy.BannedIDs())
	r.policy = policy
	for _, l := range r.links {
		wasBarred := l.barred
		r.setRights(l)
		if bansChanged || l.barred != wasBarred {
			l.mark = stream.Mark{} // only a whole list takes heads back, or brings back those left out
			r.sendHeads(l)
		}
	}
	r.replanAll()
}

func (r *Replicator) setRights(l *link) {
	l.barred = !r.policy.MayRead(l.Peer, r.Topic)
	l.outsider = l.barred && !r.policy.MayPublish(l.Peer, r.Topic)
}

// SetRules replaces those of the Config.
func (r *Replicator) SetRules(rules Rules) {
	if rules != r.Rules {
		r.Rules = rules
		r.replanAll()
	}
}

func (r *Replicator) replanAll() {
	r.planAll = true
	for _, p := range r.publishers {
		r.touch(p)
	}
}

// shows reports whether a peer is told of a publisher's messages, and is sent them. One that
// may not read the topic still hears of its own, which is how it gets its acks.
func (r *Replicator) shows(l *link, publisher peer.ID) bool {
	return !r.policy.Banned(publisher) && (!l.barred || publisher == l.Peer)
}

// noteRequest notes a peer that asks for what its invite does not let it read.
func (r *Replicator) noteRequest(l *link, w request) {
	if l.barred && w.from > 0 && w.id.Publisher != l.Peer && r.policy.MayBeMember(l.Peer) {
		r.actions.Prying = l.Peer
	}
}

// takes reports whether what a claim offers may be taken at all.
func (r *Replicator) takes(c *claim) bool {
	if c.link.barred && !c.direct() || r.forks[c.ID] != 0 {
		return false
	}
	if c.Publisher == r.Self {
		return true
	}
	return r.policy.MayRead(r.Self, r.Topic) && r.policy.TakesMessages(c.Publisher, c.link.Peer, r.Topic)
}

// allowance is a publisher's standing with the quota.
type allowance struct {
	spent bool
	// The batch that last did not fit, and what it would cost.
	next stream.Position
	cost int64
	// queuedBytes is what the batches on their way to the store will cost.
	queuedBytes int64
}

// Fits reports whether the next batch of a stream, at its cost in the log, is within its
// publisher's quota. If not, that publisher is asked for no more until retention has made room.
func (r *Replicator) Fits(next stream.Position, cost int64) bool {
	p := r.publishers[next.Publisher]
	if r.Quota == 0 || p.id == r.Self {
		return true
	}
	if p.queued == 0 {
		p.queuedBytes = 0
	}
	if r.isWithinQuota(p, p.queuedBytes+cost) {
		p.queuedBytes += cost
		p.cost = 0
		return true
	}
	p.allowance.next, p.cost = next, cost
	r.ask(p, nil)
	r.touch(p)
	return false
}

func (r *Replicator) isSpent(p *publisher) bool {
	if p.id == r.Self || r.Quota == 0 && !r.policy.HasAuthority() {
		return false
	}
	// A batch that is larger than the whole quota holds its publisher up only while a peer has it.
	isOffered := func(c *claim) bool { return c.ID == p.allowance.next.ID && c.Holds(p.allowance.next.Seq) }
	if p.cost > r.Quota && !slices.ContainsFunc(p.claims, isOffered) {
		p.cost = 0
	}
	return r.Ledger.Epochs(p.id) > maxEpochs || r.Quota > 0 && !r.isWithinQuota(p, p.cost)
}

// isWithinQuota reports whether there is room for more of a publisher's.
//
// Retention counts from arrival, so a node that has fetched messages late keeps them after their
// publisher has dropped them and used that room again. Such a node allows a second quota.
func (r *Replicator) isWithinQuota(p *publisher, more int64) bool {
	total := r.Held(p.id) + more
	return total <= r.Quota || more <= r.Quota && total <= 2*r.Quota && r.holdsExpired(p)
}

// holdsExpired reports whether a peer has dropped the oldest message of a publisher's that is
// here, and its age may be why. Half of the retention allows for clocks that differ.
func (r *Replicator) holdsExpired(p *publisher) bool {
	oldest, held := r.Ledger.Oldest(p.id)
	if !held || r.now.Sub(oldest.Began()) < r.RetainFor/2 {
		return false
	}
	return slices.ContainsFunc(r.links, func(l *link) bool {
		if c := l.claims[oldest.ID]; c != nil {
			return c.Last >= oldest.Seq && !c.Holds(oldest.Seq)
		}
		return l.newest[p.id] > oldest.Epoch
	})
}

// Reason is why a node does not take what a peer offers.
type Reason int

// The reasons. A ban is left out, since the operator knows of it.
const (
	// OverQuota means that the publisher holds its share of the log.
	OverQuota Reason = iota
	// Forbidden means that the publisher's invite does not have the topic.
	Forbidden
	// Withdrawn is Forbidden for a publisher whose earlier invite had it.
	Withdrawn
	// Unvouched means that the publisher has no invite, or that the peer may not pass its messages on.
	Unvouched
)

// Decline is a publisher whose messages are on offer, and are not taken.
type Decline struct {
	Reason         Reason
	Publisher, Via peer.ID
	since          time.Time
}

// enforce withdraws a want that is no longer allowed, and notes what is declined.
func (r *Replicator) enforce(p *publisher) {
	p.spent = r.isSpent(p)
	if p.asked != nil && (p.spent || !r.takes(p.asked)) {
		r.ask(p, nil)
	}

	var offer *claim
	for _, c := range p.claims {
		switch {
		case !r.isAhead(c) || r.forks[c.ID] != 0:
		case !p.spent && r.takes(c):
			delete(r.declined, p.id)
			return
		case offer == nil || c.direct():
			offer = c
		}
	}
	if offer == nil || r.policy.Banned(p.id) || !r.policy.MayRead(r.Self, r.Topic) {
		delete(r.declined, p.id)
		return
	}
	decline := Decline{Reason: Unvouched, Publisher: p.id, Via: offer.link.Peer, since: cmp.Or(r.declined[p.id].since, r.now)}
	switch {
	case p.spent && r.takes(offer):
		decline.Reason = OverQuota
	case r.policy.RightsOf(p.id).MayPublish(r.Topic):
	case r.policy.UsedToPublish(p.id, r.Topic):
		decline.Reason = Withdrawn
	default:
		decline.Reason = Forbidden
	}
	r.declined[p.id] = decline
}

// recheckQuotas follows retention, which may have made room.
func (r *Replicator) recheckQuotas() {
	for _, p := range r.publishers {
		if p.spent {
			r.touch(p)
		}
	}
}

// Declined returns some of the publishers whose messages are not taken, by ID. One that seems to
// have no invite is given a moment, since the record of its join may be on its way.
func (r *Replicator) Declined(now time.Time) (declines []Decline) {
	for _, id := range slices.Sorted(maps.Keys(r.declined)) {
		d := r.declined[id]
		if len(declines) < maxDeclines && (d.Reason != Unvouched || now.Sub(d.since) >= Settle) {
			declines = append(declines, d)
		}
	}
	return declines
}
