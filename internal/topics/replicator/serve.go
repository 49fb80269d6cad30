package replicator

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// position is how far a peer has been sent what it asked for.
type position struct {
	id      stream.ID
	next    uint64
	until   uint64 // for a fetch; a want has no end
	pending bool
}

// takeRequests takes in the part of a frame that asks something of this node.
func (r *Replicator) takeRequests(l *link, m *wire.Sync) error {
	if m.GetPing() > 0 {
		l.pongDue = m.GetPing()
		r.sendHeads(l)
		r.schedule(l)
	}
	// The batches that came before this frame may still be on their way to the store.
	if m.GetConfirm() {
		l.confirmThrough = r.accepted
		r.sendHeads(l)
	}
	if m.GetFlush() {
		l.flushThrough = r.accepted
		l.flushAskedAt = r.now
		r.actions.Flush = r.actions.Flush || r.accepted == r.finished
	}

	wants, err := decodeRequests(m.GetWants())
	if err != nil {
		return err
	}
	for _, w := range wants {
		r.noteRequest(l, w)
		r.takeWant(l, w)
	}
	fetches, err := decodeRequests(m.GetFetches())
	if err != nil {
		return err
	}
	for _, f := range fetches {
		r.noteRequest(l, f)
		if f.from > 0 && l.fetching < maxFetches {
			l.fetching++
			l.pending = append(l.pending, &position{id: f.id, next: f.from, until: max(f.from, f.until), pending: true})
			r.schedule(l)
		}
	}
	return nil
}

func (r *Replicator) takeWant(l *link, w request) {
	if old := l.serving[w.id.Publisher]; old != nil {
		l.dequeue(old)
		delete(l.serving, w.id.Publisher)
	}
	if w.from == 0 {
		return
	}
	// A want for a stream that is not here would only take up room.
	if r.Ledger.Get(w.id) == nil || len(l.serving) > stream.MaxPublishers {
		r.correct(l, w.id, w.from)
		return
	}
	if l.serving == nil {
		l.serving = map[peer.ID]*position{}
	}
	l.serving[w.id.Publisher] = &position{id: w.id, next: w.from}
	r.offer(l, w.id)
}

// offer has a peer sent more of a stream, if it wants that.
func (r *Replicator) offer(l *link, id stream.ID) {
	if p := l.serving[id.Publisher]; p != nil && p.id == id && !p.pending {
		p.pending = true
		l.pending = append(l.pending, p)
		r.schedule(l)
	}
}

func (f *feed) dequeue(p *position) {
	if !p.pending {
		return
	}
	p.pending = false
	if i := slices.Index(f.pending, p); i >= 0 {
		f.pending = slices.Delete(f.pending, i, i+1)
		if p.until > 0 {
			f.fetching--
		}
	}
}

// correct tells a peer that it has asked for a message that is not here, so that
// it looks elsewhere.
func (r *Replicator) correct(l *link, id stream.ID, seq uint64) {
	head, announced := r.Ledger.Head(id)
	if !announced {
		l.mark = stream.Mark{} // only a whole list takes a head back
		r.sendHeads(l)
		return
	}
	if len(head.Holes) > maxHoles {
		if l.focus == nil {
			l.focus = map[stream.ID]uint64{}
		}
		l.focus[id] = seq
	}
	r.resend(l, id)
}

// resend has a peer sent a stream's head, whether or not that has changed.
func (r *Replicator) resend(l *link, id stream.ID) {
	if l.corrections == nil {
		l.corrections = map[stream.ID]struct{}{}
	}
	l.corrections[id] = struct{}{}
	r.schedule(l)
}

// Transfer is batches that a peer is due: those of a stream from First on, as many
// as suit one write, and none that begins after Last.
type Transfer struct {
	Stream stream.ID
	stream.Range
	position *position
}

// NextTransfer returns what to send a peer next. The caller reads it from the log,
// and calls Sent before it asks again.
func (r *Replicator) NextTransfer(to Source) (Transfer, bool) {
	l := r.link(to)
	for l != nil && len(l.pending) > 0 {
		p := l.pending[0]
		if !r.shows(l, p.id.Publisher) {
			l.dequeue(p)
			continue
		}
		state := r.Ledger.Get(p.id)
		if state != nil && state.Holds(p.next) {
			last := state.Last
			if p.until > 0 {
				last = min(last, p.until)
			}
			return Transfer{p.id, stream.Range{First: p.next, Last: last}, p}, true
		}
		l.dequeue(p)
		if state == nil || p.next <= state.Last {
			r.correct(l, p.id, p.next)
		}
	}
	return Transfer{}, false
}

// Sent notes that a transfer has gone out up to last, which is below its First if
// nothing could be read. The peer's other streams then have their turn.
func (r *Replicator) Sent(now time.Time, to Source, t Transfer, last uint64) {
	l, p := r.link(to), t.position
	if l == nil {
		return
	}
	if last >= t.First {
		r.sentOwn(now, l, t.Stream, last)
	}
	if !p.pending || !slices.Contains(l.pending, p) {
		return // the peer has changed its mind meanwhile
	}
	p.next = max(p.next, last+1)
	finished := p.next > r.Ledger.Last(p.id) || p.until > 0 && p.next > p.until
	if finished {
		l.dequeue(p)
		return
	}
	i := slices.Index(l.pending, p)
	l.pending = append(slices.Delete(l.pending, i, i+1), p)
}

// HasTransfers reports whether a peer may be due more batches.
func (r *Replicator) HasTransfers(to Source) bool {
	l := r.link(to)
	return l != nil && len(l.pending) > 0
}
