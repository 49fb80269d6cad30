package p2p

import (
	"context"
	"strings"

	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/wire"
)

// verdictOutcome puts a refusal into words. ours says whether this node gave the
// verdict, or the peer did. detail goes with one of this node's.
func (l *Link) verdictOutcome(verdict wire.Verdict, ours bool, detail string) link.Outcome {
	h := l.host
	pick := func(ifOurs, ifTheirs string) string {
		if ours {
			return strings.TrimSpace(ifOurs + " " + detail)
		}
		return ifTheirs
	}
	switch {
	case l.id == h.id && l.nonce == h.nonce:
		return l.outcome(link.Self, "")
	case l.id == h.id:
		h.noteOwnClone(l)
		return l.outcome(link.Clone, "another running node has this node's key")
	}
	switch verdict {
	case wire.Verdict_VERDICT_REDUNDANT:
		// The two nodes are connected already, so the dial has met its purpose.
		return l.outcome(link.None, "")
	case wire.Verdict_VERDICT_WRONG_CLUSTER:
		return l.outcome(link.WrongCluster, "it belongs to another cluster")
	case wire.Verdict_VERDICT_WRONG_SECRET:
		if len(h.admission.Load().Secrets) == 0 {
			return l.outcome(link.NotAllowed, "we have no secret, and are not on its allow list")
		}
		return l.outcome(link.WrongSecret, pick("it did not prove our secret", "it did not accept our secret"))
	case wire.Verdict_VERDICT_NOT_ALLOWED:
		return l.outcome(link.NotAllowed, pick("it is not on our allow list", "we are not on its allow list"))
	case wire.Verdict_VERDICT_UNEXPECTED_ID:
		return l.outcome(link.NotAllowed, pick("no trusted seed vouches for it", "it enters only through its trusted seeds"))
	case wire.Verdict_VERDICT_BANNED:
		return l.outcome(link.Banned, pick("it is banned", "this node, or its invite, is banned"))
	case wire.Verdict_VERDICT_NO_INVITE:
		return l.outcome(link.BadInvite, pick("it has no invite, and this node admits only those that have", "it admits only nodes with an invite, and this node has none"))
	case wire.Verdict_VERDICT_UNKNOWN_AUTHORITY:
		return l.outcome(link.BadInvite, pick("its invite is signed by no authority of this node's, but by", "it does not have the authority that signed this node's invite"))
	case wire.Verdict_VERDICT_INVITE_USED:
		return l.outcome(link.BadInvite, pick("its invite is already used", "this node's invite is already used by another node"))
	case wire.Verdict_VERDICT_INVITE_EXPIRED:
		return l.outcome(link.BadInvite, pick("its invite expired", "this node's invite expired before it joined"))
	case wire.Verdict_VERDICT_INVITE_UNCONFIRMED:
		// That is usual for a moment, between a node that has just started and an old member.
		return l.outcome(link.Unreachable, pick("its invite has expired, and no member known here has confirmed that it joined in time",
			"this node's invite has expired, and no member known there has confirmed that it joined in time"))
	case wire.Verdict_VERDICT_LEAVING:
		if ours && !h.leaving.Load() {
			// reserve gives this verdict also for a link that has closed in the
			// meantime, as it does when the handshake times out.
			return l.broken(context.DeadlineExceeded)
		}
		return l.outcome(link.Unreachable, pick("this node is stopping", "it is stopping"))
	}
	return l.outcome(link.NotAllowed, "it refused, for a reason that this version does not know")
}
