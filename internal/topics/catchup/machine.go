// Package catchup decides, for one topic, whom a node asks for which messages,
// and when it gives them up for a gap.
//
// There is one way for a message to travel: a follower asks a peer for a stream
// from a number on, and the peer sends it from its log as the log grows. Asking
// the publisher is live delivery; asking anyone else is catch-up, or the next
// hop in a cluster too large for a full mesh.
//
// A Machine has no clock, goroutine or socket. Of Muster's packages it imports
// only stream.
package catchup

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
)

// The pace of catch-up.
const (
	// Grace is how long a missing message is waited for while a node that may
	// hold it is out of reach.
	Grace = 15 * time.Second
	// Settle is the wait when there is nobody left to hear from but peers that
	// are about to connect.
	Settle = time.Second
	// stallAfter is how long a source may lag another before that one is asked.
	stallAfter = time.Second
	// shunFor is how long a head that proved false is ignored.
	shunFor = time.Minute
)

// Source is one connection to a peer that follows the topic. A newer
// connection has a higher Link.
type Source struct {
	Peer peer.ID
	Link uint64
}

// Action is something that the caller of Step must do.
type Action interface{ action() }

type (
	// Want asks for a stream as it grows, in place of any earlier want for its
	// publisher at that source. A From of 0 only cancels.
	Want struct {
		Source Source
		Stream stream.ID
		From   uint64
	}
	// Fetch asks once for the batch that starts at From.
	Fetch Want
	// Gap gives messages up. The caller must enter it in the ledger.
	Gap struct {
		Stream stream.ID
		stream.Range
		Seal []byte
	}
	// Lost gives up on repairing a damaged batch.
	Lost struct {
		Stream stream.ID
		stream.Range
	}
)

func (Want) action()  {}
func (Fetch) action() {}
func (Gap) action()   {}
func (Lost) action()  {}

// Machine is one topic's catch-up. It is not safe for concurrent use.
type Machine struct {
	ledger *stream.Ledger
	// proves returns up to which number a seal shows that a stream ran.
	proves func(stream.ID, []byte) uint64

	sources    map[Source]*source
	publishers map[peer.ID]*publisher
	busy       []*publisher // those that need a look, now or later
	repairs    []*repair

	absent, wasAbsent bool
	returned          time.Time // when the last absent member came back

	// Of the Step under way.
	now, wake time.Time
	actions   []Action
}

type source struct {
	Source
	claims   map[stream.ID]*claim
	complete bool      // all its heads have come
	sent     time.Time // when it was last seen to be at work
	owes     int       // streams that are waited for from it, beside the one being planned
}

// claim is one source's head of one stream.
type claim struct {
	stream.Head
	source *source
	target uint64 // its Last when the source connected
	// Until when it is ignored, and until when others are preferred.
	shunned, slow time.Time
}

type publisher struct {
	id     peer.ID
	claims []*claim
	asked  *claim
	// waiting is since when something has been on offer and nothing has come,
	// and blocked since when what comes next has been on offer nowhere.
	waiting, blocked time.Time
	patient          bool // blocked, and waiting for an absent node
	pause            time.Time
	busy             bool
}

// New returns a machine that reads its progress from ledger.
func New(ledger *stream.Ledger, proves func(stream.ID, []byte) uint64) *Machine {
	return &Machine{ledger: ledger, proves: proves, sources: map[Source]*source{}, publishers: map[peer.ID]*publisher{}}
}

// ErrTooManyHeads reports a source that announces more than a ledger can hold.
var ErrTooManyHeads = errors.New("it announces too many streams")

// Heads takes in a source's heads. complete marks the end of its first list.
func (m *Machine) Heads(from Source, heads []stream.Head, complete bool) error {
	s := m.sources[from]
	if s == nil {
		s = &source{Source: from, claims: map[stream.ID]*claim{}}
		m.sources[from] = s
	}
	for _, head := range heads {
		p := m.publishers[head.Publisher]
		c := s.claims[head.ID]
		if c == nil {
			if len(s.claims) > stream.MaxStreams+1 {
				return ErrTooManyHeads
			}
			if p == nil {
				p = &publisher{id: head.Publisher}
				m.publishers[p.id] = p
			}
			c = &claim{source: s}
			s.claims[head.ID], p.claims = c, append(p.claims, c)
		}
		if c.Head = head; !s.complete {
			c.target = head.Last
		}
		m.touch(p)
	}
	if complete && !s.complete {
		s.complete = true
		m.touchAll(s)
	}
	return nil
}

// Gone forgets a source.
func (m *Machine) Gone(from Source) {
	s := m.sources[from]
	if s == nil {
		return
	}
	delete(m.sources, from)
	m.touchAll(s)
	for id := range s.claims {
		if p := m.publishers[id.Publisher]; p != nil {
			p.claims = slices.DeleteFunc(p.claims, func(c *claim) bool { return c.source == s })
			if p.asked != nil && p.asked.source == s {
				p.asked = nil
			}
		}
	}
}

// SetAbsent says whether a member that may hold messages is out of reach.
func (m *Machine) SetAbsent(absent bool) { m.absent = absent }

// Busy notes when a source's connection last carried data in bulk, of any topic.
func (m *Machine) Busy(from Source, at time.Time) {
	if s := m.sources[from]; s != nil {
		s.sent = latest(s.sent, at)
	}
}

// Expects reports whether the batch that starts at first is the one to take
// next. Any other is a repeat, or out of turn, and will be asked for in its turn.
func (m *Machine) Expects(id stream.ID, first uint64) bool {
	p := m.publishers[id.Publisher]
	return p != nil && p.asked != nil && p.asked.ID == id && first == m.ledger.Last(id)+1
}

// Took notes that a batch has been entered in the ledger, and reports whether
// Step is due. In live delivery it is not, nor in the middle of a backlog: a Step
// looks at every publisher that is behind, and a newcomer may have thousands.
func (m *Machine) Took(now time.Time, from Source, id stream.ID) bool {
	m.Busy(from, now)
	p := m.publishers[id.Publisher]
	if p == nil {
		return false
	}
	next := m.ledger.Last(id) + 1
	if c := p.asked; !p.waiting.IsZero() && c != nil && c.ID == id && next <= c.target && c.Holds(next) {
		p.waiting = now // the wake that watches for a stall is already set
		return false
	}
	p.waiting, p.blocked = time.Time{}, time.Time{}
	return p.busy
}

// Refused notes that a batch could not be stored. It is asked for again later.
func (m *Machine) Refused(now time.Time, id stream.ID) {
	if p := m.publishers[id.Publisher]; p != nil {
		p.pause = now.Add(time.Second)
		m.touch(p)
	}
}

// Forged notes that a source sent what the publisher did not sign.
func (m *Machine) Forged(now time.Time, from Source, id stream.ID) {
	if s := m.sources[from]; s != nil && s.claims[id] != nil {
		s.claims[id].shunned = now.Add(shunFor)
		m.touch(m.publishers[id.Publisher])
	}
}

func (m *Machine) touch(p *publisher) {
	if !p.busy {
		p.busy, m.busy = true, append(m.busy, p)
	}
}

func (m *Machine) touchAll(s *source) {
	for id := range s.claims {
		m.touch(m.publishers[id.Publisher])
	}
}
