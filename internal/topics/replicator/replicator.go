// Package replicator decides, for one topic, what a node asks of which peer, what
// it sends them, and when a missing message becomes a gap.
//
// There is one way for a message to travel. Each peer announces heads, which say
// what it holds. A follower then sends one peer a want for a stream from a number
// on, and that peer sends it from its log as the log grows. Asking the publisher is
// live delivery; asking anyone else is catch-up, or the next hop in a large cluster.
//
// Two rules keep it honest. A gap needs everyone's "no": while a connected peer says
// that it holds a message, the message is waited for, however long that takes. And
// all that is waited for counts as lag, however slow or distrusted its source.
//
// A Replicator is pure. Its methods take in events, Step returns what to do, and it
// has no clock, goroutine, socket or disk. It only reads the ledger. Of Muster's
// packages it imports access, batch, stream and wire.
package replicator

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/topics/stream"
)

// Config is what a Replicator needs.
type Config struct {
	Topic  string
	Self   peer.ID
	Ledger stream.View
	Held   func(publisher peer.ID) int64
	Rules
}

// Rules is the part of the Config that can change.
type Rules struct {
	// GapAfter is how long to wait for an absent member that may hold a missing message.
	GapAfter time.Duration
	// Quota, if set, bounds what Held may say of any other publisher.
	Quota     int64
	RetainFor time.Duration
}

// Source is one connection to a peer. A newer connection has a higher Link.
type Source struct {
	Peer peer.ID
	Link uint64
}

// Actions is what the caller of Step must do.
type Actions struct {
	// Send is the connections that have something for NextTransfer or Frames.
	Send []Source
	// Gaps are to be stored, in turn with the batches that Accept has taken.
	Gaps []Gap
	// Lost is damaged messages that nobody could give back. Readers get a gap.
	Lost []Gap
	// RepairsChanged is set if IsLost may have a new answer.
	RepairsChanged bool
	// Flush is set if a peer waits for this node to flush its log.
	Flush bool
	// Prying, if set, is a peer that has asked for messages which it may not read.
	Prying peer.ID
	// Wake is when Step is next due if nothing happens, or the zero time.
	Wake time.Time
}

// Gap is messages that are given up.
type Gap struct {
	Stream stream.ID
	stream.Range
	Seal   []byte
	Silent time.Duration
}

// Replicator is one topic's replication. It is not safe for concurrent use.
type Replicator struct {
	Config
	links      []*link // by Link
	publishers map[peer.ID]*publisher
	repairs    map[stream.ID]*repair
	own        ownStreams

	policy   *access.Policy
	declined map[peer.ID]Decline
	forks    map[stream.ID]uint64 // the number by which each had forked

	// Step plans for the publishers that something has happened to, and at planAt
	// for all that are behind.
	touched    []*publisher
	behind     map[peer.ID]*publisher
	planAll    bool
	repairsDue bool
	planAt     time.Time
	announceAt time.Time

	absent   bool      // a member that may hold messages is out of reach
	returned time.Time // when the last such member came back
	ping     uint64

	// Batches and gaps are counted as they go to the store, and as it answers.
	accepted, finished uint64
	opening            int // new streams among those that it has yet to answer

	now     time.Time
	actions Actions
}

// link is what is known of one connection, and what is owed to it.
type link struct {
	Source
	connected time.Time
	follows   bool // the peer follows the topic
	answered  bool // it has sent all its heads, or said that it does not follow
	barred    bool // it may not read the topic
	outsider  bool // nor publish to it, so nothing waits for its word
	features  uint64
	busyAt    time.Time // when the connection last carried data in bulk, of any topic
	backlog   int       // publishers whose messages are waited for from it

	holdings
	barrier
	feed
}

// New returns a replicator with no peers.
func New(cfg Config) *Replicator {
	return &Replicator{
		Config:     cfg,
		publishers: map[peer.ID]*publisher{},
		behind:     map[peer.ID]*publisher{},
		repairs:    map[stream.ID]*repair{},
		own:        ownStreams{shared: map[uint64]uint64{}},
		policy:     new(access.Policy),
		declined:   map[peer.ID]Decline{},
		forks:      map[stream.ID]uint64{},
		repairsDue: true,
	}
}

func (r *Replicator) search(from Source) (int, bool) {
	return slices.BinarySearchFunc(r.links, from, func(l *link, s Source) int {
		return cmp.Or(cmp.Compare(l.Link, s.Link), cmp.Compare(l.Peer, s.Peer))
	})
}

func (r *Replicator) link(from Source) *link {
	if i, ok := r.search(from); ok {
		return r.links[i]
	}
	return nil
}

// Connect adds a connection, and asks its peer what it holds.
func (r *Replicator) Connect(now time.Time, from Source) {
	i, known := r.search(from)
	if known {
		return
	}
	l := &link{Source: from, connected: now}
	r.setRights(l)
	l.pong = r.ping // its first list of heads is newer than any ping so far
	l.sendFollow = true
	l.ownNext = 1
	r.links = slices.Insert(r.links, i, l)
	r.schedule(l)
}

// Disconnect forgets a connection, and all that its peer claimed to hold.
func (r *Replicator) Disconnect(from Source) {
	if i, ok := r.search(from); ok {
		r.forgetClaims(r.links[i])
		r.links = slices.Delete(r.links, i, i+1)
		r.planAll = true
	}
}

// SetAbsent says whether a member that may hold messages is out of reach.
func (r *Replicator) SetAbsent(now time.Time, absent bool) {
	if absent == r.absent {
		return
	}
	r.absent = absent
	r.planAll = true
	if !absent {
		r.returned = now
	}
}

// Busy notes when a connection last carried data in bulk, of any topic.
func (r *Replicator) Busy(from Source, at time.Time) {
	if l := r.link(from); l != nil {
		l.busyAt = latest(l.busyAt, at)
	}
}

// Step returns what is due. It is to be called after each event, and at Wake. The
// slices in the result are good until the next call of any method.
func (r *Replicator) Step(now time.Time) Actions {
	r.now = now
	if r.planAll || !r.planAt.IsZero() && !now.Before(r.planAt) {
		r.planAll = false
		r.planAt = time.Time{}
		r.repairsDue = true
		for _, p := range r.behind {
			r.touch(p)
		}
	}
	slices.SortFunc(r.touched, func(a, b *publisher) int { return cmp.Compare(a.id, b.id) })
	for _, p := range r.touched {
		r.plan(p)
		p.touched = false
	}
	clear(r.touched)
	r.touched = r.touched[:0]
	if r.repairsDue {
		r.repairsDue = false
		r.planRepairs()
	}
	if !r.announceAt.IsZero() && !now.Before(r.announceAt) {
		r.announce()
	}

	actions := r.actions
	actions.Wake = earliest(r.planAt, r.announceAt)
	r.actions = Actions{Send: actions.Send[:0]}
	return actions
}

// due reports whether t has come. If not, it has everything planned again then.
func (r *Replicator) due(t time.Time) bool {
	if t.After(r.now) {
		r.planAt = earliest(r.planAt, t)
		return false
	}
	return true
}

// earliest takes the zero time for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
