package p2p

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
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
// The proofs show that the sender holds a secret. The nonce is a random number that
// tells one process from another with the same key. The profile gives the sender's
// name and addresses.
//
// greet and answer set l.accepted, or else close the connection.

const handshakeTimeout = 5 * time.Second

const accepted = wire.Verdict_VERDICT_ACCEPTED

// greet is the dialer's side. vet may refuse the node before it is told anything.
func (l *Link) greet(ctx context.Context, vet func(peer.ID) error) link.Outcome {
	h := l.host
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
	if err := wire.Write(stream, l.hello(roleDialer)); err != nil {
		return l.broken(err)
	}
	if err := wire.Read(stream, &theirs, maxHello); err != nil {
		return l.broken(err)
	}
	l.nonce = theirs.GetNonce()
	if theirs.GetVerdict() != accepted || l.id == h.id {
		return l.refusedByPeer(theirs.GetVerdict())
	}
	verdict := h.cfg.Admission.judge(&theirs, roleListener, l.id, h.id)
	verdict = h.reserve(l, verdict)
	if verdict != accepted {
		return l.refuse(&wire.Hello{Verdict: verdict})
	}
	if err := wire.Write(stream, &wire.Hello{Verdict: accepted}, &wire.Control{Profile: l.ownProfile()}); err != nil {
		return l.broken(err)
	}
	return l.readProfile()
}

// answer is the listener's side.
func (l *Link) answer() link.Outcome {
	h := l.host
	deadline := time.AfterFunc(handshakeTimeout, l.close)
	defer l.endHandshake(deadline)

	stream, err := l.CapableConn.AcceptStream()
	if err != nil {
		return l.broken(err)
	}
	stream, protocol := peekProtocol(stream)
	vetErr := h.observer.Vet(l.id, addr.Addr{})
	if !strings.HasPrefix(protocol, "/muster/link/") {
		if vetErr != nil {
			return l.outcome(link.UnexpectedID, vetErr.Error())
		}
		// The stream is for one of libp2p's protocols, so the swarm must get it.
		l.unread <- stream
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
	verdict := h.cfg.Admission.judge(&theirs, roleDialer, l.id, h.id)
	// A node that is leaving may fail to vet for that reason alone. reserve then
	// gives the true verdict, which is that it is leaving.
	if verdict == accepted && vetErr != nil && !h.leaving.Load() {
		verdict = wire.Verdict_VERDICT_UNEXPECTED_ID
	}
	verdict = h.reserve(l, verdict)
	if verdict != accepted {
		return l.refuse(&wire.Hello{Verdict: verdict, Nonce: h.nonce})
	}
	if err := wire.Write(stream, l.hello(roleListener), &wire.Control{Profile: l.ownProfile()}); err != nil {
		return l.broken(err)
	}
	if err := wire.Read(stream, &theirs, maxHello); err != nil {
		return l.broken(err)
	}
	if theirs.GetVerdict() != accepted {
		return l.refusedByPeer(theirs.GetVerdict())
	}
	return l.readProfile()
}

func (l *Link) hello(role string) *wire.Hello {
	admission := l.host.cfg.Admission
	return &wire.Hello{
		Cluster: admission.Cluster,
		Proofs:  admission.proofs(role, l.host.id, l.id),
		Nonce:   l.host.nonce,
	}
}

// readProfile ends a handshake in which both sides have accepted.
func (l *Link) readProfile() link.Outcome {
	l.liftReadLimit()
	var first wire.Control
	if err := wire.Read(l.control, &first, maxControl); err != nil {
		return l.broken(err)
	}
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
	admission := h.cfg.Admission
	if !admission.Plain || !admission.allows(l.id) {
		return l.outcome(link.NotAllowed, "it is a libp2p program but not a Muster node; such a peer needs a plain topic here, and --allow or --open")
	}
	l.plain = true
	l.liftReadLimit()
	if verdict := h.reserve(l, accepted); verdict != accepted {
		return l.verdictOutcome(verdict, true)
	}
	l.accepted = true
	return l.outcome(link.None, "")
}

// refuse sends a verdict, and waits for the other side to hang up: closing a
// QUIC connection discards what it has not yet sent.
func (l *Link) refuse(hello *wire.Hello) link.Outcome {
	if wire.Write(l.control, hello) == nil {
		_, _ = io.CopyN(io.Discard, l.control, maxControl)
	}
	return l.verdictOutcome(hello.GetVerdict(), true)
}

func (l *Link) refusedByPeer(verdict wire.Verdict) link.Outcome {
	return l.verdictOutcome(verdict, false)
}

// verdictOutcome puts a refusal into words. ours says whether this node gave the
// verdict, or the peer did.
func (l *Link) verdictOutcome(verdict wire.Verdict, ours bool) link.Outcome {
	h := l.host
	pick := func(ifOurs, ifTheirs string) string {
		if ours {
			return ifOurs
		}
		return ifTheirs
	}
	switch {
	case l.id == h.id && l.nonce == h.nonce:
		return l.outcome(link.Self, "")
	case l.id == h.id:
		h.noteClone(h.id, l.RemoteMultiaddr().String(), l.LocalMultiaddr().String())
		return l.outcome(link.Clone, "another running node has this node's key")
	}
	switch verdict {
	case wire.Verdict_VERDICT_REDUNDANT:
		// The two nodes are connected already, so the dial has met its purpose.
		return l.outcome(link.None, "")
	case wire.Verdict_VERDICT_WRONG_CLUSTER:
		return l.outcome(link.WrongCluster, "it belongs to another cluster")
	case wire.Verdict_VERDICT_WRONG_SECRET:
		if len(h.cfg.Admission.Secrets) == 0 {
			return l.outcome(link.NotAllowed, "we have no secret, and are not on its allow list")
		}
		return l.outcome(link.WrongSecret, pick("it did not prove our secret", "it did not accept our secret"))
	case wire.Verdict_VERDICT_NOT_ALLOWED:
		return l.outcome(link.NotAllowed, pick("it is not on our allow list", "we are not on its allow list"))
	case wire.Verdict_VERDICT_UNEXPECTED_ID:
		return l.outcome(link.NotAllowed, pick("no trusted seed vouches for it", "it enters only through its trusted seeds"))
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

func (l *Link) broken(err error) link.Outcome {
	cause, reason := explainDial(err)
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

// peekProtocol returns the first protocol that a stream proposes, and the stream as
// if nothing had been read from it.
func peekProtocol(stream network.MuxedStream) (network.MuxedStream, string) {
	var seen bytes.Buffer
	tee := io.TeeReader(stream, &seen)
	// The first token is multistream's own header.
	_, err := multistream.ReadNextToken[string](tee)
	var protocol string
	if err == nil {
		protocol, _ = multistream.ReadNextToken[string](tee)
	}
	return replayedStream{stream, io.MultiReader(&seen, stream)}, protocol
}

type replayedStream struct {
	network.MuxedStream
	r io.Reader
}

func (s replayedStream) Read(p []byte) (int, error) { return s.r.Read(p) }
