package stream

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The bounds of a ledger.
const (
	// MaxEpochs is how many of a publisher's epochs are remembered one by one
	// after their messages have gone. Older ones collapse into its floor.
	MaxEpochs = 64
	// MaxStreams bounds the streams of one topic.
	MaxStreams = 16384
	// MaxHoles bounds the holes in a head that is sent.
	MaxHoles = 64
	// AnnounceFor is how long after a publisher's last message was dropped a
	// returning peer is still told what it missed.
	AnnounceFor = 3 * 24 * time.Hour
	// RememberFor is how long a publisher is remembered once no message of its
	// is retained and no peer speaks of it. It exceeds AnnounceFor, so two nodes
	// cannot keep reminding each other.
	RememberFor = 7 * 24 * time.Hour
)

// State is how far a node has got with one stream. Every number up to Last has
// been delivered, as a message or in a gap.
type State struct {
	Head
	Dropped uint64 // retention has taken everything up to here
	version uint64
}

func (s *State) retained() bool { return s.Dropped < s.Last }

// Publisher is what is remembered of one publisher. Its times count only while
// the node runs, so no clock can make it forget early.
type Publisher struct {
	ID     peer.ID
	Floor  uint64   // nothing is taken from an unknown epoch at or below this
	Epochs []*State // in order of arrival
	// Silent is since its last message was dropped, and Unheard since that or
	// since a peer last spoke of it.
	Silent, Unheard time.Duration
}

func (p *Publisher) retained() bool { return slices.ContainsFunc(p.Epochs, (*State).retained) }

// Ledger is the state of every stream of one topic. The zero Ledger is empty.
type Ledger struct {
	publishers map[peer.ID]*Publisher
	streams    map[ID]*State
	version    uint64
	withdrawn  uint64
}

// Get returns the state of a stream, or nil. The caller must not change it.
func (l *Ledger) Get(id ID) *State { return l.streams[id] }

// Last returns the last number taken from a stream.
func (l *Ledger) Last(id ID) uint64 {
	if s := l.streams[id]; s != nil {
		return s.Last
	}
	return 0
}

// Knows reports whether anything was ever taken from a publisher.
func (l *Ledger) Knows(publisher peer.ID) bool { return l.publishers[publisher] != nil }

// Heard reports whether a message of a publisher's, and not just a gap, was taken
// in the last days.
func (l *Ledger) Heard(publisher peer.ID) bool {
	p := l.publishers[publisher]
	return p != nil && p.Silent < AnnounceFor
}

// Newest returns the highest epoch known of a publisher, or 0.
func (l *Ledger) Newest(publisher peer.ID) (epoch uint64) {
	if p := l.publishers[publisher]; p != nil {
		epoch = p.Floor
		for _, s := range p.Epochs {
			epoch = max(epoch, s.Epoch)
		}
	}
	return epoch
}

// Closed reports whether nothing may be taken from a stream: it is below its
// publisher's floor and nobody says that it is fresh, or the ledger is full.
func (l *Ledger) Closed(id ID, fresh bool) bool {
	if l.streams[id] != nil {
		return false
	}
	p := l.publishers[id.Publisher]
	return l.Full() || p != nil && id.Epoch <= p.Floor && !fresh
}

// Full reports whether there is no room for another stream.
func (l *Ledger) Full() bool { return len(l.streams) >= MaxStreams }

// Take records that r was delivered: as messages, or else as a gap. A seal, if
// given, must reach at least to the end of r.
func (l *Ledger) Take(id ID, r Range, messages bool, seal []byte) {
	s := l.touch(id)
	if r.First > s.Last+1 {
		s.punch(Range{s.Last + 1, r.First - 1})
	}
	if messages {
		p := l.publishers[id.Publisher]
		if p.Silent >= AnnounceFor && len(p.Epochs) > 1 {
			l.withdrawn++ // its other heads are to be sent again
		}
		p.Silent, p.Unheard = 0, 0
	} else {
		s.punch(r)
	}
	s.Last = max(s.Last, r.Last)
	if seal != nil {
		s.Seal = seal
	}
}

// Drop records that retention has taken a stream up to last.
func (l *Ledger) Drop(id ID, last uint64) {
	s := l.touch(id)
	s.Dropped, s.Last = max(s.Dropped, last), max(s.Last, last)
	s.punch(Range{1, s.Dropped})
}

// Damage records that r cannot be read, and Mend that it can again.
func (l *Ledger) Damage(id ID, r Range) { l.touch(id).punch(r) }

// Mend undoes Damage.
func (l *Ledger) Mend(id ID, r Range) { l.touch(id).fill(r) }

// SetSeal gives a stream's seal, after a restart.
func (l *Ledger) SetSeal(id ID, seal []byte) { l.touch(id).Seal = seal }

func (l *Ledger) touch(id ID) *State {
	s := l.streams[id]
	if s == nil {
		p := l.publishers[id.Publisher]
		if p == nil {
			// One that is known only by a gap is not passed on.
			p = &Publisher{ID: id.Publisher, Silent: AnnounceFor}
			l.Restore(p)
		}
		s = &State{Head: Head{ID: id, Fresh: id.Epoch <= p.Floor}}
		p.Epochs = append(p.Epochs, s)
		l.streams[id] = s
	}
	l.version++
	s.version = l.version
	return s
}

// Restore adds a publisher that Publishers once returned.
func (l *Ledger) Restore(p *Publisher) {
	if l.publishers == nil {
		l.publishers, l.streams = map[peer.ID]*Publisher{}, map[ID]*State{}
	}
	l.version++
	l.publishers[p.ID] = p
	for _, s := range p.Epochs {
		s.version, l.streams[s.ID] = l.version, s
	}
}

// Publishers returns every publisher, by ID. The caller must not change them.
func (l *Ledger) Publishers() []*Publisher {
	return slices.SortedFunc(maps.Values(l.publishers), func(a, b *Publisher) int { return cmp.Compare(a.ID, b.ID) })
}

// Mark is a point in a ledger's history. The zero Mark is before all of it.
type Mark struct{ version, withdrawn uint64 }

// ChangedSince reports whether Since would have anything new.
func (l *Ledger) ChangedSince(mark Mark) bool { return mark != l.mark() }

func (l *Ledger) mark() Mark { return Mark{l.version, l.withdrawn + 1} }

// Since returns the heads that have changed since a mark, in order, and the new
// mark. If all is set, they are all the heads, and replace what was sent before.
func (l *Ledger) Since(mark Mark) (heads []Head, all bool, now Mark) {
	now = l.mark()
	if all = mark.withdrawn != now.withdrawn; !all && mark == now {
		return nil, false, now
	}
	for _, s := range l.streams {
		if s.Last == 0 || !all && s.version <= mark.version || l.publishers[s.Publisher].Silent >= AnnounceFor {
			continue
		}
		head := s.Head
		if extra := len(head.Holes) - MaxHoles; extra > 0 {
			head.Holes = slices.Concat([]Range{{head.Holes[0].First, head.Holes[extra].Last}}, head.Holes[extra+1:])
		}
		if len(head.Holes) == 0 {
			head.Seal = nil
		}
		heads = append(heads, head)
	}
	slices.SortFunc(heads, func(a, b Head) int { return a.Compare(b.ID) })
	return heads, all, now
}

// Age lets time pass, collapses old epochs and forgets departed publishers.
// spoken says whether a peer still announces a publisher. A stream with a
// message in the log is never forgotten, nor is own, the one being written.
func (l *Ledger) Age(elapsed time.Duration, own ID, spoken func(peer.ID) bool) {
	var idle []*Publisher
	for _, p := range l.publishers {
		l.collapse(p, own)
		if p.retained() || p.ID == own.Publisher && own.Epoch != 0 {
			continue
		}
		if p.Silent < AnnounceFor && p.Silent+elapsed >= AnnounceFor {
			l.withdrawn++
		}
		p.Silent, p.Unheard = p.Silent+elapsed, p.Unheard+elapsed
		if spoken(p.ID) {
			p.Unheard = 0
		}
		if p.Unheard >= RememberFor {
			l.forget(p)
		} else if p.Unheard > 0 {
			idle = append(idle, p)
		}
	}
	if len(l.streams) > MaxStreams*3/4 {
		slices.SortFunc(idle, func(a, b *Publisher) int { return cmp.Or(cmp.Compare(b.Unheard, a.Unheard), cmp.Compare(a.ID, b.ID)) })
		for ; len(idle) > 0 && len(l.streams) > MaxStreams*3/4; idle = idle[1:] {
			l.forget(idle[0])
		}
	}
}

func (l *Ledger) collapse(p *Publisher, own ID) {
	// Only from the front, so that the floor never passes over an epoch that
	// arrived in order and is still wanted.
	for len(p.Epochs) > MaxEpochs && !p.Epochs[0].retained() && p.Epochs[0].ID != own {
		p.Floor = max(p.Floor, p.Epochs[0].Epoch)
		delete(l.streams, p.Epochs[0].ID)
		p.Epochs = slices.Delete(p.Epochs, 0, 1)
		l.withdrawn++
	}
}

func (l *Ledger) forget(p *Publisher) {
	for _, s := range p.Epochs {
		delete(l.streams, s.ID)
	}
	delete(l.publishers, p.ID)
	l.withdrawn++
}
