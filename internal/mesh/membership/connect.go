package membership

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/seed"
)

const (
	// Probes start probeStagger apart, or closer together if the list would
	// otherwise take longer than probeSpread.
	probeStagger = 25 * time.Millisecond
	probeSpread  = 500 * time.Millisecond
	// maxProbes bounds the addresses that one Connect tries, with QUIC and TCP
	// counted apart.
	maxProbes = 2048
	// A task is a dial, a look-up or a Kademlia query. maxTasks bounds those under
	// way for all calls of Connect. One call gets fewer, so that a long one does
	// not hold up a request to a live peer.
	maxTasks        = 256
	maxTasksPerCall = 192
	// holdFor is how long a connection that the application asked for is kept in
	// a mesh that has no need of it.
	holdFor = 10 * time.Minute
)

// Goal says what Connect must reach. It is met when Need peers are connected.
// IDs, if there are any, says which peers count, and Seeds says where to look.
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

// Connect probes each address once, whatever the number of IDs, and returns as
// soon as it has enough. With no seeds it uses the book, and then Kademlia.
func (a *Actor) Connect(ctx context.Context, goal Goal) (reached, attempts []Attempt) {
	s := &search{
		actor:  a,
		goal:   goal,
		probed: map[addr.Addr]bool{},
		tasks:  semaphore.NewWeighted(maxTasksPerCall),
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	defer s.cancel()
	stopWatching := context.AfterFunc(a.ctx, s.cancel)
	defer stopWatching()

	known := s.knownPeers()
	for _, p := range known {
		if p.Link != nil {
			s.noteReached(Attempt{Address: p.Link.Via.String(), Peer: p.ID})
		}
	}
	for _, each := range goal.Seeds {
		s.visit(each)
	}
	if len(goal.Seeds) == 0 {
		s.searchWithoutSeeds(known)
	}
	s.wg.Wait()

	for _, r := range s.reached {
		a.Send(Hold{ID: r.Peer, For: holdFor})
	}
	return s.reached, s.attempts
}

// search is one call of Connect.
type search struct {
	actor  *Actor
	goal   Goal
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	tasks  *semaphore.Weighted

	mu       sync.Mutex
	probed   map[addr.Addr]bool
	nextSlot time.Time // when the next probe may start
	reached  []Attempt
	attempts []Attempt
}

// knownPeers returns the peers in the book that count towards the goal. A goal
// with seeds and no IDs asks who is at those addresses, so none of them counts.
// A goal with neither is met by any peer.
func (s *search) knownPeers() []PeerView {
	var known []PeerView
	s.actor.Ask(func(m *Machine) { known = m.Peers() })
	if len(s.goal.IDs) == 0 && len(s.goal.Seeds) == 0 {
		return known
	}
	return slices.DeleteFunc(known, func(p PeerView) bool { return !slices.Contains(s.goal.IDs, p.ID) })
}

// searchWithoutSeeds tries the addresses in the book, and asks Kademlia for each ID.
func (s *search) searchWithoutSeeds(known []PeerView) {
	for _, p := range known {
		if p.Link != nil {
			continue
		}
		for _, r := range p.Records {
			s.visit(seed.Of(r.Addr))
		}
	}
	for _, id := range s.goal.IDs {
		s.wg.Go(func() {
			inBook := slices.ContainsFunc(known, func(p PeerView) bool { return p.ID == id })
			s.find(id, inBook)
		})
	}
}

// visit resolves a seed if it is a name, and probes its addresses. It does not wait.
func (s *search) visit(each seed.Seed) {
	if each.Literal() {
		s.probeAll(newName(each).targets)
		return
	}
	s.wg.Go(func() {
		if !s.acquire(each.Text) {
			return
		}
		// One name that hangs must not keep the others of an SRV record from being tried.
		progress := func(soFar Resolved) { s.probeAll(s.usable(soFar).Targets) }
		answer := s.usable(s.actor.resolve(s.ctx, each, progress))
		s.release()
		if answer.Err != "" {
			s.noteAttempt(Attempt{Address: each.Text, Err: answer.Err})
		}
		s.probeAll(answer.Targets)
	})
}

// usable returns the part of an answer that may be dialled.
func (s *search) usable(answer Resolved) Resolved {
	if len(s.goal.Seeds) == 0 {
		// The caller gave no seeds, so this name came from a peer.
		s.actor.Ask(func(m *Machine) { answer = m.withoutLoopback(answer) })
	}
	return answer
}

// find asks Kademlia, after the book's addresses have had a head start.
func (s *search) find(id peer.ID, inBook bool) {
	if inBook && !s.sleep(minHeadStart) {
		return
	}
	if s.hasReached(id) {
		return
	}
	if !s.acquire("kademlia") {
		return
	}
	addrs, err := s.actor.env.Network.Find(s.ctx, id)
	s.release()

	// The query itself dials the peer, so it may be connected by now.
	var p PeerView
	s.actor.Ask(func(m *Machine) { p, _ = m.Peer(id) })
	switch {
	case p.Link != nil:
		s.noteReached(Attempt{Address: p.Link.Via.String(), Peer: id})
	case err != nil:
		s.noteAttempt(Attempt{Address: "kademlia", Peer: id, Err: "no peer knows where it is"})
	default:
		for _, a := range addrs {
			s.visit(seed.Of(a))
		}
	}
}

// noteAttempt records an attempt. Once the goal is met, the probes still under way
// are cancelled, and their failures are not worth reporting.
func (s *search) noteAttempt(attempt Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reached) < s.goal.Need {
		s.attempts = append(s.attempts, attempt)
	}
}

// noteReached counts a peer once, and ends the search when there are enough.
func (s *search) noteReached(attempt Attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.reached, func(r Attempt) bool { return r.Peer == attempt.Peer }) {
		s.reached = append(s.reached, attempt)
	}
	if len(s.reached) >= s.goal.Need {
		s.cancel()
	}
}

func (s *search) hasReached(id peer.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.reached, func(r Attempt) bool { return r.Peer == id })
}

// acquire waits for room for one more task, both in this call and in the actor.
// It returns false if the search ends first. Otherwise release must follow.
func (s *search) acquire(address string) bool {
	if err := s.tasks.Acquire(s.ctx, 1); err != nil {
		s.noteUntried(address)
		return false
	}
	if err := s.actor.tasks.Acquire(s.ctx, 1); err != nil {
		s.tasks.Release(1)
		s.noteUntried(address)
		return false
	}
	return true
}

func (s *search) release() {
	s.actor.tasks.Release(1)
	s.tasks.Release(1)
}

func (s *search) noteUntried(address string) {
	s.noteAttempt(Attempt{Address: address, Err: "the time ran out before its turn came"})
}

// sleep waits, and reports whether the search goes on.
func (s *search) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
	return s.ctx.Err() == nil
}
