package replicator

import (
	"time"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
)

// Use is what a batch from a peer is good for.
type Use int

// The uses.
const (
	// Ignore is for a repeat, or a batch that will be asked for again in its turn.
	Ignore Use = iota
	// Append is for the next batch of its stream.
	Append
	// Repair is for a fresh copy of a damaged batch.
	Repair
	// Prove is for a batch whose seal shows that missing messages existed, and where they end.
	Prove
	// Overlap is for a batch that has the next number in its middle, which may show a fork.
	Overlap
)

// UseOf says what a batch is good for. It changes nothing.
func (r *Replicator) UseOf(h batch.Header) Use {
	p := r.publishers[h.Stream.Publisher]
	switch {
	case p != nil && p.asked != nil && p.asked.ID == h.Stream && h.First == r.nextOf(p) && !r.own.has(r.Self, h.Stream):
		return Append
	case r.repairs[h.Stream].expects(h.Range):
		return Repair
	case p != nil && p.probe.expects(h):
		return Prove
	case p != nil && p.asked != nil && p.asked.ID == h.Stream && h.First < r.nextOf(p) && r.nextOf(p) <= h.Last:
		return Overlap
	}
	return Ignore
}

func (r *Replicator) nextOf(p *publisher) uint64 {
	if p.queued > 0 {
		return p.next
	}
	return r.Ledger.Last(p.asked.ID) + 1
}

// Accept takes in a batch that is known to be its publisher's. For Append and
// Repair, the caller must hand it to the store, and then call Finished.
func (r *Replicator) Accept(now time.Time, from Source, seal batch.Seal) Use {
	r.now = now
	r.Busy(from, now)
	use := r.UseOf(seal.Header)
	p := r.publishers[seal.Stream.Publisher]
	switch use {
	case Append:
		if p.queued == 0 && !r.mayBegin(p, seal) {
			r.ask(p, nil)
			r.touch(p)
			return Ignore
		}
		if r.breaksChain(p, seal) {
			r.noteFork(p, stream.Position{ID: seal.Stream, Seq: seal.First - 1})
			return Ignore
		}
		if p.asked.link.Source == from {
			p.asked.failures = 0
		}
		p.wait = wait{}
		r.enqueue(p, seal.Stream, seal.Last)
		p.tip = seal.Hash()
	case Repair:
		r.repairs[seal.Stream].accept(now, seal.Range)
		r.accepted++
	case Prove:
		p.prove(seal)
		p.probe.first = seal.First
		r.touch(p)
	case Overlap:
		if r.knowsTip(p, seal.Stream) {
			r.noteFork(p, stream.Position{ID: seal.Stream, Seq: r.nextOf(p) - 1})
		}
	case Ignore:
	}
	return use
}

// mayBegin reports whether a batch may be taken now, if it is the first of its
// stream. It names the epoch before, and where that ended. If this node has not
// got that far, the rest of that epoch comes first, as messages or as a gap.
func (r *Replicator) mayBegin(p *publisher, seal batch.Seal) bool {
	if !r.hasRoom(seal.Stream) {
		return false
	}
	previous := stream.ID{Publisher: p.id, Epoch: seal.PreviousEpoch}
	if seal.First > 1 || previous.Epoch == 0 || previous.Epoch >= seal.Stream.Epoch {
		return true
	}
	if r.Ledger.Last(previous) >= seal.PreviousLast || r.Ledger.Closed(previous, false) {
		return true
	}
	p.prove(seal)
	p.owed = previous.Epoch
	return false
}

// enqueue notes that a stream is on its way to the store, up to last.
func (r *Replicator) enqueue(p *publisher, id stream.ID, last uint64) {
	if p.queued == 0 && r.Ledger.Get(id) == nil {
		p.opening = true
		r.opening++
	}
	p.queued++
	p.next = last + 1
	p.tip = batch.Hash{}
	r.accepted++
}

// Finished takes in the store's answer on a batch or a gap, in their order. What it
// could not store is asked for again later.
func (r *Replicator) Finished(now time.Time, id stream.ID, use Use, stored bool) {
	r.now = now
	if use == Repair {
		r.repairFinished(id, stored)
	} else {
		r.appendFinished(r.publishers[id.Publisher], id, stored)
	}
	r.finished++
}

func (r *Replicator) appendFinished(p *publisher, id stream.ID, stored bool) {
	p.queued--
	isNew := p.opening
	if p.opening {
		p.opening = false
		r.opening--
	}
	if !stored {
		r.Refused(r.now, id)
		return
	}
	r.grown(id, isNew)
	if p.isBehind() {
		p.progressAt = r.now
	}
	if p.queued > 0 {
		return
	}
	// In live delivery there is nothing to plan, nor in the middle of a backlog.
	c := p.asked
	live := c != nil && !p.isBehind()
	inBacklog := c != nil && c.ID == id && p.next <= c.target && c.Holds(p.next)
	if inBacklog {
		r.due(r.now.Add(firstPatience))
	} else if !live {
		r.touch(p)
	}
}

// Refused notes that this node cannot take a stream just now. Its source is told
// to stop, and is asked again after a pause.
func (r *Replicator) Refused(now time.Time, id stream.ID) {
	r.now = now
	if p := r.publishers[id.Publisher]; p != nil {
		p.pausedTill = now.Add(retryAfter)
		r.ask(p, nil)
		r.touch(p)
	}
}

// Forged notes that a peer sent what the publisher did not sign. Others are asked
// in its place. What it claims to hold still counts as missing.
func (r *Replicator) Forged(now time.Time, from Source, id stream.ID) {
	l := r.link(from)
	if l == nil || l.claims[id] == nil {
		return
	}
	c := l.claims[id]
	c.failures++
	c.retryAt = now.Add(maxPatience)
	r.repairsDue = true
	if c.active {
		r.touch(r.publishers[id.Publisher])
	}
}
