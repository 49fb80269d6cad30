package stream

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// MaxStreams bounds the streams of one topic.
const MaxStreams = 16384

// State is how far a node has got with one stream. Every number up to Last has
// its place in the log, as a message or in a gap.
type State struct {
	Head
	// Dropped is how far retention has taken the stream.
	Dropped uint64
	// Wanted is the stored messages of which a fresh copy is needed. Those that
	// are surely damaged are holes too. Those whose reading only failed are not.
	Wanted Ranges

	lastMessage uint64 // the last number that came as a message, and not in a gap
	lateFrom    uint64 // the first that came after a later epoch, or 0
	change      *list.Element
	version     uint64
}

// Late reports whether a message came after one of its publisher's later epochs.
func (s *State) Late(seq uint64) bool { return s.lateFrom != 0 && seq >= s.lateFrom }

// retained reports whether the log still has a message of the stream.
func (s *State) retained() bool { return s.lastMessage > s.Dropped }

// Publisher is what is remembered of one publisher.
type Publisher struct {
	ID     peer.ID
	Epochs []*State // in order of arrival
	// Floor stands for the epochs that are no longer remembered one by one: it is
	// the highest of them. Nothing is taken from an unknown epoch below it.
	// FloorLast is how far that epoch had got, so that it can go on; 0 is unknown.
	Floor, FloorLast uint64
	// Silent is the time since its last message was dropped. Unheard is the same,
	// or the time since a peer last spoke of it if that is less. Both count only
	// while the node runs, so no clock can make it forget early.
	Silent, Unheard time.Duration
	// GapsOnly is set if this node has never had a message of the publisher.
	GapsOnly bool

	newest uint64 // the highest epoch from which anything was taken
}

func (p *Publisher) retained() bool { return slices.ContainsFunc(p.Epochs, (*State).retained) }

// Ledger is the state of every stream of one topic. The zero Ledger is empty.
// Only the topic's store changes it; the others get a View.
type Ledger struct {
	publishers map[peer.ID]*Publisher
	streams    map[ID]*State
	wanting    map[ID]*State // those with something Wanted
	unsynced   map[ID]*State // those with Synced below Last

	changes   list.List // of every *State, the most recently changed last
	version   uint64
	withdrawn uint64 // counts the times that peers needed a whole new list of heads
	collapsed int    // epochs that have gone into a floor since the last such time
}

// View is a Ledger for those who only read it.
type View interface {
	Get(ID) *State
	Last(ID) uint64
	Newest(peer.ID) uint64
	Epochs(peer.ID) int
	Oldest(peer.ID) (Position, bool)
	Closed(id ID, fresh bool) bool
	Room() int
	Publishers() []*Publisher
	Wanting() []*State
	ChangedSince(Mark) bool
	Since(Mark) (heads []Head, all bool, now Mark)
	Head(ID) (Head, bool)
}

// Get returns the state of a stream, or nil. The caller must not change it.
func (l *Ledger) Get(id ID) *State { return l.streams[id] }

// Last returns the last number taken from a stream.
func (l *Ledger) Last(id ID) uint64 {
	if s := l.streams[id]; s != nil {
		return s.Last
	}
	if p := l.publishers[id.Publisher]; p != nil && p.Floor == id.Epoch {
		return p.FloorLast
	}
	return 0
}

// Heard reports whether a message of a publisher's was ever taken, and not just gaps.
func (l *Ledger) Heard(publisher peer.ID) bool {
	p := l.publishers[publisher]
	return p != nil && !p.GapsOnly
}

// Newest returns the highest epoch from which anything of a publisher's was taken, or 0.
func (l *Ledger) Newest(publisher peer.ID) uint64 {
	if p := l.publishers[publisher]; p != nil {
		return p.newest
	}
	return 0
}

// Epochs counts the streams of a publisher's that are remembered one by one.
func (l *Ledger) Epochs(publisher peer.ID) int {
	if p := l.publishers[publisher]; p != nil {
		return len(p.Epochs)
	}
	return 0
}

// Oldest returns where retention has got to in the first of a publisher's epochs that has messages left.
func (l *Ledger) Oldest(publisher peer.ID) (Position, bool) {
	if p := l.publishers[publisher]; p != nil {
		if i := slices.IndexFunc(p.Epochs, (*State).retained); i >= 0 {
			return Position{ID: p.Epochs[i].ID, Seq: p.Epochs[i].Dropped + 1}, true
		}
	}
	return Position{}, false
}

// Closed reports whether a stream lies under its publisher's floor, so that to
// take from it might repeat messages. fresh is the publisher's own word that it
// is writing the stream now, as it would after a wipe with its clock behind.
func (l *Ledger) Closed(id ID, fresh bool) bool {
	p := l.publishers[id.Publisher]
	known := l.streams[id] != nil || l.Last(id) > 0
	return !known && !fresh && p != nil && id.Epoch <= p.Floor
}

// Room returns how many more streams of peers fit. One place is kept for the
// stream of this node.
func (l *Ledger) Room() int { return max(MaxStreams-1-len(l.streams), 0) }

// Publishers returns every publisher, by ID. The caller must not change them.
func (l *Ledger) Publishers() []*Publisher {
	return slices.SortedFunc(maps.Values(l.publishers), func(a, b *Publisher) int { return cmp.Compare(a.ID, b.ID) })
}

// Wanting returns the streams that have something Wanted, in order.
func (l *Ledger) Wanting() []*State {
	if len(l.wanting) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(l.wanting), func(a, b *State) int { return a.Compare(b.ID) })
}

// Unsynced returns the end of each stream that has grown since it was synced.
func (l *Ledger) Unsynced() []Position {
	var ends []Position
	for id, s := range l.unsynced {
		ends = append(ends, Position{id, s.Last})
	}
	return ends
}

// Take records that the messages r are in the log. A seal, if given, must reach
// at least to the end of r.
func (l *Ledger) Take(id ID, r Range, seal []byte) {
	s, p := l.extend(id, r, seal)
	s.lastMessage = max(s.lastMessage, r.Last)
	p.GapsOnly = false
	p.Unheard = 0
	l.setSilent(p, 0)
}

// TakeGap records that r has been given up.
func (l *Ledger) TakeGap(id ID, r Range, seal []byte) {
	s, _ := l.extend(id, r, seal)
	s.Holes = s.Holes.With(r)
}

func (l *Ledger) extend(id ID, r Range, seal []byte) (*State, *Publisher) {
	s := l.open(id)
	p := l.publishers[id.Publisher]
	if r.First > s.Last+1 {
		s.Holes = s.Holes.With(Range{First: s.Last + 1, Last: r.First - 1})
	}
	if id.Epoch < p.newest && s.lateFrom == 0 {
		s.lateFrom = r.First
	}
	p.newest = max(p.newest, id.Epoch)
	if s.Synced >= s.Last {
		l.unsynced[id] = s
	}
	s.Last = max(s.Last, r.Last)
	if seal != nil {
		s.Seal = seal
	}
	l.changed(s)
	return s, p
}

// open returns the state of a stream, which it adds if need be.
func (l *Ledger) open(id ID) *State {
	if s := l.streams[id]; s != nil {
		return s
	}
	p := l.publisher(id.Publisher)
	s := NewState(id, l.Last(id), nil)
	p.Epochs = append(p.Epochs, s)
	l.streams[id] = s
	return s
}

func (l *Ledger) publisher(id peer.ID) *Publisher {
	if l.publishers[id] == nil {
		l.Restore(&Publisher{ID: id, GapsOnly: true})
	}
	return l.publishers[id]
}

// NewState returns the state of a stream that retention has taken up to dropped,
// and that has got no further.
func NewState(id ID, dropped uint64, seal []byte) *State {
	s := &State{Head: Head{ID: id, Last: dropped, Synced: dropped, Seal: seal}, Dropped: dropped}
	if dropped > 0 {
		s.Holes = Ranges{{First: 1, Last: dropped}}
	}
	return s
}

// Restore adds a publisher that was saved, with epochs from NewState.
func (l *Ledger) Restore(p *Publisher) {
	if l.publishers == nil {
		l.publishers = map[peer.ID]*Publisher{}
		l.streams = map[ID]*State{}
		l.wanting = map[ID]*State{}
		l.unsynced = map[ID]*State{}
	}
	l.publishers[p.ID] = p
	p.newest = p.Floor
	for _, s := range p.Epochs {
		l.streams[s.ID] = s
		l.changed(s)
		if s.Last > 0 {
			p.newest = max(p.newest, s.Epoch)
		}
	}
}

// update changes a stream, unless it has gone into a floor meanwhile.
func (l *Ledger) update(id ID, change func(*State)) {
	s := l.streams[id]
	if s == nil {
		return
	}
	change(s)
	if s.Dropped > 0 {
		s.Holes = s.Holes.With(Range{First: 1, Last: s.Dropped})
		s.Wanted = s.Wanted.Without(Range{First: 1, Last: s.Dropped})
	}
	if len(s.Wanted) > 0 {
		l.wanting[id] = s
	} else {
		delete(l.wanting, id)
	}
	if s.Synced >= s.Last {
		delete(l.unsynced, id)
	}
	l.changed(s)
}

// Drop records that retention has taken a stream up to last.
func (l *Ledger) Drop(id ID, last uint64) {
	l.update(id, func(s *State) { s.Dropped = max(s.Dropped, min(last, s.Last)) })
}

// Sync records that a stream is flushed to disk up to a position.
func (l *Ledger) Sync(to Position) {
	l.update(to.ID, func(s *State) { s.Synced = max(s.Synced, min(to.Seq, s.Last)) })
}

// Suspect records that reading r has failed. It still counts as held.
func (l *Ledger) Suspect(id ID, r Range) {
	l.update(id, func(s *State) { s.Wanted = s.Wanted.With(r) })
}

// Damage records that the stored bytes of r are wrong, or gone.
func (l *Ledger) Damage(id ID, r Range) {
	l.update(id, func(s *State) {
		s.Wanted = s.Wanted.With(r)
		s.Holes = s.Holes.With(r)
	})
}

// Mend undoes Suspect and Damage.
func (l *Ledger) Mend(id ID, r Range) {
	l.update(id, func(s *State) {
		s.Wanted = s.Wanted.Without(r)
		s.Holes = s.Holes.Without(r)
	})
}

// SetSeal gives a stream's seal, which was read back from the log.
func (l *Ledger) SetSeal(id ID, seal []byte) {
	l.update(id, func(s *State) { s.Seal = seal })
}
