package directory

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/wire"
)

const (
	// announceAfter is how long the stamp of another's record waits. By then the writer's
	// own push has reached its neighbours, so they do not pull what is already on its way.
	announceAfter = 20 * time.Millisecond
	// maxNews bounds the log. A session that falls further behind sends a summary instead.
	maxNews = 8192
)

// newsLog lists the records that have lately won their slots. Each session has a position
// in it, so nothing is queued for a peer.
type newsLog struct {
	items []newsItem
	first uint64 // the position of items[0]
	// Sessions send what lies before released. The rest follows at releaseAt.
	released  uint64
	releaseAt time.Time
}

type newsItem struct {
	stamp record.Stamp
	from  *session // nil for this node's own write
}

func (l *newsLog) end() uint64 { return l.first + uint64(len(l.items)) }

func (l *newsLog) dropBefore(position uint64) {
	l.items = slices.Clone(l.items[position-l.first:])
	l.first = position
	l.released = max(l.released, position)
}

func (d *Directory) addNews(r *record.Record, from origin) {
	// Graves travel only in rounds, where they come after the values that they depend on.
	if from.quiet || r.Slot.Kind() == record.KindGraves {
		return
	}
	l := &d.news
	if len(l.items) == maxNews {
		l.dropBefore(l.first + maxNews/4)
	}
	l.items = append(l.items, newsItem{stamp: r.Stamp, from: from.session})
	if from.session == nil {
		d.releaseNews()
		return
	}
	at := d.monitor.Now().Add(announceAfter)
	if r.Slot.Kind() == record.KindLinks {
		at = at.Add(d.linksDelay())
	}
	if l.releaseAt.IsZero() || at.Before(l.releaseAt) {
		l.releaseAt = at
	}
}

// linksDelay is the further wait of links. In a large cluster they are most of the news, since
// each restart changes those of some 30 members, and sending many in one frame is much cheaper.
func (d *Directory) linksDelay() time.Duration {
	return min(time.Duration(d.members.roster.Len())*4*time.Millisecond, 400*time.Millisecond)
}

func (d *Directory) announceNews() {
	if !d.news.releaseAt.IsZero() && d.due(d.news.releaseAt) {
		d.releaseNews()
	}
}

// releaseNews lets the sessions send all the news, and frees what they have all sent.
func (d *Directory) releaseNews() {
	l := &d.news
	sent := l.end()
	for _, s := range d.sessions {
		sent = min(sent, max(s.newsAt, l.first))
		s.wake.Fire()
	}
	// Copying only what has at least halved keeps the cost of each item constant.
	if 2*(sent-l.first) >= uint64(len(l.items)) {
		l.dropBefore(sent)
	}
	l.released = l.end()
	l.releaseAt = time.Time{}
}

// addNews adds to a frame the news that the peer has not had, as far as there is room.
func (s *session) addNews(frame *wire.Exchange, room int) {
	l := &s.directory.news
	if s.newsAt < l.first {
		s.newsAt = l.first
		s.sendSummary()
	}
	for ; s.newsAt < l.released && room > 0; s.newsAt++ {
		item := l.items[s.newsAt-l.first]
		r := s.directory.table.Get(item.stamp.Slot)
		switch {
		case r == nil || r.Stamp != item.stamp:
			// The record has lost its slot since, and the winner has an item of its own.
		case item.from == nil:
			frame.Records = append(frame.Records, r.Raw)
			room -= len(r.Raw)
		case item.from != s && r.Writer != s.peer && !linksTo(r, s.peer):
			frame.Stamps = r.Append(frame.Stamps)
			room -= record.StampBytes
		}
	}
}

// linksTo reports whether r is a list of links with id in it. That member gets the record from its
// writer, and needs no stamp. In a full mesh, every node would otherwise send one to every other.
// If the link has broken meanwhile, the writer makes a new list without it, which is announced.
func linksTo(r *record.Record, id peer.ID) bool {
	links, isLinks := r.Content.(record.Links)
	return isLinks && links.Has(record.Shorten(id))
}
