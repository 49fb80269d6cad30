package replicator

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
)

// retryAfter is the pause after this node could not take a batch.
const retryAfter = time.Second

// publisher is the state of asking for one publisher's messages. Its epochs are
// taken one at a time, the oldest first, which keeps its order across restarts.
type publisher struct {
	id      peer.ID
	claims  []*claim
	proofs  map[uint64]proof // by epoch
	touched bool

	asked   *claim // where the want for it is
	askedAt time.Time
	charged *link // whose backlog it counts in

	// progressAt is set while something is missing. It is when that began, or when
	// something of the publisher's was last stored.
	progressAt time.Time
	pausedTill time.Time
	wait       wait // for a holder, while none is connected

	// owed is an epoch that a batch of a later one has named as going further than
	// this node has got. No peer need announce it.
	owed  uint64
	probe probe

	queued  int        // batches and gaps that the store has yet to answer
	next    uint64     // the number after those
	opening bool       // they begin a new stream
	tip     batch.Hash // of the last of them, if that is a batch

	allowance
}

func (p *publisher) isBehind() bool { return !p.progressAt.IsZero() }

func (r *Replicator) touch(p *publisher) {
	if !p.touched {
		p.touched = true
		r.touched = append(r.touched, p)
	}
}

// plan decides what to do next about one publisher.
func (r *Replicator) plan(p *publisher) {
	p.chargeTo(nil)
	r.retire(p)
	r.enforce(p)
	id, offers, missing := r.oldestMissing(p)
	if missing && !p.isBehind() {
		p.progressAt = r.now
		r.behind[p.id] = p
	}
	if !missing {
		p.progressAt = time.Time{}
		p.wait = wait{}
		p.proofs = nil
		p.probe = probe{}
		delete(r.behind, p.id)
	}

	switch {
	case p.queued > 0:
		// The store has the next move. Its answer brings another plan.
	case len(p.claims) == 0:
		delete(r.publishers, p.id)
	case !r.due(p.pausedTill):
		r.ask(p, nil)
		r.behind[p.id] = p
	case !missing:
		r.standBy(p)
	case !r.hasRoom(id):
		r.ask(p, nil)
		r.due(r.now.Add(retryAfter))
	default:
		r.pursue(p, id, offers)
	}
}

// oldestMissing returns the oldest of a publisher's streams of which something is
// known to be missing here, and the claims that say so.
func (r *Replicator) oldestMissing(p *publisher) (id stream.ID, offers []*claim, missing bool) {
	for _, c := range p.claims {
		// Until a peer's first list is whole, an older epoch may be yet to come in it.
		if !c.link.answered || missing && c.Epoch > id.Epoch || r.reach(p, c) <= r.Ledger.Last(c.ID) {
			continue
		}
		if c.ID != id {
			id, offers, missing = c.ID, offers[:0], true
		}
		offers = append(offers, c)
	}
	owed := stream.ID{Publisher: p.id, Epoch: p.owed}
	if missing && p.owed < id.Epoch && p.proofs[p.owed].last > r.Ledger.Last(owed) {
		return owed, nil, true
	}
	return id, offers, missing
}

func (r *Replicator) hasRoom(id stream.ID) bool {
	return r.Ledger.Get(id) != nil || r.opening < r.Ledger.Room()
}

// pursue asks for a stream's next message, or else works towards a gap.
func (r *Replicator) pursue(p *publisher, id stream.ID, offers []*claim) {
	next := r.Ledger.Last(id) + 1
	var holders []*claim
	for _, c := range offers {
		if c.Holds(next) {
			holders = append(holders, c)
		}
	}
	if len(holders) == 0 {
		r.ask(p, nil)
		r.giveUp(p, id, offers)
		return
	}
	p.wait = wait{}
	r.choose(p, holders, next)
	if p.asked != nil {
		p.chargeTo(p.asked.link)
	}
}

func (p *publisher) chargeTo(l *link) {
	if p.charged != nil {
		p.charged.backlog--
	}
	p.charged = l
	if l != nil {
		l.backlog++
	}
}

// standBy keeps a want open when nothing is missing, so that the next message comes
// with no round trip. It is at the publisher if that is connected, for the epoch
// that it is writing. Otherwise it stays where the last message came from.
func (r *Replicator) standBy(p *publisher) {
	var best *claim
	for _, c := range p.claims {
		if !c.direct() || !c.link.answered || r.Ledger.Closed(c.ID, c.Fresh) || p.spent || !r.takes(c) {
			continue
		}
		if best == nil || isLiver(c, best) {
			best = c
		}
	}
	if best != nil && best != p.asked {
		r.ask(p, best)
	}
}

// isLiver reports whether a publisher is more likely to add to a than to b.
func isLiver(a, b *claim) bool {
	switch {
	case a.link != b.link:
		return a.link.Link > b.link.Link
	case a.Fresh != b.Fresh:
		return a.Fresh
	}
	return a.Epoch > b.Epoch
}

// ask moves a publisher's want to c, or cancels it if c is nil.
func (r *Replicator) ask(p *publisher, c *claim) {
	if old := p.asked; old != nil && (c == nil || c.link != old.link) {
		r.sendWant(old.link, request{id: old.ID})
	}
	p.asked = c
	p.askedAt = r.now
	if c != nil {
		r.sendWant(c.link, request{id: c.ID, from: r.Ledger.Last(c.ID) + 1})
	}
}
