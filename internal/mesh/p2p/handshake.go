package p2p

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multistream"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/wire"
)

// The handshake has three steps, on the connection's first stream:
//
//	dialer:   Hello{cluster, proofs, nonce}
//	listener: Hello{verdict, cluster, proofs, nonce}, and its profile if it accepts
//	dialer:   Hello{verdict}, and its profile if it accepts
//
// The proofs show that the sender holds a secret. A node with an invite also sends its pass.
// The nonce is a random number that tells one process from another with the same key. The
// profile gives the sender's name and addresses.
//
// greet and answer set l.accepted, or else close the connection.

const handshakeTimeout = 5 * time.Second

const accepted = wire.Verdict_VERDICT_ACCEPTED

// greet is the dialer's side. vet may refuse the node before it is told anything.
func (l *Link) greet(ctx context.Context, vet func(peer.ID) error) link.Outcome {
	h := l.host
	l.role = roleDialer
	deadline := time.AfterFunc(handshakeTimeout, l.close)
	defer l.endHandshake(deadline)
	stopWatching := context.AfterFunc(ctx, l.close)
	defer stopWatching()

	// A node with our own ID is not refused yet. Its nonce must first tell whether it
	// is this very process or a clone.
	if err := vet(l.id); err != nil && l.id != h.id {
		return l.outcome(link.UnexpectedID, err.Error())
	}
	stream, err := l.OpenStream(ctx)
	if err != nil {
		return l.broken(err)
	}
	err = multistream.SelectProtoOrFail(wire.LinkProtocol, stream)
	if errors.Is(err, multistream.ErrNotSupported[string]{}) {
		_ = stream.Reset()
		return l.admitPlain()
	}
	if err != nil {
		return l.broken(err)
	}
	l.control = stream

	var theirs wire.Hello
	if err := wire.Write(stream, l.hello()); err != nil {
		return l.broken(err)
	}
	if err := wire.Read(stream, &theirs, maxHello); err != nil {
		return l.broken(err)
	}
	l.nonce = theirs.GetNonce()
	if theirs.GetVerdict() != accepted || l.id == h.id {
		return l.refusedByPeer(theirs.GetVerdict())
	}
	l.theirHello.Store(&theirs)
	verdict, detail := l.judge()
	verdict = h.reserve(l, verdict)
	if verdict != accepted {
		return l.refuse(&wire.Hello{Verdict: verdict}, detail)
	}
	if err := wire.Write(stream, &wire.Hello{Verdict: accepted}, &wire.Control{Profile: l.ownProfile()}); err != nil {
		return l.broken(err)
	}
	return l.readProfile()
}

// answer is the listener's side.
func (l *Link) answer() link.Outcome {
	h := l.host
	l.role = roleListener
	deadline := time.AfterFunc(handshakeTimeout, l.close)
	defer l.endHandshake(deadline)

	stream, err := l.awaitOpening()
	if err != nil {
		return l.broken(err)
	}
	vetErr := h.observer.Vet(l.id, addr.Addr{})
	if stream == nil {
		if vetErr != nil {
			return l.outcome(link.UnexpectedID, vetErr.Error())
		}
		return l.admitPlain()
	}
	versions := multistream.NewMultistreamMuxer[string]()
	versions.AddHandler(wire.LinkProtocol, nil)
	if _, _, err := versions.Negotiate(stream); err != nil {
		return l.broken(err)
	}
	l.control = stream

	var theirs wire.Hello
	if err := wire.Read(stream, &theirs, maxHello); err != nil {
		return l.broken(err)
	}
	l.nonce = theirs.GetNonce()
	l.theirHello.Store(&theirs)
	verdict, detail := l.judge()
	// A node that is leaving may fail to vet for that reason alone. reserve then
	// gives the true verdict, which is that it is leaving.
	if verdict == accepted && vetErr != nil && !h.leaving.Load() {
		verdict = wire.Verdict_VERDICT_UNEXPECTED_ID
	}
	verdict = h.reserve(l, verdict)
	if verdict != accepted {
		return l.refuse(&wire.Hello{Verdict: verdict, Nonce: h.nonce}, detail)
	}
	if err := wire.Write(stream, l.hello(), &wire.Control{Profile: l.ownProfile()}); err != nil {
		return l.broken(err)
	}
	var last wire.Hello
	if err := wire.Read(stream, &last, maxHello); err != nil {
		return l.broken(err)
	}
	if last.GetVerdict() != accepted {
		return l.refusedByPeer(last.GetVerdict())
	}
	return l.readProfile()
}

func (l *Link) hello() *wire.Hello {
	h := l.host
	admission := h.admission.Load()
	hello := &wire.Hello{Cluster: admission.Cluster, Proofs: admission.proofs(l.role, h.id, l.id), Nonce: h.nonce}
	hello.Pass, hello.Join = h.cfg.Registry.Credentials()
	return hello
}

// readProfile ends a handshake in which both sides have accepted.
func (l *Link) readProfile() link.Outcome {
	l.liftReadLimit()
	var first wire.Control
	if err := wire.Read(l.control, &first, maxControl); err != nil {
		return l.broken(err)
	}
	l.host.refused.forget(l.id)
	l.host.mu.Lock()
	defer l.host.mu.Unlock()
	l.setProfile(first.GetProfile())
	l.accepted = true
	return l.outcome(link.None, "")
}

// admitPlain judges a peer that does not speak Muster's handshake. It cannot prove
// a secret, so only its ID can admit it.
func (l *Link) admitPlain() link.Outcome {
	h := l.host
	l.plain = true
	verdict, _ := l.judge()
	if verdict == wire.Verdict_VERDICT_NOT_ALLOWED {
		return l.outcome(link.NotAllowed, "it is a libp2p program but not a Muster node; such a peer needs a plain topic here, and --allow or --open")
	}
	verdict = h.reserve(l, verdict)
	if verdict != accepted {
		return l.refused(verdict, true, "")
	}
	l.liftReadLimit()
	l.accepted = true
	return l.outcome(link.None, "")
}

// refuse sends a verdict, and waits for the other side to hang up: closing a
// QUIC connection discards what it has not yet sent.
func (l *Link) refuse(hello *wire.Hello, detail string) link.Outcome {
	if wire.Write(l.control, hello) == nil {
		_, _ = io.CopyN(io.Discard, l.control, maxControl)
	}
	return l.refused(hello.GetVerdict(), true, detail)
}

func (l *Link) refusedByPeer(verdict wire.Verdict) link.Outcome {
	return l.refused(verdict, false, "")
}

func (l *Link) broken(err error) link.Outcome {
	cause, reason := explainDial(err)
	switch {
	case l.ctx.Err() != nil:
		// This side has stopped waiting and closed the connection. The error tells only of the closing.
		reason = "no answer"
	case cause == link.Unreachable && (l.IsClosed() || errors.Is(err, network.ErrReset)):
		reason = "the connection was closed, by that node or by a proxy on the way"
	}
	return l.outcome(cause, "the handshake broke off: "+reason)
}

func (l *Link) outcome(cause link.Cause, reason string) link.Outcome {
	return link.Outcome{Peer: l.id, Nonce: l.nonce, Cause: cause, Reason: reason}
}

func (l *Link) endHandshake(deadline *time.Timer) {
	deadline.Stop()
	if !l.accepted {
		l.close()
	}
}
