package topic

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/store"
	"github.com/muster/muster/internal/topics/stream"
)

// Counts counts a topic's messages since the node started.
type Counts struct {
	Published, Received, Rejected, Forged uint64
	Gaps, Missed                          uint64
}

// Stats describes a topic.
type Stats struct {
	Name      string
	Plain     bool
	Followers []peer.ID // connected peers that follow it
	Lag       uint64    // messages that peers have and this node has not
	Waiting   bool      // for a message that no connected peer holds
	Bytes     int64
	Retained  uint64
	Full      bool // no room for another stream
	Stalls    []replicator.Stall
	Declined  []replicator.Decline
	Forks     []stream.Position
	Disk      store.Health
	Counts
}

// Stats describes the topic. It never waits for the disk.
func (t *Topic) Stats() Stats {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	now := t.monitor.Now()
	s := Stats{Name: t.name, Plain: t.plain, Counts: t.counts}
	if t.store == nil {
		s.Disk.Failing = t.openErr
		if t.openErr == nil {
			s.Disk.Waiting = now.Sub(t.followedAt)
		}
		return s
	}
	s.Followers = t.replicator.Followers()
	s.Lag = t.replicator.Lag()
	s.Waiting = t.replicator.Waiting()
	s.Stalls = t.replicator.Stalls(now)
	s.Declined = t.replicator.Declined(now)
	s.Forks = t.replicator.Forks()
	s.Bytes = t.store.Bytes()
	s.Retained = t.store.End() - t.store.First()
	s.Full = t.store.Ledger().Room() == 0
	s.Disk = t.store.Health()
	if errors.Is(s.Disk.Failing, syscall.ENOSPC) {
		s.Disk.Failing = storageError(s.Disk.Failing)
	}
	return s
}

// State returns how far the log has got with a stream. It is zero for a stream
// that the log does not know, and while the log is not open.
func (t *Topic) State(id stream.ID) stream.State {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.store == nil || t.store.Ledger().Get(id) == nil {
		return stream.State{}
	}
	return *t.store.Ledger().Get(id)
}

func (t *Topic) caughtUp() bool {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	// The policy may have just let in a publisher, whose messages are then missing.
	if t.isOpen() && t.followPolicy() {
		t.step()
	}
	return t.isOpen() && t.met && t.replicator.CaughtUp(t.monitor.Now())
}

// checkStalls works out whether the topic is missing messages and is not getting
// them. A peer that says nothing is no such stall, unless a gap waits on it.
func (t *Topic) checkStalls() {
	stalls := t.replicator.Stalls(t.monitor.Now())
	why := ""
	if i := slices.IndexFunc(stalls, func(s replicator.Stall) bool { return s.Publisher != "" }); i >= 0 {
		why = fmt.Sprintf("is missing messages from %s, and has got none for over %s", stalls[i].Publisher, replicator.StallAfter)
	}
	if why != t.stalled {
		t.stalled = why
		t.cfg.OnStall()
	}
}

func (t *Topic) whyStalled() string {
	t.monitor.Lock()
	defer t.monitor.Unlock()
	if t.openErr != nil && t.kept {
		return "cannot open its log"
	}
	return t.stalled
}

func (t *Topic) countGap(id stream.ID, r stream.Range, why string) {
	t.counts.Gaps++
	t.counts.Missed += r.Len()
	// What went before a node first heard a publisher is no loss of its own.
	if t.store.Heard(id.Publisher) {
		t.trouble(TroubleGap, "messages %d to %d from %s %s", r.First, r.Last, id.Publisher, why)
	}
}
