package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/catchup"
	"github.com/muster/muster/internal/topics/stream"
)

// disk is what survives a crash.
type disk struct {
	ledger stream.Ledger
	log    []entry
}

type entry struct {
	stream.ID
	stream.Range
	gap bool
}

// topic stands in for package topic, round a real catch-up machine and ledger.
type topic struct {
	*node
	machine    *catchup.Machine
	own        stream.ID
	wakeAt     time.Time
	announcing bool
}

type feed struct {
	mark    stream.Mark
	serving map[peer.ID]catchup.Want
}

func newTopic(n *node) *topic {
	t := &topic{node: n, own: stream.ID{Publisher: n.id, Epoch: stream.NewEpoch(n.now, n.disk.ledger.Newest(n.id), n.rand.Uint32())}}
	t.machine = catchup.New(&n.disk.ledger, func(stream.ID, []byte) uint64 { return stream.MaxSeq })
	return t
}

func (e *end) source() catchup.Source { return catchup.Source{Peer: e.peer, Link: e.link} }

func (t *topic) publish() {
	next := t.disk.ledger.Last(t.own) + 1
	t.store(entry{ID: t.own, Range: stream.Range{First: next, Last: next}})
}

func (t *topic) store(e entry) {
	fmt.Fprintln(t.trace, t.now.UnixNano(), e.Epoch, e.Range)
	t.disk.log = append(t.disk.log, e)
	t.disk.ledger.Take(e.ID, e.Range, !e.gap, nil)
	for _, to := range t.ends {
		t.serve(to, e.Publisher)
	}
	t.announceSoon()
}

// trim drops the older half of the log's messages, as retention would.
func (t *topic) trim() {
	for _, e := range t.disk.log[:len(t.disk.log)/2] {
		t.disk.ledger.Drop(e.ID, e.Last)
	}
	t.announceSoon()
}

func (t *topic) announceSoon() {
	if !t.announcing {
		t.announcing = true
		t.later(100*time.Millisecond, func() {
			t.announcing = false
			for _, to := range t.ends {
				t.announce(to)
			}
		})
	}
}

func (t *topic) announce(to *end) {
	heads, all, mark := t.disk.ledger.Since(to.feed.mark)
	for i := range heads {
		heads[i].Fresh = heads[i].Fresh || heads[i].ID == t.own
	}
	if to.feed.mark = mark; len(heads) > 0 || all {
		to.send(func(from *end) {
			t := from.owner.topic
			if all {
				t.machine.Gone(from.source())
			}
			if t.planted && len(heads) > 1 {
				heads = heads[1:] // the bug: the first head of a frame is lost
			}
			_ = t.machine.Heads(from.source(), heads, all)
			t.step()
		})
	}
}

func (t *topic) serve(to *end, publisher peer.ID) {
	w, ok := to.feed.serving[publisher]
	for state := t.disk.ledger.Get(w.Stream); ok && state != nil && state.Holds(w.From); w.From++ {
		e := entry{ID: w.Stream, Range: stream.Range{First: w.From, Last: w.From}}
		to.send(func(from *end) {
			if t := from.owner.topic; t.machine.Expects(e.ID, e.First) {
				if t.store(e); t.machine.Took(t.now, from.source(), e.ID) {
					t.step()
				}
			}
		})
	}
	if ok {
		to.feed.serving[publisher] = w
	}
}

func (t *topic) gone(e *end) {
	t.machine.Gone(e.source())
	t.later(0, t.step)
}

func (t *topic) step() {
	for _, action := range t.machine.Step(t.now) {
		switch action := action.(type) {
		case catchup.Gap:
			t.store(entry{action.Stream, action.Range, true})
		case catchup.Want:
			t.endTo(action.Source.Peer).send(func(from *end) {
				if from.feed.serving == nil {
					from.feed.serving = map[peer.ID]catchup.Want{}
				}
				if from.feed.serving[action.Stream.Publisher] = action; action.From == 0 {
					delete(from.feed.serving, action.Stream.Publisher)
				}
				from.owner.topic.serve(from, action.Stream.Publisher)
			})
		}
	}
	if wake := t.machine.Wake(); !wake.IsZero() && (!t.wakeAt.After(t.now) || wake.Before(t.wakeAt)) {
		t.wakeAt = wake
		t.later(wake.Sub(t.now), t.step)
	}
}

// audit checks the promise against what the surviving logs say was sent.
func (w *world) audit(gapsAllowed bool) error {
	sent := map[stream.ID]uint64{}
	for _, n := range w.nodes {
		for _, e := range n.disk.log {
			if !e.gap {
				sent[e.ID] = max(sent[e.ID], e.Last)
			}
		}
	}
	for _, n := range w.nodes {
		got, epochs := map[stream.ID]uint64{}, map[peer.ID]uint64{}
		for _, e := range n.disk.log {
			switch {
			case e.First != got[e.ID]+1:
				return fmt.Errorf("%s got %v after number %d", string(n.id), e.Range, got[e.ID])
			case e.Epoch < epochs[e.Publisher] && !w.wiped[e.Publisher]:
				return fmt.Errorf("%s got an older epoch of %s after a newer", string(n.id), string(e.Publisher))
			case e.gap && !gapsAllowed:
				return fmt.Errorf("%s got a gap, %v, though nothing was dropped", string(n.id), e.Range)
			}
			got[e.ID], epochs[e.Publisher] = e.Last, e.Epoch
		}
		for _, id := range slices.SortedFunc(maps.Keys(sent), stream.ID.Compare) {
			if got[id] < sent[id] {
				return fmt.Errorf("%s has %d of the %d messages from %s", string(n.id), got[id], sent[id], string(id.Publisher))
			}
		}
	}
	return nil
}
