package p2p

import (
	"context"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/wire"
)

// Admission does not end with the handshake. A link is judged again, on the last hello of
// its peer, whenever that hello, this node's settings or the bans change. A node whose secrets
// or pass change sends a new hello on each link. So a rotation closes no link that it need not.

// Registry knows the invites and the bans.
type Registry interface {
	// Credentials returns the fields of those names for this node's hello.
	Credentials() (pass, join []byte)
	// Judge says whether an invite admits a peer. VERDICT_BANNED overrules all else. detail
	// is what only this side can say of a refusal.
	Judge(id peer.ID, hello *wire.Hello, dialed bool) (verdict wire.Verdict, detail string)
	// AwaitCleared waits until this node would have heard if a peer that has just connected were banned.
	AwaitCleared(ctx context.Context, id peer.ID)
}

// noRegistry is the Registry of a host that is given none.
type noRegistry struct{}

func (noRegistry) Credentials() (pass, join []byte)      { return nil, nil }
func (noRegistry) AwaitCleared(context.Context, peer.ID) {}

func (noRegistry) Judge(peer.ID, *wire.Hello, bool) (wire.Verdict, string) {
	return wire.Verdict_VERDICT_NO_INVITE, ""
}

// SetAdmission replaces that of the Config. Its Cluster and Plain must stay as they are.
//
// It returns once each peer has the new hello, or has been silent for too long. The next step of
// a rotation may come at once, and would otherwise judge a link by a hello that is out of date.
func (h *Host) SetAdmission(admission Admission) {
	h.admission.Store(&admission)
	links := slices.DeleteFunc(h.links(), func(l *Link) bool { return l.plain })
	for _, l := range links {
		l.sendHello()
	}
	h.Readmit()
	ctx, cancel := context.WithTimeout(h.ctx, deadAfter)
	defer cancel()
	for _, l := range links {
		l.awaitHelloHeard(ctx)
	}
}

// sendHello sends a heartbeat with the hello. Its echo shows that both have been taken in.
func (l *Link) sendHello() {
	l.post(func(o *outbox) {
		o.hello = true
		o.beat = true
		o.answerNow = true
	})
}

func (l *Link) awaitHelloHeard(ctx context.Context) {
	for {
		o := &l.outbox
		o.Lock()
		heard := !o.hello && o.echoed >= o.helloAt
		o.Unlock()
		if heard {
			return
		}
		select {
		case <-l.beatCame:
		case <-l.ctx.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}

// Readmit closes each link that would no longer be admitted.
func (h *Host) Readmit() {
	for _, l := range h.links() {
		l.readmit()
	}
}

// readmit closes the link, with no goodbye, unless it is still admitted. The peer is told
// why when it dials again.
func (l *Link) readmit() {
	verdict, detail := l.judge()
	if verdict == accepted || l.ctx.Err() != nil {
		return
	}
	l.close()
	l.host.log.Info("closed a connection that is no longer admitted", "peer", l.id.String(), "reason", l.verdictOutcome(verdict, true, detail).Reason)
}

// judge gives this node's verdict on the peer's last hello.
func (l *Link) judge() (verdict wire.Verdict, detail string) {
	h := l.host
	admission, hello := h.admission.Load(), l.theirHello.Load()
	if !l.plain && hello.GetCluster() != admission.Cluster {
		return wire.Verdict_VERDICT_WRONG_CLUSTER, ""
	}
	byInvite, detail := h.cfg.Registry.Judge(l.id, hello, l.role == roleDialer)
	switch {
	case byInvite == wire.Verdict_VERDICT_BANNED:
		return byInvite, detail
	case l.plain && admission.Plain && admission.allows(l.id):
		return accepted, ""
	case l.plain:
		return wire.Verdict_VERDICT_NOT_ALLOWED, ""
	}

	bySettings := admission.judge(hello, otherRole(l.role), l.id, h.id)
	onlyInvites := len(admission.Secrets)+len(admission.Allow) == 0
	switch {
	case bySettings == accepted:
		return accepted, ""
	case byInvite == wire.Verdict_VERDICT_NO_INVITE && !onlyInvites:
		return bySettings, ""
	}
	return byInvite, detail
}

func otherRole(role string) string {
	if role == roleDialer {
		return roleListener
	}
	return roleDialer
}

// clear lets the peer's streams through once it is known not to be banned. It also makes up
// for any change of admission that came between the handshake and now.
func (l *Link) clear() {
	if l.admittedBy != l.host.admission.Load() {
		l.sendHello()
	}
	l.host.cfg.Registry.AwaitCleared(l.ctx, l.id)
	l.readmit()
	close(l.cleared)
}

// AwaitCleared waits until what the peer sends may be acted on, and reports whether the link is still open.
func (l *Link) AwaitCleared() bool {
	select {
	case <-l.cleared:
	case <-l.ctx.Done():
	}
	return l.ctx.Err() == nil
}
