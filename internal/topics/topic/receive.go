package topic

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/batch"
	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/msglog"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// maxFetches bounds the repairs that one peer can have waiting here. It asks
// again for what is left out.
const maxFetches = 4096

// control takes in a frame that is not a batch. An error ends the connection.
func (t *Topic) control(from catchup.Source, m *wire.Sync) error {
	heads, err := decodeHeads(m.GetHeads())
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.feeds[from]
	if t.err != nil || f == nil {
		return nil
	}
	if m.GetUnfollow() {
		*f = feed{topic: t, session: f.session, queued: f.queued, follow: f.follow, answered: true, ownNext: 1}
	}
	if m.GetUnfollow() || m.GetReplace() {
		t.machine.Gone(from)
		f.wants = nil // or they would pile up for a peer that never reads
	}
	if m.GetFollow() || m.GetReplace() && !f.follows {
		f.follows, f.mark = true, stream.Mark{}
		f.sendHeads()
	}
	if m.GetConfirm() {
		f.sendHeads()
	}
	for i := range heads {
		// Nobody is ahead of this node in its own stream.
		if h := &heads[i]; h.ID == t.own {
			h.Last = min(h.Last, t.log.Ledger.Last(t.own))
			f.ownNext = max(f.ownNext, h.Last+1)
		}
	}
	if f.follows && (len(heads) > 0 || m.GetComplete()) {
		if err := t.machine.Heads(from, heads, m.GetComplete()); err != nil {
			return err
		}
		f.answered = f.answered || m.GetComplete()
	}
	if len(heads) > 0 || m.GetComplete() || m.GetUnfollow() || m.GetReplace() {
		t.step()
		t.heard.fire()
	}
	return f.serve(m)
}

func (f *feed) serve(m *wire.Sync) error {
	for _, w := range m.GetWants() {
		id, err := decodeStream(w.GetPublisher(), w.GetEpoch(), w.GetFrom())
		if err != nil {
			return err
		}
		old := f.serving[id.Publisher]
		delete(f.serving, id.Publisher)
		if old != nil && old.active {
			f.active = slices.DeleteFunc(f.active, func(p *position) bool { return p == old })
		}
		// A want for a stream that is not here would only take up room.
		if w.GetFrom() > 0 && f.topic.log.Ledger.Get(id) != nil && len(f.serving) <= stream.MaxStreams {
			if f.serving == nil {
				f.serving = map[peer.ID]*position{}
			}
			f.serving[id.Publisher] = &position{id: id, next: w.GetFrom()}
			f.offer(id)
		}
	}
	for _, w := range m.GetFetches() {
		id, err := decodeStream(w.GetPublisher(), w.GetEpoch(), w.GetFrom())
		if err != nil {
			return err
		}
		if len(f.once) < maxFetches {
			f.once = append(f.once, position{id: id, next: w.GetFrom()})
			f.schedule()
		}
	}
	return nil
}

// receive takes in a batch. An error ends the connection.
func (s *session) receive(encoded []byte) error {
	b, err := batch.Decode(encoded)
	if err != nil {
		return err
	}
	t := s.engine.get(b.Topic)
	if t == nil || t.plain {
		return nil
	}
	// A batch straight from its publisher came over a connection that proved
	// the same key, so its signature would add nothing but delay.
	if direct := b.Stream.Publisher == s.source.Peer; !direct || s.engine.cfg.Validate != nil {
		if !t.wanted(b) {
			return nil
		}
		if !direct && b.Verify() != nil {
			t.forged(s.source, b)
			return nil
		}
	}
	t.accept(s.source, b, encoded, t.validate(b))
	return nil
}

func (t *Topic) wanted(b batch.Batch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.machine.Expects(b.Stream, b.First) || t.machine.Repairing(b.Stream, b.First)
}

func (t *Topic) forged(from catchup.Source, b batch.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stats.Forged++
	t.engine.cfg.OnTrouble(TroubleForged, fmt.Sprintf("topic %s: %s passed on messages that %s did not sign", t.name, from.Peer, b.Stream.Publisher))
	if t.err == nil {
		t.machine.Forged(time.Now(), from, b.Stream)
		t.step()
	}
}

// verdicts is what the application's validator made of a batch.
type verdicts struct {
	rejected []uint32
	why      error // for the first
}

func (t *Topic) validate(b batch.Batch) (v verdicts) {
	check := t.engine.cfg.Validate
	if check == nil {
		return v
	}
	for seq, data := range b.Messages() {
		if err := check(Message{Topic: t.name, Stream: b.Stream, Seq: seq, Time: b.Time, Data: data}); err != nil {
			if v.rejected = append(v.rejected, uint32(seq-b.First)); v.why == nil {
				v.why = err
			}
		}
	}
	return v
}

func (t *Topic) accept(from catchup.Source, b batch.Batch, encoded []byte, v verdicts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.err != nil:
		return
	case t.machine.Repairing(b.Stream, b.First):
		t.repair(b, encoded)
		return
	case !t.machine.Expects(b.Stream, b.First):
		return
	}
	now, seal := time.Now(), slices.Clone(b.Raw)
	err := t.closePrevious(now, b, seal)
	if err == nil {
		err = t.store(now, msglog.Batch, b.Stream, b.Range, encoded, seal, msglog.Notes{Rejected: v.rejected})
	}
	if err != nil {
		t.machine.Refused(now, b.Stream)
		t.step()
		return
	}
	t.stats.Received += uint64(b.Count())
	if v.why != nil {
		t.noteRejected(len(v.rejected), b.Stream.Publisher, v.why)
	}
	if t.machine.Took(now, from, b.Stream) {
		t.step()
	}
}

// closePrevious reports a gap at the end of the epoch before a new one. Had any
// peer offered those messages, catch-up would have fetched them first.
func (t *Topic) closePrevious(now time.Time, b batch.Batch, seal []byte) error {
	ledger := &t.log.Ledger
	previous := stream.ID{Publisher: b.Stream.Publisher, Epoch: b.PreviousEpoch}
	if ledger.Last(b.Stream) > 0 || previous.Epoch >= b.Stream.Epoch || ledger.Last(previous) >= b.PreviousLast || ledger.Closed(previous, false) {
		return nil
	}
	return t.storeGap(now, catchup.Gap{Stream: previous, Range: stream.Range{First: ledger.Last(previous) + 1, Last: b.PreviousLast}, Seal: seal})
}

func (t *Topic) noteRejected(count int, from peer.ID, why error) {
	t.stats.Rejected += uint64(count)
	t.engine.cfg.OnTrouble(TroubleRejected, fmt.Sprintf("topic %s: the validator rejected a message from %s: %v", t.name, from, why))
}
