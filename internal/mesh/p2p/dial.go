package p2p

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/core/transport"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/quic-go/quic-go"

	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/gro"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/text"
)

// dialTimeout is below the cap of the backoff, so that a black hole does not
// stretch the time between tries.
const dialTimeout = 4 * time.Second

// Dial connects to whichever node answers at a, in one handshake. vet sees its
// proven ID before it is told anything. With newPort, QUIC leaves from a port
// of its own, and so takes a new path through any NAT or load balancer.
func (h *Host) Dial(ctx context.Context, a addr.Addr, newPort bool, vet func(peer.ID) error) link.Outcome {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if a.Transport == addr.Circuit {
		return h.dialCircuit(ctx, a)
	}
	conn, release, err := h.dialTransport(ctx, a, newPort)
	if err != nil {
		cause, reason := explainDial(err)
		quicTimedOut := a.Transport == addr.QUIC && errors.Is(ctx.Err(), context.DeadlineExceeded)
		if quicTimedOut && udpPortClosed(a) {
			cause, reason = explainDial(syscall.ECONNREFUSED)
		}
		return link.Outcome{Cause: cause, Reason: reason}
	}
	id, err := peer.IDFromPublicKey(conn.RemotePublicKey())
	// The link is made even after an error, because it is what closes the connection.
	l := h.newLink(conn, id, true)
	h.wg.Go(func() {
		<-l.closed
		release()
	})
	if err != nil {
		defer l.close()
		return l.broken(err)
	}
	outcome := l.greet(ctx, vet)
	if l.accepted {
		h.handOver(l)
	}
	// A success means that the observer has heard of a connection to the peer. That
	// is another one than l, if l was refused as redundant.
	if outcome.Cause == link.None && !h.awaitLink(ctx, id, outcome.Nonce) {
		return l.outcome(link.Unreachable, "the connection closed at once")
	}
	return outcome
}

// dialTransport returns an encrypted connection, and what to call once it has
// closed. It goes round the gate, because the caller runs the handshake itself.
func (h *Host) dialTransport(ctx context.Context, a addr.Addr, newPort bool) (conn transport.CapableConn, release func(), err error) {
	to := a.Multiaddr()
	g, ok := h.swarm.TransportForDialing(to).(*gate)
	if !ok {
		return nil, nil, errors.New("this node has no " + a.Transport.String() + " transport")
	}
	release = func() {}
	if a.Transport == addr.TCP {
		conn, err = g.Transport.Dial(ctx, to, anyone)
		return conn, release, err
	}
	dialer := g.Transport
	if newPort {
		dialer, release, err = h.quicOnNewPort()
		if err != nil {
			return nil, nil, err
		}
	}
	// QUIC checks no ID if it is given none, and still proves the remote key.
	conn, err = dialer.Dial(ctx, to, "")
	if err != nil {
		release()
	}
	return conn, release, err
}

// quicOnNewPort returns a QUIC transport with a socket of its own, and what closes
// that socket.
func (h *Host) quicOnNewPort() (dialer transport.Transport, release func(), err error) {
	var resetKey quic.StatelessResetKey
	rand.Read(resetKey[:])
	sockets, err := quicreuse.NewConnManager(resetKey, quic.TokenGeneratorKey{}, quicreuse.OverrideListenUDP(gro.Listen))
	if err != nil {
		return nil, nil, err
	}
	release = func() { _ = sockets.Close() }
	dialer, err = libp2pquic.NewTransport(h.cfg.Key, sockets, nil, nil, h.swarm.ResourceManager())
	if err != nil {
		release()
		return nil, nil, err
	}
	return dialer, release, nil
}

// dialCircuit goes through the swarm, because hole punching starts only from a
// connection that the swarm knows to be outbound.
func (h *Host) dialCircuit(ctx context.Context, a addr.Addr) link.Outcome {
	h.libp2p.Peerstore().AddAddr(a.To, a.Multiaddr(), peerstore.TempAddrTTL)
	h.swarm.Backoff().Clear(a.To)
	conn, err := h.swarm.DialPeer(network.WithAllowLimitedConn(ctx, "member"), a.To)
	if err != nil {
		return link.Outcome{Cause: link.Unreachable, Reason: "the relay could not reach it"}
	}
	return linkOf(conn).outcome(link.None, "")
}

// anyone stands for "no ID expected" where libp2p refuses an empty one.
const anyone peer.ID = "anyone"

// acceptAnyone lets TCP dial an address without knowing who is there. The security
// handshake still proves the remote key, but compares it with no ID.
func acceptAnyone(transports []sec.SecureTransport) []sec.SecureTransport {
	wrapped := make([]sec.SecureTransport, len(transports))
	for i, t := range transports {
		wrapped[i] = anyoneSecurity{t}
	}
	return wrapped
}

type anyoneSecurity struct{ sec.SecureTransport }

func (s anyoneSecurity) SecureOutbound(ctx context.Context, conn net.Conn, id peer.ID) (sec.SecureConn, error) {
	if id != anyone {
		return s.SecureTransport.SecureOutbound(ctx, conn, id)
	}
	if n, ok := s.SecureTransport.(*noise.Transport); ok {
		session, err := n.WithSessionOptions(noise.DisablePeerIDCheck())
		if err != nil {
			return nil, err
		}
		return session.SecureOutbound(ctx, conn, "")
	}
	return s.SecureTransport.SecureOutbound(ctx, conn, "")
}

// explainDial turns an error into a cause, and a reason that an operator can act on.
// Some errors have no type to test for, and are known only by their text.
func explainDial(err error) (link.Cause, string) {
	netErr, isNet := errors.AsType[net.Error](err)
	timedOut := isNet && netErr.Timeout()
	message := err.Error()
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), strings.Contains(message, "actively refused"):
		return link.PortClosed, "connection refused: nothing listens on that port"
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return link.Unreachable, "no route to the host"
	case errors.Is(err, context.DeadlineExceeded), timedOut:
		return link.Unreachable, "no answer"
	case errors.Is(err, context.Canceled):
		return link.Unreachable, "cancelled"
	case strings.Contains(message, "not yet valid"), strings.Contains(message, "bad certificate"):
		return link.ClockSkew, "a certificate was refused, as happens when the clocks differ by over an hour"
	case strings.Contains(message, "trailing newline"):
		return link.Unreachable, "what answers there is not libp2p; give the node's --listen port, and not its API's"
	default:
		return link.Unreachable, text.Clip(message, 256)
	}
}

// udpPortClosed tells a closed port from a silent one. QUIC cannot: only a
// connected socket hears the ICMP answer.
func udpPortClosed(a addr.Addr) bool {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(a.IP, a.Port)))
	if err != nil {
		return false
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(100 * time.Millisecond))
	_, err = conn.Write([]byte{0})
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
