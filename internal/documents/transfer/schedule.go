package transfer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// This file decides which holder is asked for which part, and when. It is handed the time.

const (
	minWindow = 2
	maxWindow = maxAhead
	// queueFor is how long the parts in flight may make other traffic on a link wait.
	queueFor = 10 * time.Millisecond
	// A holder is passed over if its parts take slowFactor times as long as another's, and
	// longer than slowAfter. The reader needs them in order, so it would set the pace.
	slowFactor = 8
	slowAfter  = 50 * time.Millisecond
	// measuresLast is how long what was measured of an idle holder is believed.
	measuresLast = 10 * time.Second

	firstRetry, lastRetry = 25 * time.Millisecond, time.Second
	// suspectFor is how long a holder that has failed is asked only if no other will do.
	suspectFor = 10 * time.Second
)

// holder is what all of a node's transfers know of the path from one peer. Its window is the
// number of parts that may be in flight: enough to fill the path, and too few to build a queue.
type holder struct {
	id               peer.ID
	inFlight, window int
	roundTrip        time.Duration // the least time to a first byte
	took             time.Duration // a moving average of the time for a chunk
	usedAt           time.Time
}

// measure takes note of a whole chunk, which was one of so many in flight.
func (h *holder) measure(inFlight int, firstByte, took time.Duration) {
	h.roundTrip = min(cmp.Or(h.roundTrip, firstByte), firstByte)
	h.took = (3*cmp.Or(h.took, took) + took) / 4
	// The path delivers inFlight chunks in the time took. This many fit in the time that is allowed.
	allowed := h.roundTrip*5/4 + queueFor
	fits := int(time.Duration(inFlight)*allowed/max(took, 1)) + 1
	h.window = max(min(fits, h.window+1, maxWindow), minWindow)
}

// Holders is who has a document.
type Holders struct {
	// Whole and Partial are alive.
	Whole, Partial []peer.ID
	// Away is set if there is a holder of all of it that is not.
	Away bool
}

// sources is what one transfer knows of its document's holders.
type sources struct {
	Holders
	suspectUntil map[peer.ID]time.Time
}

// failure is how one holder has failed one part.
type failure struct {
	count   int
	retryAt time.Time
	err     error
}

// want is a part that a transfer needs.
type want struct {
	sources  *sources
	ticket   uint64 // the lowest is served first
	failures map[peer.ID]failure
	granted  chan grant // has room for one
}

// grant is a place in a holder's window.
type grant struct {
	*holder
	among int // how many were in flight with it
}

// fail takes note that a holder did not deliver the part.
func (w *want) fail(id peer.ID, err error, now time.Time) {
	if w.failures == nil {
		w.failures = map[peer.ID]failure{}
	}
	count := w.failures[id].count
	pause := min(firstRetry<<min(count, 8), lastRetry)
	w.failures[id] = failure{count: count + 1, retryAt: now.Add(pause), err: err}
	w.sources.suspectUntil[id] = now.Add(suspectFor)
}

// hasUntried reports whether a holder other than the given one has yet to fail the part.
func (w *want) hasUntried(except peer.ID) bool {
	return slices.ContainsFunc(slices.Concat(w.sources.Whole, w.sources.Partial), func(id peer.ID) bool {
		return id != except && w.failures[id].count == 0
	})
}

// schedule shares the holders' windows among the parts that are wanted.
type schedule struct {
	holders map[peer.ID]*holder
	waiting []*want // by ticket
}

func (s *schedule) holder(id peer.ID, now time.Time) *holder {
	isStale := func(_ peer.ID, h *holder) bool { return h.inFlight == 0 && now.Sub(h.usedAt) > measuresLast }
	h := s.holders[id]
	if h == nil || isStale(id, h) {
		maps.DeleteFunc(s.holders, isStale)
		h = &holder{id: id, window: minWindow, usedAt: now}
		s.holders[id] = h
	}
	return h
}

func (s *schedule) enqueue(w *want, now time.Time) {
	i, _ := slices.BinarySearchFunc(s.waiting, w, func(a, b *want) int { return cmp.Compare(a.ticket, b.ticket) })
	s.waiting = slices.Insert(s.waiting, i, w)
	s.dispatch(now)
}

// withdraw takes a part out of the queue, and gives back any place that it has just been granted.
func (s *schedule) withdraw(w *want, now time.Time) {
	s.waiting = slices.DeleteFunc(s.waiting, func(other *want) bool { return other == w })
	select {
	case g := <-w.granted:
		s.release(g, now)
	default:
	}
}

func (s *schedule) release(g grant, now time.Time) {
	g.inFlight--
	g.usedAt = now
	s.dispatch(now)
}

// dispatch grants a place to each waiting part that can have one.
func (s *schedule) dispatch(now time.Time) {
	s.waiting = slices.DeleteFunc(s.waiting, func(w *want) bool {
		h := s.choose(w, now)
		if h != nil {
			h.inFlight++
			w.granted <- grant{holder: h, among: h.inFlight}
		}
		return h != nil
	})
}

// choose returns the holder to ask for a part now, or nil. A part would rather wait for one of
// the best holders than go to a worse one that is free.
func (s *schedule) choose(w *want, now time.Time) *holder {
	var fastest time.Duration
	for _, id := range w.sources.Whole {
		if took := s.holder(id, now).took; took > 0 && !now.Before(w.sources.suspectUntil[id]) {
			fastest = min(cmp.Or(fastest, took), took)
		}
	}

	var chosen *holder
	bestRank := -1
	consider := func(id peer.ID, isPartial bool) {
		h := s.holder(id, now)
		isSlow := fastest > 0 && h.took > max(slowFactor*fastest, slowAfter)
		rank := rankOf(w.failures[id].count, isPartial, now.Before(w.sources.suspectUntil[id]), isSlow)
		if bestRank < 0 || rank < bestRank {
			bestRank = rank
			chosen = nil
		}
		isFree := h.inFlight < h.window && !now.Before(w.failures[id].retryAt)
		if rank == bestRank && isFree && (chosen == nil || h.inFlight < chosen.inFlight) {
			chosen = h
		}
	}
	for _, id := range w.sources.Whole {
		consider(id, false)
	}
	for _, id := range w.sources.Partial {
		consider(id, true)
	}
	return chosen
}

// rankOf orders holders by how often they have failed a part, and then by their flaws, the worst first.
func rankOf(failures int, flaws ...bool) int {
	rank := failures
	for _, hasFlaw := range flaws {
		rank *= 2
		if hasFlaw {
			rank++
		}
	}
	return rank
}
