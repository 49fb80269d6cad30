package membership

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/addrbook"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/seed"
)

// probeAll schedules a probe of each target that this search has not yet tried.
func (s *search) probeAll(targets []seed.Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range targets {
		// A fallback is probed along with its twin.
		isTwin := func(other seed.Target) bool { return other.Addr == t.Addr.Twin() }
		withFallback := t.Addr.Transport != addr.Circuit && slices.ContainsFunc(targets, isTwin)
		if s.probed[t.Addr] || withFallback && t.Addr.IsFallback(s.actor.preferred) {
			continue
		}
		if len(s.probed) >= maxProbes {
			s.attempts = append(s.attempts, Attempt{
				Address: t.Addr.String(),
				Err:     "there are too many addresses, so the rest of its name's were not tried",
			})
			return
		}
		s.probed[t.Addr] = true
		if withFallback {
			s.probed[t.Addr.Twin()] = true
		}

		count := max(len(targets), len(s.goal.Seeds))
		gap := min(probeStagger, probeSpread/time.Duration(count))
		wait := max(time.Until(s.nextSlot), 0)
		s.nextSlot = time.Now().Add(wait + gap)
		s.wg.Go(func() { s.probeAfter(wait, t, withFallback) })
	}
}

func (s *search) probeAfter(wait time.Duration, t seed.Target, withFallback bool) {
	if !s.sleep(wait) {
		s.noteUntried(t.Addr.String())
		return
	}
	failed := make(chan struct{})
	answered := make(chan struct{})
	if withFallback {
		twin := t
		twin.Addr = t.Addr.Twin()
		s.wg.Go(func() { s.fallBack(twin, failed, answered) })
	}
	if s.probe(t) {
		close(answered)
	} else {
		close(failed)
	}
}

// fallBack probes a target if its twin fails or is slow.
func (s *search) fallBack(t seed.Target, failed, answered <-chan struct{}) {
	select {
	case <-answered:
	case <-s.ctx.Done():
	case <-failed:
		s.probe(t)
	case <-time.After(minHeadStart):
		s.probe(t)
	}
}

// probe dials a target, and reports whether any node answered.
func (s *search) probe(t seed.Target) bool {
	if !s.acquire(t.Addr.String()) {
		return false
	}
	defer s.release()
	vet := func(id peer.ID) error { return s.vet(t, id) }
	outcome := s.actor.dial(s.ctx, t.Addr, false, vet)

	attempt := Attempt{Address: t.Addr.String(), Peer: outcome.Peer, Err: outcome.Reason}
	switch outcome.Cause {
	case link.Self:
		attempt.Err = "this node answers there"
	case link.None:
		s.actor.Send(probeSucceeded{target: t, id: outcome.Peer})
	}
	s.noteAttempt(attempt)
	if attempt.Err == "" {
		s.noteReached(attempt)
	}
	return outcome.Peer != ""
}

var errNotWanted = errors.New("not one of the wanted IDs")

// vet says why the node that answered at t must be refused, or returns nil.
func (s *search) vet(t seed.Target, id peer.ID) error {
	// Several seeds may name different IDs at one address. The address is probed
	// only once, for the first of them, so an ID that any seed names will do.
	namesID := func(each seed.Seed) bool { return each.ID == id }
	named := id == t.ID || slices.ContainsFunc(s.goal.Seeds, namesID)
	hasIDs := len(s.goal.IDs) > 0
	switch {
	case t.ID != "" && !named:
		return errNotWanted
	case hasIDs && !slices.Contains(s.goal.IDs, id):
		return errNotWanted
	case !hasIDs && !named:
		// The caller did not say whom it expects, so the usual rules of trust apply.
		return s.actor.Vet(id, t.Addr)
	}
	return nil
}

// probeSucceeded is the event that Connect found a node at a target. It puts the
// address, and the name that led to it, in the book.
type probeSucceeded struct {
	target seed.Target
	id     peer.ID
}

func (e probeSucceeded) apply(m *Machine) {
	l := m.linkTo(e.id)
	if l == nil || l.Plain {
		return
	}
	if name := e.target.Name; !name.IsZero() {
		m.book.Succeed(e.id, name, addrbook.FromObserved, m.now)
	}
	m.recordSuccess(e.id, e.target.Addr, true)
}
