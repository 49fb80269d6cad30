package replicator

import (
	"cmp"
	"slices"
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// Settle is the wait before a gap when no member is absent. It is for peers that
// are about to connect.
const Settle = time.Second

// proof is a publisher's signed word that one of its epochs reached a number. A
// gap is final, so nobody else's word will do: a peer could otherwise have future
// messages given up.
type proof struct {
	last uint64
	seal []byte
}

// prove takes in a seal whose signature is good.
func (p *publisher) prove(seal batch.Seal) {
	if p.proofs == nil {
		p.proofs = map[uint64]proof{}
	}
	for epoch, last := range map[uint64]uint64{seal.Stream.Epoch: seal.Last, seal.PreviousEpoch: seal.PreviousLast} {
		if epoch != 0 && last > p.proofs[epoch].last {
			p.proofs[epoch] = proof{last, slices.Clone(seal.Raw)}
		}
	}
}

// checkSeal looks at a claim's seal, unless that could prove nothing new.
func (r *Replicator) checkSeal(p *publisher, c *claim) {
	if c.checked || p.proofs[c.Epoch].last >= c.Last {
		return
	}
	c.checked = true
	seal, err := batch.DecodeSeal(c.Seal)
	if err == nil && seal.Topic == r.Topic && seal.Stream.Publisher == p.id && seal.Verify() == nil {
		p.prove(seal)
	}
}

// reach returns how far a claim shows that its stream goes, or 0 if this node has
// no need of it. What its peer does not hold counts only with a proof.
func (r *Replicator) reach(p *publisher, c *claim) uint64 {
	if !r.isAhead(c) || p.spent || !r.takes(c) {
		return 0
	}
	held := c.LastHeld()
	if held == c.Last || c.direct() {
		return c.Last
	}
	r.checkSeal(p, c)
	return max(held, min(c.Last, p.proofs[c.Epoch].last))
}

// giveUp is the plan while no connected peer holds a stream's next message. Once
// everyone has said so, it gives up as little as it can.
func (r *Replicator) giveUp(p *publisher, id stream.ID, offers []*claim) {
	if !r.everyoneSaidNo(&p.wait) {
		return
	}
	gap := Gap{Stream: id, Range: stream.Range{First: r.Ledger.Last(id) + 1}}
	var nearest *claim // the one that holds the first message after the gap
	for i, c := range offers {
		r.checkSeal(p, c)
		if c.direct() {
			gap.Last = max(gap.Last, c.Last)
		}
		if c.Next(gap.First) <= c.Last && (nearest == nil || r.isNearer(c, nearest, gap.First)) {
			nearest = c
		}
		if i == 0 || c.Silent < gap.Silent {
			gap.Silent = c.Silent
		}
	}
	gap.Seal = p.proofs[id.Epoch].seal
	gap.Last = max(gap.Last, p.proofs[id.Epoch].last)
	if nearest != nil {
		resume, known := r.resumeAt(p, nearest, gap.First)
		if !known {
			return
		}
		gap.Last = resume - 1
	}
	if gap.Last >= gap.First {
		r.enqueue(p, id, gap.Last)
		r.actions.Gaps = append(r.actions.Gaps, gap)
	}
}

func (r *Replicator) isNearer(a, b *claim, from uint64) bool {
	return cmp.Or(cmp.Compare(a.Next(from), b.Next(from)), cmp.Compare(a.failures, b.failures), r.compare(a, b)) < 0
}

// probe is the fetch of the first batch after a hole.
type probe struct {
	at      stream.Position // the number that was asked for
	from    *link
	askedAt time.Time
	first   uint64 // where that batch begins, once it has come
}

// resumeAt returns where a stream goes on after a hole, once that is known.
//
// A relay's head does not settle it. If it named a number in the middle of a batch,
// the gap would end there, and that batch could never be taken from anyone. So the
// batch is fetched first. Its seal also proves the hole, if the head's did not.
func (r *Replicator) resumeAt(p *publisher, holder *claim, from uint64) (first uint64, known bool) {
	at := stream.Position{ID: holder.ID, Seq: holder.Next(from)}
	if holder.direct() {
		return at.Seq, true
	}
	if p.probe.at.ID == at.ID && from < p.probe.first && p.probe.first <= at.Seq {
		return p.probe.first, true
	}
	if p.probe.at != at || r.due(p.probe.askedAt.Add(patience(holder.failures))) {
		if p.probe.at == at {
			holder.failures++
		}
		p.probe = probe{at: at, from: holder.link, askedAt: r.now}
		r.sendFetch(holder.link, request{id: at.ID, from: at.Seq, until: at.Seq})
		r.due(r.now.Add(patience(holder.failures)))
	}
	return 0, false
}

func (b *probe) expects(h batch.Header) bool {
	return b.first == 0 && b.at.ID == h.Stream && h.First <= b.at.Seq && b.at.Seq <= h.Last
}

// wait is the time in which no connected peer has held some message.
type wait struct {
	since      time.Time
	ping       uint64
	answeredAt time.Time
}

// everyoneSaidNo reports whether a wait is over. That takes two things. Absent
// members have had their time to return. And after that, each connected peer has
// been asked for its latest heads, and has answered: heads that are 100 ms old may
// leave out the very message, and a peer that is stuck has said nothing at all.
func (r *Replicator) everyoneSaidNo(w *wait) bool {
	if w.since.IsZero() {
		w.since = r.now
	}
	deadline := latest(w.since, r.returned).Add(min(Settle, r.GapAfter))
	if r.absent {
		deadline = w.since.Add(r.GapAfter)
	}
	if !r.due(deadline) {
		w.ping = 0
		return false
	}
	stale := !w.answeredAt.IsZero() && r.now.Sub(w.answeredAt) > Settle
	if w.ping == 0 || stale {
		w.ping = r.Ping()
		w.answeredAt = time.Time{}
	}
	if !r.Answered(w.ping) {
		return false
	}
	if w.answeredAt.IsZero() {
		w.answeredAt = r.now
	}
	return true
}

// barrier is the pings of one connection. A peer answers a ping after it has sent
// its heads, so its answer says that they are up to date.
type barrier struct {
	pingSent, pong uint64
	// A peer that does not know pings is sent a follow instead. It answers that
	// with a whole list, and listAnswers is the ping that the list stands for.
	listAnswers uint64
}

// Ping asks every peer for its latest heads, and returns a number for Answered.
func (r *Replicator) Ping() uint64 {
	r.ping++
	for _, l := range r.links {
		r.sendPing(l)
	}
	return r.ping
}

func (r *Replicator) sendPing(l *link) {
	if l.needsPing(r.ping) {
		r.schedule(l)
	}
}

func (l *link) needsPing(ping uint64) bool {
	if !l.follows || !l.answered || max(l.pingSent, l.pong) >= ping {
		return false
	}
	return l.has(wire.Feature_FEATURE_PING) || l.pong >= l.pingSent
}

// Answered reports whether every connected peer has answered a ping.
func (r *Replicator) Answered(ping uint64) bool { return r.silentTo(ping) == nil }

// silentTo returns a connection that has not answered a ping, or nil.
func (r *Replicator) silentTo(ping uint64) *link {
	for _, l := range r.links {
		isSilent := !l.answered || l.follows && (l.listing || l.pong < ping)
		if isSilent && !l.outsider {
			return l
		}
	}
	return nil
}

func (l *link) has(feature wire.Feature) bool { return l.features&uint64(feature) != 0 }
