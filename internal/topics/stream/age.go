package stream

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// What a ledger remembers of messages that have gone.
const (
	// MaxEpochs is how many of a publisher's epochs are remembered one by one
	// after their messages have gone. Older ones collapse into its floor.
	MaxEpochs = 64
	// MaxPublishers bounds the publishers, most of which are then only a floor.
	MaxPublishers = 4 * MaxStreams
	// AnnounceFor is how long after a publisher's last message was dropped a
	// returning peer is still told what it missed.
	AnnounceFor = 3 * 24 * time.Hour
	// RememberFor is how long a publisher is remembered once no message of its
	// is retained and no peer speaks of it. It exceeds AnnounceFor, so two nodes
	// cannot keep reminding each other.
	RememberFor = 7 * 24 * time.Hour

	crowded = MaxStreams * 3 / 4
)

// Backdate records a peer's word on how long a publisher has been silent, before
// a gap of that publisher's is taken. The gap is then passed on for the rest of
// AnnounceFor. If each node counted from zero, a cluster whose nodes come and go
// would pass it on for ever.
func (l *Ledger) Backdate(publisher peer.ID, silent time.Duration) {
	known := l.publishers[publisher] != nil
	p := l.publisher(publisher)
	if !known || silent < p.Silent {
		l.setSilent(p, silent)
	}
}

func (l *Ledger) setSilent(p *Publisher, silent time.Duration) {
	wasAnnounced := p.Silent < AnnounceFor
	isAnnounced := silent < AnnounceFor
	p.Silent = silent
	if wasAnnounced != isAnnounced && len(p.Epochs) > 0 {
		l.withdraw()
	}
}

// Age lets time pass, collapses old epochs and forgets departed publishers.
// spoken says whether a peer still announces a publisher. A stream with a
// message in the log is never forgotten, nor is own, the one being written.
func (l *Ledger) Age(elapsed time.Duration, own ID, spoken func(peer.ID) bool) {
	var idle []*Publisher
	for _, p := range l.publishers {
		l.collapse(p, MaxEpochs, own)
		writing := p.ID == own.Publisher && own.Epoch != 0
		if p.retained() || writing {
			continue
		}
		l.setSilent(p, p.Silent+elapsed)
		p.Unheard += elapsed
		if spoken(p.ID) {
			p.Unheard = 0
		}
		if p.Unheard >= RememberFor {
			l.forget(p)
		} else {
			idle = append(idle, p)
		}
	}
	if len(l.streams) > crowded || len(l.publishers) > MaxPublishers {
		l.makeRoom(idle, own)
	}
	// A peer keeps the head of a collapsed epoch until it gets a whole list, and
	// accepts only so many heads. Until then the head does no harm: it is all holes.
	if l.collapsed > 0 && l.collapsed+len(l.streams) > crowded {
		l.withdraw()
	}
}

// makeRoom shrinks the publishers that have been silent for longest to a floor,
// so that those whose messages have all expired cannot keep a new one out.
func (l *Ledger) makeRoom(idle []*Publisher, own ID) {
	slices.SortFunc(idle, func(a, b *Publisher) int {
		return cmp.Or(cmp.Compare(b.Silent, a.Silent), cmp.Compare(a.ID, b.ID))
	})
	for _, p := range idle {
		if len(l.publishers) > MaxPublishers {
			l.forget(p)
		} else if len(l.streams) > crowded {
			l.collapse(p, 0, own)
		}
	}
	// Publishers that are still active may have many expired epochs each.
	if l.Room() == 0 {
		for _, p := range l.publishers {
			l.collapse(p, 1, own)
		}
	}
}

// collapse moves a publisher's expired epochs into its floor, until keep are
// left. It takes them in order of arrival, so that the floor never passes over
// an epoch that arrived in order and is still wanted.
func (l *Ledger) collapse(p *Publisher, keep int, own ID) {
	for len(p.Epochs) > keep && !p.Epochs[0].retained() && p.Epochs[0].ID != own {
		s := p.Epochs[0]
		if s.Epoch >= p.Floor {
			p.Floor = s.Epoch
			p.FloorLast = s.Last
		}
		p.Epochs = slices.Delete(p.Epochs, 0, 1)
		l.remove(s)
		l.collapsed++
	}
}

func (l *Ledger) forget(p *Publisher) {
	for _, s := range p.Epochs {
		l.remove(s)
		l.collapsed++
	}
	delete(l.publishers, p.ID)
}

func (l *Ledger) remove(s *State) {
	l.changes.Remove(s.change)
	delete(l.streams, s.ID)
	delete(l.wanting, s.ID)
	delete(l.unsynced, s.ID)
}
