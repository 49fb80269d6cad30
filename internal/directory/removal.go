package directory

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
)

const (
	// A member that has gone stays listed for as long as it had been one, but for minListed
	// at least and ForgetAfter at most. So a job that ran for a minute soon leaves no trace.
	minListed = 10 * time.Minute
	// rankPause separates the nodes that could each do one piece of work. The first does it,
	// and the others see that before their own time comes.
	rankPause = 2 * time.Second
)

// removals is the state of taking members off the list.
type removals struct {
	removed  int // how many of the member records are removals
	newest   newest
	removeAt time.Time // when removeGoneMembers is next due; zero for now
	// forgotten is the members that an operator has removed, until TakeForgotten.
	forgotten []peer.ID
}

func isRemoval(r *record.Record) bool { return r != nil && r.Content.(*record.Member).Removed }

// Remove takes a member that is not alive off the list of every node, and has each forget it.
func (d *Directory) Remove(id peer.ID) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	if err := d.checkUnrestricted("remove members"); err != nil {
		return err
	}
	d.refreshRoster()
	member, _ := d.members.roster.Get(record.Shorten(id))
	switch {
	case d.closed:
		return ErrClosed
	case member.State == roster.Alive || id == d.cfg.Self || d.members.neighbour(id) != nil:
		return fmt.Errorf("%w, and would only come back; stop it first", ErrAlive)
	}
	return d.write(string(id), &record.Member{Removed: true, Forget: true})
}

// TakeForgotten returns the members that an operator has removed since the last call.
func (d *Directory) TakeForgotten() []peer.ID {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	// One that is connected has come back since, or was only cut off from the operator.
	ids := slices.DeleteFunc(d.members.forgotten, func(id peer.ID) bool { return d.members.neighbour(id) != nil })
	d.members.forgotten = nil
	return ids
}

func (d *Directory) countRemovals(old, r *record.Record, from origin) {
	m := &d.members
	if isRemoval(old) {
		m.removed--
	}
	if isRemoval(r) {
		m.removed++
	}
	id := peer.ID(r.Key)
	m.forgotten = slices.DeleteFunc(m.forgotten, func(other peer.ID) bool { return other == id })
	if r.Content.(*record.Member).Forget && !from.disk && len(m.forgotten) < d.cfg.Limits.Removals {
		m.forgotten = append(m.forgotten, id)
	}
}

func (d *Directory) removeGoneMembers() {
	m := &d.members
	d.dropOldRemovals()
	if !d.loading.done || d.isRestricted() || m.stale || !d.due(m.removeAt) {
		return
	}
	gone := m.roster.Gone()
	slices.SortStableFunc(gone, func(a, b roster.Member) int { return a.Since.Compare(b.Since) })

	now := d.monitor.Now()
	m.removeAt = now.Add(time.Hour)
	turn := time.Duration(m.roster.Rank()) * rankPause
	for i, member := range gone {
		at := member.Since.Add(turn)
		if crowded := i < len(gone)-d.cfg.Limits.GoneMembers; !crowded {
			at = at.Add(d.listedFor(member))
		}
		if d.due(at) {
			d.writeOrReport(string(member.ID), &record.Member{Removed: true})
		} else if at.Before(m.removeAt) {
			m.removeAt = at
		}
	}
}

// listedFor returns how long a member stays on the list once it has gone.
func (d *Directory) listedFor(member roster.Member) time.Duration {
	goneFor := d.monitor.Now().Sub(member.Since)
	lifetime := d.now().Add(-goneFor).Sub(time.Unix(0, member.Joined))
	return min(max(lifetime, minListed), d.cfg.ForgetAfter)
}

// dropOldRemovals keeps the newest removals. If a node that was away brings back a member
// whose removal has been dropped, that member is listed as gone, and is removed once more.
func (d *Directory) dropOldRemovals() {
	m := &d.members
	if m.removed <= d.cfg.Limits.Removals {
		return
	}
	all := slices.DeleteFunc(slices.Collect(d.table.All(record.KindMember)), func(r *record.Record) bool { return !isRemoval(r) })
	for _, r := range m.newest.excess(all, d.cfg.Limits.Removals) {
		d.drop(r)
		m.removed--
	}
}
