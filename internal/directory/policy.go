package directory

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
)

// Joins and orders make up the policy. The policy in turn decides which other records count.

// maxRefused bounds what a session remembers of the records that it has refused.
const maxRefused = 4096

// control is the state behind the policy.
type control struct {
	trust access.Trust
	pass  *access.Pass // this node's, or nil
	since time.Time    // when they were set

	policy atomic.Pointer[access.Policy]
	stale  bool // a join or an order has come since it was worked out
	// ordersBy counts the orders that each member has signed.
	ordersBy map[peer.ID]int

	// absent and settling are as SetAbsent gave them.
	absent, settling bool
}

// Policy returns who may do what. It takes no lock.
func (d *Directory) Policy() *access.Policy { return d.control.policy.Load() }

// SetTrust replaces the trust and the pass of the Config.
func (d *Directory) SetTrust(trust access.Trust, pass *access.Pass) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.setTrust(trust, pass)
}

func (d *Directory) setTrust(trust access.Trust, pass *access.Pass) {
	trust.Self = d.cfg.Self
	c := &d.control
	c.trust, c.pass, c.since = trust, pass, d.now()
	c.stale = true
	d.recordOwnJoin()
	d.refreshPolicy()
}

// refreshPolicy works the policy out again if need be, and returns it.
func (d *Directory) refreshPolicy() *access.Policy {
	c := &d.control
	before := d.Policy()
	if !c.stale {
		return before
	}
	c.stale = false
	policy := access.NewPolicy(c.trust, d.joins(), d.orders())
	c.policy.Store(policy)

	bansChanged := before == nil || !slices.Equal(before.Bans(), policy.Bans()) || !slices.Equal(before.BannedIDs(), policy.BannedIDs())
	if bansChanged {
		d.dropVoidRecords()
	}
	for _, s := range d.sessions {
		if len(s.refused) > 0 || bansChanged {
			s.refused = nil
			s.startBlindRound()
			s.wake.Fire()
		}
	}
	d.members.stale = true
	d.poke()
	if d.cfg.OnPolicy != nil {
		d.cfg.OnPolicy()
	}
	return policy
}

// permits reports whether the policy lets a record in from the peer via. It names the
// member that has overstepped its rights, if that is sure.
func (d *Directory) permits(r *record.Record, via peer.ID) bool {
	trust := d.control.trust
	switch content := r.Content.(type) {
	case *record.Join:
		return trust.Honours(content.Grant) && d.mayTakeOver(r, content.Join)
	case *record.Order:
		obeyed := trust.Obeys(content.Order)
		// One from before this node's time may have been lawful then.
		isRecent := content.Issued.After(d.control.since)
		if !obeyed && isRecent && len(trust.Authorities) > 0 && r.Writer == via {
			d.cfg.OnTrouble(TroubleRights, fmt.Sprintf("%s has issued an order about the ban of %s that no authority of this node signed", via, content.Peer))
		}
		return obeyed
	}

	policy := d.refreshPolicy()
	if d.isVoid(r) {
		return false
	}
	isAboutMember := r.Slot.Kind() == record.KindMember || r.Slot.Kind() == record.KindLinks
	if isAboutMember && r.ByItsMember() {
		return policy.MayBeMember(r.Writer)
	}
	if r.Slot.Kind() == record.KindDocument {
		// A member speaks only for itself there, so a restricted one may too.
		_, invited := policy.JoinOf(r.Writer)
		return invited && policy.MayBeMember(r.Writer) || policy.TakesWrites(r.Writer, via)
	}
	if !policy.TakesWrites(r.Writer, via) {
		d.noteForbiddenWrite(r, via)
		return false
	}
	return !isAboutMember || isRemoval(r) || policy.MayBeMember(peer.ID(r.Key))
}

func (d *Directory) noteForbiddenWrite(r *record.Record, via peer.ID) {
	join, invited := d.Policy().JoinOf(r.Writer)
	switch {
	case d.Policy().Banned(via):
		// Its connection is about to close.
	case invited && r.Writer == via && r.Time < join.Time.UnixNano():
		// It may have had the right then. Any unrestricted peer can bring the record.
	case r.Writer == via:
		d.cfg.OnTrouble(TroubleRights, fmt.Sprintf("%s has written a value, or a record of another member, which its invite does not allow", via))
	case r.Slot.Kind() == record.KindValue:
		d.cfg.OnTrouble(TroubleRights, fmt.Sprintf("the value %q is not taken from %s, since neither it nor the writer %s may write values", r.Key, via, r.Writer))
	}
}

// isVoid reports whether a ban rules a record out. What a node wrote before its ban stands,
// since it may be the cluster's settings. That goes by the times in the two records, so that
// every node draws the same line.
func (d *Directory) isVoid(r *record.Record) bool {
	policy := d.Policy()
	isAboutMember := r.Slot.Kind() == record.KindMember || r.Slot.Kind() == record.KindLinks
	if isAboutMember && policy.Banned(peer.ID(r.Key)) {
		return true
	}
	ban := policy.BanOf(r.Writer)
	return ban != nil && r.Time > d.issuedAt(ban).UnixNano()
}

// dropVoidRecords drops what a new ban rules out.
func (d *Directory) dropVoidRecords() {
	var void []*record.Record
	for _, kind := range record.Kinds {
		for r := range d.table.All(kind) {
			if !kind.IsControl() && d.isVoid(r) {
				void = append(void, r)
			}
		}
	}
	for _, r := range void {
		switch r.Slot.Kind() {
		case record.KindValue:
			// A peer may still hold what the value had replaced.
			d.dropValue(r)
			d.spareLosersTo(r.Writer)
		case record.KindMember:
			d.dropMember(r)
		case record.KindDocument:
			d.dropDocument(r)
		default:
			d.drop(r)
		}
	}
}

func (d *Directory) dropMember(r *record.Record) {
	d.drop(r)
	if isRemoval(r) {
		d.members.removed--
	}
	switch id := peer.ID(r.Key); {
	case id == d.cfg.Self:
		d.self.member.stale = true
	case d.Policy().Banned(id):
		d.members.roster.Ban(r.Slot.ShortID())
	}
}

func (s *session) refuse(r *record.Record) {
	if s.refused == nil {
		s.refused = map[record.Stamp]bool{}
	}
	if len(s.refused) < maxRefused {
		s.refused[r.Stamp] = true
	}
}

// needs reports whether a record is worth asking this peer for.
func (s *session) needs(stamp record.Stamp) bool {
	return s.directory.wants(stamp) && !s.refused[stamp]
}

// isRestricted reports whether this node must leave the writing of shared records to others.
func (d *Directory) isRestricted() bool { return d.Policy().RightsOf(d.cfg.Self).Restricted() }

func (d *Directory) checkUnrestricted(what string) error {
	if d.isRestricted() {
		return fmt.Errorf("%w: this node's invite names topics, so it may not %s; use a node whose invite has no patterns", ErrDenied, what)
	}
	return nil
}
