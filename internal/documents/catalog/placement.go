package catalog

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/documents/chunks"
)

// DefaultCopies is how many copies a document gets if its put does not say, and if so many
// members may have it.
const DefaultCopies = 2

// Grace is how long the copy of a holder that is away still counts. It is what keeps
// a rolling upgrade from moving data.
type Grace struct {
	Left, Failed time.Duration
	// Unlisted runs from this node's own start, when it does not know yet who is alive.
	// After that, a holder that is not on the member list has been removed from it.
	Unlisted time.Duration
}

// DefaultGrace is that of every real node. A node that has said goodbye is likely to be back.
var DefaultGrace = Grace{Left: 10 * time.Minute, Failed: time.Minute, Unlisted: 20 * time.Second}

// Cluster is the members at one moment.
type Cluster struct {
	Members []roster.Member // by ID
	Policy  *access.Policy
	Grace   Grace
	// Started and Now are by the clock that the members' Since is by. Time is the cluster's.
	Started, Now, Time time.Time
}

func (c Cluster) member(id peer.ID) (roster.Member, bool) {
	i, found := slices.BinarySearchFunc(c.Members, id, func(m roster.Member, id peer.ID) int { return cmp.Compare(m.ID, id) })
	if !found {
		return roster.Member{}, false
	}
	return c.Members[i], true
}

// IsAlive reports whether a member runs, with a release that has documents.
func (c Cluster) IsAlive(id peer.ID) bool {
	m, _ := c.member(id)
	return m.State == roster.Alive && !m.Old
}

// Local turns one of the cluster's times into this node's.
func (c Cluster) Local(unixNano int64) time.Time {
	return c.Now.Add(time.Unix(0, unixNano).Sub(c.Time))
}

// absence returns since when a holder has been away, and until when its copy counts.
func (c Cluster) absence(id peer.ID) (since, until time.Time) {
	m, listed := c.member(id)
	switch {
	case !listed:
		return c.Started, c.Started.Add(c.Grace.Unlisted)
	case m.State == roster.Failed:
		return m.Since, m.Since.Add(c.Grace.Failed)
	}
	return m.Since, m.Since.Add(c.Grace.Left)
}

// Placement is how one claim stands.
type Placement struct {
	Wanted int
	// Live counts the holders that are alive. Counted adds those whose grace has not run out,
	// the first of which does so at Changes.
	Live, Counted int
	Changes       time.Time
	// Next is the members that could make a missing copy, in the order in which they should.
	// Declined is those that have said they cannot. Both are empty if no copy is missing.
	Next     []peer.ID
	Declined []Copy
	// Working counts the first of Next, which say that they are at work on a copy.
	Working int
}

// Missing returns how many copies are to be made.
func (p Placement) Missing() int { return max(p.Wanted-p.Counted, 0) }

// Place works out how a claim on a document stands.
func (c Cluster) Place(d Document, claim Claim) Placement {
	p := Placement{Wanted: claim.Copies}
	if p.Wanted == 0 {
		p.Wanted = c.defaultCopies(d, claim)
	}
	for _, held := range d.Copies {
		// Any member can say that it holds a document. That counts only from one that could.
		if held.State == record.Held && claim.IsFor(held.Holder, c.Policy) {
			c.count(&p, held.Holder, claim)
		}
	}
	if p.Missing() > 0 {
		c.findNext(&p, d, claim)
	}
	return p
}

func (c Cluster) defaultCopies(d Document, claim Claim) int {
	if len(claim.For) > 0 && !claim.Everyone {
		// A member that is named may not have joined yet.
		others := slices.DeleteFunc(slices.Clone(claim.For), func(id peer.ID) bool { return id == claim.From || c.Policy.Banned(id) })
		return min(1+len(others), DefaultCopies)
	}
	eligible := 0
	for i := 0; i < len(c.Members) && eligible < DefaultCopies; i++ {
		// A member of a release without documents takes no copy. But if it was rolled back
		// to that release with one, the document is a copy short, and that must show.
		m := c.Members[i]
		hasCopy := slices.ContainsFunc(d.Copies, func(held Copy) bool { return held.Holder == m.ID && held.State == record.Held })
		if (!m.Old || hasCopy) && claim.IsFor(m.ID, c.Policy) {
			eligible++
		}
	}
	return max(eligible, 1)
}

func (c Cluster) count(p *Placement, holder peer.ID, claim Claim) {
	if c.IsAlive(holder) {
		p.Live++
		p.Counted++
		return
	}
	since, until := c.absence(holder)
	// A member that puts the same bytes again must not be told of a copy that is already away.
	wasAwayAtPut := since.Before(c.Local(claim.Time))
	if wasAwayAtPut || !c.Now.Before(until) {
		return
	}
	p.Counted++
	p.Changes = Earliest(p.Changes, until)
}

// findNext ranks the members by rendezvous hashing. Those that are at work on a copy come first.
func (c Cluster) findNext(p *Placement, d Document, claim Claim) {
	type candidate struct {
		id    peer.ID
		class int
		score chunks.Hash
	}
	var candidates []candidate
	for _, m := range c.Members {
		if m.State != roster.Alive || m.Old || !claim.IsFor(m.ID, c.Policy) {
			continue
		}
		next := candidate{id: m.ID, score: sha256.Sum256([]byte(record.DocumentKey(d.Hash, m.ID)))}
		switch has := d.CopyOf(m.ID); {
		case has.State == record.Held:
			continue
		case has.State == record.Declined && has.Answers >= claim.Time:
			p.Declined = append(p.Declined, Copy{Holder: m.ID, Copy: has})
			continue
		case has.State == record.Partial:
			next.class = -2
			p.Working++
		case m.ID == claim.From:
			next.class = -1
		}
		candidates = append(candidates, next)
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.class, b.class), bytes.Compare(a.score[:], b.score[:]))
	})
	for _, next := range candidates {
		p.Next = append(p.Next, next.id)
	}
}

// Turn returns how long copies must have been missing before a member makes one, and false if
// it is not to. The first in line start at once. Each of the others gives the one before it the
// time that a slow link would take, in case that one neither makes its copy nor declines.
// One that says it is at work gets longer, since it may have many documents to copy.
func (p Placement) Turn(id peer.ID, size int64) (wait time.Duration, inLine bool) {
	rank := slices.Index(p.Next, id)
	if rank < 0 {
		// One that has declined may try again, as long as no other can do better.
		hasDeclined := slices.ContainsFunc(p.Declined, func(c Copy) bool { return c.Holder == id })
		return 0, hasDeclined && len(p.Next) < p.Missing()
	}
	const slowLink = 1 << 20 // bytes a second
	each := 30*time.Second + time.Duration(size/slowLink)*time.Second
	if p.Working >= p.Missing() {
		each += 10 * time.Minute
	}
	if rank < p.Working {
		return 0, true
	}
	return time.Duration(max(rank+1-p.Missing(), 0)) * each, true
}

// Standing sums up the claims on a document.
type Standing struct {
	// Placement is that of the claim with the most live copies lacking.
	Placement
	// Changes is when time alone next changes the standing, by this node's clock.
	Changes time.Time
	// Needed is set if the member is in line to make a copy, once it has waited for Wait.
	Needed bool
	Wait   time.Duration
}

// Stand works out how a document stands, and what that asks of one member.
func (c Cluster) Stand(d Document, member peer.ID) (s Standing) {
	for i, claim := range d.Claims {
		p := c.Place(d, claim)
		if i == 0 || p.Wanted-p.Live > s.Wanted-s.Live {
			s.Placement = p
		}
		s.Changes = Earliest(s.Changes, p.Changes, c.Local(claim.Expires))
		wait, inLine := p.Turn(member, d.Size)
		if inLine && (!s.Needed || wait < s.Wait) {
			s.Needed = true
			s.Wait = wait
		}
	}
	return s
}

// Earliest returns the first of some times, of which any may be zero for "never".
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// Sources returns the live members, but for self, that have all of a document, and those that may have some.
func (c Cluster) Sources(d Document, self peer.ID) (whole, partial []peer.ID) {
	for _, each := range d.Copies {
		switch {
		case each.Holder == self || !c.IsAlive(each.Holder) || !d.IsFor(each.Holder, c.Policy):
		case each.State == record.Held:
			whole = append(whole, each.Holder)
		default:
			partial = append(partial, each.Holder)
		}
	}
	return whole, partial
}
