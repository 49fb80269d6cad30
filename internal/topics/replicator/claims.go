package replicator

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/wire"
)

// ErrTooManyHeads reports a peer that announces more than a ledger can hold.
var ErrTooManyHeads = errors.New("it announces too many streams")

// claim is one peer's head of one stream.
type claim struct {
	stream.Head
	link   *link
	target uint64 // its Last when the peer connected
	list   uint64 // the last whole list of that peer's that it was in, or came after
	active bool   // it is among its publisher's claims
	// checked is set once its seal has been looked at.
	checked bool
	// shownAt is the Last at which its peer is shown this node's seal, since their tips differ.
	shownAt uint64

	failures int       // how often in a row it was asked and nothing came
	slowTill time.Time // until when others are preferred
	retryAt  time.Time // until when it is not asked, since it sent a forgery
}

// direct reports whether the claim is the publisher's own.
func (c *claim) direct() bool { return c.link.Peer == c.Publisher }

// holdings is what one peer claims to hold.
type holdings struct {
	claims map[stream.ID]*claim
	newest map[peer.ID]uint64 // the highest epoch that it has announced of each publisher

	// A whole list of heads takes many frames. The claims from before it stand
	// until its last frame, so that lag never drops to zero in between.
	list    uint64 // counts the lists
	listing bool
	current int // claims that are in the present list
}

// Receive takes in a frame that is not a batch. An error means that the peer has
// broken the protocol.
func (r *Replicator) Receive(now time.Time, from Source, m *wire.Sync) error {
	l := r.link(from)
	if l == nil {
		return nil
	}
	r.now = now
	heads, err := decodeHeads(m.GetHeads())
	if err != nil {
		return err
	}
	if m.GetUnfollow() {
		r.unfollowed(l)
	}
	// A list is the answer to our follow, so it too says that the peer follows.
	if m.GetFollow() || m.GetReplace() && !l.follows {
		r.followed(l)
	}
	if m.GetReplace() {
		r.beginList(l, m.GetFeatures())
	}
	if l.follows {
		for _, head := range heads {
			if err := r.takeHead(l, head); err != nil {
				return err
			}
		}
		if m.GetComplete() {
			r.endList(l)
		}
	}
	if m.GetPong() > l.pong {
		l.pong = min(m.GetPong(), r.ping)
		r.planAll = true
	}
	return r.takeRequests(l, m)
}

func (r *Replicator) followed(l *link) {
	if !l.follows && l.answered {
		// It had said no, and has taken the topic up since.
		l.answered = false
		l.connected = r.now
		l.pong = r.ping
	}
	l.follows = true
	l.mark = stream.Mark{}
	r.sendHeads(l)
}

func (r *Replicator) unfollowed(l *link) {
	r.forgetClaims(l)
	l.follows = false
	l.answered = true
	l.barrier = barrier{}
	l.feed = feed{scheduled: l.scheduled, sendFollow: l.sendFollow, ownNext: 1}
	r.planAll = true
}

func (r *Replicator) beginList(l *link, features uint64) {
	if l.listing {
		r.dropUnlisted(l) // or a peer that never ends a list could pile claims up
	}
	l.features = features
	l.list++
	l.listing = true
	l.current = 0
	clear(l.newest)
	l.listAnswers = l.pingSent
}

func (r *Replicator) endList(l *link) {
	r.dropUnlisted(l)
	l.listing = false
	l.pong = max(l.pong, l.listAnswers)
	r.planAll = true
	if !l.answered {
		l.answered = true
		for _, c := range l.claims {
			if c.active {
				r.touch(r.publishers[c.Publisher])
			}
		}
	}
	r.sendPing(l)
}

func (r *Replicator) takeHead(l *link, head stream.Head) error {
	head.Fresh = head.Fresh && head.Publisher == l.Peer
	if head.Publisher == r.Self {
		r.takeOwnHead(l, &head)
	}
	if l.claims == nil {
		l.claims = map[stream.ID]*claim{}
		l.newest = map[peer.ID]uint64{}
	}
	c := l.claims[head.ID]
	if c == nil || c.list != l.list {
		l.current++
		if l.current > stream.MaxStreams+1 {
			return ErrTooManyHeads
		}
	}
	if c == nil {
		c = &claim{link: l}
		l.claims[head.ID] = c
	}
	c.Head = head
	c.list = l.list
	c.checked = false
	if !l.answered {
		c.target = head.Last
	}
	l.newest[head.Publisher] = max(l.newest[head.Publisher], head.Epoch)
	r.repairsDue = r.repairsDue || r.repairs[head.ID] != nil

	p := r.publishers[head.Publisher]
	if p == nil {
		p = &publisher{id: head.Publisher}
		r.publishers[p.id] = p
	}
	// Most heads only say that a peer has got what this node has too.
	if !c.active || p.isBehind() || head.Last > r.Ledger.Last(head.ID) {
		r.touch(p)
	}
	if !c.active {
		c.active = true
		p.claims = append(p.claims, c)
	}
	r.compareTips(p, c)
	return nil
}

// retire takes a publisher's finished epochs out of planning, so that its cost does
// not grow with how often nodes have restarted. A claim is finished once this node
// has all of it, and its peer has announced a later epoch.
//
// A finished claim is forgotten altogether unless it is still of use: for the acks
// of this node's own messages, or for a repair.
func (r *Replicator) retire(p *publisher) {
	p.claims = slices.DeleteFunc(p.claims, func(c *claim) bool {
		if c.Epoch >= c.link.newest[p.id] || c == p.asked || r.isAhead(c) {
			return false
		}
		c.active = false
		c.Seal = nil
		if state := r.Ledger.Get(c.ID); p.id != r.Self && (state == nil || len(state.Wanted) == 0) {
			c.link.remove(c)
		}
		return true
	})
}

// isAhead reports whether a claim goes further than this node, and may be taken.
func (r *Replicator) isAhead(c *claim) bool {
	return c.Last > r.Ledger.Last(c.ID) && !r.Ledger.Closed(c.ID, c.Fresh)
}

func (h *holdings) remove(c *claim) {
	delete(h.claims, c.ID)
	if c.list == h.list {
		h.current--
	}
}

// dropUnlisted forgets the claims that the peer's present list does not have.
func (r *Replicator) dropUnlisted(l *link) {
	for _, c := range l.claims {
		if c.list == l.list {
			continue
		}
		l.remove(c)
		r.repairsDue = true
		if !c.active {
			continue
		}
		p := r.publishers[c.Publisher]
		p.claims = slices.DeleteFunc(p.claims, func(other *claim) bool { return other == c })
		if p.asked == c {
			p.asked = nil
		}
		if w, ok := l.wants[p.id]; ok && w.id == c.ID {
			delete(l.wants, p.id) // or they would pile up for a peer that never reads
		}
		r.touch(p)
	}
}

func (r *Replicator) forgetClaims(l *link) {
	l.list++
	r.dropUnlisted(l)
	l.holdings = holdings{}
}
