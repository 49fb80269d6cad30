package directory

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/directory/record"
)

// A node keeps two records about itself: its member record and its links. Whenever the one
// in the table is not what it has to say, it writes it again. That one rule covers a change
// of tags, a restart, a wiped folder, and a removal of a member that was only cut off.

// self is the state of those two records.
type self struct {
	profile *record.Profile // nil until SetProfile
	joined  int64
	left    bool

	member, links ownRecord
	listAt        time.Time // when a neighbour is next due to be listed, or zero
}

// ownRecord paces the writes of one record.
type ownRecord struct {
	stale     bool
	writtenAt time.Time
	// contests counts the times in a row that another's record took the slot. Two processes
	// with one key would otherwise overwrite each other as fast as they can.
	contests    int
	contestedAt time.Time
}

const (
	firstContestPause = 50 * time.Millisecond
	maxContestPause   = time.Minute
	// suspectContests is more than a split or an upgrade brings about.
	suspectContests = 4
)

func (o *ownRecord) contest(now time.Time) {
	if now.Sub(o.contestedAt) > 2*maxContestPause {
		o.contests = 0
	}
	o.stale = true
	o.contests++
	o.contestedAt = now
}

// next returns when the record may be written again.
func (o *ownRecord) next(pause time.Duration) time.Time {
	if o.contests > 0 && o.contestedAt.After(o.writtenAt) {
		pause = max(pause, min(firstContestPause<<min(o.contests, 16), maxContestPause))
	}
	return o.writtenAt.Add(pause)
}

// Every member handles every write, so the larger the cluster, the fewer each may make.
// Changes that come during a pause go out together after it.
func (d *Directory) memberPause() time.Duration {
	return min(5*time.Millisecond+time.Duration(d.members.roster.Len())*time.Millisecond, time.Second)
}

func (d *Directory) linksPause() time.Duration {
	members := d.members.roster.Len()
	return time.Duration(min(25*members, 2000+2*members, 4000)) * time.Millisecond
}

// SetProfile sets what this node says of itself. It keeps the profile's lists and tags.
func (d *Directory) SetProfile(profile record.Profile) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.self.profile = &profile
	d.self.member.stale = true
	d.writeOwnRecords()
	d.poke()
}

// Leave tells the cluster that this node is stopping, so that it gets no more calls.
func (d *Directory) Leave() {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.self.left = true
	d.self.member = ownRecord{stale: true}
	d.writeOwnRecords()
}

func (d *Directory) writeOwnRecords() {
	s := &d.self
	if s.profile == nil {
		return
	}
	if s.member.stale && d.due(s.member.next(d.memberPause())) {
		d.writeOwn(&s.member, d.ownMember())
		// The roster gets only what this process stands by, whoever else has had the slot.
		if held, _ := d.memberRecord(d.cfg.Self); held != nil {
			d.members.roster.SetMember(held)
			d.members.stale = true
		}
	}
	if !s.listAt.IsZero() && d.due(s.listAt) {
		s.links.stale = true
	}
	// Links count only beside the member's own record, so that must be in place.
	if s.links.stale && d.hasOwnRecord(record.SlotOf(record.KindMember, string(d.cfg.Self))) && d.due(s.links.next(d.linksPause())) {
		d.writeOwn(&s.links, d.ownLinks())
		d.poke() // for listAt
	}
}

func (d *Directory) writeOwn(o *ownRecord, content record.Content) {
	o.stale = false
	key := string(d.cfg.Self)
	held := d.table.Get(record.SlotOf(content.Kind(), key))
	if held != nil && held.ByItsMember() && held.Says(content) {
		return
	}
	o.writtenAt = d.monitor.Now()
	d.writeOrReport(key, content)
}

func (d *Directory) ownMember() *record.Member {
	if d.self.joined == 0 {
		d.self.joined = d.now().UnixNano()
	}
	return &record.Member{Profile: *d.self.profile, Joined: d.self.joined, Left: d.self.left}
}

// Each change of a node's links costs every member a record. So in a cluster of over
// fullMesh, where many connections last only seconds, a node lists a new one only after
// listAfter, unless it has fewer than minListedLinks or there is some other need.
const (
	fullMesh       = 64
	listAfter      = 12 * time.Second
	minListedLinks = 4
)

// ownLinks lists the neighbours whose connections are meant to last.
func (d *Directory) ownLinks() record.Links {
	neighbours := d.members.neighbours
	lasting := 0
	for _, n := range neighbours {
		if n.listed && n.Wanted {
			lasting++
		}
	}
	own := record.Shorten(d.cfg.Self)
	small := d.members.roster.Len() <= fullMesh
	links := record.Links{}
	d.self.listAt = time.Time{}
	for _, n := range neighbours {
		member, _ := d.members.roster.Get(n.short)
		// Reach is worked out one way, so a link that either end lists must be listed by both.
		n.listed = n.listed || n.Old || member.Links.Has(own)
		listAt := n.since.Add(listAfter)
		switch {
		case n.listed || !n.Wanted:
		case small || n.Routed || n.wasAway || lasting < minListedLinks || !d.monitor.Now().Before(listAt):
			n.listed = true
			lasting++
		case d.self.listAt.IsZero() || listAt.Before(d.self.listAt):
			d.self.listAt = listAt
		}
		if n.listed && len(links) < record.MaxLinks {
			links = append(links, n.short)
		}
	}
	slices.Sort(links)
	return links
}
