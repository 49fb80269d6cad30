package membership

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

const (
	probeStagger = 25 * time.Millisecond
	// maxProbes bounds the addresses that one Connect tries, with QUIC and TCP
	// counted apart.
	maxProbes = 2048
	// maxErrands bounds the dials, look-ups and queries under way for all calls. One
	// call gets fewer, so that a long one does not hold up a request to a live peer.
	maxErrands  = 256
	callErrands = 192
	// How long a connection that the application asked for is kept in a mesh
	// that has no need of it.
	holdFor = 10 * time.Minute
)

// Goal is what Connect must reach: Need of IDs, at any of Seeds.
type Goal struct {
	IDs   []peer.ID
	Seeds []seed.Seed
	Need  int
}

// Attempt is what happened at one address. An empty Err is a success.
type Attempt struct {
	Address string
	Peer    peer.ID
	Err     string
}

var errNotWanted = errors.New("not one of the wanted IDs")

// Connect probes each address once, whatever the number of IDs, and returns as
// soon as it has enough. With no seeds it uses the book, and then Kademlia.
func (a *Actor) Connect(ctx context.Context, goal Goal) (reached, attempts []Attempt) {
	s := &search{actor: a, goal: goal, probed: map[addr.Addr]bool{}, errands: semaphore.NewWeighted(callErrands)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	defer s.cancel()
	defer context.AfterFunc(a.ctx, s.cancel)()

	var known []PeerView
	a.Ask(func(m *Machine) { known = m.Peers() })
	// With addresses and no IDs, the question is who is at those addresses.
	known = slices.DeleteFunc(known, func(p PeerView) bool {
		return !slices.Contains(goal.IDs, p.ID) && len(goal.IDs)+len(goal.Seeds) > 0
	})
	for _, p := range known {
		if p.Link != nil {
			s.reach(Attempt{Address: p.Link.Via.String(), Peer: p.ID})
		}
	}
	for _, each := range goal.Seeds {
		s.visit(each)
	}
	if len(goal.Seeds) == 0 {
		for _, p := range known {
			for _, r := range p.Records {
				if p.Link == nil {
					s.visit(seed.Of(r.Addr))
				}
			}
		}
		for _, id := range goal.IDs {
			s.wg.Go(func() { s.find(id, slices.ContainsFunc(known, func(p PeerView) bool { return p.ID == id })) })
		}
	}
	s.wg.Wait()
	for _, r := range s.reached {
		a.Send(Hold{r.Peer, holdFor})
	}
	return s.reached, s.attempts
}

// search is one call of Connect.
type search struct {
	actor   *Actor
	goal    Goal
	ctx     context.Context
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	errands *semaphore.Weighted

	mu       sync.Mutex
	probed   map[addr.Addr]bool
	nextSlot time.Time
	reached  []Attempt
	attempts []Attempt
}

func (s *search) visit(each seed.Seed) {
	if each.Literal() {
		s.probeAll(newName(each).targets)
		return
	}
	s.wg.Go(func() {
		if !s.turn(each.Text) {
			return
		}
		answer := s.actor.resolve(s.ctx, each)
		s.done()
		if len(s.goal.Seeds) == 0 { // so a peer gave the name
			s.actor.Ask(func(m *Machine) { answer = m.withoutLoopback(answer) })
		}
		if answer.Err != "" {
			s.note(Attempt{Address: each.Text, Err: answer.Err})
		}
		s.probeAll(answer.Targets)
	})
}

// find asks Kademlia, after the book's addresses have had a head start.
func (s *search) find(id peer.ID, inBook bool) {
	if inBook && !s.sleep(quicHeadStart) || s.has(id) || !s.turn("kademlia") {
		return
	}
	addrs, err := s.actor.env.Network.Find(s.ctx, id)
	s.done()
	var p PeerView
	s.actor.Ask(func(m *Machine) { p, _ = m.Peer(id) })
	switch {
	case p.Link != nil:
		s.reach(Attempt{Address: p.Link.Via.String(), Peer: id})
	case err != nil:
		s.note(Attempt{Address: "kademlia", Peer: id, Err: "no peer knows where it is"})
	default:
		for _, a := range addrs {
			s.visit(seed.Of(a))
		}
	}
}

func (s *search) probeAll(targets []seed.Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range targets {
		if s.probed[t.Addr] {
			continue
		}
		if len(s.probed) >= maxProbes {
			s.attempts = append(s.attempts, Attempt{Address: t.Addr.String(), Err: "there are too many addresses, so the rest of its name's were not tried"})
			return
		}
		twin := t
		twin.Addr = t.Addr.Twin()
		both := t.Addr.Transport == addr.QUIC && slices.ContainsFunc(targets, func(o seed.Target) bool { return o.Addr == twin.Addr })
		s.probed[t.Addr] = true
		if both {
			s.probed[twin.Addr] = true
		}
		// A long list is spread over half a second at most.
		wait := max(time.Until(s.nextSlot), 0)
		s.nextSlot = time.Now().Add(wait + min(probeStagger, 500*time.Millisecond/time.Duration(max(len(targets), len(s.goal.Seeds)))))
		s.wg.Go(func() {
			if !s.sleep(wait) {
				s.untried(t.Addr.String())
				return
			}
			failed, answered := make(chan struct{}), make(chan struct{})
			if both {
				s.wg.Go(func() { s.fallBack(twin, failed, answered) })
			}
			if s.probe(t) {
				close(answered)
			} else {
				close(failed)
			}
		})
	}
}

// fallBack tries TCP if QUIC at the same place fails or is slow.
func (s *search) fallBack(t seed.Target, failed, answered <-chan struct{}) {
	select {
	case <-answered:
	case <-s.ctx.Done():
	case <-failed:
		s.probe(t)
	case <-time.After(quicHeadStart):
		s.probe(t)
	}
}

// probe reports whether any node answered.
func (s *search) probe(t seed.Target) bool {
	if !s.turn(t.Addr.String()) {
		return false
	}
	defer s.done()
	outcome := s.actor.dial(s.ctx, t.Addr, false, func(id peer.ID) error {
		// An address is probed once, whichever of several seeds led there first.
		named := id == t.ID || slices.ContainsFunc(s.goal.Seeds, func(each seed.Seed) bool { return each.ID == id })
		switch {
		case t.ID != "" && !named, len(s.goal.IDs) > 0 && !slices.Contains(s.goal.IDs, id):
			return errNotWanted
		case !named && len(s.goal.IDs) == 0:
			return s.actor.Vet(id, t.Addr)
		}
		return nil
	})
	attempt := Attempt{Address: t.Addr.String(), Peer: outcome.Peer, Err: outcome.Reason}
	switch outcome.Cause {
	case link.Self:
		attempt.Err = "this node answers there"
	case link.None:
		s.actor.Send(proved{t, outcome.Peer})
	}
	s.note(attempt)
	if attempt.Err == "" {
		s.reach(attempt)
	}
	return outcome.Peer != ""
}

// proved records an address, and its name, that Connect found a node at.
type proved struct {
	target seed.Target
	id     peer.ID
}

func (e proved) apply(m *Machine) {
	if l := m.linkTo(e.id); l != nil && !l.Plain {
		if name := e.target.Name; !name.IsZero() {
			m.book.Succeed(e.id, name, addrbook.FromObserved, m.now)
		}
		m.credit(e.id, e.target.Addr, true)
	}
}

func (s *search) note(attempt Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reached) < s.goal.Need {
		s.attempts = append(s.attempts, attempt)
	}
}

func (s *search) reach(attempt Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.reached, func(r Attempt) bool { return r.Peer == attempt.Peer }) {
		s.reached = append(s.reached, attempt)
	}
	if len(s.reached) >= s.goal.Need {
		s.cancel()
	}
}

func (s *search) has(id peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.reached, func(r Attempt) bool { return r.Peer == id })
}

// turn waits for room for an errand, and reports whether the search goes on. If
// so, done must follow.
func (s *search) turn(address string) bool {
	if s.errands.Acquire(s.ctx, 1) == nil {
		if s.actor.errands.Acquire(s.ctx, 1) == nil {
			return true
		}
		s.errands.Release(1)
	}
	s.untried(address)
	return false
}

func (s *search) done() {
	s.actor.errands.Release(1)
	s.errands.Release(1)
}

func (s *search) untried(address string) {
	s.note(Attempt{Address: address, Err: "the time ran out before its turn came"})
}

// sleep waits, and reports whether the search goes on.
func (s *search) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
	return s.ctx.Err() == nil
}
