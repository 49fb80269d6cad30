package directory

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/mesh/link"
)

type neighbour struct {
	link.Neighbour
	short  record.ShortID
	since  time.Time
	listed bool // in this node's links, where it stays for as long as it is connected
	// wasAway is set if it was not alive when it connected. This may be the only way to it.
	wasAway bool

	// For an old one: whether its record has been right, and since when it is not.
	recorded   bool
	wrongSince time.Time
}

// correctAfter is how long the record of an old neighbour must be wrong to be written
// again. The neighbour may have just been upgraded, so that the record is its own and the
// connection is dead. That shows within this time.
const correctAfter = 5 * time.Second

// SetNeighbours gives all the members that this node is connected to, sorted by ID.
// settled says that it has the peers that it needs, and expects no more at once.
func (d *Directory) SetNeighbours(neighbours []link.Neighbour, settled bool) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	m := &d.members
	list := make([]*neighbour, len(neighbours))
	shorts := make([]record.ShortID, len(neighbours))
	for i, each := range neighbours {
		n := m.neighbour(each.ID)
		if n == nil || n.Old != each.Old {
			n = &neighbour{short: record.Shorten(each.ID), since: d.monitor.Now()}
			member, _ := m.roster.Get(n.short)
			n.wasAway = member.State != roster.Alive
		}
		n.Neighbour = each
		list[i] = n
		shorts[i] = n.short
	}
	m.neighbours = list
	m.roster.SetNeighbours(shorts)
	m.stale = true
	d.self.links.stale = true
	d.loading.settled = settled
	d.progress()
	d.poke()
}

func (m *members) neighbour(id peer.ID) *neighbour {
	i, found := slices.BinarySearchFunc(m.neighbours, id, func(n *neighbour, id peer.ID) int { return cmp.Compare(n.ID, id) })
	if !found {
		return nil
	}
	return m.neighbours[i]
}

// recordOldNeighbours writes the member records of neighbours that cannot write their own.
func (d *Directory) recordOldNeighbours() {
	for _, n := range d.members.neighbours {
		if !n.Old {
			continue
		}
		if d.isLoading() || d.isRestricted() {
			return
		}
		held, content := d.memberRecord(n.ID)
		isRight := held != nil && !held.ByItsMember() && !content.Left && !content.Removed &&
			content.Name == n.Name && content.Version == n.Version
		if !isRight && n.wrongSince.IsZero() {
			n.wrongSince = d.monitor.Now()
		}
		if !isRight && n.recorded && !d.due(n.wrongSince.Add(correctAfter)) {
			continue
		}
		n.recorded = true
		n.wrongSince = time.Time{}
		if !isRight {
			joined := cmp.Or(content.Joined, d.now().UnixNano())
			d.writeOrReport(string(n.ID), &record.Member{Profile: record.Profile{Name: n.Name, Version: n.Version}, Joined: joined})
		}
	}
}

// NoteGoodbye notes that a neighbour has said that it is stopping. Only an old one
// needs that: any other has written it in its own record.
func (d *Directory) NoteGoodbye(id peer.ID) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	held, content := d.memberRecord(id)
	if held != nil && !held.ByItsMember() && !content.Left && !content.Removed && !d.isRestricted() {
		content.Left = true
		d.writeOrReport(string(id), &content)
	}
}
