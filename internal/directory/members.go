package directory

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
)

// maxOrphans bounds the links that have come before their member's record.
const maxOrphans = 1024

// members is the state behind the member list.
type members struct {
	roster     *roster.Roster
	neighbours []*neighbour // by ID
	orphans    map[record.ShortID]*record.Record

	stale     bool // the roster has been given something since it was last stepped
	steppedAt time.Time
	stepAt    time.Time // when it is due in any case, or zero

	removals
}

// Members returns the listed members by ID, this node among them. They must not be changed.
func (d *Directory) Members() []roster.Member {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.refreshRoster()
	members := slices.DeleteFunc(d.members.roster.Members(), func(m roster.Member) bool { return m.State == roster.Unknown })
	for i := range members {
		members[i] = d.asPermitted(d.withOwnProfile(members[i]))
	}
	return members
}

// Member returns one listed member.
func (d *Directory) Member(id peer.ID) (roster.Member, bool) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.refreshRoster()
	m, _ := d.members.roster.Get(record.Shorten(id))
	return d.asPermitted(d.withOwnProfile(m)), m.ID == id && m.State != roster.Unknown
}

// withOwnProfile shows this node as it is now, though its record may wait for a pause to end.
func (d *Directory) withOwnProfile(m roster.Member) roster.Member {
	if m.ID == d.cfg.Self && d.self.profile != nil {
		m.Member = d.ownMember()
		m.Old = false
	}
	return m
}

// memberRecord returns the record in a member's slot, or nil, and a copy of its content.
func (d *Directory) memberRecord(id peer.ID) (*record.Record, record.Member) {
	held := d.table.Get(record.SlotOf(record.KindMember, string(id)))
	if held == nil {
		return nil, record.Member{}
	}
	return held, *held.Content.(*record.Member)
}

// hasOwnRecord reports whether a member's slot holds what the member itself wrote.
func (d *Directory) hasOwnRecord(slot record.Slot) bool {
	held := d.table.Get(slot)
	return held != nil && held.ByItsMember() && !isRemoval(held)
}

func (d *Directory) admitsMember(r *record.Record) bool {
	m := &d.members
	limits := d.cfg.Limits
	switch {
	case d.table.Get(r.Slot) != nil:
		return true
	case isRemoval(r):
		return m.newest.admits(r, m.removed, limits.Removals)
	case d.table.Count(record.KindMember)-m.removed < limits.Members:
		return true
	}
	d.cfg.OnTrouble(TroubleFull, fmt.Sprintf("the member list is full at %d, so %s is left out", limits.Members, peer.ID(r.Key)))
	return false
}

func (d *Directory) memberReplaced(old, r *record.Record, from origin) {
	m := &d.members
	content := r.Content.(*record.Member)
	d.countRemovals(old, r, from)
	switch id := peer.ID(r.Key); {
	case id == d.cfg.Self:
		d.ownMemberReplaced(r, from)
	case !r.ByItsMember() && !content.Removed && d.hasSession(id):
		// The record says that the member has no directory, and this node knows better. The
		// member will write its own again, and until then keeps its services and its topics.
	default:
		m.roster.SetMember(r)
	}
	m.stale = true

	links := d.table.Get(r.Slot.WithKind(record.KindLinks))
	orphan := m.orphans[r.Slot.ShortID()]
	delete(m.orphans, r.Slot.ShortID())
	switch {
	case d.hasOwnRecord(r.Slot) && orphan != nil:
		d.merge(orphan, from)
	case !d.hasOwnRecord(r.Slot) && links != nil:
		d.drop(links)
	}
	// A removed member keeps its links in the roster. It may have been removed only for
	// being on the other side of a split, and those behind it are then alive too.
	if !r.ByItsMember() && !content.Removed {
		m.roster.SetLinks(r.Slot.ShortID(), nil)
	}
}

func (d *Directory) hasSession(id peer.ID) bool {
	return slices.ContainsFunc(d.sessions, func(s *session) bool { return s.peer == id })
}

// relist gives the roster the record that memberReplaced has kept from it while the member
// had a session. The member may really have been rolled back to a release with no directory.
func (d *Directory) relist(id peer.ID) {
	if held, _ := d.memberRecord(id); held != nil && !held.ByItsMember() && !d.hasSession(id) {
		d.members.roster.SetMember(held)
		d.members.stale = true
		d.poke()
	}
}

// asPermitted adds a member's invite, and leaves out of its profile what that does not allow.
func (d *Directory) asPermitted(m roster.Member) roster.Member {
	if join, invited := d.Policy().JoinOf(m.ID); invited {
		m.Invite, m.Rights = join.Invite, join.Rights
	}
	rights := m.Rights
	if !rights.Restricted() || m.Member == nil {
		return m
	}
	content := *m.Member
	content.Services = nil
	content.Topics = slices.DeleteFunc(slices.Clone(m.Topics), func(name string) bool {
		return !rights.MayRead(name) && !rights.MayPublish(name)
	})
	m.Member = &content
	return m
}

// ownMemberReplaced follows a new record in this node's own slot.
func (d *Directory) ownMemberReplaced(r *record.Record, from origin) {
	s := &d.self
	if joined := r.Content.(*record.Member).Joined; s.joined == 0 && r.ByItsMember() {
		s.joined = joined
	}
	s.links.stale = true
	switch {
	case from.session != nil:
		s.member.contest(d.monitor.Now())
		if s.member.contests >= suspectContests && !r.ByItsMember() {
			d.cfg.OnTrouble(TroubleRecord, fmt.Sprintf("%s keeps writing that this node is gone, or has no directory", r.Writer))
		}
	case from.disk:
		s.member.stale = true
	}
}

// admitsLinks takes links only beside their member's own record, so that they go when it does.
func (d *Directory) admitsLinks(r *record.Record) bool {
	if d.hasOwnRecord(r.Slot.WithKind(record.KindMember)) {
		return true
	}
	// The two records come from different neighbours, in any order. One that is
	// forgotten here comes again in a round.
	m := &d.members
	if len(m.orphans) == maxOrphans {
		clear(m.orphans)
	}
	if other := m.orphans[r.Slot.ShortID()]; other == nil || r.Beats(other.Stamp) {
		m.orphans[r.Slot.ShortID()] = r
	}
	return false
}

func (d *Directory) linksReplaced(r *record.Record, from origin) {
	m := &d.members
	m.roster.SetLinks(r.Slot.ShortID(), r.Content.(record.Links))
	m.stale = true
	if r.Writer == d.cfg.Self && from.session != nil {
		d.self.links.contest(d.monitor.Now())
	}
	if n := m.neighbour(r.Writer); n != nil && !n.listed {
		// It may now list this node, which then lists it in turn.
		d.self.links.stale = true
	}
}

// stepRoster works the states out again. That walks the whole cluster, so in a large one
// it waits for more changes first.
func (d *Directory) stepRoster() {
	m := &d.members
	if !m.stepAt.IsZero() && d.due(m.stepAt) {
		m.stale = true
	}
	pause := time.Duration(m.roster.Len()) * 200 * time.Microsecond
	if m.stale && d.due(m.steppedAt.Add(pause)) {
		d.refreshRoster()
	}
}

func (d *Directory) refreshRoster() {
	m := &d.members
	if !m.stale {
		return
	}
	// A member that has moved to other neighbours is out of reach until those have said so,
	// and that has come here, which takes four hops at most.
	grace := d.linksPause() + 4*d.linksDelay() + 500*time.Millisecond
	if d.isLoading() {
		grace = silentFor
	}
	var changed []roster.Member
	m.stale = false
	m.steppedAt = d.monitor.Now()
	changed, m.stepAt = m.roster.Step(m.steppedAt, grace)
	m.removeAt = time.Time{}
	for i := range changed {
		changed[i] = d.asPermitted(changed[i])
	}
	d.cfg.OnMembers(changed)
	d.poke()
}
