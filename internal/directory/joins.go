package directory

import (
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/wire"
)

func (d *Directory) joins() (joins []access.Join) {
	for r := range d.table.All(record.KindJoin) {
		joins = append(joins, r.Content.(*record.Join).Join)
	}
	return joins
}

// joinRecord returns the record of a pass's use, or nil if there is none for that very node.
func (d *Directory) joinRecord(pass *access.Pass) (*record.Record, access.Join) {
	held := d.table.Get(record.SlotOf(record.KindJoin, string(pass.Invite)))
	if held == nil || held.Content.(*record.Join).Node != pass.Node {
		return nil, access.Join{}
	}
	return held, held.Content.(*record.Join).Join
}

// writeControl signs a join or an order, and merges it.
func (d *Directory) writeControl(content record.Control) error {
	key, version := content.Place()
	r, err := d.signer.Sign(key, version, content)
	if err == nil {
		d.merge(r, origin{})
	}
	return err
}

func (d *Directory) writeJoin(pass, witness *access.Pass) {
	at := d.nowOrLater(pass.EarliestJoin())
	if err := d.writeControl(&record.Join{Join: access.Join{Pass: pass, Time: at, Witness: witness}}); err != nil {
		d.cfg.OnTrouble(TroubleRecord, fmt.Sprintf("this node cannot record the use of an invite: %v", err))
	}
}

// recordOwnJoin notes that this node has used its invite in time. Any earlier or witnessed
// record of that invite beats this one, so it does no harm at a later start.
func (d *Directory) recordOwnJoin() {
	if pass := d.control.pass; pass != nil && !pass.ExpiredAt(d.now()) {
		d.writeJoin(pass, nil)
	}
}

// WhyUnusable says what has become of an invite that this node cannot join with, or returns "".
func (d *Directory) WhyUnusable(pass *access.Pass) string {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	return d.whyUnusable(pass)
}

func (d *Directory) whyUnusable(pass *access.Pass) string {
	held := d.table.Get(record.SlotOf(record.KindJoin, string(pass.Invite)))
	newest, invited := d.Policy().JoinOf(pass.Node)
	switch {
	case d.Policy().Banned(pass.Invite):
		return "is banned"
	case invited && newest.Replaces(pass.Grant):
		return fmt.Sprintf("is older than the invite %s, which this node has used too, and only the newest counts", newest.Invite)
	case held == nil && pass.ExpiredAt(d.now()):
		return "expired at " + pass.Expires.UTC().Format(time.RFC3339) + ", and this node knows of no use of it before that"
	case held == nil:
		return ""
	}
	if user := held.Content.(*record.Join); user.Node != pass.Node {
		return fmt.Sprintf("is already used by %q (%s)", user.Name, user.Node)
	}
	return ""
}

// Credentials returns what this node shows in a hello: the record of its join, or else its pass.
func (d *Directory) Credentials() (pass, join []byte) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	own := d.control.pass
	if own == nil {
		return nil, nil
	}
	if held, _ := d.joinRecord(own); held != nil {
		return nil, held.Raw
	}
	return own.Raw, nil
}

// Judge gives the verdict of the invites and the bans on a peer's hello. If that admits a
// new pass, it records the join. detail is what only this side can say of a refusal.
func (d *Directory) Judge(id peer.ID, hello *wire.Hello, dialed bool) (verdict wire.Verdict, detail string) {
	applicant, shown := readApplicant(id, hello)
	policy := d.Policy()
	if pass := applicant.Pass; pass != nil && policy.Honours(pass.Grant) && !policy.Knows(pass) && !d.isGenuine(pass, shown) {
		applicant, shown = access.Applicant{ID: id}, nil
	}
	applicant.Dialed = dialed

	d.monitor.Lock()
	defer d.monitor.Unlock()
	if pass := applicant.Pass; pass != nil && policy.Knows(pass) {
		// The signatures were not checked, so nothing more of what it has shown is used.
		held, _ := policy.UserOf(pass.Invite)
		applicant.Pass, applicant.Join, shown = held.Pass, nil, nil
	} else if pass != nil && !policy.Honours(pass.Grant) && d.control.trust.Honours(pass.Grant) {
		// The settings have changed meanwhile. The peer will try again.
		return wire.Verdict_VERDICT_INVITE_UNCONFIRMED, ""
	}

	policy = d.refreshPolicy()
	verdict = policy.Judge(applicant, d.situation())
	if verdict != wire.Verdict_VERDICT_ACCEPTED {
		// A member that has been given a bad new invite is still a member by its old one.
		if byOldInvite := policy.Judge(access.Applicant{ID: id}, d.situation()); byOldInvite == wire.Verdict_VERDICT_ACCEPTED {
			return byOldInvite, ""
		}
		return verdict, d.explain(verdict, applicant)
	}
	if applicant.Pass != nil && d.control.trust.Honours(applicant.Pass.Grant) {
		d.recordJoin(applicant.Pass, shown)
	}
	if _, recorded := d.refreshPolicy().JoinOf(id); !recorded {
		return wire.Verdict_VERDICT_INVITE_UNCONFIRMED, ""
	}
	return verdict, ""
}

// readApplicant checks no signature. What cannot be read counts as not shown.
func readApplicant(id peer.ID, hello *wire.Hello) (access.Applicant, *record.Record) {
	if r, err := record.Parse(hello.GetJoin()); err == nil {
		if j, ok := r.Content.(*record.Join); ok && j.Node == id {
			return access.Applicant{ID: id, Pass: j.Pass, Join: &j.Join}, r
		}
	}
	if pass, err := access.ParsePass(hello.GetPass()); err == nil && pass.Node == id {
		return access.Applicant{ID: id, Pass: pass}, nil
	}
	return access.Applicant{ID: id}, nil
}

// isGenuine checks the signatures of a pass, or of the record that has it.
func (d *Directory) isGenuine(pass *access.Pass, shown *record.Record) bool {
	if shown == nil {
		return pass.Verify(d.cfg.Cluster) == nil
	}
	_, err := d.cfg.Verify(d.cfg.Cluster, shown.Raw)
	return err == nil
}

func (d *Directory) situation() access.Situation {
	s := access.Situation{Now: d.now(), Informed: d.loading.done}
	if own := d.control.pass; own != nil {
		_, join := d.joinRecord(own)
		s.Joining = join.Witness == nil && !own.ExpiredAt(s.Now)
	}
	return s
}

func (d *Directory) explain(verdict wire.Verdict, a access.Applicant) string {
	switch verdict {
	case wire.Verdict_VERDICT_INVITE_USED:
		user, _ := d.Policy().UserOf(a.Pass.Invite)
		return fmt.Sprintf("by %q (%s)", user.Name, user.Node)
	case wire.Verdict_VERDICT_INVITE_EXPIRED:
		return "at " + a.Pass.Expires.UTC().Format(time.RFC3339)
	case wire.Verdict_VERDICT_UNKNOWN_AUTHORITY:
		return a.Pass.Authority.String()
	}
	return ""
}

// recordJoin witnesses a pass that has been admitted. If this node cannot, it takes the
// record that the peer has shown, which may be nil.
func (d *Directory) recordJoin(pass *access.Pass, shown *record.Record) {
	_, held := d.joinRecord(pass)
	own := d.control.pass
	switch {
	case held.Witness != nil:
	case own.MayWitness(pass) && !pass.ExpiredAt(d.now()):
		d.writeJoin(pass, own)
	case shown != nil:
		d.merge(shown, origin{})
	}
}

// mayTakeOver reports whether a join may replace that of another node, if it would.
//
// The earlier use of an invite wins, but the time is only the witness's word. With the text of a
// used invite, a restricted member could otherwise hand its rights to a key of its own making.
func (d *Directory) mayTakeOver(r *record.Record, rival access.Join) bool {
	held := d.table.Get(r.Slot)
	if held == nil {
		return true
	}
	user := held.Content.(*record.Join)
	isOwnWord := user.Node == d.cfg.Self && user.Witness == nil
	if user.Node == rival.Node || isOwnWord {
		return true
	}
	policy := d.refreshPolicy()
	if w := rival.Witness; w != nil && policy.Knows(w) && policy.Unrestricted(w.Node) {
		return true
	}
	d.cfg.OnTrouble(TroubleReuse, fmt.Sprintf("two nodes have used the invite %s: %q (%s) stays here, though %s says that %q (%s) was first",
		user.Invite, user.Name, user.Node, r.Writer, rival.Name, rival.Node))
	return false
}

func (d *Directory) admitsControl(r *record.Record) bool {
	limits := d.cfg.Limits
	order, isOrder := r.Content.(*record.Order)
	var full string
	switch {
	case d.table.Get(r.Slot) != nil:
	case !isOrder && d.table.Count(record.KindJoin) >= limits.Joins:
		full = fmt.Sprintf("%d invites have been used, and no more can be", limits.Joins)
	case isOrder:
		full = d.whyNoRoom(order.Order)
	}
	if full != "" {
		d.cfg.OnTrouble(TroubleFull, full)
	}
	return full == ""
}

func (d *Directory) controlReplaced(old, r *record.Record, from origin) {
	d.control.stale = true
	d.storage.wrote = d.storage.wrote || !from.disk
	if order, ok := r.Content.(*record.Order); ok && old == nil {
		d.control.ordersBy[order.Signer]++
	}
	winner, isJoin := r.Content.(*record.Join)
	if !isJoin || old == nil || from.disk {
		return
	}
	if loser := old.Content.(*record.Join); loser.Node != winner.Node {
		d.cfg.OnTrouble(TroubleReuse, fmt.Sprintf("two nodes have used the invite %s: %q (%s) stays, and %q (%s) is out, on the word of %s",
			winner.Invite, winner.Name, winner.Node, loser.Name, loser.Node, r.Writer))
	}
}
