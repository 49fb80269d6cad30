// Package roster works out, from the directory's records, who is a member and who is
// alive. It has no clock and does no I/O. Of Muster's packages it imports access and record.
//
// A member is alive if a chain of connections leads to it from this node. Each node
// publishes its own connections, and its heartbeats keep those true. So an idle cluster
// sends nothing for this, no node has to accuse another, and each side of a split sees
// just the other side as failed, even a side of one node.
package roster

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
)

// State is where a member stands.
type State string

// The states. Only a change has Removed. A member is Unknown, and is not listed, from when
// its record comes until the links that lead to it have had the time to come too.
const (
	Unknown State = ""
	Alive   State = "alive"
	Left    State = "left"
	Failed  State = "failed"
	Removed State = "removed"
)

// Member is one member at one moment.
type Member struct {
	*record.Member
	ID    peer.ID
	Short record.ShortID
	// Old is set if it has no directory, so that only its name and its version are known.
	Old   bool
	Links record.Links
	State State
	Since time.Time // when this node saw it enter that state

	// The directory fills these in, for a member that has joined by invite.
	Invite peer.ID
	Rights access.Rights
}

type entry struct {
	Member
	reached bool
	// doubtedAt is when it was found to be out of reach, though it has not left.
	doubtedAt time.Time
	// removed is set once its record is gone. It stays for as long as it is in reach,
	// since it is then about to write that again.
	removed bool
	banned  bool
	changed bool
}

// Roster is not safe for concurrent use.
type Roster struct {
	self       record.ShortID
	byShort    map[record.ShortID]*entry
	sorted     []*entry // by ID
	neighbours []record.ShortID
	stale      bool // the connections have changed since reached was worked out
}

// New returns an empty roster.
func New(self peer.ID) *Roster {
	return &Roster{self: record.Shorten(self), byShort: map[record.ShortID]*entry{}}
}

// Len counts the members, in any state.
func (r *Roster) Len() int { return len(r.sorted) }

// Members returns them all, by ID.
func (r *Roster) Members() []Member {
	members := make([]Member, len(r.sorted))
	for i, e := range r.sorted {
		members[i] = e.Member
	}
	return members
}

// Gone returns the members that have left or failed and are not being removed, by ID.
func (r *Roster) Gone() (gone []Member) {
	for _, e := range r.sorted {
		if (e.State == Left || e.State == Failed) && !e.removed && e.Short != r.self {
			gone = append(gone, e.Member)
		}
	}
	return gone
}

// Get returns one member.
func (r *Roster) Get(id record.ShortID) (Member, bool) {
	if e := r.byShort[id]; e != nil {
		return e.Member, true
	}
	return Member{}, false
}

// Rank counts the live members with a directory whose IDs come before this node's.
// Work that any one node can do is done first by the node of rank 0.
func (r *Roster) Rank() (rank int) {
	for _, e := range r.sorted {
		if e.Short == r.self {
			break
		}
		if e.State == Alive && !e.Old {
			rank++
		}
	}
	return rank
}

// SetMember takes in the record that a member's slot now holds.
func (r *Roster) SetMember(rec *record.Record) {
	content := rec.Content.(*record.Member)
	e := r.byShort[rec.Slot.ShortID()]
	if content.Removed {
		if e != nil {
			e.removed = true
		}
		return
	}
	if e == nil {
		e = &entry{Member: Member{ID: peer.ID(rec.Key), Short: rec.Slot.ShortID()}}
		i, _ := slices.BinarySearchFunc(r.sorted, e.ID, func(e *entry, id peer.ID) int { return cmp.Compare(e.ID, id) })
		r.sorted = slices.Insert(r.sorted, i, e)
		r.byShort[e.Short] = e
		r.stale = true
	}
	// A node that has come back says so before its neighbours do. It has not failed.
	if e.Member.Member != nil && e.Left && !content.Left {
		e.doubtedAt = time.Time{}
	}
	e.changed = e.changed || e.Member.Member == nil || differs(e.Profile, content.Profile)
	e.Member.Member = content
	e.Old = !rec.ByItsMember()
	e.removed = false
	e.banned = false
}

// Ban takes a member off the list at the next step, even if it is in reach.
func (r *Roster) Ban(id record.ShortID) {
	if e := r.byShort[id]; e != nil {
		e.banned = true
		r.SetLinks(id, nil)
	}
}

// SetLinks takes in a member's links, or nil.
func (r *Roster) SetLinks(id record.ShortID, links record.Links) {
	if e := r.byShort[id]; e != nil {
		e.Links = links
		r.stale = true
	}
}

// SetNeighbours takes in the members that this node is connected to.
func (r *Roster) SetNeighbours(ids []record.ShortID) {
	r.neighbours = ids
	r.stale = true
}

// Step brings the states up to date. A member has failed once it has been out of reach
// for grace. Step returns the members that have changed, and when it is next due, if ever.
func (r *Roster) Step(now time.Time, grace time.Duration) (changes []Member, wake time.Time) {
	if r.stale {
		r.stale = false
		r.findReached()
	}
	for _, e := range r.sorted {
		state, until := e.nextState(now, grace)
		if !until.IsZero() && (wake.IsZero() || until.Before(wake)) {
			wake = until
		}
		neverListed := e.State == Unknown && (state == Unknown || state == Removed)
		if state != e.State {
			e.State, e.Since = state, now
			e.changed = true
		}
		if e.changed && !neverListed {
			changes = append(changes, e.Member)
		}
		e.changed = false
		if state == Removed {
			delete(r.byShort, e.Short)
		}
	}
	r.sorted = slices.DeleteFunc(r.sorted, func(e *entry) bool { return e.State == Removed })
	return changes, wake
}

// nextState returns a member's state, and until when that holds if it is in doubt.
func (e *entry) nextState(now time.Time, grace time.Duration) (state State, until time.Time) {
	switch {
	case e.banned, e.removed && (e.Left || e.State == Failed && !e.reached):
		return Removed, time.Time{}
	case e.Left:
		return Left, time.Time{}
	case e.reached:
		e.doubtedAt = time.Time{}
		return Alive, time.Time{}
	}
	if e.doubtedAt.IsZero() {
		e.doubtedAt = now
	}
	until = e.doubtedAt.Add(grace)
	switch {
	case e.State != Failed && now.Before(until):
		return e.State, until
	case e.removed:
		return Removed, time.Time{}
	default:
		return Failed, time.Time{}
	}
}

// findReached follows the links outwards from this node. Only the links of a member that is
// itself reached count, so what a dead node last said keeps nobody alive.
func (r *Roster) findReached() {
	for _, e := range r.sorted {
		e.reached = e.Short == r.self
	}
	queue := make([]*entry, 0, len(r.sorted))
	visit := func(ids []record.ShortID) {
		for _, id := range ids {
			if e := r.byShort[id]; e != nil && !e.reached {
				e.reached = true
				queue = append(queue, e)
			}
		}
	}
	visit(r.neighbours)
	for i := 0; i < len(queue) && len(queue) < len(r.sorted)-1; i++ {
		visit(queue[i].Links)
	}
}

// differs compares what an application sees of two profiles.
func differs(a, b record.Profile) bool {
	same := a.Name == b.Name && a.Version == b.Version &&
		maps.Equal(a.Tags, b.Tags) && slices.Equal(a.Services, b.Services) && slices.Equal(a.Topics, b.Topics)
	return !same
}
