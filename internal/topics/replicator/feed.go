package replicator

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

const (
	// itemsPerFrame bounds the heads, wants or fetches in one frame.
	itemsPerFrame = 256
	// maxFetches bounds the fetches that wait to be sent to one peer, or to be
	// answered. What is left out is asked for again.
	maxFetches = 4096
	// headsPause, for each peer, is how long changed heads wait to be sent. So a
	// node sends about as many such frames a second in any size of cluster.
	headsPause = 25 * time.Millisecond

	features = uint64(wire.Feature_FEATURE_PING | wire.Feature_FEATURE_FLUSH | wire.Feature_FEATURE_FETCH_RANGE)
)

// request is a want or a fetch. A want from 0 only cancels.
type request struct {
	id          stream.ID
	from, until uint64
}

// feed is what one peer has yet to be sent. No message is queued for it: it has
// only positions in the log, so a slow peer costs no memory and holds up nobody.
type feed struct {
	scheduled bool

	sendFollow bool
	headsDue   bool
	mark       stream.Mark
	pongDue    uint64
	wants      map[peer.ID]request
	fetches    []request
	askConfirm bool
	askFlush   bool

	// focus is where the peer last ran into a hole of a stream that has more holes
	// than a head can carry. corrections is the heads that it should get again.
	focus       map[stream.ID]uint64
	corrections map[stream.ID]struct{}

	serving  map[peer.ID]*position // its wants
	pending  []*position           // those that the log is ahead of, and its fetches, in turn
	fetching int                   // how many of those are fetches

	// The peer waits to hear of the batches that had been accepted by these counts.
	confirmThrough, flushThrough uint64
	flushAskedAt                 time.Time

	ownNext uint64    // the first of this node's own messages that it has not been sent
	movedAt time.Time // when that last rose
}

func (r *Replicator) schedule(l *link) {
	if !l.scheduled {
		l.scheduled = true
		r.actions.Send = append(r.actions.Send, l.Source)
	}
}

func (r *Replicator) sendWant(l *link, w request) {
	if l.wants == nil {
		l.wants = map[peer.ID]request{}
	}
	l.wants[w.id.Publisher] = w
	r.schedule(l)
}

func (r *Replicator) sendFetch(l *link, f request) {
	if len(l.fetches) < maxFetches && !slices.Contains(l.fetches, f) {
		l.fetches = append(l.fetches, f)
		r.schedule(l)
	}
}

func (r *Replicator) sendHeads(l *link) {
	if l.follows && r.Ledger.ChangedSince(l.mark) {
		l.headsDue = true
		r.schedule(l)
	}
}

func (r *Replicator) announce() {
	r.announceAt = time.Time{}
	for _, l := range r.links {
		r.sendHeads(l)
	}
}

func (r *Replicator) announceSoon() {
	if r.announceAt.IsZero() && len(r.links) > 0 {
		r.announceAt = r.now.Add(headsPause * time.Duration(max(len(r.links), 4)))
	}
}

// grown notes that the log has more of a stream.
func (r *Replicator) grown(id stream.ID, isNew bool) {
	for _, l := range r.links {
		r.offer(l, id)
		// Nobody can ask for a stream before they have heard of it.
		if isNew || l.confirmThrough > r.finished {
			r.sendHeads(l)
		}
		r.actions.Flush = r.actions.Flush || l.flushThrough > r.finished
	}
	r.announceSoon()
}

// Changed notes that the ledger has changed other than by growing: by a flush,
// retention or damage.
func (r *Replicator) Changed(now time.Time) {
	r.now = now
	r.repairsDue = true
	r.recheckQuotas()
	r.forgetOldForks()
	for _, l := range r.links {
		switch {
		case now.Sub(l.flushAskedAt) < Settle:
			r.sendHeads(l)
		case l.follows && r.Ledger.ChangedSince(l.mark):
			r.announceSoon()
		}
	}
}

// Frames returns the frames that are due to a peer. They follow the batches that
// Sent has been told of.
func (r *Replicator) Frames(to Source) (frames []*wire.Sync) {
	l := r.link(to)
	if l == nil {
		return nil
	}
	l.scheduled = false
	add := func() *wire.Sync {
		frames = append(frames, &wire.Sync{Topic: r.Topic})
		return frames[len(frames)-1]
	}

	var ping uint64
	if l.needsPing(r.ping) {
		l.pingSent = r.ping
		if l.has(wire.Feature_FEATURE_PING) {
			ping = r.ping
		} else {
			l.sendFollow = true
		}
	}
	if l.sendFollow {
		add().Follow = true
	}
	if l.follows && (l.headsDue || len(l.corrections) > 0) {
		r.addHeads(l, add)
	}
	if len(l.wants) > 0 {
		wants := slices.SortedFunc(maps.Values(l.wants), func(a, b request) int { return a.id.Compare(b.id) })
		for some := range slices.Chunk(wants, itemsPerFrame) {
			add().Wants = encodeRequests(some)
		}
	}
	for some := range slices.Chunk(l.fetches, itemsPerFrame) {
		add().Fetches = encodeRequests(some)
	}
	if ping > 0 || l.pongDue > 0 || l.askConfirm || l.askFlush {
		last := add()
		last.Ping, last.Pong = ping, l.pongDue
		last.Confirm, last.Flush = l.askConfirm, l.askFlush
	}

	l.sendFollow, l.headsDue, l.askConfirm, l.askFlush = false, false, false, false
	l.wants, l.fetches, l.corrections = nil, nil, nil
	l.pongDue = 0
	return frames
}

func (r *Replicator) addHeads(l *link, add func() *wire.Sync) {
	heads, all, mark := r.Ledger.Since(l.mark)
	l.mark = mark
	for _, id := range slices.SortedFunc(maps.Keys(l.corrections), stream.ID.Compare) {
		if head, ok := r.Ledger.Head(id); ok && !all {
			heads = append(heads, head)
		}
	}
	heads = slices.DeleteFunc(heads, func(h stream.Head) bool { return !r.shows(l, h.Publisher) })
	for i := range heads {
		h := &heads[i]
		h.Tip = r.tipOf(h.ID)
		if c := l.claims[h.ID]; c != nil && c.shownAt == h.Last {
			h.Seal = r.Ledger.Get(h.ID).Seal
		}
		h.Fresh = r.own.has(r.Self, h.ID)
		h.Holes = someHoles(h.Holes, l.focus[h.ID])
	}

	var frame *wire.Sync
	if all {
		frame = add()
		frame.Replace = true
		frame.Features = features
	}
	for some := range slices.Chunk(heads, itemsPerFrame) {
		frame = add()
		frame.Heads = encodeHeads(some)
	}
	if all {
		frame.Complete = true
	}
}

// someHoles returns as many holes as a head can carry: those from focus on, if that
// is set, and otherwise the last. So a head may claim too much, which the peer
// finds out by asking. It never denies a message that is held, which could make a gap.
func someHoles(holes stream.Ranges, focus uint64) stream.Ranges {
	if len(holes) <= maxHoles {
		return holes
	}
	start := len(holes) - maxHoles
	if focus > 0 {
		start = min(start, len(holes)-len(holes.From(focus)))
	}
	return holes[start : start+maxHoles]
}
