package replicator

import (
	"maps"
	"time"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// repair is the search for fresh copies of one stream's damaged messages. One run
// of them is fetched at a time.
type repair struct {
	wanted uint64 // how many messages were sought at the last plan

	// While some peer holds any of them:
	asked      *claim
	fetching   stream.Range // what is yet to come of that run
	askedAt    time.Time
	progressAt time.Time
	queued     int

	// While none does:
	wait    wait
	givenUp bool
	counted stream.Ranges // those that have been reported as lost
}

func (x *repair) expects(r stream.Range) bool {
	return x != nil && x.asked != nil && r.First <= x.fetching.First && x.fetching.First <= min(r.Last, x.fetching.Last)
}

func (x *repair) accept(now time.Time, r stream.Range) {
	x.fetching.First = r.Last + 1
	x.askedAt = now
	x.queued++
}

func (r *Replicator) repairFinished(id stream.ID, stored bool) {
	x := r.repairs[id]
	x.queued--
	r.repairsDue = true
	if stored {
		x.progressAt = r.now
		r.grown(id, false)
		return
	}
	// The copy did not match, or the disk failed. Another holder goes first next time.
	if x.asked != nil {
		x.asked.retryAt = r.now.Add(patience(x.asked.failures))
		x.asked.failures++
		x.asked = nil
	}
}

func (r *Replicator) planRepairs() {
	maps.DeleteFunc(r.repairs, func(id stream.ID, x *repair) bool {
		state := r.Ledger.Get(id)
		return x.queued == 0 && (state == nil || len(state.Wanted) == 0)
	})
	for _, state := range r.Ledger.Wanting() {
		x := r.repairs[state.ID]
		if x == nil {
			x = new(repair)
			r.repairs[state.ID] = x
			r.askForRetiredClaims(state.ID)
		}
		if x.queued == 0 {
			r.planRepair(x, state)
		}
	}
}

// askForRetiredClaims gets the whole list again from each peer whose claim to a
// stream may have been forgotten. A later ping is answered only after that list.
func (r *Replicator) askForRetiredClaims(id stream.ID) {
	for _, l := range r.links {
		if l.follows && l.claims[id] == nil && (l.listing || l.newest[id.Publisher] > id.Epoch) {
			l.sendFollow = true
			r.schedule(l)
		}
	}
}

func (r *Replicator) planRepair(x *repair, state *stream.State) {
	var wanted uint64
	for _, each := range state.Wanted {
		wanted += each.Len()
	}
	grew := wanted > x.wanted
	x.wanted = wanted

	var holders []*claim
	for _, l := range r.links {
		if c := l.claims[state.ID]; c != nil && heldPart(c, state.Wanted).First > 0 && r.takes(c) {
			holders = append(holders, c)
		}
	}
	if grew || len(holders) > 0 {
		x.wait = wait{}
		x.givenUp = false
	}
	if len(holders) > 0 {
		r.fetch(x, holders, state.Wanted)
		return
	}

	x.asked = nil
	x.progressAt = time.Time{}
	if !x.givenUp && !r.everyoneSaidNo(&x.wait) {
		return
	}
	x.givenUp = true
	r.actions.RepairsChanged = true
	for _, each := range state.Wanted {
		// What only failed to be read is not lost: the reading is tried again.
		if !state.Holds(each.First) && !x.counted.Has(each.First) {
			x.counted = x.counted.With(each)
			r.actions.Lost = append(r.actions.Lost, Gap{Stream: state.ID, Range: each})
		}
	}
}

// heldPart returns the first run of wanted numbers that a claim holds, or zero.
func heldPart(c *claim, wanted stream.Ranges) stream.Range {
	for _, each := range wanted {
		first := c.Next(each.First)
		last := min(each.Last, c.Last)
		if first < each.First || first > last {
			continue
		}
		if holes := c.Holes.From(first); len(holes) > 0 {
			last = min(last, holes[0].First-1)
		}
		return stream.Range{First: first, Last: last}
	}
	return stream.Range{}
}

// fetch keeps one run of the wanted messages on its way from one of the holders.
func (r *Replicator) fetch(x *repair, holders []*claim, wanted stream.Ranges) {
	if x.progressAt.IsZero() {
		x.progressAt = r.now
	}
	if c := x.asked; c != nil && x.fetching.First <= x.fetching.Last && c.link.claims[c.ID] == c && c.Holds(x.fetching.First) {
		if !r.due(x.askedAt.Add(patience(c.failures))) {
			return
		}
		c.failures++
		c.slowTill = r.now.Add(slowFor)
	}

	x.asked = nil
	for _, c := range holders {
		if r.due(c.retryAt) && (x.asked == nil || r.compare(c, x.asked) < 0) {
			x.asked = c
		}
	}
	if x.asked == nil {
		return
	}
	x.fetching = heldPart(x.asked, wanted)
	if !x.asked.link.has(wire.Feature_FEATURE_FETCH_RANGE) {
		x.fetching.Last = x.fetching.First // it sends one batch for each fetch
	}
	x.askedAt = r.now
	r.sendFetch(x.asked.link, request{id: x.asked.ID, from: x.fetching.First, until: x.fetching.Last})
	r.due(r.now.Add(patience(x.asked.failures)))
}

// IsLost reports whether a stream's damaged messages have been given up. That
// holds only until a peer connects that may have them.
func (r *Replicator) IsLost(id stream.ID) bool {
	x := r.repairs[id]
	return x != nil && x.givenUp && r.Answered(0)
}
