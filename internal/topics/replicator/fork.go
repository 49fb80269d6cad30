package replicator

import (
	"maps"
	"slices"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/stream"
)

// A publisher that signs two batches with one number has forked its stream: its followers
// then hold different messages under one name. Each header has the hash of the one before it,
// so the two branches never meet again, and a follower of one finds out in one of three ways:
//
//   - the next batch names another as the one before it;
//   - the next batch begins before the last one ended;
//   - a peer has got just as far, and its last header is another. Heads carry the start of
//     that hash, as their tip, and nodes whose tips differ show each other their seals.
//
// Each is proven by two headers that the publisher signed, so no relay is ever blamed. No more
// of that stream is taken. The publisher's next run starts a new one.

// lastSeal returns the seal of the batch with which a stream ends here, if that is known.
func (r *Replicator) lastSeal(id stream.ID) (batch.Seal, bool) {
	state := r.Ledger.Get(id)
	if state == nil {
		return batch.Seal{}, false
	}
	seal, err := batch.DecodeSeal(state.Seal)
	return seal, err == nil && seal.Stream == id && seal.Last == state.Last
}

// knowsTip reports whether what was last taken of a stream is a batch whose header is known.
func (r *Replicator) knowsTip(p *publisher, id stream.ID) bool {
	if p.queued > 0 {
		return p.tip != batch.Hash{}
	}
	_, known := r.lastSeal(id)
	return known
}

// breaksChain reports whether the next batch of a stream follows another than this node took.
func (r *Replicator) breaksChain(p *publisher, next batch.Seal) bool {
	if next.Previous == (batch.Hash{}) || next.First == 1 {
		return false
	}
	tip := p.tip
	if state := r.Ledger.Get(next.Stream); p.queued == 0 && state != nil {
		tip = batch.HashOf(state.Seal)
	}
	return tip != next.Previous && r.knowsTip(p, next.Stream)
}

// tipOf returns the tip for a stream's head. There is none where members trust each other.
func (r *Replicator) tipOf(id stream.ID) (tip stream.Tip) {
	if state := r.Ledger.Get(id); r.policy.HasAuthority() && state != nil && state.Seal != nil {
		hash := batch.HashOf(state.Seal)
		copy(tip[:], hash[:])
	}
	return tip
}

// compareTips looks into a head that has got as far as this node, by another way.
func (r *Replicator) compareTips(p *publisher, c *claim) {
	if c.Tip == (stream.Tip{}) || c.Last != r.Ledger.Last(c.ID) || c.Tip == r.tipOf(c.ID) {
		return
	}
	own, known := r.lastSeal(c.ID)
	if !known {
		return
	}
	if c.shownAt != c.Last {
		c.shownAt = c.Last
		r.resend(c.link, c.ID)
	}
	theirs, err := batch.DecodeSeal(c.Seal)
	rival := err == nil && theirs.Topic == r.Topic && theirs.Stream == c.ID && theirs.Last == own.Last && theirs.Hash() != own.Hash()
	if rival && r.forks[c.ID] == 0 && theirs.Verify() == nil {
		r.noteFork(p, stream.Position{ID: c.ID, Seq: own.Last})
	}
}

func (r *Replicator) noteFork(p *publisher, at stream.Position) {
	r.forks[at.ID] = at.Seq
	r.ask(p, nil)
	r.touch(p)
}

// forgetOldForks forgets those of which nothing is left here, or on offer.
func (r *Replicator) forgetOldForks() {
	maps.DeleteFunc(r.forks, func(id stream.ID, _ uint64) bool {
		state, p := r.Ledger.Get(id), r.publishers[id.Publisher]
		isOffered := p != nil && slices.ContainsFunc(p.claims, func(c *claim) bool { return c.ID == id && c.LastHeld() > 0 })
		return (state == nil || state.Dropped >= state.Last) && !isOffered
	})
}

// Forks returns a number at or before which each forked stream has forked, unless its publisher is banned.
func (r *Replicator) Forks() (forks []stream.Position) {
	for _, id := range slices.SortedFunc(maps.Keys(r.forks), stream.ID.Compare) {
		if len(forks) < maxDeclines && !r.policy.Banned(id.Publisher) {
			forks = append(forks, stream.Position{ID: id, Seq: r.forks[id]})
		}
	}
	return forks
}
