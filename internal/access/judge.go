package access

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/wire"
)

// Applicant is a node that wants a connection. Its transport has proven its ID.
type Applicant struct {
	ID peer.ID
	// Pass is nil if it has shown none of its own with good signatures.
	Pass *Pass
	// Join is the record of that pass, if it has shown one.
	Join *Join
	// Dialed is set if this node made the connection.
	Dialed bool
}

// Situation is where the node that judges stands.
type Situation struct {
	Now time.Time
	// Joining is set while its own invite is good, and no member has witnessed its use.
	Joining bool
	// Informed is set once it has caught up with the cluster since it started.
	Informed bool
}

// Knows reports whether a pass's use is on record already.
func (p *Policy) Knows(pass *Pass) bool {
	j, used := p.joins[pass.Invite]
	return used && j.Node == pass.Node
}

// UserOf returns the join that used an invite, if one has.
func (p *Policy) UserOf(invite peer.ID) (Join, bool) {
	j, used := p.joins[invite]
	return j, used
}

// Judge says whether invites admit a node. Only VERDICT_BANNED rules out that a secret or
// an allow list does.
func (p *Policy) Judge(a Applicant, s Situation) wire.Verdict {
	_, invited := p.members[a.ID]
	hasNewPass := a.Pass != nil && p.Honours(a.Pass.Grant) && !p.Knows(a.Pass)
	ban := p.BanOf(a.ID)
	if ban != nil && (ban.Peer == a.ID || !hasNewPass) {
		return wire.Verdict_VERDICT_BANNED
	}

	switch {
	case hasNewPass:
		return p.judgeNewPass(a, s)
	case invited:
		return wire.Verdict_VERDICT_ACCEPTED
	case a.Pass != nil:
		return wire.Verdict_VERDICT_UNKNOWN_AUTHORITY
	default:
		return wire.Verdict_VERDICT_NO_INVITE
	}
}

func (p *Policy) judgeNewPass(a Applicant, s Situation) wire.Verdict {
	_, used := p.joins[a.Pass.Invite]
	switch {
	case p.Banned(a.Pass.Invite):
		return wire.Verdict_VERDICT_BANNED
	case used:
		return wire.Verdict_VERDICT_INVITE_USED
	case !a.Pass.ExpiredAt(s.Now):
		return wire.Verdict_VERDICT_ACCEPTED
	case a.Join == nil:
		return wire.Verdict_VERDICT_INVITE_EXPIRED
	}

	// The invite has expired, and the applicant says that it joined in time. Anyone who has the
	// invite could sign such a record, so it counts only from a witness that is known here.
	if w := a.Join.Witness; w != nil && p.Knows(w) && !p.Banned(w.Node) {
		return wire.Verdict_VERDICT_ACCEPTED
	}
	// A node that is new knows no witness, and every member's invite may have expired long ago.
	// It has to believe those whom its seeds lead to.
	_, hasJoined := p.members[p.Self]
	knowsNobody := len(p.members) == 0 || hasJoined && len(p.members) == 1
	switch {
	case a.Dialed && (s.Joining || knowsNobody):
		return wire.Verdict_VERDICT_ACCEPTED
	case s.Informed && a.Join.Witness == nil && !knowsNobody:
		return wire.Verdict_VERDICT_INVITE_EXPIRED
	default:
		return wire.Verdict_VERDICT_INVITE_UNCONFIRMED
	}
}
